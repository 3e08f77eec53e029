//! What is done under the scheduler's lock: draining the inject queue, asking the scheduler, and
//! holding wake-ups. It starts no thread and runs no user code, so the simulator uses it as it is.

use super::inject::{Batch, Inject, InjectState};
use super::wakes::{Wake, WakeBatch};
use crate::error::RefusalKind;
use crate::sched::{Action, Admission, Caller, Ended, Sample, Scheduler, WorkerId};
use crate::sys::time::Instant;
use crate::task::{Completion, Task, TaskRef};

#[repr(C)]
pub(crate) struct Core {
    held: WakeBatch,
    /// The inject queue remembers refusals, which must go before anything leaves the queue.
    has_refusals: bool,
    /// Tasks have been taken from the inject queue since `finish` last looked.
    has_accepted: bool,
    scheduler: Scheduler,
    /// It is swapped with the inject queue's buffer, so that neither allocates.
    batch: Vec<TaskRef>,
}

/// What a worker that has reported its task is to do.
pub(crate) struct Finished {
    pub(crate) action: Action,
    pub(crate) completion: Completion,
    /// The caller's waker is kept for a batch, whose delivery also closes the task's tracker.
    pub(crate) is_held: bool,
    /// The visit touched nothing that another thread had written lately.
    pub(crate) was_quick: bool,
}

impl Core {
    pub(crate) fn new(scheduler: Scheduler) -> Self {
        Self {
            held: WakeBatch::default(),
            has_refusals: false,
            has_accepted: false,
            scheduler,
            batch: Vec::new(),
        }
    }

    /// For what the tasks in the inject queue have no bearing on.
    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    #[inline]
    pub(crate) fn take_effects(&mut self) -> Option<crate::sched::Effects> {
        self.scheduler.take_effects()
    }

    /// Makes one change to a scheduler that has every call, and restores its invariants.
    #[inline]
    pub(crate) fn change<T>(
        &mut self,
        inject: &Inject,
        now: Instant,
        change: impl FnOnce(&mut Scheduler) -> T,
    ) -> T {
        self.change_with_arrivals(inject, now, |it| {
            it.enqueue_arrivals();
            change(it)
        })
    }

    /// A change that allows for arrivals, and so need not move them into the queue.
    #[inline]
    fn change_with_arrivals<T>(
        &mut self,
        inject: &Inject,
        now: Instant,
        change: impl FnOnce(&mut Scheduler) -> T,
    ) -> T {
        let mut state = inject.lock();
        self.forget_refusals(&mut state);
        self.change_locked(inject, &mut state, now, change)
    }

    /// Has the scheduler decide on a call that the inject queue could not.
    pub(crate) fn call(
        &mut self,
        inject: &Inject,
        entry: &TaskRef,
        caller: Caller,
        now: Instant,
    ) -> Admission {
        let mut state = inject.lock();
        self.count_refusals(&mut state);
        let admission =
            self.change_locked(inject, &mut state, now, |it| it.call(entry, caller, now));
        match admission {
            Admission::Refused(refusal @ (RefusalKind::Full | RefusalKind::WaitTooLong)) => {
                // A pool's own tasks meet other rules, so their refusals say nothing of others'.
                if !caller.is_worker {
                    state.remember_refusal(&entry.header, refusal);
                }
                self.has_refusals = true;
            }
            _ => self.forget_refusals(&mut state),
        }
        admission
    }

    #[inline]
    fn change_locked<T>(
        &mut self,
        inject: &Inject,
        state: &mut InjectState,
        now: Instant,
        change: impl FnOnce(&mut Scheduler) -> T,
    ) -> T {
        let batch = state.drain(&mut self.batch, self.scheduler.queue_length());
        self.accept(batch, now);
        let result = change(&mut self.scheduler);
        self.scheduler.settle(now);
        let has_spinner = self.scheduler.has_spinner();
        state.publish(self.scheduler.credits(now), has_spinner);
        inject.set_work_available(has_spinner && self.scheduler.runnable() > 0);
        inject.set_too_many_abandoned(self.scheduler.has_too_many_abandoned());
        result
    }

    /// Drains the inject queue, and mostly holds up its callers only for an exchange of buffers.
    #[inline]
    fn drain(&mut self, inject: &Inject, now: Instant) {
        let mut state = inject.lock();
        self.forget_refusals(&mut state);
        // A steady flow makes no other change that would renew them.
        if state.needs_new_credits() {
            return self.change_locked(inject, &mut state, now, |_| ());
        }
        let batch = state.drain(&mut self.batch, self.scheduler.queue_length());
        if inject.is_work_available() && !self.scheduler.has_spinner() {
            inject.set_work_available(false);
        }
        drop(state);
        self.accept(batch, now);
    }

    #[inline]
    fn accept(&mut self, Batch { first, reserved }: Batch, now: Instant) {
        self.scheduler.accept_reservations(reserved);
        if let Some(first) = first {
            self.has_accepted = true;
            self.scheduler
                .accept([first].into_iter().chain(self.batch.drain(..)), now);
        }
    }

