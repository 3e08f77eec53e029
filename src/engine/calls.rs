//! The callers' side: the inject queue if its credits allow, and otherwise the scheduler.

use super::wakes::WakeBatch;
use super::{Engine, UserCode};
use crate::config::WhenAbandoned;
use crate::error::RefusalKind;
use crate::sched::{Admission, Awaited, Caller, Estimate, Scheduler};
use crate::task::{Demand, Flag, Header, Kind, Task, TaskId, TaskRef, current, wake};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::task::{Poll, Waker};

impl Engine {
    /// Brings a task or a claim to the pool. The caller keeps a reference of its own, and deals with a refusal.
    /// `claim` is the earlier wait that led to this call.
    #[inline]
    pub(crate) fn call(
        self: &Arc<Self>,
        mut entry: TaskRef,
        claim: Option<TaskId>,
    ) -> (Admission, Estimate) {
        if claim.is_none() {
            match self.inject.push(entry, || self.current_worker().is_some()) {
                Ok(answer) => return answer,
                Err(returned) => entry = returned,
            }
        }
        (self.call_scheduler(&entry, claim), Estimate::default())
    }

    fn call_scheduler(self: &Arc<Self>, entry: &TaskRef, claim: Option<TaskId>) -> Admission {
        let is_worker = self.current_worker().is_some();
        let caller = Caller { is_worker, claim };
        self.with_lock(UserCode::Inline, |locked, now| {
            locked.core.call(&self.inject, entry, caller, now)
        })
    }

    /// Grants a claim from the credits alone. False means only that the scheduler must be asked.
    #[inline]
    pub(crate) fn claim_quickly(&self, kind: Kind, demand: Demand) -> bool {
        self.restart_if_forked();
        self.inject.claim(kind, demand)
    }

    pub(crate) fn abort(self: &Arc<Self>, task: &Header) {
        if !task.has(Flag::DONE) {
            self.change(|scheduler, _| scheduler.abort(task));
            wake(current::take_cancel_waker(task));
        }
    }

    /// The caller of `submit`, or of a claim, has stopped waiting for its answer.
    pub(crate) fn withdraw(self: &Arc<Self>, entry: &Header) {
        self.change(|scheduler, _| scheduler.withdraw(entry));
    }

    /// The handle of an unfinished task is dropped after it has been polled.
    pub(crate) fn abandon(self: &Arc<Self>, task: &Header) {
        let worker = self.current_worker();
        if worker.is_none() && task.kind != Kind::Bounded {
            return;
        }
        self.change(|scheduler, _| {
            worker.inspect(|&worker| scheduler.end_nested_wait(worker, task));
            match scheduler.config().when_abandoned {
                _ if task.kind != Kind::Bounded => {}
                WhenAbandoned::Run => scheduler.abandon(task),
                WhenAbandoned::Abort => scheduler.abort(task),
            }
        });
        if task.has(Flag::CANCELLED) {
            wake(current::take_cancel_waker(task));
        }
    }

    /// Whether the first poll of a `spawn_bounded` that is called now must ask `refuse_for_abandoned`.
    #[inline]
    pub(crate) fn has_too_many_abandoned(&self) -> bool {
        self.inject.has_too_many_abandoned()
    }

    /// Ends a task that still waits behind too many abandoned calls, and tells whether it did. The
    /// wait of a task of this pool is spared, since it gets a loan.
    #[cold]
    pub(crate) fn refuse_for_abandoned(self: &Arc<Self>, task: &Header) -> bool {
        let may_refuse = self.has_too_many_abandoned() && self.current_worker().is_none();
        let refused =
            may_refuse.then(|| self.change(|scheduler, _| scheduler.refuse_for_abandoned(task)));
        let refused = refused.flatten();
        refused
            .inspect(|task| self.discard_refused(task, RefusalKind::TooManyAbandoned))
            .is_some()
    }

    pub(crate) fn shutdown(self: &Arc<Self>) {
        self.change(|scheduler, _| scheduler.shutdown());
    }

    /// Gives the unstarted tasks, in call order.
    pub(crate) fn shutdown_now(self: &Arc<Self>) -> Vec<TaskRef> {
        let unstarted = self.change(|scheduler, _| {
            self.halt.store(true, Release);
            scheduler.shutdown_now()
        });
        current::wake_halted();
        unstarted
    }

    /// Called by each caller that gets its result. It delivers the held wake-ups if a worker asked.
    #[inline]
    pub(crate) fn relay_if_wanted(&self) {
        if self.inject.is_relay_wanted() {
            self.relay();
        }
    }

    fn relay(&self) {
        // The buffer is swapped with the held one, so that a batch allocates nothing.
        thread_local!(static SPARE: Cell<WakeBatch> = Cell::default());
        let mut wakes = SPARE.try_with(Cell::take).unwrap_or_default();
        self.lock().core.release_wakes(&self.inject, &mut wakes);
        wakes.deliver();
        let _ = SPARE.try_with(|spare| spare.set(wakes));
    }

    /// Waits for an entry's admission or its outcome. On one of the pool's own workers this is a
    /// nested wait, which may need a loan.
    #[inline]
    pub(crate) fn poll_entry<B: ?Sized>(
        self: &Arc<Self>,
        entry: &Task<B>,
        awaited: Awaited,
        waker: &Waker,
    ) -> Poll<()> {
        let flags = match awaited {
            Awaited::Admission => Flag::ANSWERED,
            Awaited::Outcome => Flag::DONE,
        };
        if entry.header.has(flags) || !entry.wait_for(flags, waker) {
            return Poll::Ready(());
        }
        if let Some(worker) = self.current_worker()
            && is_real_wait(&entry.header, awaited, waker)
        {
            self.change(|scheduler, _| scheduler.begin_nested_wait(worker, &entry.header, awaited));
        }
        if self.timer.has_no_thread() {
            self.stand_in_for_timers(waker);
        }
        Poll::Pending
    }

    /// The OS refused the timer thread. Every worker may be stuck, so waiting callers are all that
    /// is left to try again. They keep themselves awake for as long as anything is queued.
    #[cold]
    fn stand_in_for_timers(self: &Arc<Self>, waker: &Waker) {
        self.ensure_timer_thread();
        if self.timer.has_no_thread() && self.change(Scheduler::fire_without_timers) {
            waker.wake_by_ref();
        }
    }
}

/// Whether a task that polls an entry of its own pool really waits for it. The first poll wakes the
/// poller: one that waits, as `block_on` does, polls again, and one that computes on does not.
#[cold]
fn is_real_wait(entry: &Header, awaited: Awaited, waker: &Waker) -> bool {
    if waker.will_wake(Waker::noop()) || waker.will_wake(futures_util::task::noop_waker_ref()) {
        return false;
    }
    let polled = match awaited {
        Awaited::Admission => Flag::ADMISSION_POLLED,
        Awaited::Outcome => Flag::OUTCOME_POLLED,
    };
    let was_polled = entry.raise(polled).has(polled);
    if !was_polled {
        waker.wake_by_ref();
    }
    was_polled
}
