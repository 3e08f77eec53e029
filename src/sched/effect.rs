//! What the scheduler leaves to be done once its lock is released.

use super::timers::Timer;
use super::workers::WorkerId;
use crate::error::{RefusalKind, TaskError};
use crate::observe::Event;
use crate::runtime::RuntimeTracker;
use crate::sys::time::Instant;
use crate::task::TaskRef;
use smallvec::SmallVec;

pub(crate) type Effects = SmallVec<[Effect; 2]>;

/// A task that leaves the scheduler always leaves in an effect or a return value, so that its last
/// reference, and the user's values with it, are never dropped under the lock.
pub(crate) enum Effect {
    Unpark(WorkerId),
    Spawn(WorkerId),
    SetTimer(Timer, Instant),
    /// Wake a caller whose wait for admission is over.
    Notify(TaskRef),
    /// Refuse a caller that was waiting for admission, leaving it its closure.
    HandBack(TaskRef, RefusalKind),
    /// Drop the closure of a task that will not run, and resolve its handle.
    Discard(TaskRef, TaskError),
    /// A task of this runtime now does, or does not, hold its paused clock.
    HoldClock(&'static RuntimeTracker, bool),
    Emit(Box<Event>),
    Terminate,
}
