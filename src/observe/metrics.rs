//! Copies a pool's statistics to the `metrics` facade. Tasks pay nothing for it.

use super::{Histogram, Stats};
use crate::config::Config;
use crate::sys::time::{MICRO, MILLI, Nanos, SECOND};
use crate::sys::unwind::contain;
use metrics::SharedString;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The `le` labels of each histogram. Every bound is where one of the pool's own buckets ends.
const BOUNDS: [(&str, Nanos); 21] = [
    ("0.00001", 10 * MICRO),
    ("0.0001", 100 * MICRO),
    ("0.00025", 250 * MICRO),
    ("0.0005", 500 * MICRO),
    ("0.001", MILLI),
    ("0.0025", 2_500 * MICRO),
    ("0.005", 5 * MILLI),
    ("0.01", 10 * MILLI),
    ("0.025", 25 * MILLI),
    ("0.05", 50 * MILLI),
    ("0.1", 100 * MILLI),
    ("0.25", 250 * MILLI),
    ("0.5", 500 * MILLI),
    ("1", SECOND),
    ("2.5", 2_500 * MILLI),
    ("5", 5 * SECOND),
    ("10", 10 * SECOND),
    ("30", 30 * SECOND),
    ("60", 60 * SECOND),
    ("300", 300 * SECOND),
    ("+Inf", Nanos::MAX),
];

/// Lets one thread at a time publish, so that an older snapshot never overwrites a newer one.
pub(crate) struct Publisher(Mutex<Turn>);

struct Turn {
    /// What the recorder has been told, since totals are published as increments. The thread that
    /// is publishing has taken it.
    published: Option<Stats>,
    /// Somebody asked for a snapshot that has not been taken yet.
    is_wanted: bool,
}

impl Default for Publisher {
    fn default() -> Self {
        Self(Mutex::new(Turn {
            published: Some(Stats::default()),
            is_wanted: false,
        }))
    }
}

impl Publisher {
    fn turn(&self) -> MutexGuard<'_, Turn> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Publishes what `read` gives, or has the thread that is publishing read once more. The
    /// recorder runs with no lock held, and its panics are contained.
    ///
    /// Returns false if no recorder is installed. Nothing is read then, and nothing is lost: the
    /// first recorder gets the totals of the pool's whole life.
    pub(crate) fn publish(&self, pool: &str, read: impl Fn() -> (Config, Stats)) -> bool {
        if !has_recorder() {
            return false;
        }
        let series = Series(SharedString::from_shared(Arc::from(pool)));
        let mut turn = self.turn();
        turn.is_wanted = true;
        while turn.is_wanted {
            let Some(mut published) = turn.published.take() else {
                break;
            };
            turn.is_wanted = false;
            drop(turn);
            contain(|| {
                let (config, now) = read();
                let recent = &now - &published;
                published = now;
                series.publish_levels(&config, &recent);
                series.publish_totals(&recent);
            });
            turn = self.turn();
            turn.published = Some(published);
        }
        true
    }
}

/// The facade has no call for this. Its stand-in recorder is a static of no size, and the only
/// recorder that is: an installed one is boxed, and a box of no size points at its alignment.
pub(crate) fn has_recorder() -> bool {
    metrics::with_recorder(|recorder| {
        size_of_val(recorder) > 0 || std::ptr::from_ref(recorder).addr() == align_of_val(recorder)
    })
}

/// The series of the pool with this name. They are looked up each time, because an exporter may
/// drop a series that has been idle.
struct Series(SharedString);

impl Series {
    fn gauge(&self, name: &'static str, help: &'static str) -> metrics::Gauge {
        metrics::describe_gauge!(name, help);
        metrics::gauge!(name, "pool" => self.0.clone())
    }

    fn counter(&self, name: &'static str, help: &'static str) -> metrics::Counter {
        metrics::describe_counter!(name, help);
        metrics::counter!(name, "pool" => self.0.clone())
    }

