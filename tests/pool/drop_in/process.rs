//! What shows in the process as a whole: forks, tokio's own jobs and threads, and logs.

use super::spawn;
use crate::drop_in::beyond::tokio_tasks_during;
use crate::logs::Written;
use crate::support::*;
use std::sync::{Arc, Barrier};
use tracing::{Level, dispatcher};

#[cfg(unix)]
#[apply(guarded)]
fn a_forked_child_and_its_own_child_can_use_a_new_runtime() {
    use crate::drop_in::beyond::in_forked_child;
    fn use_a_runtime() {
        let sum = async {
            let tasks = (0..100).map(|number| spawn(move || number));
            futures::future::try_join_all(tasks).await.unwrap()
        };
        assert_eq!(runtime().block_on(sum).into_iter().sum::<u32>(), 4950);
    }
    if passed_alone(&[]) {
        return;
    }
    use_a_runtime();
    in_forked_child(|| {
        use_a_runtime();
        in_forked_child(use_a_runtime);
    });
    use_a_runtime();
}

#[apply(guarded)]
fn a_long_task_costs_few_tokio_jobs_and_lets_tokios_idle_threads_retire() {
    if passed_alone(&[]) {
        return;
    }
    let (stopped, gate) = (Counter::default(), Gate::default());
    let mut builder = current_thread();
    builder
        .thread_keep_alive(200 * MS)
        .on_thread_stop(stopped.task());
    let runtime = builder.build().unwrap();
    let _context = runtime.enter();
    let barrier = Arc::new(Barrier::new(8));
    let meet = |_| {
        let barrier = Arc::clone(&barrier);
        runtime.spawn_blocking(move || barrier.wait())
    };
    runtime
        .block_on(futures::future::try_join_all((0..8).map(meet)))
        .unwrap();
    let jobs = tokio_tasks_during(|| {
        drop(spawn(gate.task()));
        stopped.reaches(7);
    });
    gate.open();
    assert!(jobs < 30, "{jobs} jobs");
}

#[apply(guarded)]
fn a_task_logs_to_a_subscriber_that_is_installed_after_its_call() {
    if passed_alone(&[]) {
        return;
    }
    let (runtime, gate, global) = (runtime(), Gate::default(), Written::default());
    let _context = runtime.enter();
    dispatcher::with_default(&Written::default().subscriber(Level::INFO), || {
        tracing::info!("starting up");
    });
    let wait = gate.task();
    let task = spawn(move || (wait(), tracing::info!("inside")));
    gate.arrived.reaches(1);
    dispatcher::set_global_default(global.subscriber(Level::INFO)).unwrap();
    gate.open();
    runtime.block_on(task).unwrap();
    assert_eq!(global.lines_with("inside").len(), 1);
}

#[apply(guarded)]
fn a_field_that_is_recorded_in_the_callers_span_arrives() {
    if passed_alone(&[]) {
        return;
    }
    let written = Written::default();
    dispatcher::set_global_default(written.subscriber(Level::DEBUG)).unwrap();
    let runtime = runtime();
    let _context = runtime.enter();
    for rows in 0..3 {
        let request = tracing::info_span!("request", rows = tracing::field::Empty);
        let span = request.clone();
        let record = move || {
            let _entered = span.enter();
            tracing::Span::current().record("rows", rows);
        };
        runtime
            .block_on(request.in_scope(|| spawn(record)))
            .unwrap();
        drop(request);
        assert_eq!(
            written
                .lines_with(&format!("request{{rows={rows}}}: pool"))
                .len(),
            1
        );
    }
}

#[apply(guarded)]
fn work_that_is_detached_before_its_start_does_not_keep_the_request_open() {
    if passed_alone(&[("SPAWN_BOUNDED_MAX_THREADS", "1")]) {
        return;
    }
    let runtime = current_thread().max_blocking_threads(1).build().unwrap();
    let _context = runtime.enter();
    for level in [Level::INFO, Level::DEBUG] {
        let (written, gate, ran) = (Written::default(), Gate::default(), Counter::default());
        drop(spawn(gate.task()));
        gate.arrived.reaches(1);
        let _default = dispatcher::set_default(&written.subscriber(level));
        tracing::info_span!("request").in_scope(|| drop(spawn(ran.task())));
        assert_eq!(written.lines_with("request: pool").len(), 1);
        gate.open();
        ran.reaches(1);
    }
}

#[apply(guarded)]
fn tasks_that_each_wait_for_a_task_of_a_second_runtime_finish() {
    if passed_alone(&[]) {
        return;
    }
    let (first, second, gate) = (runtime(), runtime(), Gate::default());
    let _context = first.enter();
    let task = |_| {
        let (second, wait) = (second.handle().clone(), gate.task());
        spawn(move || {
            wait();
            second.block_on(second.spawn(async { spawn(|| 1).await.unwrap() }))
        })
    };
    let tasks: Vec<_> = (0..600).map(task).collect();
    gate.arrived.reaches(512);
    gate.open();
    let results = first
        .block_on(futures::future::try_join_all(tasks))
        .unwrap();
    assert_eq!(results.into_iter().map(Result::unwrap).sum::<u32>(), 600);
}

#[apply(guarded)]
async fn each_write_behind_a_stalled_disk_happens_unless_its_caller_is_told() {
    if passed_alone(&[]) {
        return;
    }
    let (disk, written, mut told) = (Gate::default(), Counter::default(), 0);
    for _ in 0..3_000 {
        let (wait, write) = (disk.task(), written.task());
        let mut task = spawn(move || (wait(), write()));
        let answer = poll_with(&mut task, std::task::Waker::noop());
        told += usize::from(matches!(answer, std::task::Poll::Ready(Err(_))));
    }
    disk.open();
    written.reaches(3_000 - told);
    linger();
    assert_eq!(written.get() + told, 3_000);
}
