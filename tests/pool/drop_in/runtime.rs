//! What a runtime does about its tasks.

use super::{JoinHandle, spawn};
use crate::support::*;

fn both_flavours() -> [tokio::runtime::Runtime; 2] {
    [runtime(), current_thread().build().unwrap()]
}

fn start_at_gate(runtime: &tokio::runtime::Runtime) -> (Gate, JoinHandle<()>) {
    let (gate, _context) = (Gate::default(), runtime.enter());
    let task = spawn(gate.task());
    gate.arrived.reaches(1);
    (gate, task)
}

#[apply(guarded)]
fn dropping_a_runtime_waits_for_its_own_tasks_only() {
    let other = runtime();
    let _others_task = start_at_gate(&other);
    for runtime in both_flavours() {
        let (gate, task) = start_at_gate(&runtime);
        let dropper = std::thread::spawn(move || {
            drop(runtime);
            task.is_finished()
        });
        linger();
        assert!(!dropper.is_finished());
        gate.open();
        assert!(dropper.join().unwrap());
    }
}

#[apply(guarded)]
fn shutdown_timeout_and_shutdown_background_do_not_wait_for_a_stuck_task() {
    for stop in [tokio::runtime::Runtime::shutdown_background, |it| {
        tokio::runtime::Runtime::shutdown_timeout(it, MS)
    }] {
        for runtime in both_flavours() {
            let (gate, task) = start_at_gate(&runtime);
            stop(runtime);
            gate.open();
            futures::executor::block_on(task).unwrap();
        }
    }
}

#[apply(guarded)]
fn a_spawn_on_a_runtime_that_has_shut_down_is_cancelled() {
    for was_used in [false, true] {
        for runtime in both_flavours() {
            let (handle, ran, dropped) = (
                runtime.handle().clone(),
                Counter::default(),
                Counter::default(),
            );
            was_used.then(|| start_at_gate(&runtime));
            runtime.shutdown_timeout(HOUR);
            let task = handle.block_on(async { spawn(tracked(&ran, &dropped)).await });
            assert!(task.unwrap_err().is_cancelled() && (ran.get(), dropped.get()) == (0, 1));
        }
    }
}

#[apply(guarded)]
fn a_task_that_keeps_resubmitting_itself_is_stopped_by_the_drop() {
    fn again(count: Counter) {
        count.add();
        drop(spawn(|| again(count)));
    }
    for runtime in both_flavours() {
        let count = Counter::default();
        runtime.block_on(async { again(count.clone()) });
        count.reaches(100);
        drop(runtime);
        let at_the_drop = count.get();
        linger();
        assert_eq!(count.get(), at_the_drop);
    }
}

#[apply(guarded)]
fn a_flush_from_the_destructor_of_an_async_task_is_waited_for() {
    let (runtime, flushed) = (current_thread().build().unwrap(), Counter::default());
    let flush = flushed.task();
    let writer = OnDrop(move || {
        let (started, flush) = (Counter::default(), flush.clone());
        let start = started.task();
        drop(spawn(move || (start(), linger(), flush())));
        // tokio may drop a task that has not started.
        started.reaches(1);
    });
    runtime.spawn(async move { (std::future::pending::<()>().await, writer) });
    drop(runtime);
    assert_eq!(flushed.get(), 1);
}

#[apply(guarded)]
fn an_idle_worker_keeps_nothing_of_a_runtime_alive() {
    let released = Counter::default();
    let resource = OnDrop(released.task());
    let runtime = current_thread()
        .on_thread_park(move || assert!(size_of_val(&resource) > 0))
        .build()
        .unwrap();
    runtime.block_on(async { spawn(|| ()).await.unwrap() });
    drop(runtime);
    released.reaches(1);
}

#[apply(guarded)]
fn a_paused_clock_stands_while_a_task_runs_and_moves_on_after() {
    current_thread()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(async {
            for length in [50 * MS]
                .into_iter()
                .chain((0..200).map(|step| MS * (step % 12) / 10))
            {
                let start = tokio::time::Instant::now();
                let task = spawn(move || std::thread::sleep(length));
                tokio::time::timeout(HOUR, task)
                    .await
                    .expect("the clock jumped")
                    .unwrap();
                assert_eq!(tokio::time::Instant::now(), start);
                if length.as_micros() % 300 == 0 {
                    tokio::time::sleep(HOUR).await;
                }
            }
            let ran = Counter::default();
            let count = ran.task();
            drop(spawn(move || (linger(), count())));
            tokio::time::sleep(HOUR).await;
            assert_eq!(ran.get(), 1, "a detached task holds the clock too");
        });
}

#[apply(guarded)]
fn returning_from_main_waits_for_detached_writes() {
    #[tokio::main]
    async fn program(folder: std::path::PathBuf) {
        let started = Counter::default();
        for name in 0..8 {
            let (path, start) = (folder.join(name.to_string()), started.task());
            drop(spawn(move || {
                (start(), linger(), std::fs::write(path, "whole").unwrap())
            }));
        }
        started.reaches(8);
    }
    crate::drop_in::beyond::check_files_after_exit(program, 8, &[]);
}

#[apply(guarded)]
fn tokio_jobs_that_submit_until_they_are_refused_are_stopped_by_the_drop() {
    let (runtime, ran) = (runtime(), Counter::default());
    for _ in 0..2 {
        let ran = ran.clone();
        runtime.spawn_blocking(move || {
            let task = || {
                ran.add();
                || std::thread::sleep(3 * MS)
            };
            while futures::executor::block_on(spawn(task())).is_ok() {}
        });
    }
    ran.reaches(10);
    drop(runtime);
}
