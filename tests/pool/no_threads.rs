//! The OS refuses a thread.

use crate::support::*;
use futures::StreamExt;
use spawn_bounded::Event;
use std::io::{Error, ErrorKind};

#[apply(guarded)]
async fn queued_work_runs_once_a_thread_can_be_had_and_the_pool_reaches_max() {
    let attempts = Counter::default();
    let handler = move |worker: spawn_bounded::Worker| match attempts.add() {
        0..3 | 7 => Err(Error::new(ErrorKind::WouldBlock, "out of threads")),
        3 => Ok(()),
        4 => std::panic::resume_unwind(Box::new("boom")),
        _ => std::thread::Builder::new().spawn(|| worker.run()).map(drop),
    };
    let pool = limits(4, 0).spawn_handler(handler).build().unwrap();
    let events = pool.events();
    drop(Gate::holding(&pool, 4));
    assert_eq!(
        (outcomes(&pool), pool.stats().peak_threads),
        ([4, 0, 0, 0], 4)
    );
    drop(pool);

    let cause = async |event| match event {
        Event::ThreadRefused(error) => Some(error.to_string()),
        _ => None,
    };
    let causes: Vec<String> = events.filter_map(cause).collect().await;
    let count = |part: &str| causes.iter().filter(|cause| cause.contains(part)).count();
    assert_eq!(
        [
            count("out of threads"),
            count("dropped the worker"),
            count("boom")
        ],
        [4, 1, 1]
    );
}

#[apply(guarded)]
async fn a_refusal_that_cannot_heal_fails_the_tasks_with_its_cause() {
    let pool =
        limits(1, 1).spawn_handler(|_| Err(Error::new(ErrorKind::Unsupported, "no threads here")));
    let pool = pool.build().unwrap();
    for task in [(); 5].map(|()| pool.spawn_bounded(|| ())) {
        assert!(
            task.await
                .unwrap_err()
                .to_string()
                .contains("no threads here")
        );
    }
    pool.shutdown();
    pool.terminated().await;
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[apply(guarded)]
fn an_impossible_stack_size_is_an_error_at_once() {
    for bytes in [usize::MAX, 1 << 60] {
        let error = spawn_bounded::Pool::builder()
            .stack_size(bytes)
            .build()
            .unwrap_err()
            .to_string();
        assert!(error.contains(&format!("stack_size = {bytes}")), "{error}");
    }
}

/// A limit on address space refuses every thread with a default stack: ours, housekeeping's
/// and tokio's. Unlike a limit on processes, it binds root too.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[apply(guarded)]
fn with_every_thread_refused_work_waits_and_then_runs() {
    if passed_alone(&HUGE_STACKS) {
        return;
    }
    let (pool, runtime) = (pool(2, 0), current_thread().build().unwrap());
    let allow_threads = refuse_huge_stacks();

    let ran = Counter::default();
    let count = ran.task();
    runtime.block_on(async {
        let mut task = pool.spawn_bounded(tokio::runtime::Handle::current);
        assert!(tokio::time::timeout(20 * MS, &mut task).await.is_err());
        assert_eq!(gauges(&pool), [0, 1, 0, 0]);
        allow_threads();
        assert_eq!(task.await.unwrap().id(), runtime.handle().id());

        let gate = Gate::holding(&pool, 2);
        assert!(
            pool.task()
                .start_within(MS)
                .spawn_bounded(|| ())
                .await
                .is_err(),
            "housekeeping works"
        );
        pool.spawn_blocking(move || (linger(), count()));
        gate.open();
    });
    drop(runtime);
    assert_eq!(ran.get(), 1, "the runtime's drop waits again");
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
fn with_housekeeping_refused_and_the_worker_stuck_deadlines_pass_and_the_pool_grows() {
    if passed_alone(&HUGE_STACKS) {
        return;
    }
    let attempts = Counter::default();
    let pool = limits(2, 0).spawn_handler(move |worker| match attempts.add() {
        1..5 => Err(std::io::ErrorKind::WouldBlock.into()),
        _ => std::thread::Builder::new()
            .stack_size(1 << 20)
            .spawn(|| worker.run())
            .map(drop),
    });
    let pool = pool.build().unwrap();
    let _allow_threads = refuse_huge_stacks();

    let _first = Gate::holding(&pool, 1);
    futures::executor::block_on(pool.spawn_bounded(|| ())).unwrap();
    let _second = Gate::holding(&pool, 1);
    let late = pool.task().start_within(MS).spawn_bounded(|| ());
    futures::executor::block_on(late).unwrap_err();
}

#[cfg(target_os = "linux")]
const HUGE_STACKS: [(&str, &str); 2] = [("RUST_MIN_STACK", "1073741824"), ("RUST_BACKTRACE", "0")];

/// Leaves the process too little address space for such a stack. Gives the way to undo that.
#[cfg(target_os = "linux")]
fn refuse_huge_stacks() -> impl FnOnce() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let usual = getrlimit(Resource::As);
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    let current = Some(pages * rustix::param::page_size() as u64 + (512 << 20));
    setrlimit(Resource::As, Rlimit { current, ..usual }).unwrap();
    move || setrlimit(Resource::As, usual).unwrap()
}

#[apply(guarded)]
async fn a_spawn_handlers_error_may_use_the_pool_when_it_is_shown() {
    #[derive(Debug)]
    struct Talkative(std::sync::Weak<spawn_bounded::Pool>);

    impl std::error::Error for Talkative {}

    impl std::fmt::Display for Talkative {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "no thread for {:?}", self.0.upgrade())
        }
    }

    let pool = std::sync::Arc::new_cyclic(|own| {
        let own = own.clone();
        let kind = std::io::ErrorKind::Unsupported;
        let refuse = move |_| Err(std::io::Error::new(kind, Talkative(own.clone())));
        limits(1, 0).spawn_handler(refuse).build().unwrap()
    });
    let error = pool.spawn_bounded(|| ()).outcome().await.unwrap_err();
    assert!(error.to_string().contains("no thread for"), "{error}");
}
