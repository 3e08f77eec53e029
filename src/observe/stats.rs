//! A snapshot of a pool's counts.

use super::Histogram;
use std::time::Duration;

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
    /// The calls among `waiting` whose caller has gone. Their tasks will still run.
    pub abandoned: usize,
    /// The age of the oldest call that is queued or waiting, or zero if there is none.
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

/// Where a pool is in its life. It only moves forward, and may skip a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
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
