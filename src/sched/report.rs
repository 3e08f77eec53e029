//! Reading the scheduler. Under the lock only counts and references are copied.

use super::{Scheduler, SeatId, WorkerThread};
use crate::clock::Nanos;
use crate::observe::{RunningTask, Stats, Timings};
use crate::task::Label;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) submitted: u64,
    pub(super) completed: u64,
    pub(super) panicked: u64,
    pub(super) cancelled: u64,
    pub(super) rejected: u64,
    pub(super) peak_line: usize,
}

/// A running task, as seen at one moment.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub(crate) task: Label,
    pub(crate) thread: Arc<WorkerThread>,
    pub(super) seat: SeatId,
    pub(super) age: Nanos,
}

impl Sighting {
    /// Oldest first.
    pub(crate) fn describe_all(sightings: &[Self]) -> Vec<RunningTask> {
        let describe = |sighting: &Self| {
            let (thread, _) = sighting.thread.identity.get()?;
            let age = Duration::from_nanos(sighting.age);
            Some(RunningTask::new(&sighting.task, thread.clone(), age))
        };
        let mut tasks: Vec<RunningTask> = sightings.iter().filter_map(describe).collect();
        tasks.sort_by_key(|task| std::cmp::Reverse(task.age));
        tasks
    }
}

/// The statistics, but for the histograms of the present workers.
pub(crate) struct Snapshot {
    stats: Stats,
    threads: Vec<Arc<WorkerThread>>,
}

impl Snapshot {
    pub(crate) fn into_stats(self) -> Stats {
        let mut timings = Timings {
            admission_wait: self.stats.admission_wait,
            queue_wait: self.stats.queue_wait,
            run_time: self.stats.run_time,
        };
        for thread in self.threads {
            timings.add(&thread.recorder);
        }
        Stats {
            admission_wait: timings.admission_wait,
            queue_wait: timings.queue_wait,
            run_time: timings.run_time,
            ..self.stats
        }
    }
}

impl Scheduler {
    pub(crate) fn snapshot(&self) -> Snapshot {
        let (crew, counts) = (&self.crew, self.counts);
        // A leaving thread counts until it has gone or another has taken its place.
        let threads = crew.seats.len().min(crew.peak).max(crew.size());
        let past = crew.past_timings.clone();
        let stats = Stats {
            threads,
            idle: threads - crew.running,
            running: crew.running,
            queued: self.line.queued(),
            waiting: self.line.waiting(),
            reserved: self.reserved,
            peak_threads: crew.peak.max(threads),
            submitted: counts.submitted,
            completed: counts.completed,
            panicked: counts.panicked,
            cancelled: counts.cancelled,
            rejected: counts.rejected,
            admission_wait: past.admission_wait,
            queue_wait: past.queue_wait,
            run_time: past.run_time,
            ..Stats::default()
        };
        let threads = crew
            .seats
            .iter()
            .map(|(_, seat)| Arc::clone(&seat.thread))
            .collect();
        Snapshot { stats, threads }
    }

    pub(crate) fn sightings(&self, now: Nanos) -> Vec<Sighting> {
        let sightings = self.crew.work().map(|(seat, work)| Sighting {
            task: work.task.clone(),
            thread: self.worker_thread(seat),
            seat,
            age: now.saturating_sub(work.started),
        });
        sightings.collect()
    }

    /// Calls a second, and the longest that the line has been.
    pub(crate) fn demand(&self) -> (f64, usize) {
        let rate = self
            .watch
            .arrivals
            .rate(self.counts.submitted, self.pace.last_start);
        (rate, self.counts.peak_line)
    }
}
