//! A snapshot of a pool's counts.

use super::Histogram;

/// A pool's counts at one instant, from [`Pool::stats`](crate::Pool::stats).
///
/// At rest, `submitted` is the sum of `completed`, `panicked`, `cancelled` and `rejected`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
    /// Permits that were reserved and are not yet used.
    pub reserved: usize,
    /// The most threads there have been at once.
    pub peak_threads: usize,
    /// Closures offered to the pool, whatever became of them. Reservations do not count.
    pub submitted: u64,
    /// Tasks that ran and returned.
    pub completed: u64,
    /// Tasks that ran and panicked.
    pub panicked: u64,
    /// Tasks that were withdrawn, aborted, expired or shut down before they started.
    pub cancelled: u64,
    /// Tasks that were refused or displaced.
    pub rejected: u64,
    /// From the call to getting a permit, for each task that started.
    pub admission_wait: Histogram,
    /// From getting a permit to starting, for each task that started.
    pub queue_wait: Histogram,
    /// From starting to ending, for each task that ended.
    pub run_time: Histogram,
}

/// Where a pool is in its life. It only moves forward, and may skip a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum State {
    /// It accepts work.
    Running,
    /// After `shutdown`: it runs what is in line, and accepts calls only from its own workers and
    /// from permits already held.
    Draining,
    /// After `shutdown_now`: it accepts nothing, and waits for running tasks to end.
    Stopping,
    /// Its threads are gone.
    Terminated,
}
