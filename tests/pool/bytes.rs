//! `bytes` and `max_bytes`.

use crate::support::*;
use crate::ways::*;
use futures::executor::block_on;
use futures::{StreamExt, stream};
use spawn_bounded::{JoinHandle, Pool, RefusalKind, WhenFull};

fn pool_of(max_bytes: usize) -> Pool {
    limits(8, 100).max_bytes(max_bytes).build().unwrap()
}

/// A running task that holds `bytes` until the gate opens.
fn hold(pool: &Pool, bytes: usize) -> Gate {
    let gate = Gate::default();
    pool.task().bytes(bytes).spawn_blocking(gate.task());
    gate.arrived.reaches(1);
    gate
}

fn set_max_bytes(pool: &Pool, max_bytes: Option<usize>) {
    pool.reconfigure(|config| config.max_bytes = max_bytes)
        .unwrap();
}

#[apply(guarded)]
async fn bytes_count_from_admission_to_the_end_through_every_way_in() {
    for way in Way::ALL {
        let pool = limits(1, 10).max_bytes(100).build().unwrap();
        let (first, second) = (Gate::holding(&pool, 1), Gate::default());
        let call = way.call(pool.task().bytes(60), second.task());
        assert_eq!(pool.stats().bytes, 60, "{way:?}");
        first.open();
        second.arrived.reaches(1);
        assert_eq!(pool.stats().bytes, 60, "{way:?}");
        second.open();
        call.await.unwrap();
        assert_eq!(pool.stats().bytes, 0, "{way:?}");
    }
}

#[apply(guarded)]
async fn a_call_whose_bytes_do_not_fit_meets_a_full_pool() {
    for way in Way::ALL {
        let pool = pool_of(100);
        let gate = hold(&pool, 60);
        way.call(pool.task().bytes(40), || ()).await.unwrap();
        let call = way.call(pool.task().bytes(41), || ());
        assert_eq!(
            gauges(&pool),
            [1, 0, usize::from(!way.is_try()), 0],
            "{way:?}"
        );
        gate.open();
        let expected = if way.is_try() { "Rejected" } else { "Ok" };
        assert_eq!(ending(call).await, expected, "{way:?}");
    }
}

#[apply(guarded)]
async fn the_bytes_of_running_tasks_never_pass_the_limit() {
    let (pool, peak) = (pool_of(100), Peak::default());
    let call = |(index, way): (usize, Way)| {
        let (peak, bytes) = (peak.clone(), 1 + index * 37 % 100);
        way.call(pool.task().bytes(bytes).tenant(index % 3), move || {
            let _held = peak.enter(bytes);
            std::thread::sleep(MS / 5);
        })
    };
    let ways: Vec<_> = Way::waiting().collect();
    let calls = ways.into_iter().cycle().take(400).enumerate().map(call);
    for call in calls.map(tokio::spawn).collect::<Vec<_>>() {
        call.await.unwrap().unwrap();
    }
    assert_eq!((peak.highest(), pool.stats().bytes), (100, 0));
}

#[apply(guarded)]
async fn a_call_above_the_limit_is_refused_at_once_with_both_numbers() {
    let pool = pool_of(100);
    for way in Way::ALL
        .into_iter()
        .filter(|&way| way != Way::SpawnBlocking)
    {
        let call = way.call(pool.task().bytes(101), || ());
        assert_eq!(
            ending(call).await,
            "TooLarge { bytes: 101, max_bytes: 100 }",
            "{way:?}"
        );
    }
    let refused = pool.task().bytes(101).try_submit(|| ()).unwrap_err();
    assert!(matches!(refused.kind(), RefusalKind::TooLarge { .. }) && !refused.is_full());

    let items = pool.task().bytes(101).map(stream::iter(0..10), |_| ());
    assert_eq!(
        items.map(|item| item.is_err()).collect::<Vec<_>>().await,
        [true]
    );
}

#[apply(guarded)]
async fn from_spawn_blocking_a_call_above_the_limit_runs_alone() {
    let (pool, large) = (pool_of(100), Gate::default());
    let earlier = hold(&pool, 1);
    pool.task().bytes(usize::MAX).spawn_blocking(large.task());
    let later = pool.task().bytes(1).spawn_bounded(|| ());
    assert_eq!(gauges(&pool), [1, 0, 2, 0]);
    earlier.open();
    large.arrived.reaches(1);
    assert_eq!(
        (gauges(&pool), pool.stats().bytes),
        ([1, 0, 1, 0], usize::MAX)
    );
    large.open();
    later.await.unwrap();
}

#[apply(guarded)]
async fn no_later_call_of_its_priority_and_tenant_passes_one_that_waits_for_bytes() {
    for tenant in [None, Some("acme")] {
        let pool = pool_of(100);
        let options = || tenant.iter().fold(pool.task(), |it, name| it.tenant(name));
        let gate = hold(&pool, 60);
        let tasks = [50, 1, 0].map(|bytes| options().bytes(bytes).spawn_bounded(|| ()));
        assert!(options().try_submit(|| ()).is_err());
        linger();
        assert_eq!(gauges(&pool), [1, 0, 3, 0]);
        pool.task()
            .tenant("other")
            .spawn_bounded(|| ())
            .await
            .unwrap();
        gate.open();
        join_all(tasks).await;
    }
}

