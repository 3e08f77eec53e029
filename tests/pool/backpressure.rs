//! The bound, and each way in which a permit is taken and released.

use crate::support::*;
use std::sync::Barrier;
use tokio::time::timeout;

#[apply(guarded)]
async fn max_threads_plus_queue_capacity_are_admitted() {
    for (threads, queue) in [(1, 0), (2, 3)] {
        let pool = pool(threads, queue);
        let gate = Gate::holding(&pool, threads);
        (0..queue).for_each(|_| drop(pool.try_submit(|| ()).unwrap()));
        let refused = pool.try_submit(|| 7).unwrap_err();
        assert!(refused.is_full() && !refused.is_closed());
        assert_eq!(refused.into_inner()(), 7);
        assert!(pool.try_reserve().unwrap_err().is_full());

        let (submit, reserve) = (pending(pool.submit(|| 8)), pending(pool.reserve()));
        assert_eq!(gauges(&pool), [threads, queue, 2, 0]);
        gate.open();
        assert_eq!(submit.await.unwrap().await.unwrap(), 8);
        assert_eq!(reserve.await.unwrap().spawn(|| 9).await.unwrap(), 9);
    }
}

#[apply(guarded)]
async fn the_permit_is_free_before_the_result_is_seen() {
    let pool = pool(1, 0);
    for number in 0..5_000 {
        assert_eq!(
            pool.try_submit(move || number).unwrap().await.unwrap(),
            number
        );
    }
}

#[apply(guarded)]
fn a_burst_is_not_refused_while_threads_are_allowed() {
    let (pool, gate) = (pool(1_000, 50), Gate::default());
    assert!((0..1_000).all(|_| pool.try_submit(gate.task()).is_ok()));
}

#[apply(guarded)]
async fn the_limit_holds_when_callers_time_out() {
    let pool = pool(2, 0);
    let gate = Gate::holding(&pool, 2);
    let callers = (0..100).map(|_| timeout(MS, pool.spawn_bounded(gate.task())));
    assert!(
        futures::future::join_all(callers)
            .await
            .iter()
            .all(Result::is_err)
    );
    assert_eq!((gate.arrived.get(), gauges(&pool)), (2, [2, 0, 100, 0]));
    gate.open();
    assert_eq!(outcomes(&pool), [102, 0, 0, 0]);
}

#[apply(guarded)]
async fn only_a_submit_that_still_waits_is_withdrawn() {
    let (pool, ran, dropped) = (pool(1, 1), Counter::default(), Counter::default());
    let gate = Gate::holding(&pool, 1);
    let task = || tracked(&ran, &dropped);
    drop(pending(pool.spawn_bounded(task())));
    drop(pending(pool.spawn_blocking(task())));
    drop(pool.spawn_bounded(task()));
    assert_eq!((gauges(&pool), dropped.get()), ([1, 1, 2, 0], 0));

    drop(pending(pool.spawn_bounded(task())));
    drop(pending(pool.submit(task())));
    drop(pool.submit(task()));
    assert_eq!((gauges(&pool), dropped.get()), ([1, 1, 3, 0], 2));
    gate.open();
    assert_eq!((outcomes(&pool), ran.get()), ([5, 0, 1, 0], 4));
}

#[apply(guarded)]
async fn a_submit_dropped_just_after_admission_still_runs() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let permit = pool.try_reserve().unwrap();
    let submit = pending(pool.submit(ran.task()));
    drop((permit, submit));
    assert_eq!((outcomes(&pool), ran.get()), ([1, 0, 0, 0], 1));
}

#[apply(guarded)]
async fn a_cancelled_waiter_strands_nobody() {
    for just_after in [false, true] {
        let pool = pool(1, 0);
        let permit = pool.try_reserve().unwrap();
        let [a, b, c] = [(); 3].map(|()| pending(pool.reserve()));
        if just_after {
            drop((permit, a))
        } else {
            drop((a, permit))
        }
        let (b, c) = (b.await.unwrap(), pending(c));
        drop(b);
        drop(c.await.unwrap());
        assert_eq!(outcomes(&pool), [0; 4]);
        drop(pool.try_reserve().unwrap());
    }
}

#[apply(guarded)]
fn the_newest_waker_is_the_one_that_fires() {
    fn check(mut future: impl Future + Unpin, release: impl FnOnce()) {
        let (old, new) = (Counter::default(), Counter::default());
        assert!(poll_with(&mut future, &waker_from(old.task())).is_pending());
        assert!(poll_with(&mut future, &waker_from(new.task())).is_pending());
        release();
        new.reaches(1);
        assert!(old.get() == 0 && poll_with(&mut future, &waker_from(|| ())).is_ready());
    }
    let pool = pool(1, 0);
    let gate = Gate::holding(&pool, 1);
    check(pool.spawn_bounded(|| ()), || gate.open());
    let gate = Gate::holding(&pool, 1);
    check(pool.submit(|| ()), || gate.open());
    let gate = Gate::holding(&pool, 1);
    check(pool.reserve(), || gate.open());
}

#[apply(guarded)]
fn of_racing_calls_for_one_permit_exactly_one_wins() {
    for _ in 0..20 {
        let pool = pool(1, 1);
        let (gate, start, won) = (
            Gate::holding(&pool, 1),
            Barrier::new(32),
            Counter::default(),
        );
        std::thread::scope(|scope| {
            for _ in 0..32 {
                scope.spawn(|| {
                    (
                        start.wait(),
                        pool.try_submit(gate.task()).map(|_| won.add()),
                    )
                });
            }
        });
        assert_eq!(won.get(), 1);
    }
}

#[apply(guarded)]
fn a_producer_that_never_has_to_wait_still_yields() {
    let pool = pool(2, usize::MAX);
    current_thread().build().unwrap().block_on(async {
        let neighbour = tokio::spawn(async {});
        for _ in 0..200 {
            pool.submit(|| ()).await.unwrap();
        }
        assert!(neighbour.is_finished());
        let neighbour = tokio::spawn(async {});
        for _ in 0..200 {
            drop(pool.reserve().await.unwrap());
        }
        assert!(neighbour.is_finished());
    });
}

#[apply(guarded)]
async fn a_result_never_stays_behind_a_task_that_blocks() {
    let pool = pool(8, 1_000);
    for _ in 0..20 {
        warm_up(&pool).await;
        let gate = Gate::default();
        let quick: Vec<_> = (0..100)
            .map(|_| awaited_apart(pool.spawn_bounded(|| ())))
            .collect();
        (0..50).for_each(|_| drop(pool.spawn_blocking(gate.task())));
        futures::future::try_join_all(quick).await.unwrap();
    }
}

/// Awaits the task from a tokio task of its own, so that each has a waker of its own.
fn awaited_apart(task: spawn_bounded::JoinHandle<()>) -> tokio::task::JoinHandle<()> {
    tokio::spawn(async { task.await.unwrap() })
}
