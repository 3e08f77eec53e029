//! A snapshot of a pool's counts.

use super::Histogram;
use super::histogram::subtract_by_value;
use std::ops::Sub;
use std::time::Duration;

/// A pool's counts at one instant, from [`Pool::stats`](crate::Pool::stats).
///
/// At rest, `submitted` is the sum of `completed`, `panicked`, `cancelled` and `rejected`.
///
/// The totals and histograms cover the pool's whole life. Subtract an earlier snapshot to get those
/// of the time in between:
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = spawn_bounded::Pool::builder().build()?;
/// let earlier = pool.stats();
/// pool.spawn_bounded(|| ()).await?;
/// let recent_p99 = (pool.stats() - &earlier).queue_wait.percentile(99.0);
/// # assert_eq!((pool.stats() - earlier).submitted, 1);
/// # Ok(()) }
/// ```
///
/// With the `serde` feature it can be serialized. Times are in seconds, under keys that end in
/// `_seconds`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Worker threads, including those being started.
    pub threads: usize,
    /// Threads that are not running a task.
    pub idle: usize,
    /// Tasks that are running.
    pub running: usize,
    /// Tasks that hold a permit and wait for a thread.
    pub queued: usize,
    /// Calls that wait for a permit, `reserve` among them.
    pub waiting: usize,
    /// The calls among `waiting` whose caller has gone. Their tasks will still run.
    pub abandoned: usize,
    /// The age of the oldest call that is queued or waiting, or zero if there is none.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "oldest_wait_seconds", serialize_with = "seconds")
    )]
    pub oldest_wait: Duration,
    /// The bytes that admitted calls have declared.
    pub bytes: usize,
    /// Tenants that have a task now.
    pub tenants: usize,
    /// `serial` keys that have a task now.
    pub keys: usize,
    /// Permits that were reserved and are not yet used.
    pub reserved: usize,
    /// The most threads there have been at once.
    pub peak_threads: usize,
    /// Closures offered to the pool, whatever became of them. A reservation counts only if
    /// `try_reserve` was refused.
    pub submitted: u64,
    /// Tasks that ran and returned.
    pub completed: u64,
    /// Tasks that ran and panicked.
    pub panicked: u64,
    /// Tasks that were withdrawn, aborted, expired or shut down before they started.
    pub cancelled: u64,
    /// The part of `cancelled` that passed a deadline or `max_wait`.
    pub expired: u64,
    /// Tasks that were refused or displaced, and refused calls of `try_reserve`.
    pub rejected: u64,
    /// Tasks that started ahead of the head of the queue, because they are light.
    pub backfilled: u64,
    /// From the call to getting a permit or expiring, for each task that started or expired.
    pub admission_wait: Histogram,
    /// From getting a permit to starting or expiring, for each admitted task that did either.
    pub queue_wait: Histogram,
    /// From starting to ending, for each task that ended.
    pub run_time: Histogram,
}

/// The totals and histograms since `earlier` was taken. The fields that describe one instant, and
/// `peak_threads`, are those of the later snapshot.
impl Sub for &Stats {
    type Output = Stats;

    fn sub(self, earlier: Self) -> Stats {
        Stats {
            submitted: self.submitted.saturating_sub(earlier.submitted),
            completed: self.completed.saturating_sub(earlier.completed),
            panicked: self.panicked.saturating_sub(earlier.panicked),
            cancelled: self.cancelled.saturating_sub(earlier.cancelled),
            expired: self.expired.saturating_sub(earlier.expired),
            rejected: self.rejected.saturating_sub(earlier.rejected),
            backfilled: self.backfilled.saturating_sub(earlier.backfilled),
            admission_wait: &self.admission_wait - &earlier.admission_wait,
            queue_wait: &self.queue_wait - &earlier.queue_wait,
            run_time: &self.run_time - &earlier.run_time,
            ..*self
        }
    }
}

subtract_by_value!(Stats);

#[cfg(feature = "serde")]
pub(super) fn seconds<S: serde::Serializer>(
    time: &Duration,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

/// Where a pool is in its life. It only moves forward, and may skip a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum State {
    /// It accepts work.
    Running,
    /// After `shutdown`: it runs every queued and waiting task, and accepts calls only from its own workers and
    /// from permits already held.
    Draining,
    /// After `shutdown_now`: it accepts nothing, and waits for running tasks to end.
    Stopping,
    /// Its threads are gone.
    Terminated,
}
