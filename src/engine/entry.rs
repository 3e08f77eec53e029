//! The callers' side: the inbox if its terms allow, and otherwise the scheduler.

use super::Engine;
use crate::sched::{Entry, Forecast, Scheduler, Wakes};
use crate::sync::Ordering::Relaxed;
use crate::task::{Flag, Header, Kind, Task, TaskId, TaskRef, current, wake};
use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker};

impl Engine {
    /// Puts a task in line. The caller keeps a reference of its own, and deals with a refusal.
    /// `claim_id` is the reservation that waited for the permit which the task brings.
    #[inline]
    pub(crate) fn offer(
        self: &Arc<Self>,
        mut task: TaskRef,
        claim_id: Option<TaskId>,
    ) -> (Entry, Forecast) {
        if claim_id.is_none() {
            match self.inbox.append(task) {
                Ok(appended) => return appended,
                Err(returned) => task = returned,
            }
        }
        (self.offer_to_scheduler(task, claim_id), Forecast::default())
    }

    fn offer_to_scheduler(self: &Arc<Self>, task: TaskRef, claim_id: Option<TaskId>) -> Entry {
        let from_worker = self.callers_seat().is_some();
        self.change(|scheduler, now| {
            let borrower = claim_id.map(|claim_id| (claim_id, task.clone()));
            let entry = scheduler.offer(task, from_worker, now);
            if let Some((claim_id, task)) = borrower {
                scheduler.pass_loan(claim_id, &task.header);
            }
            entry
        })
    }

    pub(crate) fn claim(self: &Arc<Self>, kind: Kind, waiter: Option<TaskRef>) -> Entry {
        let from_worker = self.callers_seat().is_some();
        self.change(|scheduler, now| scheduler.claim(kind, waiter, from_worker, now))
    }

    pub(crate) fn abort(self: &Arc<Self>, task: &Header) {
        if !task.has(Flag::DONE) {
            self.change(|scheduler, _| scheduler.abort(task));
            wake(current::take_cancel_waker(task));
        }
    }

    pub(crate) fn withdraw(self: &Arc<Self>, entry: &Header) {
        self.change(|scheduler, _| scheduler.withdraw(entry));
    }

    /// A handle that had been pending is dropped.
    pub(crate) fn end_wait(self: &Arc<Self>, task: &Header) {
        if let Some(seat) = self.callers_seat() {
            self.change(|scheduler, _| scheduler.end_nested_wait(seat, task));
        }
    }

    /// Called by each caller that gets its result.
    #[inline]
    pub(crate) fn relay_if_wanted(&self) {
        if self.inbox.relay_wanted.load(Relaxed) {
            self.relay();
        }
    }

    fn relay(&self) {
        // The buffer changes places with the scheduler's, so that a batch allocates nothing.
        thread_local!(static SPARE: Cell<Wakes> = Cell::default());
        let mut wakes = SPARE.try_with(Cell::take).unwrap_or_default();
        self.inbox.relay_wanted.store(false, Relaxed);
        self.scheduler.lock().release_wakes(&mut wakes);
        wakes.deliver();
        let _ = SPARE.try_with(|spare| spare.set(wakes));
    }

    /// Waits for one of the flags in `awaited`.
    #[inline]
    pub(crate) fn poll_flag<B: ?Sized>(
        self: &Arc<Self>,
        entry: &Task<B>,
        awaited: Flag,
        waker: &Waker,
    ) -> Poll<()> {
        let header = &entry.header;

        if header.has(awaited) || !entry.wait_for(awaited, waker) {
            return Poll::Ready(());
        }
        if let Some(seat) = self.callers_seat() {
            self.change(|scheduler, _| scheduler.begin_nested_wait(seat, header));
        }
        if self.desk.is_unstaffed() {
            self.stand_in_for_housekeeping(waker);
        }
        Poll::Pending
    }

    /// The OS refused the housekeeping thread. Every worker may be stuck, so waiting callers are all
    /// that is left to try again. They keep themselves awake for as long as anything is in line.
    #[cold]
    fn stand_in_for_housekeeping(self: &Arc<Self>, waker: &Waker) {
        self.staff_desk();
        if self.desk.is_unstaffed() && self.change(Scheduler::stand_in) {
            waker.wake_by_ref();
        }
    }
}
