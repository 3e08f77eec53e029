//! Tenants, and `tenant_share`.

use crate::support::*;
use crate::ways::*;
use futures::executor::block_on;
use spawn_bounded::{Pool, Priority, WhenFull};

fn set_share(pool: &Pool, share: f64) {
    pool.reconfigure(|config| config.tenant_share = share)
        .unwrap();
}

/// Queues tasks that sleep for `millis` and log their tenant. Dropping the handles aborts them.
fn backlog(pool: &Pool, log: &Log, tenant: usize, tasks: usize, millis: u32) -> impl Sized + use<> {
    let call = |_| {
        let (options, note) = (pool.task().tenant(tenant).abort_on_drop(), log.task(tenant));
        options.spawn_blocking(move || (note(), std::thread::sleep(millis * MS)))
    };
    (0..tasks).map(call).collect::<Vec<_>>()
}

fn turns_of(tenant: usize, log: &[usize]) -> usize {
    log.iter().filter(|&&it| it == tenant).count()
}

#[apply(guarded)]
async fn a_flood_does_not_put_another_tenant_behind_it_through_any_way_in() {
    for way in Way::ALL {
        for queue_capacity in [2, 1_000].into_iter().skip(usize::from(way.is_try())) {
            let (pool, log) = (pool(1, queue_capacity), Log::default());
            let gate = Gate::holding(&pool, 1);
            let _flood = backlog(&pool, &log, 0, 500, 2);
            let call = way.call(pool.task().tenant("quiet"), log.task(1));
            gate.open();
            call.await.unwrap();
            let position = log.get().iter().position(|&tenant| tenant == 1).unwrap();
            assert!(position < 250, "{way:?} came after {position} tasks");
        }
    }
}

#[apply(guarded)]
async fn calls_with_no_tenant_count_as_one_and_each_tenant_keeps_call_order() {
    let (pool, log) = (pool(1, 50), Log::default());
    let gate = Gate::holding(&pool, 1);
    let plain: Vec<_> = (0..1_000)
        .map(|number| pool.spawn_bounded(log.task(number)))
        .collect();
    let call = |number: usize| pool.task().tenant("acme").spawn_bounded(log.task(number));
    let named: Vec<_> = (1_000..2_000).map(call).collect();
    gate.open();
    join_all(plain.into_iter().chain(named)).await;
    let (plain, named): (Vec<_>, Vec<_>) = log.get().into_iter().partition(|&it| it < 1_000);
    assert!(plain.is_sorted() && named.is_sorted() && !log.get().is_sorted());
}

#[apply(guarded)]
fn tenants_share_the_time_and_not_the_turns() {
    for queue_capacity in [2_000, 8] {
        let (pool, log) = (pool(1, queue_capacity), Log::default());
        let gate = Gate::holding(&pool, 1);
        let _backlogs = [
            backlog(&pool, &log, 0, 200, 40),
            backlog(&pool, &log, 1, 1_000, 1),
        ];
        gate.open();
        until(|| log.get().len() >= 200);
        let slow_turns = turns_of(0, &log.get()[..200]);
        assert!(
            (2..=50).contains(&slow_turns),
            "{slow_turns} of 200, in a queue of {queue_capacity}"
        );
    }
}

#[apply(guarded)]
fn idling_earns_no_credit() {
    let (pool, log) = (pool(1, 2_000), Log::default());
    block_on(pool.task().tenant(1usize).spawn_bounded(|| ())).unwrap();
    let _keeps_the_tenant = pool.task().tenant(1usize).try_reserve().unwrap();
    let _busy = backlog(&pool, &log, 0, 1_000, 2);
    until(|| log.get().len() >= 200);
    let _returning = backlog(&pool, &log, 1, 500, 2);
    let start = log.get().len();
    until(|| log.get().len() >= start + 150);
    assert!(turns_of(0, &log.get()[start..start + 150]) >= 10);
}

#[apply(guarded)]
fn free_permits_go_to_the_tenant_that_holds_fewest() {
    let pool = pool(1, 8);
    let _gate = Gate::holding(&pool, 1);
    let call = |tenant: &str| pool.task().name(tenant).tenant(tenant).spawn_bounded(|| ());
    let flood: Vec<_> = (0..50).map(|_| call("flood")).collect();
    let _quiet: Vec<_> = (0..50).map(|_| call("quiet")).collect();
    flood[..8].iter().for_each(|task| task.abort());
    let admitted = pool
        .queued_tasks()
        .into_iter()
        .filter(|task| task.is_admitted);
    let quiet = admitted.filter(|task| task.name.as_deref() == Some("quiet"));
    assert_eq!(quiet.count(), 4);
}

#[apply(guarded)]
async fn a_tenant_holds_at_most_its_share_of_the_threads_and_permits() {
    for way in Way::ALL {
        let (pool, gate) = (
            limits(4, 4).tenant_share(0.5).build().unwrap(),
            Gate::default(),
        );
        let call = |priority: Priority| {
            way.call(pool.task().tenant("flood").priority(priority), gate.task())
        };
        let calls = [
            Priority::Normal,
            Priority::High,
            Priority::Low,
            Priority::Normal,
        ]
        .map(call);
        let beyond = call(Priority::High);
        gate.arrived.reaches(2);
        linger();
        assert_eq!(
            gauges(&pool),
            [2, 2, usize::from(!way.is_try()), 0],
            "{way:?}"
        );
        way.call(pool.task().tenant("quiet"), || ()).await.unwrap();
        gate.open();
        all_run(calls).await;
        assert_eq!(beyond.await.is_err(), way.is_try(), "{way:?}");
    }
}

