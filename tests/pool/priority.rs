//! Priorities.

use crate::support::*;
use crate::ways::*;
use futures::executor::block_on;
use spawn_bounded::Priority::{High, Low, Normal};
use spawn_bounded::{Priority, WhenFull};

#[apply(guarded)]
async fn a_higher_priority_starts_first_through_every_way_in() {
    for way in Way::ALL {
        let (pool, log) = (pool(1, 10), Log::default());
        let gate = Gate::holding(&pool, 1);
        let calls = [(Low, 2), (Normal, 1), (High, 0)]
            .map(|(priority, number)| way.call(pool.task().priority(priority), log.task(number)));
        gate.open();
        all_run(calls).await;
        assert_eq!(log.get(), [0, 1, 2], "{way:?}");
    }
}

#[apply(guarded)]
async fn a_higher_priority_is_admitted_first_through_every_way_in() {
    for way in Way::waiting() {
        let (pool, log) = (pool(1, 0), Log::default());
        let gate = Gate::holding(&pool, 1);
        // A `map` holds no permit while it pulls an item, so one earlier call may take that permit.
        let is_map = matches!(way, Way::Map | Way::MapUnordered);
        let second_gate = Gate::default();
        let _may_pass = is_map.then(|| pool.spawn_bounded(second_gate.task()));
        let earlier = pool.spawn_bounded(log.task(1));
        let urgent = tokio::spawn(way.call(pool.task().priority(High), log.task(0)));
        gate.open();
        until(|| pool.stats().submitted == 3 + u64::from(is_map));
        second_gate.open();
        urgent.await.unwrap().unwrap();
        earlier.await.unwrap();
        assert_eq!(log.get(), [0, 1], "{way:?}");
    }
}

#[apply(guarded)]
async fn each_priority_keeps_call_order() {
    let (pool, logs) = (pool(1, 16), [(); 3].map(|()| Log::default()));
    let call = |number: usize| {
        let options = pool.task().priority([High, Normal, Low][number % 3]);
        options.spawn_bounded(logs[number % 3].task(number))
    };
    join_all((0..6_000).map(call)).await;
    assert!(logs.iter().all(|log| log.get().is_sorted()));
}

#[apply(guarded)]
async fn a_lower_priority_that_waits_gets_a_small_share_of_the_time() {
    for (higher, lower, queue_capacity) in [(High, Normal, 1_000), (Normal, Low, 4), (High, Low, 0)]
    {
        let (pool, log) = (pool(1, queue_capacity), Log::default());
        let gate = Gate::holding(&pool, 1);
        let call = |priority: Priority| {
            let note = log.task(usize::from(priority == lower));
            let options = pool.task().priority(priority).abort_on_drop();
            options.spawn_blocking(|| (note(), std::thread::sleep(MS)))
        };
        let _backlog: Vec<_> = (0..400).flat_map(|_| [higher, lower]).map(call).collect();
        gate.open();
        until(|| log.get().len() >= 320);
        // A sixteenth is 20. A task that loses its CPU is charged for that time.
        let turns: usize = log.get()[..320].iter().sum();
        assert!(
            (2..=100).contains(&turns),
            "{turns} turns for {lower:?} under {higher:?}"
        );
    }
}

#[apply(guarded)]
async fn drop_oldest_displaces_the_lowest_priority_and_never_a_higher_one() {
    let pool = limits(1, 2)
        .when_full(WhenFull::DropOldest)
        .build()
        .unwrap();
    let gate = Gate::holding(&pool, 1);
    let call = |priority: Priority| {
        pool.task()
            .priority(priority)
            .spawn_bounded(|| ())
            .outcome()
    };
    let calls = [High, Low, Normal, Low].map(call);
    gate.open();
    let endings = futures::future::join_all(calls.map(ending)).await;
    assert_eq!(endings, ["Ok", "Displaced", "Ok", "Rejected"]);
}

#[apply(guarded)]
async fn a_task_may_wait_for_one_of_a_lower_priority() {
    let (pool, gate, log) = (pool(1, 2), Gate::default(), Log::default());
    let (inner, wait, child) = (pool.clone(), gate.task(), log.task(0));
    let parent = pool.task().priority(High).spawn_bounded(move || {
        wait();
        block_on(inner.task().priority(Low).spawn_bounded(child)).unwrap();
    });
    let others = [1, 2, 3].map(|number| pool.task().priority(High).spawn_bounded(log.task(number)));
    gate.open();
    join_all(others.into_iter().chain([parent])).await;
    assert_eq!(log.get(), [0, 1, 2, 3]);
}

#[apply(guarded)]
fn shutdown_now_hands_tasks_back_in_call_order_whatever_their_options() {
    let pool = pool(1, 2);
    let _gate = Gate::holding(&pool, 1);
    let first = pool.spawn_bounded(|| ());
    let call = |priority: Priority| {
        pool.task()
            .priority(priority)
            .tenant(priority)
            .spawn_bounded(|| ())
    };
    let tasks = [Low, Low, Normal, High].map(call);
    first.abort();
    let handed_back: Vec<_> = pool.shutdown_now().iter().map(|task| task.id()).collect();
    assert_eq!(handed_back, tasks.map(|task| task.id()));
}
