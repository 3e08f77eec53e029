//! The calls for threads that are not async.

use crate::support::*;
use spawn_bounded::{TaskError, WhenFull};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[apply(guarded)]
fn a_plain_thread_waits_for_admission_and_then_for_the_result() {
    let pool = pool(1, 0);
    let (gate, admitted) = (Gate::holding(&pool, 1), Counter::default());
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let task = pool.blocking_submit(|| 6 * 7).unwrap();
            admitted.add();
            task.blocking_join().unwrap()
        });
        until(|| gauges(&pool)[2] == 1);
        linger();
        assert_eq!(admitted.get(), 0);
        gate.open();
        assert_eq!(caller.join().unwrap(), 42);
    });
}

#[apply(guarded)]
fn refusals_panics_and_options_are_those_of_submit() {
    let rejecting = limits(1, 1).when_full(WhenFull::Reject).build().unwrap();
    let panicked = rejecting.blocking_submit(explode).unwrap().blocking_join();
    assert!(matches!(panicked, Err(TaskError::Panicked(_))));

    let _gate = Gate::holding(&rejecting, 1);
    let late = rejecting.task().start_within(MS).blocking_submit(|| ());
    let expired = late.unwrap().blocking_join();
    assert!(matches!(expired, Err(TaskError::Expired)));

    let _permit = rejecting.try_reserve().unwrap();
    let refused = rejecting.blocking_submit(|| 42).unwrap_err();
    assert!(refused.is_full());
    assert_eq!(refused.into_inner()(), 42);
}

#[apply(guarded)]
fn the_task_is_located_at_the_call() {
    let (pool, gate) = (pool(1, 0), Gate::default());
    let (_task, line) = (pool.blocking_submit(gate.task()), line!());
    gate.arrived.reaches(1);
    let location = pool.running_tasks()[0].location;
    assert_eq!((location.file(), location.line()), (file!(), line));
}

#[apply(guarded)]
fn in_async_code_both_calls_panic_even_when_they_need_not_wait() {
    for runtime in [runtime(), current_thread().build().unwrap()] {
        let pool = pool(1, 1);
        let finished = pool.spawn_blocking(|| ());
        until(|| finished.is_finished());
        runtime.block_on(async {
            let submit = catch_unwind(|| drop(pool.blocking_submit(|| ())));
            let join = catch_unwind(AssertUnwindSafe(|| drop(finished.blocking_join())));
            for panic in [submit, join] {
                let message = panic.unwrap_err().downcast::<String>().unwrap();
                assert!(message.starts_with("Cannot block the current thread"));
            }
        });
        assert_eq!(outcomes(&pool), [1, 0, 0, 0]);
    }
}

#[apply(guarded)]
async fn they_work_wherever_tokio_allows_blocking() {
    let pool = pool(1, 0);
    let call = move || pool.blocking_submit(|| 1).unwrap().blocking_join().unwrap();
    let in_place = call.clone();
    let in_place = tokio::spawn(async { tokio::task::block_in_place(in_place) });
    assert_eq!(in_place.await.unwrap(), 1);
    assert_eq!(tokio::task::spawn_blocking(call).await.unwrap(), 1);
}

#[apply(guarded)]
async fn inside_a_task_of_the_same_full_pool_they_finish() {
    let pool = pool(1, 0);
    let inner = pool.clone();
    let parent = pool.spawn_bounded(move || {
        let submit = |n| inner.blocking_submit(move || n).unwrap();
        let children: Vec<_> = (1..=10).map(submit).collect();
        let results = children.into_iter().map(|child| child.blocking_join());
        results.sum::<Result<u32, _>>().unwrap()
    });
    assert_eq!(parent.await.unwrap(), 55);
}