    fn count_refusals(&mut self, state: &mut InjectState) {
        for it in state.refusals() {
            self.scheduler.note_refusals(
                it.site,
                it.kind,
                it.refusal,
                std::mem::take(&mut it.count),
            );
        }
    }

    #[inline]
    fn forget_refusals(&mut self, state: &mut InjectState) {
        if std::mem::take(&mut self.has_refusals) {
            self.count_refusals(state);
            state.refusals().clear();
        }
    }

    /// The visit of a worker that has run `task`. It fills `wakes` if a batch is due.
    /// `has_dropped_output` says that the task was detached in time for the worker to do that.
    #[inline(always)]
    pub(crate) fn finish(
        &mut self,
        inject: &Inject,
        worker: WorkerId,
        task: &Task,
        (ended, has_dropped_output): (&Ended, bool),
        wakes: &mut WakeBatch,
    ) -> Finished {
        let now = ended.at;
        let needs_calls = self.scheduler.runnable() == 0 && !self.scheduler.has_one_active_worker();
        // A call in the inject queue may rank before the head, or before the first waiter.
        if self.has_refusals || inject.is_work_available() || needs_calls {
            self.drain(inject, now);
        }
        // The permit is free before the outcome can be seen.
        self.scheduler.finish(worker, ended);
        // A lone caller returns as soon as it sees the outcome, and should find the inject queue free.
        let spin = self
            .scheduler
            .would_spin(worker)
            .then(|| self.change_with_arrivals(inject, now, |it| it.spin_if_idle(worker, now)));
        let mut completion = task.complete();
        completion.has_unjoined_output &= !has_dropped_output;

        let action = match spin {
            Some(Some(spin)) => spin,
            // No task is given to a worker that has yet to run the output's destructor.
            _ if completion.has_unjoined_output => self.change(inject, now, |_| Action::Search),
            // The credits now count this worker as searching, so they must change with its state.
            Some(None) => {
                self.change_with_arrivals(inject, now, |it| it.action_after_task(worker, now))
            }
            None => self.action_after_task(inject, worker, now),
        };
        let mut is_held = false;
        match (&action, &completion.waker) {
            (Action::Run(_), _) if self.scheduler.may_hold_wakes(now) => {
                is_held = self.batch_wake(inject, task, &mut completion, now, wakes);
            }
            _ => self.held.release(wakes),
        }
        Finished {
            action,
            completion,
            is_held,
            was_quick: !std::mem::take(&mut self.has_accepted) && self.scheduler.running() == 1,
        }
    }

    /// Goes straight on to the next task where that is all there is to do, which needs neither
    /// `settle` nor, under a backlog, the inject queue's lock.
    #[inline]
    fn action_after_task(&mut self, inject: &Inject, worker: WorkerId, now: Instant) -> Action {
        let Some(job) = self.scheduler.take_job(worker, now) else {
            return self.change_with_arrivals(inject, now, |it| it.action_after_task(worker, now));
        };
        if !self.scheduler.is_settled(now) {
            self.change_with_arrivals(inject, now, |_| ());
        }
        Action::Run(job)
    }

    /// Tells whether the task's own waker is now held.
    #[inline]
    fn batch_wake(
        &mut self,
        inject: &Inject,
        task: &Task,
        completion: &mut Completion,
        now: Instant,
        out: &mut WakeBatch,
    ) -> bool {
        let tracker = task.header.tracker;
        match self.held.decide(tracker, self.scheduler.runnable(), now) {
            Wake::All => self.held.release(out),
            _ if completion.waker.is_none() => {}
            Wake::Relay => {
                self.held.note_relay_asked();
                inject.set_relay_wanted(true);
            }
            Wake::Hold => {
                completion
                    .waker
                    .take()
                    .into_iter()
                    .for_each(|waker| self.held.hold(waker, tracker, now));
                self.scheduler.note_held_wakes(self.held.len(), now);
                return true;
            }
        }
        false
    }

    /// Any other visit of a worker. It always empties the held wake-ups into `wakes`.
    pub(crate) fn visit(
        &mut self,
        inject: &Inject,
        worker: WorkerId,
        sample: Option<&Sample>,
        wakes: &mut WakeBatch,
        now: Instant,
    ) -> Action {
        self.held.release(wakes);
        self.change_with_arrivals(inject, now, |it| it.next_action(worker, sample, now))
    }

    /// For the caller that relays.
    pub(crate) fn release_wakes(&mut self, inject: &Inject, out: &mut WakeBatch) {
        inject.set_relay_wanted(false);
        self.held.release(out);
    }

    /// The held wake-ups, if the worker that was to deliver them is stuck.
    pub(crate) fn take_overdue_wakes(&mut self, now: Instant) -> Option<WakeBatch> {
        self.held
            .is_overdue(now)
            .then(|| std::mem::take(&mut self.held))
    }
}