#[apply(guarded)]
async fn a_tenant_holds_at_most_its_share_of_the_bytes_but_always_one_task() {
    let pool = limits(8, 8)
        .max_bytes(100)
        .tenant_share(0.5)
        .build()
        .unwrap();
    let reserve =
        |tenant: &str, bytes: usize| pool.task().tenant(tenant).bytes(bytes).try_reserve();
    let held = [reserve("flood", 30).unwrap(), reserve("flood", 20).unwrap()];
    assert!(reserve("flood", 1).is_err() && reserve("quiet", 50).is_ok());
    drop(held);
    let _above_the_share = reserve("flood", 90).unwrap();
    assert!(reserve("flood", 1).is_err());
}

#[apply(guarded)]
async fn a_share_of_zero_lets_each_tenant_hold_one_task_and_exempts_calls_with_none() {
    let (pool, gate) = (
        limits(8, 8).tenant_share(0.0).build().unwrap(),
        Gate::default(),
    );
    for tenant in [1, 1, 1, 2, 2] {
        pool.task().tenant(tenant).spawn_blocking(gate.task());
    }
    (0..5).for_each(|_| drop(pool.spawn_blocking(gate.task())));
    gate.arrived.reaches(7);
    assert_eq!((gauges(&pool), pool.stats().tenants), ([7, 0, 3, 0], 2));
    gate.open();
    assert_eq!((outcomes(&pool)[0], pool.stats().tenants), (10, 0));
}

#[apply(guarded)]
async fn a_tenant_at_its_share_is_shed_or_displaces_only_its_own_tasks() {
    for (policy, expected) in [
        (WhenFull::Reject, ["Ok", "Ok", "Ok", "Rejected"]),
        (WhenFull::DropOldest, ["Ok", "Displaced", "Ok", "Ok"]),
    ] {
        let pool = limits(1, 7)
            .tenant_share(0.25)
            .when_full(policy)
            .build()
            .unwrap();
        let gate = Gate::holding(&pool, 1);
        let call = |tenant: &str| pool.task().tenant(tenant).spawn_bounded(|| ()).outcome();
        let calls = ["quiet", "flood", "flood", "flood"].map(call);
        gate.open();
        assert_eq!(futures::future::join_all(calls.map(ending)).await, expected);
    }
}

#[apply(guarded)]
fn the_share_can_change_while_tasks_wait() {
    let (pool, first) = (
        limits(4, 0).tenant_share(0.25).build().unwrap(),
        Gate::default(),
    );
    let second = Gate::default();
    for gate in [&first; 4].into_iter().chain([&second; 4]) {
        pool.task().tenant("acme").spawn_blocking(gate.task());
    }
    first.arrived.reaches(1);
    set_share(&pool, 1.0);
    first.arrived.reaches(4);
    set_share(&pool, 0.5);
    first.open();
    second.arrived.reaches(2);
    until(|| pool.stats().completed == 4);
    assert_eq!(gauges(&pool), [2, 0, 2, 0]);
}

#[apply(guarded)]
async fn a_nested_wait_passes_the_share() {
    for way in Way::waiting() {
        let pool = limits(4, 4).tenant_share(0.0).build().unwrap();
        let inner = pool.clone();
        let parent = move || block_on(ending(way.call(inner.task().tenant("acme"), || ())));
        let parent = pool.task().tenant("acme").spawn_bounded(parent);
        assert_eq!(parent.await.unwrap(), "Ok", "{way:?}");
        assert_eq!(pool.stats().tenants, 0);
    }
}

#[apply(guarded)]
async fn a_tenant_is_forgotten_however_its_last_call_ends() {
    let pool = pool(1, 1);
    let _gate = Gate::holding(&pool, 1);
    for is_full in [false, true] {
        let _permit = is_full.then(|| pool.try_reserve().unwrap());
        for way in Way::ALL {
            drop(way.call(
                pool.task().tenant("acme").serial("key").abort_on_drop(),
                || (),
            ));
            assert_eq!((pool.stats().tenants, pool.stats().keys), (0, 0), "{way:?}");
        }
        let expiring = pool
            .task()
            .tenant("acme")
            .start_within(MS)
            .spawn_bounded(|| ());
        assert_eq!(ending(expiring.outcome()).await, "Expired");
        assert_eq!(pool.stats().tenants, 0);
    }
}

#[apply(guarded)]
async fn shutdown_runs_a_tenants_tasks_although_an_unused_permit_fills_its_share() {
    let pool = limits(4, 4).tenant_share(0.0).build().unwrap();
    let _unused = pool.task().tenant("acme").try_reserve().unwrap();
    let tasks = [(); 3].map(|()| pool.task().tenant("acme").spawn_bounded(|| ()));
    pool.shutdown();
    join_all(tasks).await;
    pool.terminated().await;
}

#[test]
fn a_bad_share_or_byte_limit_is_an_error_that_names_the_setting() {
    for share in [-0.1, 1.1, f64::NAN, f64::INFINITY] {
        let error = Pool::builder().tenant_share(share).build().unwrap_err();
        assert!(error.to_string().contains("tenant_share"), "{error}");
    }
    let error = pool(1, 0).reconfigure(|config| config.max_bytes = Some(0));
    assert!(error.unwrap_err().to_string().contains("max_bytes"));
}
