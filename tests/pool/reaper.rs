//! Idle workers are retired, and no task is stranded by that.

use crate::support::*;
use futures::executor::block_on;

#[apply(guarded)]
fn the_pool_shrinks_to_core_with_no_runtime_and_below_only_with_core_timeout() {
    let pool = limits(8, 0)
        .core_threads(2)
        .keep_alive(5 * MS)
        .build()
        .unwrap();
    drop(Gate::holding(&pool, 8));
    until(|| pool.stats().threads == 2);
    linger();
    assert_eq!((pool.stats().threads, pool.stats().peak_threads), (2, 8));
    pool.reconfigure(|config| config.core_timeout = true)
        .unwrap();
    until(|| pool.stats().threads == 0);
    assert_eq!(block_on(pool.spawn_bounded(|| 1)).unwrap(), 1);
}

#[apply(guarded)]
fn the_reaper_outlives_the_runtime_that_grew_the_pool() {
    let pool = limits(4, 0)
        .core_threads(1)
        .core_timeout(true)
        .keep_alive(20 * MS)
        .build()
        .unwrap();
    let no_timer = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    no_timer.block_on(async { drop(Gate::holding(&pool, 4)) });
    drop(no_timer);
    until(|| pool.stats().threads == 0);
    assert_eq!(outcomes(&pool)[0], 4);
}

#[apply(guarded)]
async fn cold_workers_expire_under_a_trickle() {
    let pool = limits(64, 0)
        .core_threads(2)
        .keep_alive(300 * MS)
        .build()
        .unwrap();
    drop(Gate::holding(&pool, 64));
    while pool.stats().threads > 4 {
        pool.spawn_bounded(|| ()).await.unwrap();
        std::thread::sleep(2 * MS);
    }
    assert_eq!(pool.stats().peak_threads, 64);
}

#[apply(guarded)]
fn a_new_keep_alive_reaches_workers_that_are_already_idle() {
    let pool = limits(4, 0)
        .core_threads(1)
        .keep_alive(HOUR)
        .build()
        .unwrap();
    drop(Gate::holding(&pool, 4));
    linger();
    assert_eq!(pool.stats().threads, 4);
    pool.reconfigure(|config| config.keep_alive = MS).unwrap();
    until(|| pool.stats().threads == 1);
}

#[apply(guarded)]
fn a_task_that_arrives_as_the_last_worker_leaves_still_runs() {
    let pool = limits(1, 0).core_threads(0).keep_alive(MS).build().unwrap();
    for round in 0..600 {
        std::thread::sleep(MS * (round % 30) / 10);
        assert_eq!(block_on(pool.spawn_bounded(move || round)).unwrap(), round);
    }
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
fn an_idle_pool_wakes_no_thread() {
    if passed_alone(&[]) {
        return;
    }
    let pool = limits(4, 100)
        .name("quiet")
        .core_threads(2)
        .keep_alive(MS)
        .build()
        .unwrap();
    block_on(warm_up(&pool));
    let switches = || -> Vec<String> {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let statuses =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("status")).ok());
        let ours =
            statuses.filter(|status| status.contains("quiet-") || status.contains("pool-timers"));
        ours.map(|status| {
            status
                .lines()
                .filter(|line| line.contains("ctxt_switches"))
                .collect()
        })
        .collect()
    };
    until(|| {
        let before = switches();
        assert!(before.len() >= 2);
        std::thread::sleep(1_200 * MS);
        switches() == before
    });
}

#[apply(guarded)]
fn a_prestart_does_not_replace_threads_that_the_reaper_would_end_at_once() {
    let (starts, slow) = (Counter::default(), Gate::default());
    let (count, wait) = (starts.clone(), slow.task());
    let pool = limits(2, 0).core_threads(2).prestart(true);
    let pool = pool.core_timeout(true).keep_alive(MS);
    let pool = pool.on_thread_start(move || (count.add() == 0).then(&wait).unwrap_or(()));
    let pool = pool.build().unwrap();
    starts.reaches(2);
    linger();
    slow.open();
    until(|| pool.stats().threads == 0);
    assert_eq!(starts.get(), 2);
}