#[apply(guarded)]
async fn a_large_call_is_not_starved_by_another_tenants_small_ones() {
    let (pool, done) = (pool_of(100), Counter::default());
    let is_wanted = done.clone();
    let items = stream::repeat(()).take_while(move |()| std::future::ready(is_wanted.get() == 0));
    let small = pool.task().tenant("small").bytes(10);
    let flood = tokio::spawn(
        small
            .map_unordered(items, |()| std::thread::sleep(MS))
            .count(),
    );
    until(|| pool.stats().completed > 20);
    let large = pool.task().tenant("large").bytes(100);
    large.spawn_bounded(done.task()).await.unwrap();
    flood.await.unwrap();
}

#[apply(guarded)]
async fn a_waiter_runs_alone_if_max_bytes_is_lowered_below_its_size() {
    // A service that is not ready has made no call yet.
    for way in Way::waiting().filter(|&way| way != Way::Service) {
        let pool = pool_of(100);
        let (gate, inner) = (hold(&pool, 60), pool.clone());
        let call = way.call(pool.task().bytes(80), move || {
            assert_eq!(inner.stats().bytes, 80)
        });
        set_max_bytes(&pool, Some(10));
        gate.open();
        assert_eq!(ending(call).await, "Ok", "{way:?}");
    }
}

#[apply(guarded)]
async fn raising_or_removing_max_bytes_admits_the_waiters() {
    for max_bytes in [Some(120), Some(usize::MAX), None] {
        let pool = pool_of(100);
        let _gate = hold(&pool, 60);
        let task = pool.task().bytes(60).spawn_bounded(|| ());
        set_max_bytes(&pool, max_bytes);
        task.await.unwrap();
    }
}

#[apply(guarded)]
async fn a_limit_that_is_set_live_counts_the_bytes_already_admitted() {
    let pool = pool(8, 100);
    let _gates = [usize::MAX, usize::MAX, 60].map(|bytes| hold(&pool, bytes));
    set_max_bytes(&pool, Some(100));
    assert!(pool.task().bytes(1).try_submit(|| ()).is_err());
    pool.spawn_bounded(|| ()).await.unwrap();
}

#[apply(guarded)]
async fn every_ending_frees_the_bytes() {
    let pool = limits(1, 10).max_bytes(100).build().unwrap();
    let all = || pool.task().bytes(100);
    assert!(all().spawn_bounded(explode).await.is_err());
    let _gate = Gate::holding(&pool, 1);
    drop(all().try_reserve().unwrap());
    all().try_submit(|| ()).unwrap().abort();
    let expiring = all().start_within(MS).try_submit(|| ()).unwrap();
    assert_eq!(ending(expiring.outcome()).await, "Expired");

    pool.reconfigure(|config| config.when_full = WhenFull::DropOldest)
        .unwrap();
    let displaced = all().try_submit(|| ()).unwrap();
    let _newcomer = all().spawn_bounded(|| ());
    assert_eq!(ending(displaced.outcome()).await, "Displaced");
    assert_eq!((pool.shutdown_now().len(), pool.stats().bytes), (1, 0));
}

#[apply(guarded)]
async fn when_the_waiter_for_bytes_leaves_those_behind_it_are_admitted() {
    let pool = pool_of(100);
    let _gate = hold(&pool, 60);
    let small = || -> JoinHandle<()> { pool.task().bytes(10).spawn_bounded(|| ()) };
    for way in Way::waiting() {
        let large = way.call(pool.task().bytes(50).abort_on_drop(), || ());
        let behind = small();
        drop(large);
        behind.await.unwrap();
    }
    let _expiring = pool
        .task()
        .bytes(50)
        .start_within(5 * MS)
        .spawn_bounded(|| ());
    small().await.unwrap();
}

#[apply(guarded)]
async fn a_nested_wait_passes_max_bytes() {
    for way in Way::waiting() {
        let pool = pool_of(100);
        let inner = pool.clone();
        let parent = move || block_on(ending(way.call(inner.task().bytes(100), || ())));
        let parent = pool.task().bytes(100).spawn_bounded(parent);
        assert_eq!(parent.await.unwrap(), "Ok", "{way:?}");
        assert_eq!(pool.stats().bytes, 0);
    }
}

#[apply(guarded)]
async fn shutdown_runs_the_calls_that_wait_for_bytes_although_a_permit_holds_them() {
    let pool = pool_of(100);
    let _unused = pool.task().bytes(100).try_reserve().unwrap();
    let tasks = [60, 60].map(|bytes| pool.task().bytes(bytes).spawn_bounded(|| ()));
    pool.shutdown();
    join_all(tasks).await;
    pool.terminated().await;
}
