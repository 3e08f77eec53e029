//! `on_task_end`, and `run_within`.

use crate::support::*;
use crate::ways::*;
use spawn_bounded::{Builder, Ending, Pool, WhenFull, is_cancelled};
use std::sync::{Arc, Mutex};

/// Gives the pool, and a way to take the names and endings that its hook has seen.
fn recording(builder: Builder) -> (Pool, impl Fn() -> Vec<String>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let written = Arc::clone(&seen);
    let pool = builder.on_task_end(move |task| {
        let ran = if task.run_time.is_some() {
            "ran"
        } else {
            "unrun"
        };
        let entry = task
            .name
            .map(|name| format!("{name} {} {ran}", task.ending));
        written.lock().unwrap().extend(entry);
    });
    (pool.build().unwrap(), move || {
        std::mem::take(&mut *seen.lock().unwrap())
    })
}

#[apply(guarded)]
async fn the_hook_sees_each_ending_once_and_before_the_caller_does() {
    let (pool, seen) = recording(limits(1, 1).max_bytes(10));
    let task = || pool.task().name("task");
    task().spawn_bounded(|| ()).await.unwrap();
    assert_eq!(seen(), ["task completed ran"]);
    task().spawn_bounded(explode).await.unwrap_err();
    assert_eq!(seen(), ["task panicked ran"]);
    task().bytes(11).spawn_bounded(|| ()).await.unwrap_err();
    assert_eq!(seen(), ["task rejected unrun"]);

    let _gate = Gate::holding(&pool, 1);
    task().spawn_bounded(|| ()).abort();
    assert_eq!(seen(), ["task aborted unrun"]);
    task()
        .start_within(MS)
        .spawn_bounded(|| ())
        .await
        .unwrap_err();
    assert_eq!(seen(), ["task expired unrun"]);

    let oldest = task().spawn_bounded(|| ());
    task().try_submit(|| ()).unwrap_err();
    drop(pending(task().submit(|| ())));
    assert_eq!(seen(), ["task rejected unrun", "task aborted unrun"]);
    pool.reconfigure(|config| config.when_full = WhenFull::DropOldest)
        .unwrap();
    let newest = task().spawn_bounded(|| ());
    oldest.await.unwrap_err();
    assert_eq!(seen(), ["task displaced unrun"]);

    drop(pool.shutdown_now());
    newest.await.unwrap_err();
    task().spawn_blocking(|| ()).await.unwrap_err();
    assert_eq!(seen(), ["task shut_down unrun"; 2]);
}

#[apply(guarded)]
async fn the_hook_sees_calls_that_get_their_closures_back() {
    let (pool, seen) = recording(limits(1, 0).max_wait(5 * MS));
    let _gate = Gate::holding(&pool, 1);
    let task = || pool.task().name("task");
    task().submit(|| ()).await.unwrap_err();
    assert_eq!(
        (seen(), pool.stats().rejected),
        (vec!["task rejected unrun".to_owned()], 1)
    );

    pool.reconfigure(|config| config.max_wait = None).unwrap();
    let waiting = pending(task().submit(|| ()));
    drop(pool.shutdown_now());
    waiting.await.unwrap_err();
    task().try_submit(|| ()).unwrap_err();
    assert_eq!(seen(), ["task shut_down unrun"; 2]);
}

#[apply(guarded)]
async fn the_hook_tells_the_site_and_the_times_and_may_panic_or_use_the_pool() {
    let (sender, reports) = std::sync::mpsc::channel();
    let pool = limits(1, 1).on_task_end(move |task| {
        Pool::global().stats();
        let line = task.location.line();
        sender
            .send((task.id, task.function, line, task.ending, task.waited))
            .unwrap();
        explode();
    });
    let pool = pool.build().unwrap();
    let gate = Gate::holding(&pool, 1);
    let (mut task, line) = (pool.spawn_bounded(|| 7), line!());
    linger();
    gate.open();
    assert_eq!((&mut task).await.unwrap(), 7);
    let (id, function, location, ending, waited) = reports.iter().nth(1).unwrap();
    assert_eq!((id, location, ending), (task.id(), line, Ending::Completed));
    assert!(function.starts_with(module_path!()) && waited >= 30 * MS);
}

#[apply(guarded)]
async fn run_within_cancels_a_running_closure_through_every_way_in() {
    let pool = pool(1, 0);
    for way in Way::ALL {
        let call = way.call(pool.task().run_within(2 * MS), || until(is_cancelled));
        call.await.unwrap();
        assert!(!pool.spawn_bounded(is_cancelled).await.unwrap());
    }
}

#[apply(guarded)]
async fn run_within_does_not_count_the_wait() {
    let pool = pool(1, 10);
    let gate = Gate::holding(&pool, 1);
    let short = pool.task().run_within(MS).spawn_bounded(|| {
        until(is_cancelled);
        7
    });
    let limit = 200 * MS;
    let measured = pool
        .task()
        .run_within(limit)
        .spawn_bounded(|| until(is_cancelled));
    let endless = pool
        .task()
        .run_within(std::time::Duration::MAX)
        .spawn_bounded(is_cancelled);
    std::thread::sleep(limit);
    gate.open();
    assert_eq!((short.await.unwrap(), endless.await.unwrap()), (7, false));
    measured.await.unwrap();
    let site = pool
        .sites()
        .into_iter()
        .filter(|site| site.max_run_time >= limit / 2);
    assert_eq!(site.count(), 2, "the gate, and the task that waited");
}

#[apply(guarded)]
async fn deadlines_and_names_reach_the_adapters_tasks() {
    let (pool, seen) = recording(limits(1, 10));
    let _gate = Gate::holding(&pool, 1);
    for way in Way::ALL {
        let call = way.call(pool.task().name("task").start_within(MS), || ());
        assert_eq!(ending(call).await, "Expired", "{way:?}");
        assert_eq!(seen(), ["task expired unrun"], "{way:?}");
    }
}
