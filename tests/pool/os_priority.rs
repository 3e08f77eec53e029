//! A pool whose workers have a low priority with the OS.

#[cfg(target_os = "linux")]
use crate::drop_in::beyond::{forbid_raising_priorities, nice};
use crate::support::*;

#[apply(guarded)]
async fn a_pool_of_low_priority_grows_and_keeps_its_workers() {
    let (started, stopped) = (Counter::default(), Counter::default());
    let builder = limits(4, 0).low_os_priority(true).keep_alive(HOUR);
    let builder = builder.on_thread_start(started.task());
    let pool = builder.on_thread_stop(stopped.task()).build().unwrap();
    for _ in 0..3 {
        drop(Gate::holding(&pool, 4));
        until(|| gauges(&pool) == [0; 4]);
        linger();
    }
    assert_eq!((started.get(), stopped.get()), (4, 0));
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
async fn only_the_workers_of_a_pool_that_asks_have_a_low_priority() {
    let usual = nice();
    for (enabled, expected) in [(true, 19), (false, usual)] {
        let pool = limits(1, 0).low_os_priority(enabled).build().unwrap();
        assert_eq!(pool.spawn_bounded(nice).await.unwrap(), expected);
        assert_eq!(nice(), usual);
    }
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
fn a_worker_that_inherits_the_priority_from_another_is_kept_too() {
    if passed_alone(&[]) {
        return;
    }
    forbid_raising_priorities();
    let stopped = Counter::default();
    let builder = limits(2, 0).core_threads(2).low_os_priority(true);
    let pool = builder.on_thread_stop(stopped.task()).build().unwrap();
    let inner = pool.clone();
    let parent = pool.spawn_bounded(move || inner.spawn_bounded(nice).blocking_join());
    assert_eq!(parent.blocking_join().unwrap().unwrap(), 19);
    linger();
    assert_eq!((pool.stats().threads, stopped.get()), (2, 0));
}
