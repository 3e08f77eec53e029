//! A light task does not wait for the CPUs behind heavy ones.
//!
//! The pool reads the CPU time of its whole process, so each test runs alone.

use crate::support::*;
use crate::ways::*;
use crate::work::*;
use futures::{StreamExt, stream};
use spawn_bounded::{Growth, JoinHandle, Nature, Pool, Priority, TaskBuilder};
use std::time::Duration;

const LIGHT: usize = 1;
const OTHER: usize = 2;
/// Without other threads' clocks, a task that blocks while the CPUs are full looks like one more
/// computation until it ends.
const SEES_BLOCKED_ON_FULL_CPUS: bool = cfg!(target_os = "linux");

fn default_pool() -> Pool {
    Pool::builder().build().unwrap()
}

fn teach_light(pool: &Pool) {
    teach(pool, Nature::Light, || {
        from_site::<LIGHT>(pool.task(), || ())
    });
}

#[apply(guarded)]
async fn short_and_sleeping_tasks_pass_a_head_that_waits_for_a_cpu() {
    if passed_some_try() {
        return;
    }
    let pool = default_pool();
    let head = HeldHead::on(&pool);
    for _ in 0..20 {
        pool.spawn_bounded(|| ()).await.unwrap();
    }
    let count = if SEES_BLOCKED_ON_FULL_CPUS { 20 } else { 1 };
    let sleepers = Gate::holding(&pool, count);
    assert!(head.is_held() && pool.stats().backfilled >= 20 + count as u64);
    drop(sleepers);
    head.finish().await;
}

#[apply(guarded)]
async fn a_light_task_passes_through_every_way_in_and_with_every_option() {
    if passed_some_try() {
        return;
    }
    let pool = default_pool();
    let head = HeldHead::on(&pool);
    let options = [
        pool.task(),
        pool.task().priority(Priority::Low),
        pool.task().tenant("acme").serial("account").bytes(10),
    ];
    for (way, options) in Way::ALL
        .into_iter()
        .flat_map(|way| options.clone().map(|it| (way, it)))
    {
        way.call(options, || ()).await.unwrap();
        assert!(head.is_held(), "{way:?}");
    }
    head.finish().await;
}

#[apply(guarded)]
async fn callers_of_one_generic_helper_are_told_apart_and_so_are_boxed_closures() {
    fn helper(pool: &Pool, f: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
        pool.spawn_bounded(f)
    }
    if passed_some_try() {
        return;
    }
    let (pool, work) = (default_pool(), Heavy::default());
    let boxed = |f: Box<dyn FnOnce() + Send>| f;
    let by_helper = || helper(&pool, work.task());
    let by_box = || pool.spawn_bounded(boxed(Box::new(work.task())));
    teach(&pool, Nature::Heavy, by_helper);
    teach(&pool, Nature::Heavy, by_box);
    work.turn_endless();
    let heavy: Vec<_> = (0..HeldHead::len())
        .flat_map(|_| [by_helper(), by_box()])
        .collect();
    for _ in 0..10 {
        helper(&pool, || ()).await.unwrap();
        pool.spawn_bounded(boxed(Box::new(|| ()))).await.unwrap();
    }
    assert!(work.gate.arrived.get() < heavy.len() && pool.sites().len() == 4);
    work.gate.open();
    join_all(heavy).await;
}

#[apply(guarded)]
async fn requests_pass_the_backlog_of_a_heavy_map() {
    if passed_some_try() {
        return;
    }
    let (pool, work, items) = (default_pool(), Heavy::default(), HeldHead::len());
    let batch = |items: usize| {
        let task = work.task();
        pool.map(stream::iter(0..items), move |_| task())
    };
    batch(4).window(1).count().await;
    work.turn_endless();
    let batch = tokio::spawn(batch(items).count());
    until(|| pool.stats().submitted == 4 + items as u64);
    assert_eq!(pool.map(stream::iter(0..100), |_| ()).count().await, 100);
    assert!(work.gate.arrived.get() < items);
    work.gate.open();
    assert_eq!(batch.await.unwrap(), items);
}

#[apply(guarded)]
async fn a_stateful_pools_callers_are_told_apart() {
    if passed_some_try() {
        return;
    }
    let pool = Pool::builder().build_stateful(|| Ok(())).unwrap();
    let work = Heavy::default();
    let heavy = || {
        let task = work.task();
        pool.spawn_blocking(move |()| task())
    };
    for _ in 0..4 {
        heavy().await.unwrap();
    }
    work.turn_endless();
    (0..HeldHead::len()).for_each(|_| drop(heavy()));
    pool.spawn_bounded(|()| ()).await.unwrap();
    assert!(work.gate.arrived.get() < HeldHead::len());
}

