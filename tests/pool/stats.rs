//! Counts, histograms and running tasks.

use crate::support::*;
use spawn_bounded::WhenFull;

#[apply(guarded)]
async fn the_histograms_keep_the_three_times_apart_and_outlive_their_workers() {
    let pool = pool(1, 1);
    let gate = Gate::holding(&pool, 1);
    let tasks = [(); 2].map(|()| pool.spawn_bounded(|| ()));
    std::thread::sleep(8 * MS);
    gate.open();
    join_all(tasks).await;
    let live = pool.stats();
    for histogram in [&live.admission_wait, &live.queue_wait, &live.run_time] {
        assert!(
            histogram.count() == 3 && histogram.percentile(99.0) >= 8 * MS,
            "{histogram:?}"
        );
    }
    assert!(live.admission_wait.percentile(50.0).is_zero());
    pool.shutdown();
    pool.terminated().await;
    assert_eq!(pool.stats().run_time, live.run_time);
}

#[apply(guarded)]
fn running_tasks_are_listed_oldest_first() {
    let (pool, gate) = (limits(2, 1).name("io").build().unwrap(), Gate::default());
    let named = pool.task().name("first");
    let (first, line) = (named.spawn_blocking(gate.task()), line!());
    gate.arrived.reaches(1);
    std::thread::sleep(MS);
    (0..2).for_each(|_| drop(pool.spawn_blocking(gate.task())));
    gate.arrived.reaches(2);

    let [older, newer] = pool.running_tasks().try_into().unwrap();
    assert_eq!(
        (older.id, older.name.as_deref(), older.location.line()),
        (first.id(), Some("first"), line)
    );
    assert!(
        older.age > newer.age
            && newer.name.is_none()
            && newer.thread.name().unwrap().starts_with("io-")
    );
    assert_eq!((pool.stats().threads, pool.stats().idle), (2, 0));
}

#[apply(guarded)]
async fn after_a_random_mix_the_gauges_are_zero_and_the_outcomes_add_up() {
    let (pool, ran) = (pool(3, 6), Counter::default());
    let (mut random, mut handles) = (fastrand::Rng::with_seed(7), Vec::new());
    for _ in 0..20_000 {
        let (count, panics) = (ran.task(), random.u8(..10) == 0);
        let task = move || {
            count();
            if panics {
                explode();
            }
        };
        match random.u8(..10) {
            0 => handles.extend(pool.try_submit(task)),
            1 => handles.push(
                pool.task()
                    .start_within(MS * random.u32(..2))
                    .spawn_bounded(task),
            ),
            2 => pool.spawn_blocking(task).abort(),
            3 => drop(poll_with(&mut pool.spawn_bounded(task), &waker_from(|| ()))),
            4 => handles.push(pool.reserve().await.unwrap().spawn(task)),
            5 => {
                let policy =
                    [WhenFull::Wait, WhenFull::Reject, WhenFull::DropOldest][random.usize(..3)];
                let max = random.usize(1..5);
                pool.reconfigure(|config| (config.max_threads, config.when_full) = (max, policy))
                    .unwrap();
            }
            _ => handles.push(pool.spawn_bounded(task)),
        }
    }
    futures::future::join_all(handles).await;
    let outcomes = outcomes(&pool);
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
    assert_eq!(
        [outcomes[0] + outcomes[1], pool.stats().run_time.count()],
        [ran.get() as u64; 2]
    );
}

#[apply(guarded)]
async fn a_pool_gives_sizing_advice_from_what_it_measured() {
    let pool = pool(4, 100);
    assert_eq!(pool.measured_load(), None);
    let gate = Gate::holding(&pool, 4);
    let tasks: Vec<_> = (0..20)
        .map(|_| pool.spawn_bounded(|| std::thread::sleep(MS)))
        .collect();
    gate.open();
    join_all(tasks).await;
    let load = pool.measured_load().unwrap();
    assert!(load.burst == 20 && load.tasks_per_second > 0.0 && load.mean_task_time >= MS / 2);
    assert_eq!(load.to_config().unwrap().queue_capacity, 40);
}

#[apply(guarded)]
async fn a_difference_holds_the_recent_totals_and_the_later_levels() {
    let pool = pool(1, 5);
    join_all((0..5).map(|_| pool.spawn_blocking(|| ()))).await;
    outcomes(&pool);
    let earlier = pool.stats();
    join_all((0..3).map(|_| pool.spawn_blocking(|| ()))).await;
    let _gate = Gate::holding(&pool, 1);

    let recent = pool.stats() - earlier;
    assert_eq!((recent.submitted, recent.completed), (4, 3));
    assert_eq!((recent.run_time.count(), recent.running), (3, 1));

    let json = serde_json::to_value(&recent).unwrap();
    assert_eq!(json["completed"], 3);
    assert_eq!(json["oldest_wait_seconds"], 0.0);
    assert_eq!(json["run_time"]["count"], 3);
    assert_eq!(
        json["run_time"]["max_seconds"],
        recent.run_time.max().as_secs_f64()
    );
}

#[apply(guarded)]
async fn shedding_and_a_stuck_queue_show_at_once() {
    let pool = pool(1, 0);
    let _gate = Gate::holding(&pool, 1);
    assert!((0..100).all(|_| pool.try_reserve().is_err()));
    let expiring = (0..70).map(|_| pool.task().start_within(5 * MS).spawn_bounded(|| ()));
    futures::future::join_all(expiring).await;
    let stats = pool.stats();
    assert_eq!(
        [stats.rejected, stats.expired, stats.cancelled],
        [100, 70, 70]
    );
    assert!(stats.admission_wait.max() >= 5 * MS && stats.oldest_wait.is_zero());

    let options = [
        pool.task(),
        pool.task().tenant("acme"),
        pool.task().serial("key"),
    ];
    for options in options {
        let _waiter = options.abort_on_drop().spawn_bounded(|| ());
        linger();
        assert!(pool.stats().oldest_wait >= 30 * MS);
    }
}

#[apply(guarded)]
async fn run_time_leaves_out_the_destructor_of_the_last_tasks_result() {
    let (pool, stuck) = (pool(1, 10), Gate::default());
    let (gate, result) = (Gate::holding(&pool, 1), OnDrop(stuck.task()));
    drop(pool.spawn_blocking(|| result));
    let (next, line) = (pool.spawn_bounded(|| ()), line!());
    gate.open();
    stuck.arrived.reaches(1);
    let start = std::time::Instant::now();
    std::thread::sleep(SECOND);
    let stuck_for = start.elapsed();
    stuck.open();
    next.await.unwrap();
    let site = pool
        .sites()
        .into_iter()
        .find(|site| site.location.line() == line);
    assert!(site.unwrap().max_run_time < stuck_for);
}
