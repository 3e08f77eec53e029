//! The runtime tracker and its guards, against new tasks, a paused clock and the runtime's shutdown.

use super::check;
use crate::runtime::tracker::{Guard, Host, Spawn, Tracker, Waiter};
use crate::sys::sync::Mutex;
use crate::sys::time::{Instant, SECOND};
use loom::thread::{self, JoinHandle};
use std::collections::VecDeque;
use std::sync::Arc;

/// A runtime with one blocking thread.
#[derive(Clone)]
struct Runtime {
    tracker: &'static Tracker<Runtime>,
    jobs: Arc<Mutex<Jobs>>,
    is_paused: bool,
}

#[derive(Default)]
struct Jobs {
    queue: VecDeque<Guard<Runtime>>,
    /// Queued and running: what holds a paused clock and the runtime's drop.
    unfinished: usize,
    is_shut_down: bool,
    refusals_left: usize,
    /// A task has run since the workers were last retired and waited for.
    has_worker: bool,
    threads: Vec<JoinHandle<()>>,
}

impl Host for Runtime {
    fn spawn_guard(&self, guard: Guard<Self>) -> Spawn {
        let mut jobs = self.jobs.lock();
        if jobs.is_shut_down {
            return Spawn::ShutDown;
        } else if jobs.refusals_left > 0 {
            jobs.refusals_left -= 1;
            return Spawn::NoThread;
        }
        jobs.queue.push_back(guard);
        jobs.unfinished += 1;
        if jobs.unfinished == 1 {
            let runtime = self.clone();
            jobs.threads
                .push(thread::spawn(move || while runtime.run_one_job() {}));
        }
        Spawn::Accepted
    }

    fn clock_is_paused(&self) -> bool {
        self.is_paused
    }

    fn caller_is_its_task(&self) -> bool {
        false
    }

    fn retire_workers(&self, waiter: Waiter) {
        self.jobs.lock().has_worker &= waiter == Waiter::Nobody;
    }
}

impl Runtime {
    fn new(is_paused: bool) -> Self {
        Self {
            tracker: Box::leak(Box::default()),
            jobs: Arc::default(),
            is_paused,
        }
    }

    /// Tells whether there is another.
    fn run_one_job(&self) -> bool {
        let mut jobs = self.jobs.lock();
        let (guard, is_shut_down) = (jobs.queue.pop_front().unwrap(), jobs.is_shut_down);
        drop(jobs);
        match is_shut_down {
            true => guard.hold_shutdown(),
            false => guard.run(),
        }
        let mut jobs = self.jobs.lock();
        jobs.unfinished -= 1;
        jobs.unfinished > 0
    }

    /// Waits until there is no guard. One that misses its wake-up makes this a deadlock.
    fn join(&self) {
        let next_thread = || self.jobs.lock().threads.pop();
        while let Some(thread) = next_thread() {
            thread.join().unwrap();
        }
    }

    fn finish(&self) {
        self.join();
        assert!(
            self.tracker.host().is_none(),
            "an idle tracker keeps its runtime alive"
        );
    }

    fn open(&self) -> bool {
        self.tracker.open(|| self.clone(), Instant::now())
    }

    /// For as long as an accepted task is open, the runtime must have a job and be reachable.
    fn run_and_close(&self) {
        thread::yield_now();
        assert!(
            self.tracker.host().is_some(),
            "the task has lost its runtime"
        );
        let mut jobs = self.jobs.lock();
        assert!(jobs.unfinished > 0, "the task has no guard");
        jobs.has_worker = true;
        drop(jobs);
        self.tracker.close(1);
    }

    fn run_task(&self) {
        if self.open() {
            self.run_and_close();
        }
    }

    fn meanwhile(&self, act: fn(&Self)) -> JoinHandle<()> {
        let runtime = self.clone();
        thread::spawn(move || act(&runtime))
    }
}

#[test]
fn a_submit_races_the_guard_leaving() {
    for is_paused in [false, true] {
        check(3, move || {
            let runtime = Runtime::new(is_paused);
            (0..2).for_each(|_| runtime.run_task());
            runtime.finish();
        });
    }
}

#[test]
fn a_close_races_the_end_of_a_lease() {
    check(3, || {
        let runtime = Runtime::new(false);
        assert!(runtime.open());
        thread::yield_now();
        crate::sys::time::advance(SECOND);
        runtime.run_and_close();
        runtime.finish();
    });
}

/// A current-thread runtime drops its sentinel before it refuses jobs, and a multi-thread one after.
#[test]
fn a_submit_races_the_runtimes_shutdown() {
    let orders: [fn(&Runtime); 2] = [
        |runtime| {
            runtime.tracker.shut_down(runtime);
            runtime.jobs.lock().is_shut_down = true;
        },
        |runtime| {
            runtime.jobs.lock().is_shut_down = true;
            runtime.tracker.shut_down(runtime);
        },
    ];
    for shut_down in orders {
        check(2, move || {
            let runtime = Runtime::new(true);
            let shutdown = runtime.meanwhile(shut_down);
            (0..2).for_each(|_| runtime.run_task());
            shutdown.join().unwrap();
            runtime.finish();
            assert!(
                !runtime.jobs.lock().has_worker,
                "a worker outlives the drop"
            );
            assert!(!runtime.open() && runtime.tracker.host().is_none());
        });
    }
}

#[test]
fn a_release_of_the_clock_races_its_hold() {
    check(3, || {
        let runtime = Runtime::new(true);
        assert!(runtime.open());
        let release = runtime.meanwhile(|runtime| runtime.tracker.release_clock());
        runtime.tracker.hold_clock();
        release.join().unwrap();
        runtime.run_and_close();
        runtime.finish();
    });
}

#[test]
fn a_released_task_frees_the_clock_and_holds_the_shutdown() {
    check(3, || {
        let runtime = Runtime::new(true);
        assert!(runtime.open());
        runtime.tracker.release_clock();
        runtime.run_task();
        runtime.join();
        runtime.tracker.shut_down(&runtime);
        runtime.jobs.lock().is_shut_down = true;
        runtime.tracker.hold_clock();
        runtime.run_and_close();
        runtime.finish();
    });
}

#[test]
fn a_close_races_the_retry_of_a_refused_guard() {
    check(3, || {
        let runtime = Runtime::new(true);
        runtime.jobs.lock().refusals_left = 1;
        assert!(runtime.open() && runtime.tracker.host().is_some());
        crate::sys::time::advance(SECOND);
        let retry = runtime.meanwhile(|runtime| runtime.tracker.retry_guard());
        runtime.tracker.close(1);
        retry.join().unwrap();
        runtime.finish();
    });
}
