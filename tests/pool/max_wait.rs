//! The bound as a time.

use crate::support::*;
use crate::ways::*;
use futures::executor::block_on;
use spawn_bounded::{JoinHandle, Pool, Priority, RefusalKind, TaskBuilder, TaskError};
use std::time::Duration;

const TASK: Duration = Duration::from_millis(50);

/// Every call of this function is from one site.
fn slow(options: TaskBuilder<'_>) -> JoinHandle<()> {
    options.spawn_blocking(|| std::thread::sleep(TASK))
}

fn set_max_wait(pool: &Pool, max_wait: Option<Duration>) {
    pool.reconfigure(|config| config.max_wait = max_wait)
        .unwrap();
}

/// A pool with one stuck thread and a backlog that is known to take far longer than its `max_wait`,
/// although no test lasts long enough for a task to expire.
fn overloaded(tenant: Option<&str>) -> (Pool, Gate, Vec<JoinHandle<()>>) {
    let pool = limits(1, 100_000).max_wait(100 * SECOND).build().unwrap();
    block_on(slow(pool.task())).unwrap();
    let gate = Gate::holding(&pool, 1);
    let options = || tenant.iter().fold(pool.task(), TaskBuilder::tenant);
    let backlog = (0..4_000)
        .map(|_| slow(options().abort_on_drop()))
        .collect();
    (pool, gate, backlog)
}

#[apply(guarded)]
async fn a_call_that_is_forecast_to_wait_too_long_is_refused_at_once_or_waits() {
    let (pool, gate, backlog) = overloaded(None);
    let refused = pool.submit(|| 7).await.unwrap_err();
    assert!(refused.is_full() && refused.kind() == RefusalKind::WaitTooLong);
    assert_eq!(refused.into_inner()(), 7);

    let (shed, kept): (Vec<_>, Vec<_>) = Way::ALL.into_iter().partition(|way| way.may_be_shed());
    for way in &shed {
        assert_eq!(
            ending(way.call(pool.task(), || ())).await,
            "Rejected",
            "{way:?}"
        );
    }
    let kept: Vec<_> = kept
        .iter()
        .map(|way| way.call(pool.task(), || ()))
        .collect();
    assert_eq!(gauges(&pool), [1, 4_001, kept.len() - 1, 0]);
    assert_eq!(pool.stats().rejected as usize, shed.len() + 1);

    drop((backlog, gate));
    all_run(kept).await;
}

#[apply(guarded)]
async fn a_call_is_not_refused_for_a_backlog_that_it_would_pass() {
    let (pool, gate, backlog) = overloaded(Some("flood"));
    let own = pool.task().tenant("flood").try_submit(|| ());
    assert_eq!(own.unwrap_err().kind(), RefusalKind::WaitTooLong);
    let passers = [
        pool.task().tenant("quiet"),
        pool.task().tenant("flood").priority(Priority::High),
        pool.task(),
    ];
    let passers = passers.map(|options| options.try_submit(|| ()).unwrap());
    gate.open();
    join_all(passers).await;
    drop(backlog);
}

#[apply(guarded)]
async fn the_forecast_counts_the_tasks_of_the_calls_own_key() {
    let pool = limits(512, 100_000).max_wait(100 * SECOND).build().unwrap();
    let call = |key: &str, hold: Option<&Gate>| {
        let hold = hold.map(Gate::task);
        let options = pool.task().serial(key).abort_on_drop();
        options.try_submit(move || hold.map_or_else(|| std::thread::sleep(TASK), |hold| hold()))
    };
    call("account", None).unwrap().await.unwrap();
    let gate = Gate::default();
    let _first = call("account", Some(&gate));
    let admitted: Vec<_> = (0..4_000)
        .map_while(|_| call("account", None).ok())
        .collect();
    assert!((1..=2_000).contains(&admitted.len()), "{}", admitted.len());
    call("another", None).unwrap().await.unwrap();
}

#[apply(guarded)]
async fn a_task_that_waits_too_long_all_the_same_expires() {
    for queue_capacity in [0, 10] {
        let pool = limits(1, queue_capacity).max_wait(10 * MS).build().unwrap();
        let (gate, ran, dropped) = (
            Gate::holding(&pool, 1),
            Counter::default(),
            Counter::default(),
        );
        let exempt = pool.spawn_blocking(|| ());
        let task = pool.spawn_bounded(tracked(&ran, &dropped));
        assert_eq!(ending(task.outcome()).await, "Expired");
        assert_eq!((ran.get(), dropped.get(), pool.stats().expired), (0, 1, 1));
        gate.open();
        exempt.await.unwrap();
    }
}

