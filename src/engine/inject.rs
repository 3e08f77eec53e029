//! The inject queue: a buffer in front of the scheduler, under a lock of its own.
//!
//! Callers append here and workers drain a batch at a time, so they rarely want the same lock. A
//! call that the scheduler's credits do not cover goes to the scheduler, which drains this first, so
//! order holds across both ways in.

use crate::error::RefusalKind;
use crate::sched::tuning::{STANDBY_PERIOD, WAKE_BATCH};
use crate::sched::{Admission, Credits, Estimate};
use crate::sys::sync::{Mutex, MutexGuard};
use crate::sys::time::Instant;
use crate::task::{Demand, Header, Kind, Site, TaskRef};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Bounds the work of a drain, which any call may have to do. At half of it a busy worker is asked
/// to drain, so that the caller will not have to.
const CAPACITY: usize = 4 * WAKE_BATCH;
/// Bounds the search of the remembered refusals.
const REMEMBERED_REFUSALS: usize = 16;

#[derive(Default)]
pub(crate) struct Inject {
    state: CachePadded<Mutex<InjectState>>,
    /// It cuts a spin short, and has a busy worker drain the queue before it takes its next task.
    work_available: CachePadded<AtomicBool>,
    hints: CachePadded<Hints>,
}

/// Read by every caller, and rarely written.
#[derive(Default)]
struct Hints {
    relay_wanted: AtomicBool,
    has_too_many_abandoned: AtomicBool,
}

/// What a lone caller touches shares one cache line with the lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct InjectState {
    first: Option<TaskRef>,
    /// Permits that `reserve` has taken from the credits.
    reserved: u32,
    has_spinner: bool,
    /// `work_available` has been raised for this batch.
    has_signalled: bool,
    credits: Credits,
    others: Vec<TaskRef>,
    refusals: Vec<RememberedRefusal>,
}

/// A refusal that holds for like calls until anything leaves the scheduler's queue. So a flood is
/// turned away without the lock that workers need.
pub(super) struct RememberedRefusal {
    pub(super) site: &'static Site,
    pub(super) kind: Kind,
    pub(super) refusal: RefusalKind,
    /// The calls that it has turned away since the last drain.
    pub(super) count: u64,
    demand: Demand,
    until: Instant,
}

/// What was drained, but for the tasks after the first, which are in the drainer's buffer.
pub(super) struct Batch {
    pub(super) first: Option<TaskRef>,
    pub(super) reserved: u32,
}

