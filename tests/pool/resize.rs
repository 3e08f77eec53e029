//! Live changes.

use crate::support::*;
use spawn_bounded::{Growth, Pool};

fn resize(pool: &Pool, core: usize, max: usize) -> Result<(), spawn_bounded::ConfigError> {
    pool.reconfigure(|config| (config.core_threads, config.max_threads) = (Some(core), max))
}

#[apply(guarded)]
fn growing_serves_the_backlog_and_the_waiters_at_once() {
    let pool = pool(1, 3);
    let gate = Gate::holding(&pool, 1);
    let tasks: Vec<_> = (0..6).map(|_| pool.spawn_bounded(gate.task())).collect();
    assert_eq!(gauges(&pool), [1, 3, 3, 0]);
    pool.reconfigure(|config| config.max_threads = 4).unwrap();
    gate.arrived.reaches(4);
    assert_eq!(gauges(&pool), [4, 3, 0, 0]);
    let running = pool.running_tasks();
    assert!(
        tasks[..3]
            .iter()
            .all(|task| running.iter().any(|it| it.id == task.id()))
    );
}

#[apply(guarded)]
fn shrinking_takes_effect_under_a_backlog() {
    let pool = pool(8, 100);
    let (first, backlog) = (Gate::holding(&pool, 8), Gate::default());
    (0..100).for_each(|_| drop(pool.spawn_blocking(backlog.task())));
    pool.reconfigure(|config| config.max_threads = 2).unwrap();
    first.open();
    until(|| pool.stats().threads == 2);
    backlog.arrived.reaches(2);
    linger();
    assert_eq!(backlog.arrived.get(), 2);
    backlog.open();
    assert_eq!(outcomes(&pool), [108, 0, 0, 0]);
}

#[apply(guarded)]
fn a_capacity_below_current_use_admits_nobody_until_use_is_under_it() {
    let pool = pool(1, 3);
    let mut permits: Vec<_> = (0..4).map(|_| pool.try_reserve().unwrap()).collect();
    pool.reconfigure(|config| config.queue_capacity = 1)
        .unwrap();
    permits.truncate(2);
    assert!(pool.try_reserve().is_err());
    permits.truncate(1);
    assert!(pool.try_reserve().is_ok());
}

#[apply(guarded)]
fn a_change_is_one_step_and_an_invalid_one_changes_nothing() {
    let pool = limits(4, 0).core_threads(2).build().unwrap();
    resize(&pool, 8, 16).unwrap();
    resize(&pool, 1, 1).unwrap();
    let before = pool.config();
    assert!(resize(&pool, 3, 2).is_err());
    assert_eq!((before.max_threads, pool.config()), (1, before.clone()));
}

#[apply(guarded)]
fn concurrent_changes_are_all_kept() {
    let pool = pool(1, 0);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..2_000).for_each(|_| {
                    pool.reconfigure(|config| config.queue_capacity += 1)
                        .unwrap()
                })
            });
        }
    });
    assert_eq!(pool.config().queue_capacity, 8_000);
}

#[apply(guarded)]
fn a_new_growth_rule_applies_to_the_backlog() {
    let pool = limits(2, 10)
        .core_threads(1)
        .growth(Growth::Threshold(1.0))
        .build()
        .unwrap();
    let gate = Gate::holding(&pool, 1);
    pool.spawn_blocking(gate.task());
    assert_eq!(pool.stats().threads, 1);
    pool.reconfigure(|config| config.growth = Growth::Adaptive)
        .unwrap();
    gate.arrived.reaches(2);
}

#[apply(guarded)]
async fn resizing_under_load_loses_no_task() {
    let (pool, ran) = (pool(4, 16), Counter::default());
    let (producer, task) = (pool.clone(), ran.task());
    let load = tokio::spawn(async move {
        join_all((0..20_000).map(|_| producer.spawn_bounded(task.clone()))).await
    });
    for step in (0..).take_while(|_| !load.is_finished()) {
        resize(&pool, step % 2, 1 + step % 7).unwrap();
        std::thread::sleep(MS / 10);
    }
    assert_eq!((outcomes(&pool)[0], ran.get()), (20_000, 20_000));
}
