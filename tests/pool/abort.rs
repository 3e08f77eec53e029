//! Abandoned work does not run, and running work is told to stop.

use crate::support::*;
use spawn_bounded::{TaskError, is_cancelled};

#[apply(guarded)]
async fn aborted_tasks_free_their_permits_and_captures_at_once() {
    let (pool, ran, dropped) = (pool(1, 600), Counter::default(), Counter::default());
    let _gate = Gate::holding(&pool, 1);
    let mut tasks: Vec<_> = (0..1_000)
        .map(|_| pool.spawn_bounded(tracked(&ran, &dropped)))
        .collect();
    fastrand::Rng::with_seed(1).shuffle(&mut tasks);
    tasks.iter().for_each(|task| task.abort_handle().abort());
    assert_eq!(
        (gauges(&pool), dropped.get(), ran.get()),
        ([1, 0, 0, 0], 1_000, 0)
    );
    for task in tasks {
        assert!(matches!(task.outcome().await, Err(TaskError::Aborted)));
    }
}

#[apply(guarded)]
async fn a_running_task_sees_the_abort_and_gives_its_real_result() {
    let (pool, started) = (pool(1, 0), Counter::default());
    let start = started.task();
    let task = pool.spawn_bounded(move || {
        let at_first = is_cancelled();
        start();
        until(is_cancelled);
        at_first
    });
    started.reaches(1);
    task.abort();
    assert!(!is_cancelled() && !task.await.unwrap());
    assert!(
        !pool.spawn_bounded(is_cancelled).await.unwrap(),
        "the next task inherits nothing"
    );
}

#[apply(guarded)]
async fn abort_on_drop_reaches_queued_waiting_and_running_tasks() {
    let (pool, ran) = (pool(1, 2), Counter::default());
    let options = || pool.task().abort_on_drop();
    let running = options().spawn_bounded(|| until(is_cancelled));
    until(|| gauges(&pool)[0] == 1);
    drop((
        options().try_submit(ran.task()).unwrap(),
        options().try_reserve().unwrap().spawn(ran.task()),
        options().spawn_blocking(ran.task()),
        pending(options().submit(ran.task())),
    ));
    assert_eq!(gauges(&pool), [1, 0, 0, 0]);
    drop(running);
    assert_eq!((outcomes(&pool), ran.get()), ([1, 0, 4, 0], 0));
}

#[apply(guarded)]
async fn abort_racing_with_the_start_runs_or_drops_each_closure_once() {
    let (pool, ran, dropped) = (pool(2, 8), Counter::default(), Counter::default());
    let mut completed = 0;
    for round in 0..5_000 {
        let task = pool.spawn_bounded(tracked(&ran, &dropped));
        (0..round % 200).for_each(|_| std::hint::spin_loop());
        task.abort();
        completed += usize::from(task.await.is_ok());
        assert_eq!((ran.get(), dropped.get()), (completed, round + 1));
    }
}