impl Inject {
    pub(super) fn lock(&self) -> MutexGuard<'_, InjectState> {
        self.state.lock()
    }

    /// In a forked child: forgets the parent's tasks and credits. Gives the permits that were reserved.
    pub(super) fn restart(&self) -> u32 {
        let parents = std::mem::take(&mut *crate::sys::fork::lock_inherited(&self.state));
        std::mem::ManuallyDrop::new(parents).reserved
    }

    /// Appends the task if the credits cover it, or repeats a refusal. Otherwise it gives the entry
    /// back for the scheduler to decide.
    #[inline]
    pub(crate) fn push(
        &self,
        entry: TaskRef,
        is_worker: impl Fn() -> bool,
    ) -> Result<(Admission, Estimate), TaskRef> {
        let mut state = self.state.lock();
        let has_space = state.first.is_none() || state.others.len() < CAPACITY;
        // Only the scheduler can spare the call of a pool's own task from `max_wait`.
        let is_spared = state.credits.has_max_wait() && is_worker();
        let may_append = has_space && entry.header.kind.is_task() && !is_spared;
        let credits = may_append.then_some(&mut state.credits);
        let Some(answer) = credits.and_then(|credits| credits.take(&entry.header)) else {
            let refusal = state.repeat_refusal(&entry.header, is_worker);
            drop(state);
            return refusal
                .map(|refusal| (Admission::Refused(refusal), Estimate::default()))
                .ok_or(entry);
        };
        let mut should_signal = state.has_spinner;
        if state.first.is_none() {
            state.first = Some(entry);
        } else {
            state.others.push(entry);
            should_signal |= state.others.len() >= CAPACITY / 2;
        }
        // The task may rank before the head, so the signal must be up before the call returns.
        if !state.credits.is_plain() && !self.is_work_available() {
            self.work_available.store(true, Relaxed);
        }
        if should_signal && !std::mem::replace(&mut state.has_signalled, true) {
            drop(state);
            self.work_available.store(true, Relaxed);
        }
        Ok(answer)
    }

    /// Takes a permit, or for a `Turn` only looks for one. False means only that the scheduler must
    /// be asked.
    #[inline]
    pub(crate) fn claim(&self, kind: Kind, demand: Demand) -> bool {
        if !demand.needs_only_a_permit() {
            return false;
        }
        let mut state = self.state.lock();
        let is_free = state.credits.has_permit();
        if is_free && kind != Kind::Turn {
            state.credits.take_permit();
            state.reserved += 1;
        }
        is_free
    }

    #[inline]
    pub(crate) fn is_work_available(&self) -> bool {
        self.work_available.load(Relaxed)
    }

    /// Only with the inject queue locked, and drained.
    #[inline]
    pub(super) fn set_work_available(&self, is_available: bool) {
        self.work_available.store(is_available, Relaxed);
    }

    /// Whether the next caller that gets a result is asked to deliver the held wake-ups.
    #[inline]
    pub(crate) fn is_relay_wanted(&self) -> bool {
        self.hints.relay_wanted.load(Relaxed)
    }

    pub(super) fn set_relay_wanted(&self, is_wanted: bool) {
        self.hints.relay_wanted.store(is_wanted, Relaxed);
    }

    #[inline]
    pub(crate) fn has_too_many_abandoned(&self) -> bool {
        self.hints.has_too_many_abandoned.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_too_many_abandoned(&self, has_too_many: bool) {
        if self.has_too_many_abandoned() != has_too_many {
            self.hints
                .has_too_many_abandoned
                .store(has_too_many, Relaxed);
        }
    }
}

impl InjectState {
    /// Empties the queue, whose credits stay true. `queued` is the scheduler's length before it.
    #[inline]
    pub(super) fn drain(&mut self, others: &mut Vec<TaskRef>, queued: usize) -> Batch {
        self.credits.note_queue_length(queued + self.others.len());
        self.has_signalled = false;
        if !self.others.is_empty() {
            std::mem::swap(&mut self.others, others);
        }
        Batch {
            first: self.first.take(),
            reserved: std::mem::take(&mut self.reserved),
        }
    }

    #[inline]
    pub(super) fn publish(&mut self, credits: Credits, has_spinner: bool) {
        debug_assert!(
            self.first.is_none(),
            "credits change only while the queue is drained"
        );
        (self.credits, self.has_spinner) = (credits, has_spinner);
    }

    #[inline]
    pub(super) fn needs_new_credits(&self) -> bool {
        self.first.is_some() && self.credits.are_low()
    }

    pub(super) fn refusals(&mut self) -> &mut Vec<RememberedRefusal> {
        &mut self.refusals
    }

    pub(super) fn remember_refusal(&mut self, call: &Header, refusal: RefusalKind) {
        self.refusals
            .retain(|remembered| remembered.until > call.joined);
        if self.refusals.len() < REMEMBERED_REFUSALS {
            self.refusals.push(RememberedRefusal {
                site: call.site,
                kind: call.kind,
                refusal,
                count: 0,
                demand: call.demand(),
                until: call.joined + STANDBY_PERIOD,
            });
        }
    }

    fn repeat_refusal(
        &mut self,
        call: &Header,
        is_worker: impl FnOnce() -> bool,
    ) -> Option<RefusalKind> {
        let is_like = |it: &&mut RememberedRefusal| {
            (it.site.id, it.kind, it.demand) == (call.site.id, call.kind, call.demand())
                && call.joined < it.until
        };
        let remembered = self.refusals.iter_mut().find(is_like)?;
        (!is_worker() && !call.is_from_closed_runtime()).then(|| {
            remembered.count += 1;
            remembered.refusal
        })
    }
}
