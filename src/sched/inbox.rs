//! A write buffer in front of the line, under a lock of its own.
//!
//! Submitters append here and workers collect a batch at a time, so that they rarely want the same
//! lock. The scheduler posts *terms* under which an append needs no decision from it. Any other
//! call goes to the scheduler, which empties the inbox first, so order holds across both ways in.

use super::{Chore, Scheduler};
use crate::clock::{MICRO, NEVER, Nanos};
use crate::config::WhenFull;
use crate::observe::State;
use crate::task::{Kind, TaskRef};

/// Bounds the work of emptying the inbox, which any call may have to do.
const CAPACITY: usize = 256;
/// How long submitters may rely on workers that could be blocked, with only a standby behind them.
const LEASE: Nanos = 100 * MICRO;

#[derive(Default)]
pub(crate) struct Inbox {
    tasks: Vec<TaskRef>,
    /// Permits that `reserve` has taken from `free`.
    reserved: usize,
    /// Permits that are certainly free.
    free: usize,
    /// Until then, some worker is sure to come for what is appended.
    attended_until: Nanos,
    /// Housekeeping comes by then, so a later deadline needs no alarm of its own.
    expiry_alarm: Nanos,
    /// Callers already wait for permits, and new ones may simply line up behind them.
    may_wait: bool,
    /// A worker is spinning, and must be told of new work through the bell.
    pub(crate) has_spinner: bool,
    /// A result is likely to come sooner than the caller could go to sleep.
    pub(crate) is_prompt: bool,
}

impl Inbox {
    /// Appends the task if the terms allow it, or gives it back. True if it has its permit.
    #[inline]
    pub(crate) fn append(&mut self, task: TaskRef) -> Result<bool, TaskRef> {
        let header = task.header();
        if header.joined >= self.attended_until
            || header.start_by() < self.expiry_alarm
            || self.tasks.len() >= CAPACITY
        {
            return Err(task);
        }
        let admitted = match header.kind {
            Kind::Permitted => true,
            _ if self.free > 0 => {
                self.free -= 1;
                true
            }
            Kind::Bounded | Kind::Blocking | Kind::Mapped if self.may_wait => false,
            _ => return Err(task),
        };
        self.tasks.push(task);
        Ok(admitted)
    }

    /// False means only that the scheduler must be asked.
    #[inline]
    pub(crate) fn claim(&mut self, kind: Kind) -> bool {
        let is_free = self.free > 0;
        if is_free && kind == Kind::Reservation {
            self.free -= 1;
            self.reserved += 1;
        }
        is_free
    }
}

/// What was in the inbox.
pub(crate) struct Batch {
    tasks: Vec<TaskRef>,
    reserved: usize,
}

impl Scheduler {
    /// Empties the inbox. Its terms stay true, so it may be unlocked before `absorb_batch`.
    #[inline]
    pub(crate) fn collect(&mut self, inbox: &mut Inbox) -> Option<Batch> {
        (!inbox.tasks.is_empty() || inbox.reserved > 0).then(|| Batch {
            tasks: std::mem::replace(&mut inbox.tasks, std::mem::take(&mut self.spare_batch)),
            reserved: std::mem::take(&mut inbox.reserved),
        })
    }

    pub(crate) fn absorb_batch(&mut self, mut batch: Batch) {
        self.reserved += batch.reserved;
        self.counts.submitted += batch.tasks.len() as u64;
        for task in batch.tasks.drain(..) {
            let kind = task.header().kind;
            self.reserved -= usize::from(kind == Kind::Permitted);
            self.enqueue(task, kind == Kind::Permitted || !self.inbox_waits);
        }
        self.spare_batch = batch.tasks;
    }

    #[inline]
    pub(crate) fn absorb(&mut self, inbox: &mut Inbox, now: Nanos) {
        if let Some(batch) = self.collect(inbox) {
            self.absorb_batch(batch);
        }
        self.admit_waiters(now);
    }

    pub(super) fn post_terms(&mut self, inbox: &mut Inbox, now: Nanos) {
        let is_open = self.state == State::Running;
        self.inbox_waits = self.line.waiting() > 0 && self.config.when_full == WhenFull::Wait;
        inbox.may_wait = self.inbox_waits;
        inbox.free = if is_open { self.free_permits() } else { 0 };
        inbox.expiry_alarm = self.alarms[Chore::Expire as usize];
        inbox.has_spinner = self.crew.spinner.is_some();
        inbox.is_prompt = self.pace.is_prompt();
        inbox.attended_until = if !is_open {
            0
        } else if self.crew.searching > 0 || !self.has_place() {
            NEVER
        } else if self.crew.standby.is_some() && !self.should_join(now) {
            now + LEASE
        } else {
            0
        };
    }

    /// Whether a spinning worker has a reason to stop.
    pub(crate) fn spinner_has_news(&self) -> bool {
        self.crew.spinner.is_some() && !self.line.is_empty()
    }
}
