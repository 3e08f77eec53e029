//! Serial keys.

use crate::support::*;
use crate::ways::*;
use futures::executor::block_on;
use futures::{StreamExt, stream};
use spawn_bounded::{Event, Pool, Priority, WhenFull};

/// A running task of `key`, until the gate opens.
fn hold(pool: &Pool, key: &str) -> Gate {
    let gate = Gate::default();
    pool.task().serial(key).spawn_blocking(gate.task());
    gate.arrived.reaches(1);
    gate
}

#[apply(guarded)]
async fn tasks_of_one_key_run_one_at_a_time_in_call_order_whatever_their_other_options() {
    for queue_capacity in [0, 8, 10_000] {
        let pool = limits(4, queue_capacity).max_bytes(100).tenant_share(0.5);
        let (pool, mut random) = (pool.build().unwrap(), fastrand::Rng::with_seed(7));
        let keys = [(); 5].map(|()| (Log::default(), Peak::default()));
        let call = |number: usize| {
            let key = random.usize(..keys.len());
            let (note, peak) = (keys[key].0.task(number), keys[key].1.clone());
            let priority = [Priority::High, Priority::Normal, Priority::Low][random.usize(..3)];
            let options = pool.task().serial(key).priority(priority);
            let options = options.tenant(random.u8(..3)).bytes(random.usize(..60));
            options.spawn_bounded(move || {
                let _running = peak.enter(1);
                note();
                std::thread::yield_now();
            })
        };
        join_all((0..3_000).map(call)).await;
        for (log, peak) in keys {
            assert!(log.get().is_sorted() && peak.highest() == 1);
        }
        assert_eq!(pool.stats().keys, 0);
    }
}

#[apply(guarded)]
async fn those_behind_take_no_thread_and_hold_up_no_other_key_through_every_way_in() {
    let (pool, log) = (pool(2, 100), Log::default());
    let gate = hold(&pool, "account");
    let call =
        |(number, way): (usize, Way)| way.call(pool.task().serial("account"), log.task(number));
    let calls: Vec<_> = Way::ALL.into_iter().enumerate().map(call).collect();
    for way in Way::ALL {
        way.call(pool.task().serial("another"), || ())
            .await
            .unwrap();
    }
    assert_eq!(
        (gauges(&pool), pool.stats().keys),
        ([1, calls.len(), 0, 0], 1)
    );
    gate.open();
    all_run(calls).await;
    assert!(log.get().into_iter().eq(0..Way::ALL.len()));
}

#[apply(guarded)]
async fn a_map_with_a_key_runs_its_items_in_order() {
    for queue_capacity in [0, 100] {
        let (pool, log) = (pool(4, queue_capacity), Log::default());
        let tasks = stream::iter(0..500).map(|number| log.task(number));
        let results = pool
            .task()
            .serial("file")
            .map_unordered(tasks, |task| task());
        assert_eq!(results.count().await, 500);
        assert!(log.get().into_iter().eq(0..500));
    }
}

#[apply(guarded)]
async fn a_task_has_dropped_its_captures_before_the_next_of_its_key_starts() {
    let (pool, log) = (pool(4, 100), Log::default());
    let mut note = Some(log.task(0));
    let capture = OnDrop(move || (linger(), note.take().unwrap()()).1);
    let first = pool.task().serial("file").spawn_bounded(move || {
        let _capture = &capture;
        explode();
    });
    pool.task()
        .serial("file")
        .spawn_bounded(log.task(1))
        .await
        .unwrap();
    assert!(first.await.is_err());
    assert_eq!(log.get(), [0, 1]);
}

#[apply(guarded)]
async fn keys_of_different_types_differ() {
    let (pool, gate) = (pool(2, 2), Gate::default());
    pool.task().serial(7u32).spawn_blocking(gate.task());
    pool.task().serial(7u64).spawn_bounded(|| ()).await.unwrap();
}

#[apply(guarded)]
async fn a_task_that_leaves_the_queue_passes_its_turn_on() {
    for queue_capacity in [0, 100] {
        let (pool, log) = (pool(1, queue_capacity), Log::default());
        let gate = Gate::holding(&pool, 1);
        let options = || pool.task().serial("account");
        let aborted = options().spawn_bounded(log.task(0));
        let expired = options().start_within(MS).spawn_bounded(log.task(1));
        let second = options().spawn_bounded(log.task(2));
        drop(pending(
            Way::Submit.call(options().abort_on_drop(), log.task(3)),
        ));
        let last = options().spawn_bounded(log.task(4));
        aborted.abort();
        assert_eq!(ending(expired.outcome()).await, "Expired");
        gate.open();
        join_all([second, last]).await;
        assert_eq!((log.get(), pool.stats().keys), (vec![2, 4], 0));
    }
}

#[apply(guarded)]
async fn those_behind_are_admitted_only_while_half_the_permits_and_bytes_are_free() {
    let pool = limits(2, 18).max_bytes(100).build().unwrap();
    for (bytes, admitted) in [(0, 9), (10, 5)] {
        let gate = hold(&pool, "hot");
        let options = || pool.task().serial("hot").bytes(bytes);
        let tasks: Vec<_> = (0..30).map(|_| options().spawn_bounded(|| ())).collect();
        assert_eq!(gauges(&pool), [1, admitted, 30 - admitted, 0]);
        assert!(options().try_submit(|| ()).is_err());
        let other = pool.task().serial("cold").bytes(50).try_submit(|| ());
        other.unwrap().await.unwrap();
        gate.open();
        join_all(tasks).await;
    }
}

