//! `WhenFull` and `max_wait`.

use crate::support::*;
use spawn_bounded::{TaskError, WhenFull};

#[apply(guarded)]
async fn reject_turns_away_only_new_bounded_calls() {
    let pool = pool(1, 0);
    let gate = Gate::holding(&pool, 1);
    let earlier = pool.spawn_bounded(|| ());
    pool.reconfigure(|config| config.when_full = WhenFull::Reject)
        .unwrap();

    assert!(matches!(
        pool.spawn_bounded(|| ()).outcome().await,
        Err(TaskError::Rejected)
    ));
    assert!(pool.spawn_bounded(|| ()).await.unwrap_err().is_cancelled());
    let refused = pool.submit(|| 7).await.unwrap_err();
    assert!(refused.is_full() && refused.into_inner()() == 7);

    let (blocking, reserve) = (pool.spawn_blocking(|| ()), pending(pool.reserve()));
    gate.open();
    join_all([earlier, blocking, reserve.await.unwrap().spawn(|| ())]).await;
    assert_eq!(outcomes(&pool), [4, 0, 0, 3]);
}

#[apply(guarded)]
async fn drop_oldest_displaces_the_oldest_task_that_is_not_spared() {
    let (pool, log) = (
        limits(1, 4)
            .when_full(WhenFull::DropOldest)
            .build()
            .unwrap(),
        Log::default(),
    );
    let gate = Gate::holding(&pool, 1);
    pool.spawn_blocking(log.task(0));
    pool.try_reserve().unwrap().spawn(log.task(1));
    let victims = [
        pool.spawn_bounded(log.task(2)),
        pool.try_submit(log.task(3)).unwrap(),
    ];
    assert!(pool.try_submit(|| ()).is_err() && !victims[0].is_finished());

    let newcomer = pool.spawn_bounded(log.task(4));
    assert!(victims[0].is_finished() && !victims[1].is_finished());
    pool.submit(log.task(5)).await.unwrap();
    for victim in victims {
        assert!(matches!(victim.outcome().await, Err(TaskError::Displaced)));
    }
    gate.open();
    newcomer.await.unwrap();
    assert_eq!(
        (outcomes(&pool), log.get()),
        ([5, 0, 0, 3], vec![0, 1, 4, 5])
    );
}

#[apply(guarded)]
async fn drop_oldest_rejects_the_newcomer_when_displacing_would_not_admit_it() {
    let pool = limits(1, 1)
        .when_full(WhenFull::DropOldest)
        .build()
        .unwrap();
    let _gate = Gate::holding(&pool, 1);
    let is_rejected = async || {
        matches!(
            pool.spawn_bounded(|| ()).outcome().await,
            Err(TaskError::Rejected)
        )
    };

    let spared = pool.spawn_blocking(|| ());
    assert!(is_rejected().await);
    spared.abort();
    let (queued, waiter) = (pool.spawn_bounded(|| ()), pending(pool.reserve()));
    assert!(is_rejected().await);
    drop(waiter);
    pool.reconfigure(|config| config.queue_capacity = 0)
        .unwrap();
    assert!(is_rejected().await && !queued.is_finished());
}

#[apply(guarded)]
async fn a_reservation_that_max_wait_holds_back_holds_no_other_tenant() {
    let builder = limits(2, 8).tenant_share(0.5).max_wait(MS);
    let (pool, gate) = (builder.build().unwrap(), Gate::default());
    let of = |tenant: &str| pool.task().tenant(tenant);
    let slow = || of("flood").spawn_blocking(|| std::thread::sleep(20 * MS));
    slow().await.unwrap();
    let blocker = of("flood").spawn_blocking(gate.task());
    gate.arrived.reaches(1);
    let backlog = [blocker, slow(), slow()];

    let held_back = pending(of("flood").reserve());
    let permit = of("other").reserve().await.unwrap();
    permit.spawn(|| ()).await.unwrap();
    let held_back = pending(held_back);
    gate.open();
    join_all(backlog).await;
    drop(held_back.await.unwrap());
}