#[apply(guarded)]
async fn a_submit_that_waits_too_long_for_admission_gets_its_closure_back() {
    let pool = limits(1, 0).max_wait(10 * MS).build().unwrap();
    let _gate = Gate::holding(&pool, 1);
    let refused = pool.submit(|| 7).await.unwrap_err();
    assert_eq!(refused.kind(), RefusalKind::WaitTooLong);
    assert_eq!(refused.into_inner()(), 7);
}

#[apply(guarded)]
async fn only_spawn_bounded_and_a_stream_expire_after_admission() {
    for way in Way::ALL {
        let pool = limits(1, 10).max_wait(5 * MS).build().unwrap();
        let gate = Gate::holding(&pool, 1);
        let call = way.call(pool.task(), || ());
        // A later task's expiry shows that the time has passed.
        assert_eq!(ending(pool.spawn_bounded(|| ()).outcome()).await, "Expired");
        gate.open();
        let expires = matches!(way, Way::SpawnBounded | Way::Stream);
        assert_eq!(
            ending(call).await,
            if expires { "Expired" } else { "Ok" },
            "{way:?}"
        );
    }
}

#[apply(guarded)]
async fn a_submit_that_waited_for_admission_does_not_expire_once_it_has_returned() {
    let pool = limits(1, 1).max_wait(HOUR).build().unwrap();
    let (gate, permit) = (Gate::holding(&pool, 1), pool.try_reserve().unwrap());
    let admission = pending(pool.submit(|| ()));
    drop(permit);
    let task = admission.await.unwrap();
    set_max_wait(&pool, Some(MS));
    linger();
    gate.open();
    task.await.unwrap();
}

#[apply(guarded)]
async fn a_call_that_could_start_now_is_never_refused() {
    for max_wait in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
        let pool = limits(2, 0).max_wait(max_wait).build().unwrap();
        for way in Way::ALL.into_iter().cycle().take(100) {
            let call = way.call(pool.task(), || std::thread::sleep(MS));
            assert_eq!(ending(call).await, "Ok", "{way:?} under {max_wait:?}");
        }
    }
}

#[apply(guarded)]
async fn a_burst_of_sleepers_is_forecast_with_the_threads_that_it_will_get() {
    if crate::work::passed_some_try() {
        return;
    }
    let pool = Pool::builder().max_wait(2000 * MS).build().unwrap();
    let burst = |tasks: usize| {
        let call = |_| pool.spawn_bounded(|| std::thread::sleep(50 * MS)).outcome();
        futures::future::join_all((0..tasks).map(call))
    };
    burst(2).await;
    for outcome in burst(400).await {
        assert!(!matches!(outcome, Err(TaskError::Rejected)));
    }
}

#[apply(guarded)]
async fn a_change_of_max_wait_reaches_calls_that_already_wait() {
    let (pool, _gate, _backlog) = overloaded(None);
    let permit = pending(pool.reserve());
    set_max_wait(&pool, None);
    drop(permit.await.unwrap());

    let task = pool.spawn_bounded(|| ());
    set_max_wait(&pool, Some(MS));
    assert_eq!(ending(task.outcome()).await, "Expired");
}

#[apply(guarded)]
async fn a_nested_wait_passes_max_wait() {
    let (pool, gate, backlog) = overloaded(None);
    let inner = pool.clone();
    let parent = pool
        .task()
        .priority(Priority::High)
        .spawn_blocking(move || {
            set_max_wait(&inner, Some(Duration::ZERO));
            let child = |way: Way| block_on(ending(way.call(inner.task(), || ())));
            Way::waiting()
                .map(|way| (way, child(way)))
                .collect::<Vec<_>>()
        });
    gate.open();
    for (way, ending) in parent.await.unwrap() {
        assert_eq!(ending, "Ok", "{way:?}");
    }
    drop(backlog);
}

#[apply(guarded)]
async fn shutdown_answers_calls_that_wait_for_the_forecast_to_fall() {
    let (pool, _gate, _backlog) = overloaded(None);
    let calls = [Way::Reserve, Way::Map, Way::Service].map(|way| way.call(pool.task(), || ()));
    pool.shutdown();
    for call in calls {
        assert_eq!(ending(call).await, "ShutDown");
    }
}
