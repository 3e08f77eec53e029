//! Under a backlog of short tasks, callers are woken in batches.
//!
//! A wake-up from a worker often preempts that worker, for an async thread that polls one task and
//! sleeps again. So when a batch is due the worker wakes only its latest caller, and that caller
//! *relays* the batch from inside the runtime, where a wake-up is a push on a local queue.
//!
//! Wake-ups are held only while a standby is due back within a millisecond, and every visit of a
//! worker without a task delivers them. So none stays behind a task that blocks, or depends on the
//! relay.

use super::Scheduler;
use super::pace::MAX_NAP;
use crate::clock::{MICRO, Nanos};
use crate::runtime::{Link, is_same};
use crate::task::wake;
use std::sync::Arc;
use std::task::Waker;

const LARGEST_BATCH: usize = 64;
const LONGEST_HOLD: Nanos = 200 * MICRO;

/// What to do about the caller of a task that has just ended, and about the batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Hold,
    /// Wake the caller and ask it to wake the batch.
    Relay,
    /// Wake the caller and the batch.
    Now,
}

/// The wakers of finished tasks of one runtime, each still open on its link.
#[derive(Default)]
pub(crate) struct Wakes {
    wakers: Vec<Waker>,
    link: Option<Arc<Link>>,
    since: Nanos,
    relay_asked: bool,
}

impl Wakes {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    /// Runs user code.
    pub(crate) fn deliver(&mut self) {
        self.relay_asked = false;
        let count = self.wakers.len() as u64;
        self.wakers.drain(..).map(Some).for_each(wake);
        if let Some(link) = self.link.take() {
            link.close(count);
        }
    }
}

impl Scheduler {
    /// For a worker that goes on to another task.
    #[inline]
    pub(crate) fn plan_delivery(
        &mut self,
        has_waker: bool,
        link: &Option<Arc<Link>>,
        now: Nanos,
    ) -> Delivery {
        let held = &mut self.held;
        let has_backstop = self.crew.standby.is_some() && self.standby_returns <= now + MAX_NAP;
        if !has_backstop || !self.pace.is_short() {
            return Delivery::Now;
        }
        if held.is_empty() {
            return if self.line.queued() > 1 {
                Delivery::Hold
            } else {
                Delivery::Now
            };
        }
        let (count, age) = (held.wakers.len(), now.saturating_sub(held.since));
        // A batch goes out while the backlog is still long enough to cover its callers' return.
        let is_due = count >= (self.line.queued() * 3).min(LARGEST_BATCH) || age >= LONGEST_HOLD;
        if age >= 2 * LONGEST_HOLD || count >= 4 * LARGEST_BATCH || !is_same(&held.link, link) {
            Delivery::Now
        } else if is_due && has_waker && !std::mem::replace(&mut held.relay_asked, true) {
            Delivery::Relay
        } else {
            Delivery::Hold
        }
    }

    #[inline]
    pub(crate) fn hold_wake(&mut self, waker: Waker, link: &Option<Arc<Link>>, now: Nanos) {
        if self.held.is_empty() {
            (self.held.link, self.held.since) = (link.clone(), now);
        }
        self.held.wakers.push(waker);
    }

    /// Moves the held wake-ups into `out`, which is empty.
    #[inline]
    pub(crate) fn release_wakes(&mut self, out: &mut Wakes) {
        if !self.held.is_empty() {
            std::mem::swap(&mut self.held, out);
        }
    }
}
