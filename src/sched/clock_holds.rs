//! Waiters that do not hold their runtime's paused clock.
//!
//! A task holds the clock because a thread will finish it without the runtime's help. That is not so
//! while only unused permits keep it out, since it may take a timer to free one.

use super::effect::{Effect, Effects};
use crate::runtime::RuntimeTracker;
use crate::task::{Header, TaskId};
use rustc_hash::FxHashMap;

/// The tasks that have released their clocks: either every waiting task, or none.
#[derive(Default)]
pub(super) struct ReleasedClocks(FxHashMap<TaskId, Option<&'static RuntimeTracker>>);

impl ReleasedClocks {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn release(&mut self, task: &Header, effects: &mut Effects) {
        self.0.insert(task.id, task.tracker);
        effects.extend(
            task.tracker
                .map(|tracker| Effect::HoldClock(tracker, false)),
        );
    }

    /// For a task that leaves the queue.
    pub(super) fn hold(&mut self, task: TaskId, effects: &mut Effects) {
        let tracker = self.0.remove(&task).flatten();
        effects.extend(tracker.map(|tracker| Effect::HoldClock(tracker, true)));
    }

    pub(super) fn hold_all(&mut self, effects: &mut Effects) {
        let trackers = std::mem::take(&mut self.0).into_values().flatten();
        effects.extend(trackers.map(|tracker| Effect::HoldClock(tracker, true)));
    }
}
