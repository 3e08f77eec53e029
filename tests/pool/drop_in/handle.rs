//! What the handle does.

use super::{JoinHandle, spawn};
use crate::support::*;
use std::sync::mpsc;
use tokio::runtime::Handle;

/// Runs `test` where only one task can run at a time, with that place taken by a gate.
fn behind_a_gate(test: impl AsyncFnOnce(Gate)) {
    if !passed_alone(&[("SPAWN_BOUNDED_MAX_THREADS", "1")]) {
        current_thread()
            .max_blocking_threads(1)
            .build()
            .unwrap()
            .block_on(async {
                let gate = Gate::default();
                drop(spawn(gate.task()));
                gate.arrived.reaches(1);
                test(gate).await;
            });
    }
}

#[apply(guarded)]
async fn a_panic_arrives_with_its_payload() {
    let error = spawn(|| std::panic::resume_unwind(Box::new(7u8)))
        .await
        .unwrap_err();
    assert!(error.is_panic() && !error.is_cancelled());
    assert_eq!(error.into_panic().downcast_ref(), Some(&7u8));
    let error = spawn(explode).await.unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("panicked with message \"boom\"")
    );
    assert_eq!(std::io::Error::from(error).to_string(), "task panicked");
}

#[apply(guarded)]
fn an_abort_before_the_start_cancels() {
    behind_a_gate(async |gate| {
        let (ran, dropped) = (Counter::default(), Counter::default());
        let task = spawn(tracked(&ran, &dropped));
        let remote = task.abort_handle();
        assert_eq!(remote.id(), task.id());
        remote.clone().abort();
        gate.open();
        assert!(task.await.unwrap_err().is_cancelled());
        assert!(remote.is_finished() && (ran.get(), dropped.get()) == (0, 1));
    });
}

#[apply(guarded)]
fn a_panic_in_an_aborted_tasks_capture_is_its_error() {
    behind_a_gate(async |gate| {
        let capture = OnDrop(|| {
            Handle::current();
            explode();
        });
        let task = spawn(move || drop(capture));
        let remote = task.abort_handle();
        std::thread::spawn(move || remote.abort()).join().unwrap();
        gate.open();
        assert_eq!(
            task.await.unwrap_err().into_panic().downcast_ref(),
            Some(&"boom")
        );
    });
}

#[apply(guarded)]
async fn an_abort_after_the_start_changes_nothing() {
    let gate = Gate::default();
    let wait = gate.task();
    let task = spawn(move || {
        wait();
        1
    });
    gate.arrived.reaches(1);
    task.abort();
    assert!(!task.is_finished());
    gate.open();
    until(|| task.is_finished());
    task.abort();
    assert_eq!(task.await.unwrap(), 1);
}

#[apply(guarded)]
async fn a_task_is_finished_only_after_its_captures_are_dropped() {
    let gate = Gate::default();
    let capture = OnDrop(gate.task());
    let task: JoinHandle<()> = spawn(move || assert!(size_of_val(&capture) > 0));
    gate.arrived.reaches(1);
    assert!(!task.is_finished());
    gate.open();
    task.await.unwrap();
}

#[apply(guarded)]
async fn an_unclaimed_output_is_dropped_by_whoever_lets_go_last() {
    let (sender, drops) = mpsc::channel();
    let output = || {
        let sender = sender.clone();
        OnDrop(move || {
            sender
                .send((std::thread::current().id(), Handle::try_current().is_ok()))
                .unwrap()
        })
    };
    let (first, second, gate) = (output(), output(), Gate::default());
    let task = spawn(|| first);
    let _keeps_the_cell = task.abort_handle();
    until(|| task.is_finished());
    drop(task);
    assert_eq!(drops.try_recv(), Ok((std::thread::current().id(), true)));

    let wait = gate.task();
    drop(spawn(move || {
        wait();
        second
    }));
    gate.open();
    let (thread, in_runtime) = drops.recv().unwrap();
    assert!(thread != std::thread::current().id() && in_runtime);
}

#[apply(guarded)]
async fn panics_in_an_outputs_destructor_and_in_a_waker_are_swallowed() {
    let task = spawn(|| OnDrop(explode));
    until(|| task.is_finished());
    drop(task);

    let gate = Gate::default();
    let mut task = spawn(gate.task());
    let (woken, armed) = (Counter::default(), Counter::default());
    let (count, is_armed) = (woken.task(), armed.clone());
    let waker = waker_from(move || {
        (is_armed.get() > 0)
            .then(|| (count(), explode()))
            .map_or((), drop)
    });
    // Enough polls to get past any that only ask to be polled again.
    (0..100).for_each(|_| assert!(poll_with(&mut task, &waker).is_pending()));
    armed.add();
    gate.open();
    woken.reaches(1);
    task.await.unwrap();
}

#[apply(guarded)]
async fn a_handle_survives_a_timeout_and_panics_if_polled_after_its_end() {
    let gate = Gate::default();
    let mut task = spawn(gate.task());
    assert!(tokio::time::timeout(MS, &mut task).await.is_err());
    gate.open();
    (&mut task).await.unwrap();
    assert!(task.is_finished());
    assert!(
        tokio::spawn(task)
            .await
            .unwrap_err()
            .to_string()
            .contains("polled after completion")
    );
}

#[apply(guarded)]
async fn each_result_costs_one_unit_of_the_coop_budget() {
    let tasks: Vec<_> = (0..200)
        .map(|number| spawn(move || (number % 2 == 0).then(explode)))
        .collect();
    until(|| tasks.iter().all(JoinHandle::is_finished));
    let ready = tokio::spawn(async {
        tasks
            .into_iter()
            .map_while(futures::FutureExt::now_or_never)
            .count()
    });
    assert_eq!(ready.await.unwrap(), 128);
}