#[apply(guarded)]
async fn each_of_hundreds_of_sites_passes_and_has_its_row() {
    type Site = fn(TaskBuilder<'_>, fn()) -> JoinHandle<()>;
    macro_rules! sites {
        ($($tens:literal)*) => { [$(sites!($tens: 0 1 2 3 4 5 6 7 8 9)),*] };
        ($tens:literal: $($ones:literal)*) => { [$(from_site::<{ 10 * $tens + $ones }> as Site),*] };
    }
    if passed_some_try() {
        return;
    }
    let sites = sites!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
    let pool = default_pool();
    let head = HeldHead::on(&pool);
    for _ in 0..2 {
        join_all(sites.iter().flatten().map(|site| site(pool.task(), || ()))).await;
    }
    assert!(head.is_held());
    assert_eq!(
        pool.sites()
            .iter()
            .filter(|site| site.completed == 2)
            .count(),
        200
    );
    head.finish().await;
}

#[apply(guarded)]
async fn a_sites_own_tasks_keep_call_order() {
    if passed_some_try() {
        return;
    }
    let pool = default_pool();
    let head = HeldHead::on(&pool);
    let call = |_| from_site::<LIGHT>(pool.task(), || std::thread::sleep(MS));
    let tasks: Vec<_> = (0..300).map(call).collect();
    let ids: Vec<_> = tasks.iter().map(JoinHandle::id).collect();
    // The closures race once they have started, so the queue is the witness.
    until(|| {
        let queued = pool.queued_tasks().into_iter().map(|task| task.id);
        let mut left: Vec<_> = queued
            .filter_map(|id| ids.iter().position(|&it| it == id))
            .collect();
        left.sort_unstable();
        assert!(left.iter().copied().eq(ids.len() - left.len()..ids.len()));
        left.is_empty()
    });
    assert!(head.is_held());
    head.finish().await;
}

#[apply(guarded)]
async fn another_heavy_site_starts_one_task_and_keeps_the_rest_in_order() {
    if passed_some_try() {
        return;
    }
    let (pool, gate) = (default_pool(), BusyGate::default());
    teach(&pool, Nature::Heavy, || {
        from_site::<OTHER>(pool.task(), || compute(15 * MS))
    });
    let head = HeldHead::on(&pool);
    let others = [(); 4].map(|()| from_site::<OTHER>(pool.task(), gate.task()));
    until(|| gate.arrived.get() > 0 || head.gate.arrived.get() >= 2 * cpus());
    linger();
    assert_eq!((gate.arrived.get(), head.is_held()), (1, true));
    gate.open();
    head.finish().await;
    join_all(others).await;
}

#[apply(guarded)]
async fn a_light_boxed_closure_does_not_wait_for_a_few_heavy_ones_of_its_site() {
    if passed_some_try() {
        return;
    }
    let (pool, work) = (default_pool(), Heavy::default());
    let offload = |f: Box<dyn FnOnce() + Send>| pool.spawn_bounded(f);
    teach(&pool, Nature::Heavy, || offload(Box::new(work.task())));
    work.turn_endless();
    let heavy: Vec<_> = (0..2 * cpus())
        .map(|_| offload(Box::new(work.task())))
        .collect();
    offload(Box::new(|| ())).await.unwrap();
    assert!(heavy.iter().all(|task| !task.is_finished()));
    assert_eq!(pool.sites()[0].nature, Nature::Light);
    work.gate.open();
    join_all(heavy).await;
}

#[apply(guarded)]
async fn a_site_that_changes_its_nature_is_followed() {
    if passed_some_try() {
        return;
    }
    let (pool, peak) = (default_pool(), Peak::default());
    teach_light(&pool);
    let watch = CpuWatch::start();
    let turned_heavy = |_| {
        let peak = peak.clone();
        from_site::<LIGHT>(pool.task(), move || (peak.enter(1), compute(10 * MS)).1)
    };
    join_all((0..20 * cpus()).map(turned_heavy)).await;
    assert_eq!(pool.sites()[0].nature, Nature::Heavy);
    watch.assert_at_most(peak.highest(), 4 * cpus() + 4);

    // Sleepers of a site that was heavy must still all start.
    let gate = Gate::default();
    let sleepers: Vec<_> = (0..40)
        .map(|_| from_site::<LIGHT>(pool.task(), gate.task()))
        .collect();
    gate.arrived.reaches(40);
    gate.open();
    join_all(sleepers).await;
    until(|| {
        futures::executor::block_on(from_site::<LIGHT>(pool.task(), || ())).unwrap();
        pool.sites()[0].nature == Nature::Light
    });
}

#[apply(guarded)]
async fn a_site_that_is_now_and_then_long_is_light_and_passes_its_own_long_tasks() {
    if passed_some_try() {
        return;
    }
    let (pool, gate) = (default_pool(), BusyGate::default());
    for number in 0..100 {
        let work = move || {
            compute(if number % 10 == 0 {
                20 * MS
            } else {
                Duration::ZERO
            })
        };
        from_site::<LIGHT>(pool.task(), work).await.unwrap();
    }
    assert_eq!(pool.sites()[0].nature, Nature::Light);

    let long = 2 * cpus() + 1;
    let endless: Vec<_> = (0..long)
        .map(|_| from_site::<LIGHT>(pool.task(), gate.task()))
        .collect();
    from_site::<LIGHT>(pool.task(), || ()).await.unwrap();
    gate.arrived.reaches(long);
    gate.open();
    join_all(endless).await;
}

#[apply(guarded)]
async fn tasks_that_passed_hold_half_the_threads_at_most_and_never_strand_the_head() {
    if passed_some_try() {
        return;
    }
    let max_threads = 2 * cpus() + 6;
    let (pool, gate) = (pool(max_threads, 1_000), Gate::default());
    let head = HeldHead::on(&pool);
    let call = |_| from_site::<LIGHT>(pool.task(), gate.task());
    let waiting_for_the_head: Vec<_> = (0..2 * max_threads).map(call).collect();
    let at_least = if SEES_BLOCKED_ON_FULL_CPUS {
        max_threads / 2
    } else {
        1
    };
    until(|| gate.arrived.get() >= at_least || pool.stats().running == max_threads);
    linger();
    assert!((at_least..=max_threads / 2).contains(&gate.arrived.get()));
    head.finish().await;
    gate.open();
    join_all(waiting_for_the_head).await;
}

#[apply(guarded)]
async fn a_flood_of_light_tasks_does_not_starve_heavy_ones() {
    if passed_some_try() {
        return;
    }
    let pool = default_pool();
    let flood = pool.map_unordered(stream::repeat(()), |()| compute(MS / 10));
    let flood = tokio::spawn(flood.count());
    until(|| pool.stats().completed > 100);
    join_all((0..8 * cpus()).map(|_| pool.spawn_bounded(|| compute(5 * MS)))).await;
    flood.abort();
}

#[apply(guarded)]
async fn on_a_full_pool_a_light_waiter_takes_the_next_free_permit() {
    if passed_some_try() {
        return;
    }
    let permits = HeldHead::len();
    let pool = pool(permits, 0);
    teach_light(&pool);
    let head = HeldHead::on(&pool);
    let heavy = [(); 5].map(|()| from_site::<HEAVY>(pool.task(), || ()));
    let light = from_site::<LIGHT>(pool.task(), || ());
    assert_eq!(pool.stats().waiting, 6);
    head.tasks.last().unwrap().abort();
    until(|| light.is_finished() || head.gate.arrived.get() > 2 * cpus());
    assert!(light.is_finished());
    head.gate.open();
    join_all(heavy).await;
}

#[apply(guarded)]
async fn a_light_call_is_not_refused_for_a_heavy_backlog_that_it_would_pass() {
    if passed_some_try() {
        return;
    }
    let pool = default_pool();
    teach_light(&pool);
    let head = HeldHead::on(&pool);
    let backlog: Vec<_> = (0..1_000)
        .map(|_| from_site::<HEAVY>(pool.task(), || ()))
        .collect();
    // The backlog is forecast to take seconds, and must not expire while the test runs.
    let max_wait = 4 * SECOND / cpus() as u32;
    pool.reconfigure(|config| config.max_wait = Some(max_wait))
        .unwrap();
    let calls = [
        from_site::<HEAVY>(pool.task(), || ()),
        from_site::<LIGHT>(pool.task(), || ()),
    ];
    let endings = futures::future::join_all(calls.map(|call| ending(call.outcome()))).await;
    assert_eq!(endings, ["Rejected", "Ok"]);
    drop((head, backlog));
}

#[apply(guarded)]
async fn nothing_passes_under_strict_order_a_threshold_or_the_users_own_limit() {
    if passed_some_try() {
        return;
    }
    for builder in [
        Pool::builder().strict_order(true),
        Pool::builder().growth(Growth::Threshold(1.0)),
        Pool::builder().max_threads(1),
        Pool::builder().max_threads(cpus()),
    ] {
        let pool = builder.build().unwrap();
        teach_light(&pool);
        let head = HeldHead::on(&pool);
        let later = [
            from_site::<LIGHT>(pool.task(), || ()),
            pool.spawn_bounded(|| ()),
        ];
        linger();
        assert!(!later.iter().any(JoinHandle::is_finished), "{pool:?}");
        head.finish().await;
        join_all(later).await;
        assert_eq!(pool.stats().backfilled, 0, "{pool:?}");
    }
}

#[apply(guarded)]
async fn strict_order_can_be_turned_off_while_a_light_task_waits() {
    if passed_some_try() {
        return;
    }
    let pool = Pool::builder().strict_order(true).build().unwrap();
    let head = HeldHead::on(&pool);
    let light = pool.spawn_bounded(|| ());
    pool.reconfigure(|config| config.strict_order = false)
        .unwrap();
    light.await.unwrap();
    assert!(head.is_held());
    head.finish().await;
}

#[apply(guarded)]
async fn under_strict_order_a_group_as_large_as_max_threads_meets_behind_heavy_work() {
    if passed_some_try() {
        return;
    }
    let group = 2 * cpus() + 4;
    let (pool, gate) = (
        limits(group, 1_000).strict_order(true).build().unwrap(),
        Gate::default(),
    );
    let head = HeldHead::on(&pool);
    (0..group).for_each(|_| drop(pool.spawn_blocking(gate.task())));
    (0..group).for_each(|_| drop(pool.spawn_blocking(gate.task())));
    head.finish().await;
    gate.arrived.reaches(group);
    assert_eq!(pool.stats().backfilled, 0);
}
