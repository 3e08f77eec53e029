//! Tasks get threads when they need them.

use crate::support::*;
use spawn_bounded::{Growth, Pool, WhenFull};
use std::sync::{Arc, Barrier};
use std::time::Duration;

async fn meet(pool: &Pool, tasks: usize) {
    let barrier = Arc::new(Barrier::new(tasks));
    let task = |_| {
        let barrier = Arc::clone(&barrier);
        pool.spawn_bounded(move || barrier.wait().is_leader())
    };
    assert_eq!(
        join_all((0..tasks).map(task))
            .await
            .iter()
            .filter(|&&leader| leader)
            .count(),
        1
    );
}

#[apply(guarded)]
async fn tasks_that_must_meet_do_so_from_a_cold_pool() {
    for round in 0..300 {
        meet(&pool(6, 0), 2 + round % 5).await;
    }
}

#[apply(guarded)]
async fn tasks_that_must_meet_do_so_from_an_idle_or_spinning_pool() {
    for growth in [Growth::Adaptive, Growth::Threshold(0.0)] {
        let pool = limits(6, 100).growth(growth).build().unwrap();
        for round in 0..1_000 {
            if round % 100 == 0 {
                warm_up(&pool).await;
            }
            meet(&pool, 2 + round % 5).await;
        }
    }
}

#[apply(guarded)]
async fn tasks_that_must_meet_do_so_from_an_expiring_pool() {
    let pool = limits(6, 0)
        .core_threads(0)
        .keep_alive(Duration::ZERO)
        .build()
        .unwrap();
    for round in 0..1_000 {
        std::thread::sleep(MS * (round % 16) / 10);
        meet(&pool, 2 + round as usize % 5).await;
    }
}

#[apply(guarded)]
async fn tasks_that_spin_for_a_later_task_finish() {
    let (pool, arrived) = (Pool::builder().build().unwrap(), Counter::default());
    let tasks = pool.config().effective_core_threads() + 2;
    let task = |_| {
        let arrived = arrived.clone();
        pool.spawn_bounded(move || {
            arrived.add();
            while arrived.get() < tasks {
                std::hint::spin_loop();
            }
        })
    };
    assert_eq!(join_all((0..tasks).map(task)).await.len(), tasks);
}

#[apply(guarded)]
fn a_threshold_decides_when_to_go_above_core() {
    for (share, queued) in [(0.0, 0), (0.5, 5), (1.0, 10)] {
        let pool = limits(2, 10)
            .core_threads(1)
            .growth(Growth::Threshold(share))
            .build()
            .unwrap();
        let gate = Gate::holding(&pool, 1);
        (0..queued).for_each(|_| drop(pool.spawn_blocking(gate.task())));
        linger();
        assert_eq!(pool.stats().threads, 1);
        pool.spawn_blocking(gate.task());
        gate.arrived.reaches(2);
    }
}

/// The first thread is stuck, so all that arrives is more than it can serve.
#[apply(guarded)]
fn growth_starts_while_the_queue_is_short_so_nothing_is_rejected() {
    for growth in [Growth::Threshold(0.3), Growth::Adaptive] {
        let pool = limits(2, 10)
            .core_threads(1)
            .when_full(WhenFull::Reject)
            .growth(growth)
            .build()
            .unwrap();
        let gate = Gate::holding(&pool, 1);
        for _ in 0..100 {
            drop(pool.spawn_bounded(|| ()));
            until(|| pool.stats().queued <= 3);
        }
        gate.open();
        assert_eq!(outcomes(&pool), [101, 0, 0, 0]);
    }
}

#[apply(guarded)]
async fn threads_start_on_demand_unless_prestarted() {
    let lazy = limits(8, 0).core_threads(3).build().unwrap();
    assert_eq!(lazy.stats().threads, 0);
    lazy.spawn_bounded(|| ()).await.unwrap();
    assert_eq!(lazy.stats().threads, 1);

    let started = Counter::default();
    let eager = limits(8, 0)
        .core_threads(3)
        .prestart(true)
        .on_thread_start(started.task())
        .build()
        .unwrap();
    assert_eq!(eager.stats().threads, 3);
    started.reaches(3);
}
