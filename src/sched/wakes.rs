//! Under a backlog of short tasks, callers are woken in batches.
//!
//! A wake-up from a worker often preempts that worker, for an async thread that polls one task and
//! sleeps again. So when a batch is due the worker wakes only its latest caller, and that caller
//! *relays* the batch from inside the runtime, where a wake-up is a push on a local queue.
//!
//! Wake-ups are held only while a standby is due back within a millisecond, and every visit of a
//! worker without a task delivers them. So none stays behind a task that blocks, or depends on the
//! relay.

use super::pace::MAX_NAP;
use super::{Inbox, Scheduler};
use crate::clock::{MICRO, Nanos};
use crate::runtime::{Link, is_same};
use crate::sync::Ordering::Relaxed;
use crate::task::wake;

use std::task::Waker;

const LEAST_BACKLOG: usize = 2;
/// A batch of this size or age is relayed. Well past either, the worker delivers it itself.
const RELAY_SIZE: usize = 64;
const RELAY_AGE: Nanos = 300 * MICRO;

/// The wakers of finished tasks of one runtime, each still open on its link.
#[derive(Default)]
pub(crate) struct Wakes {
    wakers: Vec<Waker>,
    link: Option<&'static Link>,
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
    #[inline]
    pub(super) fn batching_pays(&self) -> bool {
        let all_compute = self.crew.running <= self.governor.cpus;
        self.pace.is_short() || (all_compute && self.pace.is_short_computation())
    }

    /// Holds the wake-up of a task whose worker goes on to another, or leaves it to that worker.
    #[inline]
    pub(super) fn batch_wake(
        &mut self,
        inbox: &Inbox,
        waker: &mut Option<Waker>,
        link: Option<&'static Link>,
        now: Nanos,
        out: &mut Wakes,
    ) {
        let pays = self.batching_pays();
        let (held, queued) = (&mut self.held, self.line.queued());
        let (count, age) = (held.wakers.len(), now.saturating_sub(held.since));
        let has_backstop = self.crew.standby.is_some() && self.standby_returns <= now + MAX_NAP;
        let may_hold = match count {
            0 => queued >= LEAST_BACKLOG,
            _ => age < 2 * RELAY_AGE && count < 4 * RELAY_SIZE && is_same(held.link, link),
        };
        if !(has_backstop && may_hold && pays) {
            return self.release_wakes(out);
        }
        // A batch goes out while the backlog is still long enough to cover its callers' return.
        let is_due = count > 0 && (count >= (3 * queued).min(RELAY_SIZE) || age >= RELAY_AGE);
        if is_due && waker.is_some() && !std::mem::replace(&mut held.relay_asked, true) {
            inbox.relay_wanted.store(true, Relaxed);
        } else if let Some(waker) = waker.take() {
            if count == 0 {
                (held.link, held.since) = (link, now);
            }
            held.wakers.push(waker);
        }
    }

    /// Moves the held wake-ups into `out`, which is empty.
    #[inline]
    pub(crate) fn release_wakes(&mut self, out: &mut Wakes) {
        if !self.held.is_empty() {
            std::mem::swap(&mut self.held, out);
        }
    }
}
