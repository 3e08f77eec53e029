//! The lifecycle.

use crate::support::*;
use futures::executor::block_on;
use spawn_bounded::{CancellationToken, State, TaskError, is_cancelled};
use std::cell::RefCell;

#[apply(guarded)]
async fn shutdown_refuses_new_calls_and_runs_the_line() {
    let pool = pool(1, 1);
    let gate = Gate::holding(&pool, 1);
    let (queued, waiting) = (pool.spawn_bounded(|| 1), pool.spawn_bounded(|| 2));
    let (submit, reserve) = (pending(pool.submit(|| 3)), pending(pool.reserve()));
    assert_eq!(pool.state(), State::Running);
    pool.shutdown();
    assert_eq!(pool.state(), State::Draining);

    assert!(matches!(
        pool.spawn_blocking(|| ()).outcome().await,
        Err(TaskError::ShutDown)
    ));
    assert!(pool.submit(|| ()).await.unwrap_err().is_closed());
    assert!(pool.try_submit(|| ()).unwrap_err().is_closed());
    assert!(pool.try_reserve().unwrap_err().is_closed() && reserve.await.unwrap_err().is_closed());
    gate.open();
    assert_eq!(
        join_all([queued, waiting, submit.await.unwrap()]).await,
        [1, 2, 3]
    );
    pool.terminated().await;
    assert_eq!(
        (pool.state(), pool.stats().threads, outcomes(&pool)),
        (State::Terminated, 0, [4, 0, 1, 2])
    );
}

#[apply(guarded)]
async fn draining_accepts_its_own_workers_and_held_permits() {
    let (pool, gate) = (pool(1, 4), Gate::default());
    let (inner, wait) = (pool.clone(), gate.task());
    let parent = pool.spawn_bounded(move || {
        wait();
        inner.spawn_bounded(|| 1)
    });
    let [used, unused] = [(); 2].map(|()| pool.try_reserve().unwrap());
    pool.shutdown();
    let late = used.spawn(|| 2);
    gate.open();
    assert_eq!(join_all([parent.await.unwrap(), late]).await, [1, 2]);
    pool.terminated().await;
    assert!(matches!(
        unused.spawn(|| ()).outcome().await,
        Err(TaskError::ShutDown)
    ));
}

#[apply(guarded)]
async fn shutdown_now_cancels_the_running_and_returns_the_unstarted() {
    let pool = pool(1, 2);
    let running = pool.spawn_bounded(|| until(is_cancelled));
    until(|| gauges(&pool)[0] == 1);
    let to_run = pool
        .task()
        .name("first")
        .spawn_bounded(|| tokio::runtime::Handle::try_current().is_ok());
    let (to_drop, to_abort) = (pool.spawn_bounded(|| ()), pool.spawn_blocking(|| ()));
    let submit = pending(pool.submit(|| 7));

    let [first, second, third] = pool.shutdown_now().try_into().unwrap();
    assert!(pool.state() >= State::Stopping);
    assert_eq!(
        (first.id(), first.name(), first.location().file()),
        (to_run.id(), Some("first"), file!())
    );
    let refused = submit.await.unwrap_err();
    assert!(refused.is_closed() && refused.into_inner()() == 7);
    running.await.unwrap();
    pool.terminated().await;
    assert!(!to_run.is_finished());

    to_abort.abort();
    std::thread::spawn(|| (first.run(), drop(second), third.run()));
    assert!(to_run.await.unwrap());
    assert!(matches!(to_drop.outcome().await, Err(TaskError::ShutDown)));
    assert!(matches!(to_abort.outcome().await, Err(TaskError::Aborted)));
    assert_eq!(outcomes(&pool), [1, 0, 3, 1]);
}

#[apply(guarded)]
fn neither_unstarted_tasks_nor_unused_permits_hold_up_a_runtime() {
    let (pool, runtime) = (pool(1, 2), runtime());
    let _gate = Gate::holding(&pool, 1);
    let (task, _permit) =
        runtime.block_on(async { (pool.spawn_bounded(|| 1), pool.reserve().await) });
    let unstarted = pool.shutdown_now();
    drop(runtime);
    unstarted.into_iter().for_each(|task| task.run());
    assert_eq!(block_on(task).unwrap(), 1);
}

#[apply(guarded)]
async fn terminated_can_be_given_up_on_and_the_stats_say_what_is_left() {
    let pool = pool(2, 0);
    let (gate, other) = (Gate::holding(&pool, 1), Gate::holding(&pool, 1));
    drop(other);
    pool.shutdown_now();
    assert!(
        tokio::time::timeout(20 * MS, pool.terminated())
            .await
            .is_err()
    );
    until(|| pool.stats().threads == 1);
    assert_eq!(
        (pool.state(), pool.running_tasks().len()),
        (State::Stopping, 1)
    );
    gate.open();
    pool.terminated().await;
}

