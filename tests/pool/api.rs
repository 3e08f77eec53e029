//! Types: auto traits, and errors that work with `?`.

use crate::support::*;
use spawn_bounded::*;
use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

fn is_shareable<T: Send + Sync + Unpin + Debug>() {}
fn is_like_tokios_handle<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug>() {}

const _: fn() = || {
    is_like_tokios_handle::<(JoinHandle<Cell<u8>>, AbortHandle, Pool)>();
    is_shareable::<(
        Permit,
        Reserve,
        Outcome<Cell<u8>>,
        Events,
        Event,
        Stats,
        Builder,
        Worker,
        UnstartedTask,
    )>();
    is_shareable::<(
        Submit<fn(), ()>,
        Map<(), (), ()>,
        BlockingService<()>,
        ResponseFuture<()>,
        TaskId,
    )>();
    let _: fn(JoinError) -> tokio::task::JoinError = |error| error;
};

#[apply(guarded)]
async fn errors_go_into_a_boxed_error_whatever_they_hold() {
    let (pool, not_sync) = (pool(1, 0), Cell::new(0));
    let panicked: Box<dyn Error + Send + Sync> = pool
        .spawn_bounded(explode)
        .outcome()
        .await
        .unwrap_err()
        .into();
    assert_eq!(
        panicked.to_string(),
        "the task panicked with message \"boom\""
    );
    let _permit = pool.try_reserve().unwrap();
    let refused: Box<dyn Error + Send + Sync> =
        pool.try_submit(move || not_sync.get()).unwrap_err().into();
    assert_eq!(refused.to_string(), "the pool is full");
}

#[apply(guarded)]
fn a_refusal_converts_to_a_task_error_and_that_to_an_io_error() {
    let pool = pool(1, 0);
    let _permit = pool.try_reserve().unwrap();
    let refusal = || TaskError::from(pool.try_submit(|| ()).unwrap_err());
    assert!(matches!(refusal(), TaskError::Rejected));
    pool.shutdown();
    let error = std::io::Error::from(refusal());
    assert!(matches!(error.downcast(), Ok(TaskError::ShutDown)));
}

#[apply(guarded)]
fn ids_are_unique_across_threads() {
    let pool = pool(1, 0);
    let ids = || {
        (0..3_000)
            .map(|_| pool.spawn_blocking(|| ()).id())
            .collect::<Vec<_>>()
    };
    let all = std::thread::scope(|scope| {
        [scope.spawn(ids), scope.spawn(ids)].map(|it| it.join().unwrap())
    });
    assert_eq!(
        all.concat()
            .into_iter()
            .collect::<std::collections::HashSet<_>>()
            .len(),
        6_000
    );
}

#[apply(guarded)]
fn any_executor_can_await_a_task_with_no_runtime_present() {
    let task = spawn_bounded(|| tokio::runtime::Handle::try_current().is_err());
    assert!(futures::executor::block_on(task).unwrap());
    assert!(
        futures::executor::block_on(spawn_blocking(explode))
            .unwrap_err()
            .is_panic()
    );
}
