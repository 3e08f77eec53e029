//! Tasks start in call order.

use crate::support::*;
use spawn_bounded::Growth;

#[apply(guarded)]
async fn queued_and_waiting_tasks_start_in_call_order() {
    let (pool, log) = (pool(1, 8), Log::default());
    join_all((0..20_000).map(|number| pool.spawn_bounded(log.task(number)))).await;
    assert!(log.get().into_iter().eq(0..20_000));
}

#[apply(guarded)]
async fn every_kind_of_call_shares_one_line_and_no_waiter_need_be_polled_again() {
    let (pool, log) = (pool(1, 1), Log::default());
    let gate = Gate::holding(&pool, 1);
    let _calls = (
        pool.try_submit(log.task(0)).unwrap(),
        pool.spawn_bounded(log.task(1)),
        pending(pool.submit(log.task(2))),
        pool.spawn_blocking(log.task(3)),
        pending(pool.spawn_bounded(log.task(4))),
    );
    gate.open();
    assert_eq!(outcomes(&pool), [6, 0, 0, 0]);
    assert_eq!(log.get(), [0, 1, 2, 3, 4]);
}

#[apply(guarded)]
async fn a_permit_joins_at_its_spawn_ahead_of_the_waiters() {
    let (pool, log) = (pool(1, 2), Log::default());
    let gate = Gate::holding(&pool, 1);
    let permit = pool.reserve().await.unwrap();
    let tasks = [
        pool.spawn_bounded(log.task(0)),
        pool.spawn_bounded(log.task(2)),
        permit.spawn(log.task(1)),
    ];
    gate.open();
    join_all(tasks).await;
    assert_eq!(log.get(), [0, 1, 2]);
}

#[apply(guarded)]
async fn a_new_thread_takes_the_oldest_task() {
    let pool = limits(2, 10)
        .core_threads(1)
        .growth(Growth::Threshold(1.0))
        .build()
        .unwrap();
    let (_gate, log) = (Gate::holding(&pool, 1), Log::default());
    let mut tasks: Vec<_> = (20..30)
        .map(|number| pool.spawn_bounded(log.task(number)))
        .collect();
    assert_eq!(pool.stats().threads, 1);
    tasks.push(pool.spawn_bounded(log.task(30)));
    join_all(tasks).await;
    assert!(log.get().into_iter().eq(20..=30));
}

#[apply(guarded)]
fn order_holds_across_submitting_threads() {
    let (pool, log, turn) = (
        pool(1, 64),
        Log::default(),
        std::sync::Mutex::new(0..20_000),
    );
    let submit_next = || {
        let mut turn = turn.lock().unwrap();
        turn.next()
            .map(|number| pool.spawn_blocking(log.task(number)))
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| while submit_next().is_some() {});
        }
    });
    assert_eq!(outcomes(&pool)[0], 20_000);
    assert!(log.get().into_iter().eq(0..20_000));
}
