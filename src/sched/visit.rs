//! A worker's visit to the scheduler: it reports the task that it ran and is told what to do next.

use super::crew::{Role, SeatId, Work};
use super::line::Slot;
use super::pace::{MAX_NAP, MIN_NAP};
use super::{Chore, Inbox, Scheduler, Survey, Wakes};
use crate::clock::Nanos;
use crate::error::TaskError;

use crate::task::{Shown, Task, TaskRef};

use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Job {
    pub(crate) task: TaskRef,
    pub(crate) admitted_at: Nanos,
}

pub(crate) struct Ended {
    pub(crate) panicked: bool,
    pub(crate) ran: Nanos,
    pub(crate) at: Nanos,
    /// Its handle had gone by then, so the worker drops the outcome before it reports.
    pub(crate) was_left: bool,
}

pub(crate) struct Reported {
    pub(crate) next: Next,
    pub(crate) shown: Shown,
    /// The scheduler has kept the caller's waker for a batch, and will close the task's link too.
    pub(crate) is_held: bool,
}

/// After any of these but `Exit`, the worker visits again.
pub(crate) enum Next {
    Run(Job),
    /// Deliver the wake-ups.
    Search,
    /// Deliver the wake-ups, then watch the bell, keeping the CPU for this long.
    Spin(Nanos),
    Survey(Box<Survey>),
    Nap(Nanos),
    Sleep,
    Exit,
}

impl Scheduler {
    /// The visit of a worker that has run `task`. It fills `wakes` if a batch is due.
    #[inline]
    pub(crate) fn report(
        &mut self,
        inbox: &Inbox,
        seat: SeatId,
        task: &Task,
        ended: &Ended,
        wakes: &mut Wakes,
    ) -> Reported {
        let now = ended.at;

        let mut shown = self.finish(seat, task, ended);
        let is_rung = inbox.bell.load(Relaxed);
        // A worker on its own cannot `carry_on`, and `change` empties the inbox anyway.
        let is_alone = self.crew.standby.is_none() && self.crew.searching + self.crew.running == 1;
        if is_rung || (!self.has_queued() && !is_alone) {
            self.fetch(inbox);
        }
        shown.is_orphan &= !ended.was_left;
        let routine = if is_rung || shown.is_orphan {
            None
        } else {
            self.carry_on(seat, now)
        };
        let next = match routine {
            Some(job) => Next::Run(job),
            // No task may wait behind the outcome's destructor.
            None if shown.is_orphan => self.change(inbox, now, |_, _| Next::Search),
            None => self.change(inbox, now, |it, now| it.next_for(seat, true, now)),
        };
        let had_waker = shown.waker.is_some();
        match next {
            Next::Run(_) => self.batch_wake(inbox, &mut shown.waker, &task.header, now, wakes),
            _ => self.release_wakes(wakes),
        }
        let is_held = had_waker && shown.waker.is_none();
        Reported {
            next,
            shown,
            is_held,
        }
    }

    /// Any other visit. It always empties the held wake-ups into `wakes`.
    pub(crate) fn visit(
        &mut self,
        inbox: &Inbox,
        seat: SeatId,
        survey: Option<&Survey>,
        wakes: &mut Wakes,
        now: Nanos,
    ) -> Next {
        self.release_wakes(wakes);
        self.change(inbox, now, |it, now| {
            survey.inspect(|survey| it.apply_survey(survey, now));
            it.next_for(seat, false, now)
        })
    }

    /// Frees the task's permit and only then shows its outcome. The worker is now searching.
    #[inline]
    fn finish(&mut self, seat: SeatId, task: &Task, ended: &Ended) -> Shown {
        let now = ended.at;
        let Role::Running(work) = self.crew.assign(seat, Role::Searching) else {
            unreachable!("only a running worker finishes a task");
        };
        match ended.panicked {
            true => self.counts.panicked += 1,
            false => self.counts.completed += 1,
        }
        self.pace.note_run(ended.ran);
        if work.excuse.is_none() {
            self.governor.note_computed(ended.ran, now);
        }
        self.loans.note_end(seat, work.task.id);
        self.admit_waiters(now);
        task.show_outcome()
    }

    #[inline]
    pub(super) fn has_queued(&self) -> bool {
        self.line.queued() > 0
    }

