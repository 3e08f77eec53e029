//! A pool whose workers have a low priority with the OS.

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
    let nice = || rustix::process::getpriority_process(None).unwrap();
    let usual = nice();
    for (enabled, expected) in [(true, 19), (false, usual)] {
        let pool = limits(1, 0).low_os_priority(enabled).build().unwrap();
        assert_eq!(pool.spawn_bounded(nice).await.unwrap(), expected);
        assert_eq!(nice(), usual);
    }
}