    fn publish_levels(&self, config: &Config, now: &Stats) {
        macro_rules! set {
            ($($name:literal, $help:literal, $value:expr;)+) => {
                $(self.gauge(concat!("spawn_bounded_", $name), $help).set($value as f64);)+
            };
        }
        set! {
            "threads", "Worker threads", now.threads;
            "idle_threads", "Threads with no task", now.idle;
            "core_threads", "Threads kept when idle", config.effective_core_threads();
            "max_threads", "The thread limit", config.max_threads;
            "permits", "Thread limit plus queue capacity", config.permits();
            "reserved_permits", "Permits reserved and unused", now.reserved;
            "running_tasks", "Tasks running", now.running;
            "queued_tasks", "Tasks waiting for a thread", now.queued;
            "waiting_tasks", "Calls waiting for a permit", now.waiting;
            "abandoned_tasks", "Waiting calls whose caller has gone", now.abandoned;
            "oldest_wait_seconds", "Age of the oldest unstarted call", now.oldest_wait.as_secs_f64();
            "admitted_bytes", "Bytes declared by admitted calls", now.bytes;
            "max_bytes", "The limit on admitted bytes", config.max_bytes.unwrap_or(usize::MAX);
            "tenants", "Tenants that have a task", now.tenants;
            "serial_keys", "Serial keys that have a task", now.keys;
        }
    }

    fn publish_totals(&self, recent: &Stats) {
        macro_rules! add {
            (counter $name:literal, $help:literal, $more:expr) => {
                self.counter(concat!("spawn_bounded_", $name), $help)
                    .increment($more)
            };
            (histogram $name:literal, $help:literal, $more:expr) => {
                let names = [
                    concat!("spawn_bounded_", $name, "_bucket"),
                    concat!("spawn_bounded_", $name, "_sum"),
                    concat!("spawn_bounded_", $name, "_count"),
                ];
                self.add_times(names, $help, &$more)
            };
        }
        add!(counter "tasks_submitted_total", "Closures offered to the pool", recent.submitted);
        add!(counter "tasks_expired_total", "Cancelled tasks that waited too long", recent.expired);
        add!(counter "tasks_backfilled_total", "Tasks that passed the head", recent.backfilled);
        add!(histogram "admission_wait_seconds", "Wait for a permit", recent.admission_wait);
        add!(histogram "queue_wait_seconds", "Wait for a thread", recent.queue_wait);
        add!(histogram "run_time_seconds", "Time spent running", recent.run_time);

        const FINISHED: &str = "spawn_bounded_tasks_finished_total";
        metrics::describe_counter!(FINISHED, "Tasks that ended, by outcome");
        for (outcome, more) in [
            ("completed", recent.completed),
            ("panicked", recent.panicked),
            ("cancelled", recent.cancelled),
            ("rejected", recent.rejected),
        ] {
            metrics::counter!(FINISHED, "pool" => self.0.clone(), "outcome" => outcome)
                .increment(more);
        }
    }

    /// Publishes the series of a Prometheus histogram. A histogram of the facade would take one
    /// sample for each task, which the exporter keeps until it is scraped. The series are gauges
    /// that only rise, because an exporter may add `_total` to the name of a counter.
    fn add_times(&self, names: [&'static str; 3], help: &'static str, recent: &Histogram) {
        let [bucket, sum, count] = names;
        metrics::describe_gauge!(bucket, help);
        for (label, bound) in BOUNDS.into_iter().rev() {
            metrics::gauge!(bucket, "pool" => self.0.clone(), "le" => label)
                .increment(recent.count_within(bound) as f64);
        }
        self.gauge(sum, help).increment(recent.total_seconds());
        self.gauge(count, help).increment(recent.count() as f64);
    }
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn every_bound_is_exact_and_matches_its_label() {
        for (label, bound) in &BOUNDS[..BOUNDS.len() - 1] {
            assert_eq!(label.parse(), Ok(*bound as f64 / 1e9));
            let mut histogram = Histogram::default();
            histogram.record(*bound);
            histogram.record(bound + 1);
            assert_eq!(histogram.count_within(*bound), 1, "{label}");
        }
    }

    #[test]
    fn publishing_says_whether_there_is_a_recorder() {
        let publisher = Publisher::default();
        assert!(!publisher.publish("pool", || unreachable!("there is nobody to tell")));
        let installed = Box::new(metrics::NoopRecorder);
        let publish = || publisher.publish("pool", Default::default);
        assert!(metrics::with_local_recorder(&*installed, publish));
    }

    #[test]
    fn a_request_during_publishing_gets_a_new_snapshot() {
        let (publisher, reads) = (Publisher::default(), Cell::new(0));
        let read = || {
            if reads.replace(reads.get() + 1) == 0 {
                publisher.publish("pool", || unreachable!("it is the other caller's turn"));
            }
            Default::default()
        };
        let installed = Box::new(metrics::NoopRecorder);
        metrics::with_local_recorder(&*installed, || publisher.publish("pool", read));
        assert_eq!(reads.get(), 2);
    }
}