    /// The fast path after `finish`: takes the next task if that changes nothing that `settle`
    /// looks after, and so needs neither it nor the inbox's lock.
    #[inline]
    fn carry_on(&mut self, seat: SeatId, now: Nanos) -> Option<Job> {
        let slot = self.line.first().filter(|_| self.has_queued())?;
        let is_covered = self.crew.standby.is_some()
            || self.crew.searching > 1
            || self.crew.running + 1 == self.config.max_threads;
        let is_routine = is_covered
            && self.crew.seats[seat].retirement.is_none()
            && self.loans.is_empty()
            && self.crew.size() <= self.config.max_threads
            && (self.line.waiting() > 0 || !self.inbox_waits)
            && self.deadlines.earliest() >= self.alarms[Chore::Expire as usize]
            && self.room(now) > 0
            && now < self.line.get(slot).task.header.start_by();
        is_routine.then(|| self.start(seat, slot, now))
    }

    /// The full decision, as part of a `change`.
    fn next_for(&mut self, seat: SeatId, just_finished: bool, now: Nanos) -> Next {
        match self.crew.seats[seat].role {
            Role::Idle => return Next::Sleep,
            Role::Leaving => return Next::Exit,
            _ => {}
        }
        let old_role = self.crew.assign(seat, Role::Searching);
        if let Role::Starting = old_role {
            self.note_arrival();
        }
        if self.take_retirement(seat) {
            return Next::Exit;
        }
        self.skip_expired(now);
        let has_spun = matches!(old_role, Role::Spinning(_));
        if let Role::Spinning(since) = old_role {
            self.pace
                .note_spin(self.has_queued(), now.saturating_sub(since));
        }

        self.grant_loans(now);
        if let Some(slot) = self.next_borrower(now) {
            return Next::Run(self.start(seat, slot, now));
        }
        let head = self
            .line
            .first()
            .filter(|_| self.has_queued() && self.has_place());
        let has_room = self.room(now) > 0;
        if let Some(slot) = head {
            // The workers that are awake will fill the CPUs. Taking one's place would put two on one CPU.
            let is_spare = matches!(old_role, Role::Standby)
                && self.crew.searching > self.room(now)
                && self.pace.is_brisk(now);
            if has_room && (just_finished || has_spun || (!is_spare && self.should_join(now))) {
                if let Role::Standby = old_role {
                    self.pace.note_standby_needed();
                }
                return Next::Run(self.start(seat, slot, now));
            }
            if !has_room && now >= self.governor.next_survey {
                return Next::Survey(Box::new(self.plan_survey(now)));
            }
        }
        if just_finished {
            return self.search(seat, now);
        }
        self.rest(seat, head.is_some(), now)
    }

    /// The alarm may be a little late, but a late task must not start.
    fn skip_expired(&mut self, now: Nanos) {
        while let Some(slot) = self.line.first() {
            if now < self.line.get(slot).task.header.start_by() {
                return;
            }
            self.cancel(slot, TaskError::Expired);
            self.admit_waiters(now);
        }
    }

    #[inline(always)]
    fn start(&mut self, seat: SeatId, slot: Slot, now: Nanos) -> Job {
        let place = self.line.remove(slot);
        let work = Work {
            task: place.task.header.label(),
            started: now,
            excuse: None,
            reported_long: false,
        };
        self.crew.assign(seat, Role::Running(work));
        self.pace.note_start(self.line.len(), now);
        Job {
            task: place.task,
            admitted_at: place.admitted_at,
        }
    }

    /// The worker stays awake while it wakes its caller, so a quick reply needs no wake-up.
    fn search(&mut self, seat: SeatId, now: Nanos) -> Next {
        if self.line.is_empty() && self.pace.allows_spin(self.crew.spinning) {
            self.crew.assign(seat, Role::Spinning(now));
            return Next::Spin(self.pace.unbroken_spin(now));
        }
        Next::Search
    }

    fn rest(&mut self, seat: SeatId, work_waits: bool, now: Nanos) -> Next {
        if self.has_surplus() {
            self.crew.assign(seat, Role::Leaving);
            return Next::Exit;
        }
        // In a brisk flow the line is often empty for a moment; leaving then would cost a wake-up.
        let others_serve = self.crew.running + self.crew.searching > 1;
        let is_wanted = work_waits || (others_serve && self.pace.is_brisk(now));
        if is_wanted && self.crew.standby.is_none() {
            self.crew.assign(seat, Role::Standby);
            let nap = match work_waits && self.room(now) == 0 {
                true => self
                    .governor
                    .next_survey
                    .saturating_sub(now)
                    .max(MIN_NAP / 2),
                false => self.pace.next_nap(),
            };
            let nap = if self.batching_pays() {
                nap.min(MAX_NAP)
            } else {
                nap
            };
            self.standby_returns = now + nap;
            return Next::Nap(nap);
        }
        self.crew.assign(seat, Role::Idle);
        self.crew.idle.push_back((seat, now));
        Next::Sleep
    }
}
