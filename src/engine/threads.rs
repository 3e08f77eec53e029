//! What other threads use of each worker's thread.

use crate::observe::{Recorder, RunningTask, Timings};
use crate::sched::{TaskSnapshot, WorkerId};
use crate::sys::cpu_clock::ThreadClock;
use crate::sys::sync::Unparker;
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

pub(super) struct WorkerThread {
    pub(super) unparker: Unparker,
    pub(super) thread: Thread,
    pub(super) clock: ThreadClock,
    pub(super) recorder: Recorder,
}

impl WorkerThread {
    pub(super) fn describe(&self, running: &TaskSnapshot) -> RunningTask {
        RunningTask::new(
            &running.task,
            self.thread.clone(),
            Duration::from_nanos(running.age),
        )
    }
}

/// The threads by worker id. Each registers before its first visit to the scheduler.
#[derive(Default)]
pub(super) struct Threads {
    threads: Vec<Option<Arc<WorkerThread>>>,
    /// The histograms of workers that have gone.
    past: Timings,
}

impl Threads {
    pub(super) fn register(&mut self, worker: WorkerId, thread: Arc<WorkerThread>) {
        if worker >= self.threads.len() {
            self.threads.resize(worker + 1, None);
        }
        self.threads[worker] = Some(thread);
    }

    /// For a worker that has been told to exit, and so is never unparked again.
    pub(super) fn deregister(&mut self, worker: WorkerId) {
        if let Some(thread) = self.threads[worker].take() {
            self.past.add(&thread.recorder);
        }
    }

    pub(super) fn get(&self, worker: WorkerId) -> &Arc<WorkerThread> {
        let thread = self.threads[worker].as_ref();
        thread.expect("the scheduler names only workers that have visited it")
    }

    /// What to add up, with no lock held, for the histograms of every task that has started.
    pub(super) fn timings(&self) -> (Timings, Vec<Arc<WorkerThread>>) {
        (
            self.past.clone(),
            self.threads.iter().flatten().cloned().collect(),
        )
    }
}
