//! What the engine shows: statistics, running tasks, the watchdog's findings and metrics.

use super::threads::WorkerThread;
use super::{Engine, Locked, UserCode};
use crate::observe::{Event, RunningTask, Stats};
use crate::sched::tuning::{MEMORY, PATIENCE};
use crate::sched::{TaskSnapshot, Timer, WatchdogReport};
use crate::sys::sync;
use crate::sys::time::Instant;
use std::sync::Arc;

/// Running tasks with their threads.
struct Running(Vec<(TaskSnapshot, Arc<WorkerThread>)>);

impl Running {
    fn new(tasks: Vec<TaskSnapshot>, locked: &Locked) -> Self {
        let with_thread = |task: TaskSnapshot| {
            let thread = Arc::clone(locked.threads.get(task.worker));
            (task, thread)
        };
        Self(tasks.into_iter().map(with_thread).collect())
    }

    /// Oldest first.
    fn describe(&self) -> Vec<RunningTask> {
        let mut tasks: Vec<_> = self
            .0
            .iter()
            .map(|(task, thread)| thread.describe(task))
            .collect();
        tasks.sort_by_key(|task| std::cmp::Reverse(task.age));
        tasks
    }

    /// Watches their clocks for a while. A thread whose clock cannot be read counts as blocked.
    fn are_all_blocked(&self) -> bool {
        let read = || {
            self.0
                .iter()
                .map(|(_, thread)| thread.clock.read().unwrap_or(0))
        };
        let before: Vec<_> = read().collect();
        sync::sleep(PATIENCE);
        read()
            .zip(before)
            .all(|(after, before)| after.saturating_sub(before) < PATIENCE / (4 * MEMORY))
    }
}

impl Engine {
    pub(crate) fn stats(self: &Arc<Self>) -> Stats {
        let (mut stats, (mut timings, threads)) =
            self.with_lock(UserCode::Inline, |locked, now| {
                (
                    locked.core.change(&self.inject, now, |it| it.stats(now)),
                    locked.threads.timings(),
                )
            });
        threads
            .iter()
            .for_each(|thread| timings.add(&thread.recorder));
        stats.admission_wait.merge(&timings.admission_wait);
        stats.queue_wait.merge(&timings.queue_wait);
        stats.run_time = timings.run_time;
        stats
    }

    pub(crate) fn running_tasks(&self) -> Vec<RunningTask> {
        let (now, locked) = (Instant::now(), self.lock());
        let running = Running::new(locked.core.scheduler().running_tasks(now), &locked);
        drop(locked);
        running.describe()
    }

    /// Called on the timer thread, which must run no user code.
    pub(crate) fn fire(self: &Arc<Self>, timer: Timer) {
        let found = self.with_lock(UserCode::Offloaded, |locked, now| {
            let report = locked
                .core
                .change(&self.inject, now, |it| it.fire(timer, now))?;
            let WatchdogReport {
                running,
                long,
                standstill,
                has_changed,
            } = report;
            let wakes = locked.core.take_overdue_wakes(now);
            Some((
                Running::new(running, locked),
                Running::new(long, locked),
                standstill,
                has_changed,
                wakes,
            ))
        });
        let Some((running, long, standstill, has_changed, wakes)) = found else {
            return;
        };
        for tracker in running
            .0
            .iter()
            .filter_map(|(running, _)| running.task.tracker)
        {
            tracker.retry_guard();
        }
        if let Some(mut wakes) = wakes {
            self.offload(move |_| wakes.deliver());
        }
        for task in long.describe() {
            self.offload(|engine| engine.emit(&Event::LongRunning(task)));
        }
        if let Some(queued) = standstill {
            self.offload(move |engine| engine.report_if_stalled(queued, &running));
        }
        if has_changed {
            self.publish_metrics_later();
        }
    }

    fn report_if_stalled(self: &Arc<Self>, queued: usize, running: &Running) {
        if running.are_all_blocked() && self.change(|scheduler, _| scheduler.confirm_stall()) {
            let holders = running.describe();
            self.emit(&Event::Stalled {
                in_line: queued,
                holders,
            });
        }
    }

    /// Brings the pool's series up to date. False if there is no recorder to take them.
    pub(crate) fn publish_metrics(self: &Arc<Self>) -> bool {
        #[cfg(feature = "metrics")]
        {
            let read = || {
                (
                    self.read(|scheduler| scheduler.config().clone()),
                    self.stats(),
                )
            };
            self.publisher.publish(&self.setup.name, read)
        }
        #[cfg(not(feature = "metrics"))]
        true
    }

    /// Publishes from a thread that a slow recorder may hold.
    pub(super) fn publish_metrics_later(self: &Arc<Self>) {
        #[cfg(feature = "metrics")]
        if crate::observe::has_recorder() {
            self.offload(|engine| _ = engine.publish_metrics());
        }
    }

    /// Reads the process's CPUs again, since its affinity or its quota may have changed.
    pub(super) fn follow_cpus(self: &Arc<Self>) {
        if let Some(cpus) = crate::sys::cpus() {
            self.with_lock(UserCode::Offloaded, |locked, now| {
                locked
                    .core
                    .change(&self.inject, now, |it| it.set_cpus(cpus))
            });
        }
    }
}
