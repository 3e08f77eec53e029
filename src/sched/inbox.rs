//! A write buffer in front of the line, under a lock of its own.
//!
//! Submitters append here and workers collect a batch at a time, so that they rarely want the same
//! lock. The scheduler posts *terms* under which an append needs no decision from it. Any other
//! call goes to the scheduler, which empties the inbox first, so order holds across both ways in.

use super::{Chore, Entry, Forecast, Scheduler};
use crate::clock::{MICRO, NEVER, Nanos};
use crate::config::WhenFull;
use crate::observe::State;
use crate::sync::Mutex;
use crate::task::{Flag, Kind, TaskRef};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Bounds the work of emptying the inbox, which any call may have to do.
const CAPACITY: usize = 256;
/// With this many, a busy worker is asked to collect, so that the submitter will not have to.
const RING_AT: usize = 128;

/// How long submitters may rely on workers that could be blocked, with only a standby behind them.
const LEASE: Nanos = 100 * MICRO;

#[derive(Default)]
pub(crate) struct Inbox {
    pub(super) tray: CachePadded<Mutex<Tray>>,
    /// Cuts a spin short, and has a busy worker look here. Only a hint: both would come anyway.
    pub(crate) bell: CachePadded<AtomicBool>,
    /// Asks the next caller that gets a result to deliver the held wake-ups. Only a hint, too.
    pub(crate) relay_wanted: CachePadded<AtomicBool>,
}

/// The tasks, and the terms. What a lone caller touches shares one cache line with the lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct Tray {
    first: Option<TaskRef>,
    /// Until then, some worker is sure to come for what is appended.
    attended_until: Nanos,
    /// For the line, with what is here.
    forecast: Forecast,
    /// Permits that are certainly free.
    free: u32,
    /// Permits that `reserve` has taken from `free`.
    reserved: u32,
    has_waiters: bool,
    /// New callers may simply line up behind those that wait for permits.
    may_wait: bool,
    /// A worker is spinning, and must be told of new work through the bell.
    has_spinner: bool,
    others: Vec<TaskRef>,
    /// Housekeeping comes by then, so a later deadline needs no alarm of its own.
    expiry_alarm: Nanos,
}

impl Inbox {
    /// In a forked child: forgets the parent's tasks and terms.
    pub(crate) fn restart(&self) {
        let mut tray = crate::sys::fork::lock_inherited(&self.tray);
        std::mem::forget(std::mem::take(&mut *tray));
    }

    /// Appends the task if the terms allow it, or gives it back.
    #[inline]
    pub(crate) fn append(&self, task: TaskRef) -> Result<(Entry, Forecast), TaskRef> {
        let header = &task.header;
        let mut tray = self.tray.lock();
        if header.joined >= tray.attended_until
            || (header.start_by() != NEVER && header.start_by() < tray.expiry_alarm)
            || (tray.first.is_some() && tray.others.len() >= CAPACITY)
            || header.has(Flag::REFUSED)
        {
            return Err(task);
        }
        let entry = match header.kind {
            // A worker could admit a waiter ahead of it without looking here.
            Kind::Permitted if tray.has_waiters => return Err(task),
            Kind::Permitted => Entry::Admitted,
            _ if tray.free > 0 => {
                tray.free -= 1;
                Entry::Admitted
            }
            Kind::Bounded | Kind::Blocking | Kind::Adapted if tray.may_wait => Entry::Waiting,
            _ => return Err(task),
        };
        let mut should_ring = std::mem::take(&mut tray.has_spinner);
        if tray.first.is_none() {
            tray.first = Some(task);
        } else {
            tray.others.push(task);
            should_ring |= tray.others.len() == RING_AT;
        }
        tray.forecast.tasks = tray.forecast.tasks.saturating_add(1);
        let forecast = tray.forecast;
        drop(tray);
        if should_ring {
            self.bell.store(true, Relaxed);
        }
        Ok((entry, forecast))
    }

    /// Takes a permit for a `Reservation`, or looks for one for a `Vacancy`. False means only that
    /// the scheduler must be asked.
    #[inline]
    pub(crate) fn claim(&self, kind: Kind) -> bool {
        let mut tray = self.tray.lock();
        let is_free = tray.free > 0;
        if is_free && kind == Kind::Reservation {
            tray.free -= 1;
            tray.reserved += 1;
        }
        is_free
    }
}

/// What was in the inbox. The other tasks are in `Scheduler::batch`.
struct Batch {
    first: Option<TaskRef>,
    reserved: u32,
}

impl Scheduler {
    /// Empties the inbox. Its terms stay true, so it may be unlocked before `absorb_batch`.
    #[inline]
    fn collect(&mut self, tray: &mut Tray) -> Batch {
        tray.forecast.tasks = (self.line.len() + tray.others.len()) as u32;
        if !tray.others.is_empty() {
            std::mem::swap(&mut tray.others, &mut self.batch);
        }
        Batch {
            first: tray.first.take(),
            reserved: std::mem::take(&mut tray.reserved),
        }
    }

    #[inline]
    fn absorb_batch(&mut self, Batch { first, reserved }: Batch) {
        if reserved > 0 {
            self.reserved += reserved as usize;
        }
        if let Some(first) = first {
            self.counts.submitted += 1 + self.batch.len() as u64;
            self.absorb_task(first);
            let mut others = std::mem::take(&mut self.batch);
            others.drain(..).for_each(|task| self.absorb_task(task));
            self.batch = others;
        }
    }

    #[inline]
    fn absorb_task(&mut self, task: TaskRef) {
        if task.header.kind == Kind::Permitted {
            self.reserved -= 1;
        }
        self.enqueue(task, !self.inbox_waits);
    }

    /// Empties the inbox, and holds up its submitters only for an exchange of buffers.
    #[inline]
    pub(super) fn fetch(&mut self, inbox: &Inbox) {
        let batch = self.collect(&mut inbox.tray.lock());
        self.absorb_batch(batch);
    }

    #[inline]
    pub(super) fn absorb(&mut self, tray: &mut Tray, now: Nanos) {
        let batch = self.collect(tray);
        self.absorb_batch(batch);
        self.admit_waiters(now);
    }

    pub(super) fn post_terms(&mut self, tray: &mut Tray, now: Nanos) {
        let is_open = self.state == State::Running;
        tray.has_waiters = self.line.waiting() > 0;
        self.inbox_waits = tray.has_waiters && self.config.when_full == WhenFull::Wait;
        tray.may_wait = self.inbox_waits;
        let free = self.free_permits().try_into().unwrap_or(u32::MAX);
        tray.free = if is_open { free } else { 0 };
        tray.expiry_alarm = self.alarms[Chore::Expire as usize];
        tray.has_spinner = self.crew.spinning > 0;
        tray.forecast = self.pace.forecast(self.line.len(), now);
        tray.attended_until = if !is_open {
            0
        } else if self.crew.searching > 0 || !self.has_place() {
            NEVER
        } else if self.crew.standby.is_some() && !self.should_join(now) {
            now + LEASE
        } else {
            0
        };
    }
}
