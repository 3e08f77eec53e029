//! Under a backlog of short tasks, callers are woken in batches.
//!
//! A wake-up from a worker often preempts that worker, for an async thread that polls one task and
//! sleeps again. So when a batch is due the worker wakes only its latest caller, and that caller
//! *relays* the batch from inside the runtime, where a wake-up is a push on a local queue.
//!
//! Wake-ups are held only while a worker without a task is due within a millisecond, and every visit
//! of such a worker delivers them. So none stays behind a task that blocks, or depends on the relay.

use crate::runtime::{RuntimeTracker, is_same};
use crate::sched::tuning::{METER_PERIOD, SHORT_TASK, WAKE_BATCH};
use crate::sys::time::Instant;
use crate::task::wake;
use std::task::Waker;

/// The wakers of finished tasks of one runtime, whose tracker still counts each of those tasks.
#[derive(Default)]
pub(crate) struct WakeBatch {
    wakers: Vec<Waker>,
    tracker: Option<&'static RuntimeTracker>,
    since: Instant,
    has_asked_for_relay: bool,
}

/// What to do about the caller of a task whose worker goes on to another.
pub(super) enum Wake {
    Hold,
    /// Wake this caller, and have it deliver the batch.
    Relay,
    /// Wake this caller and the batch.
    All,
}

impl WakeBatch {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.wakers.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    /// Whether the worker that was to deliver it must be stuck in user code.
    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        !self.is_empty() && now - self.since >= METER_PERIOD
    }

    /// `backlog` is the number of tasks that wait for a thread.
    #[inline]
    pub(super) fn decide(
        &self,
        tracker: Option<&'static RuntimeTracker>,
        backlog: usize,
        now: Instant,
    ) -> Wake {
        let (count, age) = (self.len(), now - self.since);
        if count == 0 {
            return if backlog > 1 { Wake::Hold } else { Wake::All };
        }
        if !is_same(self.tracker, tracker) || age >= SHORT_TASK || count >= 4 * WAKE_BATCH {
            return Wake::All;
        }
        // A batch goes out while the backlog is still long enough to cover its callers' return.
        let is_due = count >= WAKE_BATCH.min(3 * backlog) || age >= SHORT_TASK / 2;
        if is_due && !self.has_asked_for_relay {
            Wake::Relay
        } else {
            Wake::Hold
        }
    }

    #[inline]
    pub(super) fn hold(
        &mut self,
        waker: Waker,
        tracker: Option<&'static RuntimeTracker>,
        now: Instant,
    ) {
        if self.is_empty() {
            (self.tracker, self.since) = (tracker, now);
        }
        self.wakers.push(waker);
    }

    pub(super) fn note_relay_asked(&mut self) {
        self.has_asked_for_relay = true;
    }

    /// Moves the wake-ups into `out`, which is empty.
    #[inline]
    pub(super) fn release(&mut self, out: &mut Self) {
        if !self.is_empty() {
            std::mem::swap(self, out);
        }
    }

    /// Runs user code.
    pub(crate) fn deliver(&mut self) {
        self.has_asked_for_relay = false;
        let count = self.len() as u64;
        self.wakers.drain(..).map(Some).for_each(wake);
        if let Some(tracker) = self.tracker.take() {
            tracker.close(count);
        }
    }
}
