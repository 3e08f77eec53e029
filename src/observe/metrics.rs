//! Copies a pool's statistics to the `metrics` facade. Tasks pay nothing for it.

use super::{Histogram, Stats};
use crate::config::Config;
use metrics::{SharedString, Unit};
use std::sync::{Arc, Mutex, PoisonError};

/// Remembers what has been published, since counters and histograms take increments.
pub(crate) struct Publisher(Mutex<Option<Stats>>);

impl Default for Publisher {
    fn default() -> Self {
        Self(Mutex::new(Some(Stats::default())))
    }
}

impl Publisher {
    fn swap(&self, published: Option<Stats>) -> Option<Stats> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut slot, published)
    }

    pub(crate) fn publish(&self, pool: &str, config: &Config, read_stats: impl FnOnce() -> Stats) {
        // If it is out, another thread is publishing a snapshot as fresh as ours would be.
        let Some(before) = self.swap(None) else {
            return;
        };
        let now = read_stats();
        self.swap(Some(now.clone()));

        let series = Series(SharedString::from_shared(Arc::from(pool)));
        let core = config.effective_core_threads();
        for (name, help, value) in [
            ("spawn_bounded_threads", "Worker threads", now.threads),
            (
                "spawn_bounded_idle_threads",
                "Threads with no task",
                now.idle,
            ),
            ("spawn_bounded_core_threads", "Threads kept when idle", core),
            (
                "spawn_bounded_max_threads",
                "The thread limit",
                config.max_threads,
            ),
            (
                "spawn_bounded_permits",
                "Thread limit plus queue capacity",
                config.permits(),
            ),
            (
                "spawn_bounded_reserved_permits",
                "Permits reserved and unused",
                now.reserved,
            ),
            ("spawn_bounded_running_tasks", "Tasks running", now.running),
            (
                "spawn_bounded_queued_tasks",
                "Tasks waiting for a thread",
                now.queued,
            ),
            (
                "spawn_bounded_waiting_tasks",
                "Calls waiting for a permit",
                now.waiting,
            ),
        ] {
            series.gauge(name, help, value);
        }
        series.counters(&before, &now);
        series.histogram(
            ("spawn_bounded_admission_wait_seconds", "Wait for a permit"),
            [&before.admission_wait, &now.admission_wait],
        );
        series.histogram(
            ("spawn_bounded_queue_wait_seconds", "Wait for a thread"),
            [&before.queue_wait, &now.queue_wait],
        );
        series.histogram(
            ("spawn_bounded_run_time_seconds", "Time spent running"),
            [&before.run_time, &now.run_time],
        );
    }
}

/// The series of the pool with this name. They are looked up each time, so a recorder that is
/// installed after the pool was built still gets them.
struct Series(SharedString);

impl Series {
    fn gauge(&self, name: &'static str, help: &'static str, value: usize) {
        metrics::describe_gauge!(name, help);
        metrics::gauge!(name, "pool" => self.0.clone()).set(value as f64);
    }

    fn counters(&self, before: &Stats, now: &Stats) {
        const SUBMITTED: &str = "spawn_bounded_tasks_submitted_total";
        const FINISHED: &str = "spawn_bounded_tasks_finished_total";
        metrics::describe_counter!(SUBMITTED, "Closures offered to the pool");
        metrics::describe_counter!(FINISHED, "Tasks that ended, by outcome");
        metrics::counter!(SUBMITTED, "pool" => self.0.clone())
            .increment(now.submitted - before.submitted);
        for (outcome, more) in [
            ("completed", now.completed - before.completed),
            ("panicked", now.panicked - before.panicked),
            ("cancelled", now.cancelled - before.cancelled),
            ("rejected", now.rejected - before.rejected),
        ] {
            metrics::counter!(FINISHED, "pool" => self.0.clone(), "outcome" => outcome)
                .increment(more);
        }
    }

    fn histogram(
        &self,
        (name, help): (&'static str, &'static str),
        [before, now]: [&Histogram; 2],
    ) {
        metrics::describe_histogram!(name, Unit::Seconds, help);
        let histogram = metrics::histogram!(name, "pool" => self.0.clone());
        for ((time, count), (_, published)) in now.buckets().zip(before.buckets()) {
            if count > published {
                histogram.record_many(time.as_secs_f64(), (count - published) as usize);
            }
        }
    }
}