#[apply(guarded)]
async fn terminated_waits_for_stop_hooks_and_thread_locals() {
    thread_local!(static RESOURCE: RefCell<Option<Box<dyn Send>>> = const { RefCell::new(None) });
    let released = Counter::default();
    let count = released.task();
    let release = move || {
        linger();
        count();
    };
    let pool = limits(1, 0)
        .on_thread_stop(release.clone())
        .build()
        .unwrap();
    pool.spawn_blocking(|| RESOURCE.set(Some(Box::new(OnDrop(release)))));
    pool.shutdown();
    pool.terminated().await;
    assert_eq!(released.get(), 2);
}

#[apply(guarded)]
async fn dropping_the_last_pool_drains_it_without_blocking() {
    let pool = pool(1, 1);
    let (gate, terminated) = (Gate::holding(&pool, 1), pool.terminated());
    let queued = pool.spawn_bounded(|| 1);
    drop(pool);
    gate.open();
    assert_eq!(queued.await.unwrap(), 1);
    terminated.await;
}

#[apply(guarded)]
async fn the_last_pool_can_be_dropped_on_its_own_worker() {
    let (pool, gate) = (pool(1, 1), Gate::default());
    let (last, wait, terminated) = (pool.clone(), gate.task(), pool.terminated());
    let task = pool.spawn_bounded(move || (wait(), drop(last)));
    drop((pool, gate));
    task.await.unwrap();
    terminated.await;
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
fn a_dropped_pool_leaves_no_thread_and_no_hook_behind() {
    if passed_alone(&[]) {
        return;
    }
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let (before, dropped) = (threads(), Counter::default());
    let capture = OnDrop(dropped.task());
    let pool = limits(8, 0)
        .on_thread_start(move || capture.0.clone()())
        .build()
        .unwrap();
    drop(Gate::holding(&pool, 8));
    assert!(threads() >= before + 8);
    drop(pool);
    until(|| threads() == before);
    assert_eq!(dropped.get(), 8 + 1);
}

#[apply(guarded)]
async fn a_token_shuts_the_pool_down() {
    let token = CancellationToken::new();
    let build = || limits(1, 0).shutdown_on(token.clone()).build().unwrap();
    let pool = build();
    pool.spawn_bounded(|| ()).await.unwrap();
    token.cancel();
    pool.terminated().await;
    assert_eq!(build().state(), State::Terminated);
}

#[apply(guarded)]
async fn in_a_race_with_shutdown_each_closure_is_run_dropped_or_handed_back_once() {
    for round in 0..200 {
        let (pool, ran, dropped) = (pool(2, 2), Counter::default(), Counter::default());
        let caller = |kind: usize| {
            let (pool, tasks) = (pool.clone(), [(); 20].map(|()| tracked(&ran, &dropped)));
            tokio::spawn(async move {
                let mut completed = 0;
                for task in tasks {
                    let handle = match kind {
                        0 => Some(pool.spawn_bounded(task)),
                        1 => Some(pool.spawn_blocking(task)),
                        2 => pool.submit(task).await.ok(),
                        3 => pool.try_submit(task).ok(),
                        _ => pool.reserve().await.ok().map(|permit| permit.spawn(task)),
                    };
                    if let Some(handle) = handle {
                        completed += usize::from(handle.await.is_ok());
                    }
                }
                completed
            })
        };
        let callers: Vec<_> = (0..10).map(|index| caller(index % 5)).collect();
        while dropped.get() < round % 100 {
            std::thread::yield_now();
        }
        if round % 2 == 0 {
            pool.shutdown()
        } else {
            drop(pool.shutdown_now())
        }
        let completed: usize = futures::future::try_join_all(callers)
            .await
            .unwrap()
            .iter()
            .sum();
        pool.terminated().await;
        assert_eq!(
            (ran.get(), dropped.get(), outcomes(&pool)[0]),
            (completed, 200, completed as u64)
        );
    }
}

#[apply(guarded)]
fn an_unused_permit_keeps_no_waiter_from_a_shutdown_or_a_runtimes_drop() {
    let (pool, runtime, ran) = (pool(1, 0), runtime(), Counter::default());
    let _only_permit = pool.try_reserve().unwrap();
    pool.spawn_blocking(ran.task());
    runtime.block_on(async { drop(pool.spawn_blocking(ran.task())) });
    drop(runtime);
    assert_eq!(ran.get(), 1);
    pool.shutdown();
    block_on(pool.terminated());
    assert_eq!(ran.get(), 2);
}
