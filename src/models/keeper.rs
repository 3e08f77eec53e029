//! The keeper against new tasks and the runtime's shutdown.

use super::check;
use crate::clock;
use crate::runtime::keeper::{Hiring, Host, Keeper, Link};
use crate::sync::Mutex;
use loom::thread::{self, JoinHandle};
use std::collections::VecDeque;
use std::sync::Arc;

/// A runtime with one blocking thread.
#[derive(Clone, Default)]
struct Runtime(Arc<Mutex<Jobs>>);

#[derive(Default)]
struct Jobs {
    queue: VecDeque<Keeper<Runtime>>,
    /// Queued and running: what holds a paused clock and the runtime's drop.
    unfinished: usize,
    is_shut_down: bool,
    threads: Vec<JoinHandle<()>>,
}

impl Host for Runtime {
    fn hire(&self, keeper: Keeper<Self>) -> Hiring {
        let mut jobs = self.0.lock();
        if jobs.is_shut_down {
            return Hiring::ShutDown;
        }
        jobs.queue.push_back(keeper);
        jobs.unfinished += 1;
        if jobs.unfinished == 1 {
            let runtime = self.clone();
            jobs.threads
                .push(thread::spawn(move || while runtime.run_one_job() {}));
        }
        Hiring::Accepted
    }

    fn clock_is_paused(&self) -> bool {
        false
    }

    fn caller_is_its_task(&self) -> bool {
        false
    }
}

impl Runtime {
    /// Tells whether there is another.
    fn run_one_job(&self) -> bool {
        let mut jobs = self.0.lock();
        let (keeper, is_shut_down) = (jobs.queue.pop_front().unwrap(), jobs.is_shut_down);
        drop(jobs);
        if is_shut_down {
            keeper.hold_shutdown()
        } else {
            keeper.serve()
        }
        let mut jobs = self.0.lock();
        jobs.unfinished -= 1;
        jobs.unfinished > 0
    }

    fn join(&self) {
        let next_thread = || self.0.lock().threads.pop();
        while let Some(thread) = next_thread() {
            thread.join().unwrap();
        }
    }

    /// For as long as an accepted task is open, the runtime must have a job and be reachable.
    fn run_task(&self, link: &'static Link<Self>) {
        if link.open(|| self.clone(), clock::now()) {
            thread::yield_now();
            assert!(link.host().is_some(), "the task has lost its runtime");
            assert!(self.0.lock().unfinished > 0, "the task has no keeper");
            link.close(1);
        }
    }
}

#[test]
fn a_submit_races_the_keeper_leaving() {
    check(3, || {
        let (runtime, link) = (Runtime::default(), &*Box::leak(Box::default()));
        (0..2).for_each(|_| runtime.run_task(link));
        runtime.join();
        assert!(
            link.host().is_none(),
            "an idle link keeps its runtime alive"
        );
    });
}

#[test]
fn a_submit_races_the_runtimes_shutdown() {
    check(2, || {
        let (runtime, link) = (Runtime::default(), &*Box::leak(Box::default()));
        let owner = runtime.clone();
        let shutdown = thread::spawn(move || owner.0.lock().is_shut_down = true);
        (0..2).for_each(|_| runtime.run_task(link));
        shutdown.join().unwrap();
        runtime.join();
        assert!(!link.open(|| runtime.clone(), clock::now()) && link.host().is_none());
    });
}