#[apply(guarded)]
async fn a_stuck_keys_backlog_does_not_hold_up_another_keys_next_task() {
    let pool = pool(4, 36);
    let (hot_gate, cold_gate) = (hold(&pool, "hot"), hold(&pool, "cold"));
    let hot: Vec<_> = (0..100)
        .map(|_| pool.task().serial("hot").spawn_bounded(|| ()))
        .collect();
    let cold = pool.task().serial("cold").spawn_bounded(|| ());
    cold_gate.open();
    cold.await.unwrap();
    hot_gate.open();
    join_all(hot).await;
}

#[apply(guarded)]
async fn the_oldest_is_admitted_above_the_limit_when_a_later_one_holds_a_permit() {
    let (pool, log) = (pool(1, 0), Log::default());
    let permit = pool.task().serial("account").reserve().await.unwrap();
    let earlier = [0, 1].map(|number| {
        pool.task()
            .serial("account")
            .spawn_bounded(log.task(number))
    });
    assert_eq!(gauges(&pool), [0, 0, 2, 1]);
    permit.spawn(log.task(2)).await.unwrap();
    join_all(earlier).await;
    assert_eq!(log.get(), [0, 1, 2]);
}

#[apply(guarded)]
async fn drop_oldest_keeps_the_order_of_what_it_does_not_displace() {
    let pool = limits(1, 4)
        .when_full(WhenFull::DropOldest)
        .build()
        .unwrap();
    let (gate, log) = (Gate::holding(&pool, 1), Log::default());
    let call = |number: usize| {
        pool.task()
            .serial(number % 7)
            .spawn_bounded(log.task(number))
    };
    (0..50).for_each(|number| drop(call(number)));
    gate.open();
    let [completed, .., rejected] = outcomes(&pool);
    assert_eq!((completed, rejected, pool.stats().keys), (5, 46, 0));
    assert!(log.get().is_sorted());
}

#[apply(guarded)]
async fn a_loan_goes_to_the_oldest_task_of_the_childs_key() {
    for way in Way::waiting() {
        let (pool, gate, log) = (pool(1, 0), Gate::default(), Log::default());
        let (inner, wait, child) = (pool.clone(), gate.task(), log.task(2));
        let parent = pool.spawn_bounded(move || {
            wait();
            block_on(way.call(inner.task().serial("account"), child)).unwrap();
        });
        let unrelated = pool.spawn_bounded(log.task(3));
        let earlier = [0, 1].map(|number| {
            pool.task()
                .serial("account")
                .spawn_bounded(log.task(number))
        });
        gate.open();
        join_all(earlier.into_iter().chain([parent, unrelated])).await;
        assert_eq!(log.get(), [0, 1, 2, 3], "{way:?}");
    }
}

#[apply(guarded)]
async fn a_wait_on_the_tasks_own_key_fails_with_a_message() {
    for queue_capacity in [0, 10] {
        for way in Way::waiting() {
            let pool = pool(2, queue_capacity);
            let inner = pool.clone();
            let parent = move || block_on(way.call(inner.task().serial("account"), || ()));
            let parent = pool.task().serial("account").spawn_bounded(parent);
            let error = parent.await.unwrap().unwrap_err();
            assert!(
                error.to_string().contains("own serial key"),
                "{way:?}: {error}"
            );
        }
    }
}

#[apply(guarded)]
async fn a_task_may_queue_the_next_of_its_own_key_without_waiting_for_it() {
    let (pool, log) = (pool(1, 0), Log::default());
    let (inner, notes) = (pool.clone(), [0, 1, 2].map(|number| log.task(number)));
    let parent = pool.task().serial("account").spawn_bounded(move || {
        let [own, second, third] = notes;
        inner.task().serial("account").spawn_blocking(second);
        drop(
            inner
                .task()
                .serial("account")
                .blocking_submit(third)
                .unwrap(),
        );
        own();
    });
    parent.await.unwrap();
    assert_eq!((outcomes(&pool), log.get()), ([3, 0, 0, 0], vec![0, 1, 2]));
}

#[apply(guarded)]
async fn a_cycle_of_keys_shows_as_a_stall() {
    let pool = limits(4, 10).stall_after(20 * MS).build().unwrap();
    let (mut events, gate) = (pool.events(), Gate::default());
    let _tasks = [("a", "b"), ("b", "a")].map(|(own, other)| {
        let (inner, wait) = (pool.clone(), gate.task());
        pool.task().serial(own).spawn_bounded(move || {
            wait();
            block_on(inner.task().serial(other).spawn_bounded(|| ())).is_ok()
        })
    });
    gate.arrived.reaches(2);
    gate.open();
    until(|| pool.stats().queued == 2);
    while !matches!(events.next().await.unwrap(), Event::Stalled { .. }) {}
    drop(pool.shutdown_now());
}

#[apply(guarded)]
async fn order_survives_live_changes_and_shutdown() {
    let (pool, log) = (pool(4, 8), Log::default());
    let gate = hold(&pool, "account");
    for number in 0..300 {
        pool.task()
            .serial("account")
            .spawn_blocking(log.task(number));
        if number == 100 {
            gate.open();
        }
        let resize = pool.reconfigure(|config| {
            (config.max_threads, config.queue_capacity) = (1 + number % 5, number % 11);
        });
        resize.unwrap();
    }
    pool.shutdown();
    pool.terminated().await;
    assert!(log.get().into_iter().eq(0..300));
}
