//! Timed work: the reaper, deadlines, the watchdog and retries.
//!
//! Each pool has one async task for these, on a runtime of the crate's own. A user's runtime would
//! not do: it may end, have no timer, or have a paused clock. That task runs no user code. It
//! offloads whatever has some, as workers do with user code that is not their task's.

mod offload;
mod task;
mod thread;

use super::Engine;
use crate::observe::Event;
use crate::sched::Timer;
use crate::sys::time::Instant;
use crate::sys::unwind::contain;
use async_channel::{Receiver, Sender};
use offload::Job;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use thread::TimerThread;
use tokio_util::sync::CancellationToken;

enum Command {
    Set(Timer, Instant),
    ShutDownOn(CancellationToken),
    /// Look now and then for a metrics recorder, until the pool is first used.
    #[cfg(feature = "metrics")]
    AwaitRecorder,
}

/// A pool's channels to the timer thread. Commands wait in them for as long as there is no thread.
pub(super) struct TimerHandle {
    commands: Sender<Command>,
    jobs: Sender<Job>,
    registration: Mutex<Registration>,
    has_no_thread: AtomicBool,
}

enum Registration {
    NotYet(Receiver<Command>, Receiver<Job>),
    /// The pool's task owns the thread, so the thread ends with the last pool.
    Done(Weak<TimerThread>),
}

impl Default for TimerHandle {
    fn default() -> Self {
        let (commands, command_receiver) = async_channel::unbounded();
        let (jobs, job_receiver) = async_channel::unbounded();
        Self {
            commands,
            jobs,
            registration: Mutex::new(Registration::NotYet(command_receiver, job_receiver)),
            has_no_thread: AtomicBool::new(false),
        }
    }
}

impl TimerHandle {
    /// The OS refused the timer thread when this pool last asked.
    #[inline]
    pub(super) fn has_no_thread(&self) -> bool {
        self.has_no_thread.load(Relaxed)
    }

    /// Ends the pool's task. That closes `jobs` itself, so it never has to run one of its own.
    pub(super) fn close(&self) {
        self.commands.close();
    }
}

impl Engine {
    pub(super) fn set_timer(self: &Arc<Self>, timer: Timer, at: Instant) {
        self.command(Command::Set(timer, at));
    }

    pub(crate) fn shutdown_on(self: &Arc<Self>, token: CancellationToken) {
        self.command(Command::ShutDownOn(token));
    }

    /// Publishes a new pool's series, now or once there is a recorder.
    pub(crate) fn start_metrics(self: &Arc<Self>) {
        if !self.publish_metrics() {
            #[cfg(feature = "metrics")]
            self.command(Command::AwaitRecorder);
        }
    }

    fn command(self: &Arc<Self>, command: Command) {
        // The models fire the timers themselves. Sending fails only after termination.
        if !cfg!(spawn_bounded_loom) && self.timer.commands.try_send(command).is_ok() {
            self.ensure_timer_thread();
        }
    }

    /// Runs user code on a thread that no timer and no task depends on, or here if there is none.
    pub(super) fn offload(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let engine = Arc::clone(self);
        let job: Job = Box::new(move || _ = contain(|| job(&engine)));
        if cfg!(spawn_bounded_loom) {
            return job();
        }
        self.ensure_timer_thread();
        match self.timer.has_no_thread() {
            true => job(),
            false => self
                .timer
                .jobs
                .try_send(job)
                .unwrap_or_else(|closed| closed.into_inner()()),
        }
    }

    async fn run_timers(self: Arc<Self>, commands: Receiver<Command>) {
        task::run(&self, commands).await;
        let jobs = self.timer.jobs.clone();
        // The engine owns the user's hooks, whose destructors must not run on the timer thread.
        if let Some(engine) = Arc::into_inner(self) {
            let _ = jobs.try_send(Box::new(|| _ = contain(|| drop(engine))));
        }
        jobs.close();
    }

    /// Makes sure that the pool's task exists, and tries to get a thread for it.
    pub(super) fn ensure_timer_thread(self: &Arc<Self>) {
        let mut registration = self
            .timer
            .registration
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let thread = match &*registration {
            Registration::Done(thread) => thread.upgrade(),
            Registration::NotYet(commands, jobs) if commands.is_closed() => {
                jobs.close();
                None
            }
            Registration::NotYet(commands, jobs) => {
                let thread = TimerThread::shared();
                let timers = Arc::clone(self).run_timers(commands.clone());
                let (jobs, owned) = (offload::supervise(jobs.clone()), Arc::clone(&thread));
                thread.spawn(async move {
                    futures_util::future::join(timers, jobs).await;
                    drop(owned);
                });
                *registration = Registration::Done(Arc::downgrade(&thread));
                Some(thread)
            }
        };
        drop(registration);
        let is_running = thread.map_or(Ok(true), |thread| thread.ensure_running());
        self.timer
            .has_no_thread
            .store(!matches!(is_running, Ok(true)), Relaxed);
        if let Err(error) = is_running {
            self.emit(&Event::ThreadRefused(Arc::new(error)));
        }
    }
}
