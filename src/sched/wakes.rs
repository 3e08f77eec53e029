//! Under a backlog, callers are woken in batches.
//!
//! A wake-up from a worker often preempts that worker, for an async thread that polls one task and
//! sleeps again. So when a batch is due the worker wakes only its latest caller, and that caller
//! *relays* the batch from inside the runtime, where a wake-up is a push on a local queue.
//!
//! Wake-ups are held only while a worker without a task is due, within a millisecond or a small
//! part of what the task has waited already, and every visit of such a worker delivers them. So none
//! stays behind a task that blocks, or depends on the relay.

use super::pace::MAX_NAP;
use super::{Inbox, Scheduler};
use crate::clock::{MICRO, MILLI, NEVER, Nanos};
use crate::runtime::{RuntimeTracker, is_same};
use crate::sync::Ordering::Relaxed;
use crate::task::{Header, wake};

use std::task::Waker;

const LEAST_BACKLOG: usize = 2;
/// A batch of this size or age is relayed. Well past either, the worker delivers it itself.
const RELAY_SIZE: usize = 64;
const RELAY_AGE: Nanos = 300 * MICRO;

/// A longer task's wake-up is held only behind this many others, for this part of its own wait.
const DEEP_BACKLOG: usize = 16;
const UNNOTICED: Nanos = 16;

/// Longer than any worker that is not stuck takes to come.
const OVERDUE: Nanos = 20 * MILLI;

/// The wakers of finished tasks of one runtime, each still open on its link.
#[derive(Default)]
pub(crate) struct Wakes {
    wakers: Vec<Waker>,
    link: Option<&'static RuntimeTracker>,
    since: Nanos,
    relay_asked: bool,
}

impl Wakes {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    pub(super) fn is_overdue(&self, now: Nanos) -> bool {
        !self.is_empty() && now >= self.since + OVERDUE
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
        self.pace.is_short() || (self.all_compute() && self.pace.is_short_computation())
    }

    /// Holds the wake-up of a task whose worker goes on to another, or leaves it to that worker.
    #[inline]
    pub(super) fn batch_wake(
        &mut self,
        inbox: &Inbox,
        waker: &mut Option<Waker>,
        task: &Header,
        now: Nanos,
        out: &mut Wakes,
    ) {
        let (queued, count) = (self.line.queued(), self.held.wakers.len());
        let age = now.saturating_sub(self.held.since);
        let backstop = self.next_idle_visit(now);
        let (may_hold, is_old) = if self.batching_pays() {
            let is_small = count == 0 || (age < 2 * RELAY_AGE && count < 4 * RELAY_SIZE);
            (is_small && backstop <= MAX_NAP, age >= RELAY_AGE)
        } else {
            let waited = now.saturating_sub(task.joined);
            let is_deep = self.all_compute() && queued >= DEEP_BACKLOG;
            // A relay, just before the standby comes, costs less than its delivery would.
            (
                is_deep && backstop <= waited / UNNOTICED,
                backstop < MAX_NAP,
            )
        };
        let held = &mut self.held;
        let fits = match count {
            0 => queued >= LEAST_BACKLOG,
            _ => is_same(held.link, task.link),
        };
        if !(may_hold && fits) {
            return self.release_wakes(out);
        }
        // A batch goes out while the backlog is still long enough to cover its callers' return.
        let is_due = count > 0 && (count >= (3 * queued).min(RELAY_SIZE) || is_old);
        if is_due && waker.is_some() && !std::mem::replace(&mut held.relay_asked, true) {
            inbox.relay_wanted.store(true, Relaxed);
        } else if let Some(waker) = waker.take() {
            if count == 0 {
                (held.link, held.since) = (task.link, now);
            }
            held.wakers.push(waker);
            self.pace.note_sleepers(count + 1, now);
        }
    }

    /// How soon a worker without a task is due, which will deliver what is held.
    #[inline]
    fn next_idle_visit(&self, now: Nanos) -> Nanos {
        match self.crew.standby {
            _ if self.crew.searching > 0 => 0,
            Some(_) => self.standby_returns.saturating_sub(now),
            None => NEVER,
        }
    }

    #[inline]
    fn all_compute(&self) -> bool {
        self.crew.running <= self.governor.cpus
    }

    /// Moves the held wake-ups into `out`, which is empty.
    #[inline]
    pub(crate) fn release_wakes(&mut self, out: &mut Wakes) {
        if !self.held.is_empty() {
            std::mem::swap(&mut self.held, out);
        }
    }
}
