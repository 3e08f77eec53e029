//! What the scheduler leaves to be done once its lock is released.

use super::{SeatId, Suspects, Wakes, WorkerThread};
use crate::clock::Nanos;
use crate::error::TaskError;
use crate::observe::Event;
use crate::task::TaskRef;
use smallvec::SmallVec;
use std::sync::Arc;

pub(crate) type Duties = SmallVec<[Duty; 2]>;

/// A task that leaves the scheduler always leaves in a duty or a return value, so that its last
/// reference, and the user's values with it, are never dropped under the lock.
pub(crate) enum Duty {
    Unpark(Arc<WorkerThread>),
    Launch(SeatId),
    /// Wake a caller whose wait for admission is over.
    Notify(TaskRef),
    /// Wake the callers of finished tasks, in place of a worker.
    Deliver(Box<Wakes>),
    /// Refuse a caller that was waiting for admission, leaving it its closure.
    HandBack(TaskRef),
    /// Drop the closure of a task that will not run, and resolve its handle.
    Discard(TaskRef, TaskError),
    /// Report that the pool, being full, turned this task away or displaced it.
    ReportRejection {
        task: TaskRef,
        displaced: bool,
    },
    Emit(Box<Event>),
    Investigate(Box<Suspects>),
    Alarm(Chore, Nanos),
    Terminate,
}

/// Timed work that housekeeping does for a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    /// Retire workers that have idled for `keep_alive`.
    Reap,
    /// Remove tasks whose time to start has passed.
    Expire,
    /// Look for stalls and long tasks.
    Watch,
    /// Try again for a thread that the OS refused.
    Relaunch,
    /// Deliver the wake-ups that a stuck worker was to come for.
    Deliver,
}

impl Chore {
    pub(crate) const ALL: [Self; 5] = [
        Self::Reap,
        Self::Expire,
        Self::Watch,
        Self::Relaunch,
        Self::Deliver,
    ];

    /// It runs users' destructors or wakers.
    pub(crate) fn may_block(self) -> bool {
        matches!(self, Self::Expire | Self::Deliver)
    }
}

impl super::Scheduler {
    pub(super) fn emit(&mut self, event: Event) {
        self.duties.push(Duty::Emit(Box::new(event)));
    }
}
