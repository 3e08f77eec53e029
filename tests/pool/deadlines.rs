//! `start_within` and `cancel_after`.

use crate::support::*;
use spawn_bounded::{TaskError, is_cancelled};
use std::time::Duration;

#[apply(guarded)]
async fn tasks_expire_while_every_worker_is_stuck() {
    let (pool, ran, dropped) = (pool(1, 2), Counter::default(), Counter::default());
    let gate = Gate::holding(&pool, 1);
    let task = || tracked(&ran, &dropped);
    let patient = pool.task().start_within(HOUR).spawn_bounded(|| 1);
    let expiring = [
        pool.task().start_within(20 * MS).spawn_bounded(task()),
        pool.task().cancel_after(5 * MS).spawn_blocking(task()),
        pool.task().start_within(MS).submit(task()).await.unwrap(),
    ];
    for task in expiring {
        assert!(matches!(task.outcome().await, Err(TaskError::Expired)));
    }
    assert_eq!(
        (gauges(&pool), ran.get(), dropped.get()),
        ([1, 1, 0, 0], 0, 3)
    );
    gate.open();
    assert_eq!(patient.await.unwrap(), 1);
}

#[apply(guarded)]
async fn cancel_after_reaches_a_running_closure_which_gives_its_real_result() {
    let pool = pool(1, 0);
    // On a busy machine the task may expire unstarted; then it gets more time.
    for limit in (0..).map(|doublings| 5 * MS * (1 << doublings)) {
        let task = pool
            .task()
            .cancel_after(limit)
            .spawn_bounded(|| (until(is_cancelled), 7));
        match task.outcome().await {
            Err(TaskError::Expired) => {}
            outcome => return assert_eq!(outcome.unwrap().1, 7),
        }
    }
}

#[apply(guarded)]
async fn start_within_does_not_cancel_a_task_that_started() {
    let pool = pool(1, 0);
    for limit in (0..).map(|doublings| 5 * MS * (1 << doublings)) {
        let task = move || (std::thread::sleep(2 * limit), is_cancelled());
        if let Ok(((), cancelled)) = pool.task().start_within(limit).spawn_bounded(task).await {
            return assert!(!cancelled);
        }
    }
}

#[apply(guarded)]
async fn extreme_deadlines_simply_work() {
    let pool = pool(1, 4);
    let never = pool
        .task()
        .start_within(Duration::ZERO)
        .spawn_bounded(|| ());
    assert!(matches!(never.outcome().await, Err(TaskError::Expired)));
    for far in [Duration::MAX, 24 * 365 * 100 * HOUR] {
        let gate = Gate::holding(&pool, 1);
        let task = pool
            .task()
            .start_within(far)
            .cancel_after(far)
            .spawn_bounded(is_cancelled);
        let near = pool.task().start_within(MS).spawn_bounded(|| ());
        assert!(near.await.unwrap_err().is_cancelled());
        gate.open();
        assert!(!task.await.unwrap());
    }
}

#[apply(guarded)]
fn deadlines_count_real_time_whatever_the_runtime_has_for_a_clock() {
    let no_timer = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    for runtime in [
        no_timer,
        current_thread().start_paused(true).build().unwrap(),
    ] {
        let pool = pool(1, 1);
        let _gate = Gate::holding(&pool, 1);
        let task = async {
            pool.task()
                .start_within(MS)
                .spawn_bounded(|| ())
                .outcome()
                .await
        };
        assert!(matches!(runtime.block_on(task), Err(TaskError::Expired)));
    }
}

#[apply(guarded)]
async fn a_destructor_that_blocks_delays_no_other_deadline() {
    let (pool, stuck) = (pool(1, 2), Gate::default());
    let (_gate, capture) = (Gate::holding(&pool, 1), OnDrop(stuck.task()));
    let first = pool.task().start_within(MS).spawn_bounded(|| drop(capture));
    stuck.arrived.reaches(1);
    assert!(
        pool.task()
            .start_within(MS)
            .spawn_bounded(|| ())
            .await
            .is_err()
    );
    stuck.open();
    assert!(matches!(first.outcome().await, Err(TaskError::Expired)));
}
