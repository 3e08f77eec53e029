//! Under a backlog of short tasks, callers are woken in batches: one batch wakes an async thread
//! once, where single wake-ups would each put it to sleep again.
//!
//! Wake-ups are held only while a standby is due back within a millisecond, and every visit of a
//! worker without a task releases them. So none stays behind a task that blocks.

use super::Scheduler;
use super::pace::MAX_NAP;
use crate::clock::{MICRO, Nanos};
use crate::runtime::{Link, is_same};
use crate::task::wake;
use std::sync::Arc;
use std::task::Waker;

const LARGEST_BATCH: usize = 64;
const LONGEST_HOLD: Nanos = 200 * MICRO;

/// The wakers of finished tasks of one runtime, each still open on its link.
#[derive(Default)]
pub(crate) struct Wakes {
    wakers: Vec<Waker>,
    link: Option<Arc<Link>>,
    since: Nanos,
}

impl Wakes {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    /// Runs user code.
    pub(crate) fn deliver(&mut self) {
        let count = self.wakers.len() as u64;
        self.wakers.drain(..).map(Some).for_each(wake);
        if let Some(link) = self.link.take() {
            link.close(count);
        }
    }
}

impl Scheduler {
    /// A batch goes out while the backlog is still long enough to cover its callers' return.
    #[inline]
    pub(crate) fn may_hold_wakes(&self, link: &Option<Arc<Link>>, now: Nanos) -> bool {
        let held = &self.held;
        self.crew.standby.is_some()
            && self.standby_returns <= now + MAX_NAP
            && self.pace.is_short()
            && held.wakers.len() < self.line.queued().min(LARGEST_BATCH)
            && (held.is_empty() || (now < held.since + LONGEST_HOLD && is_same(&held.link, link)))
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
