//! Permits: who gets in, who waits, and who leaves the line without running.

use super::line::{Slot, Ticket};
use super::{Duty, Scheduler};
use crate::clock::Nanos;
use crate::config::WhenFull;
use crate::error::{RefusalKind, TaskError};
use crate::observe::{Event, State};
use crate::task::{Flag, Header, Kind, TaskId, TaskRef};

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Admitted,
    Waiting,
    /// It is counted, but the caller still has its closure to deal with.
    Refused(RefusalKind),
}

impl Scheduler {
    fn permits_in_use(&self) -> usize {
        // A permit that is never used must not keep a draining pool from ending.
        let reserved = if self.state == State::Running {
            self.reserved
        } else {
            0
        };
        self.line.queued() + self.crew.running + reserved
    }

    /// Use can be above the limit, after a shrink or with a loan. Then none is free.
    #[inline]
    pub(super) fn free_permits(&self) -> usize {
        self.permits.saturating_sub(self.permits_in_use())
    }

    fn accepts(&self, from_inside: bool) -> bool {
        self.state == State::Running || (self.state == State::Draining && from_inside)
    }

    /// Decides on a new task. `from_worker` means one of this pool's own.
    pub(crate) fn offer(&mut self, task: TaskRef, from_worker: bool, now: Nanos) -> Entry {
        let header = &task.header;
        let kind = header.kind;
        self.counts.submitted += 1;
        self.watch.note_activity(now);
        self.reserved -= usize::from(kind == Kind::Permitted);

        if header.has(Flag::REFUSED) || !self.accepts(from_worker || kind == Kind::Permitted) {
            match kind.hands_refusals_back() {
                true => self.counts.rejected += 1,
                false => self.counts.cancelled += 1,
            }
            return Entry::Refused(RefusalKind::Closed);
        }
        if kind == Kind::Permitted || self.free_permits() > 0 {
            self.enqueue(task, true);
            return Entry::Admitted;
        }
        self.note_saturation();
        let policy = match kind {
            Kind::TrySubmit => WhenFull::Reject,
            _ if kind.obeys_when_full() => self.config.when_full,
            _ => WhenFull::Wait,
        };
        if policy == WhenFull::Wait {
            self.enqueue(task, false);
            Entry::Waiting
        } else if policy == WhenFull::DropOldest && self.displace_oldest() {
            self.enqueue(task, true);
            Entry::Admitted
        } else {
            self.counts.rejected += 1;
            let displaced = false;
            self.duties.push(Duty::ReportRejection { task, displaced });
            Entry::Refused(RefusalKind::Full)
        }
    }

    #[inline]
    pub(super) fn enqueue(&mut self, task: TaskRef, admitted: bool) {
        let (joined, start_by) = (task.header.joined, task.header.start_by());
        let slot = match admitted {
            true => self.line.push_admitted(task, joined),
            false => self.line.push_waiting(task),
        };
        self.deadlines.track(start_by, slot, &self.line);
        self.counts.peak_line = self.counts.peak_line.max(self.line.len());
    }

    /// Frees a permit for the newcomer, unless an earlier waiter or a debt would take it.
    fn displace_oldest(&mut self) -> bool {
        if self.line.waiting() > 0 || self.permits_in_use() > self.permits {
            return false;
        }
        let Some(slot) = self.line.oldest_displaceable() else {
            return false;
        };
        let task = self.line.remove(slot).task;
        self.counts.rejected += 1;
        self.duties
            .push(Duty::Discard(task.clone(), TaskError::Displaced));
        let displaced = true;
        self.duties.push(Duty::ReportRejection { task, displaced });
        true
    }

    /// Takes a permit for a `Reservation`, or just looks for one for a `Vacancy`. If none is free,
    /// `waiter` joins the line.
    pub(crate) fn claim(
        &mut self,
        kind: Kind,
        waiter: Option<TaskRef>,
        from_worker: bool,
        now: Nanos,
    ) -> Entry {
        self.watch.note_activity(now);
        if !self.accepts(from_worker) {
            return Entry::Refused(RefusalKind::Closed);
        }
        if self.free_permits() > 0 {
            self.reserved += usize::from(kind == Kind::Reservation);
            return Entry::Admitted;
        }
        self.note_saturation();
        let Some(waiter) = waiter else {
            return Entry::Refused(RefusalKind::Full);
        };
        self.enqueue(waiter, false);
        Entry::Waiting
    }

    /// Returns an unused permit. `claim_id` names the waiter that it was granted to, if it waited.
    pub(crate) fn release_permit(&mut self, claim_id: Option<TaskId>) {
        self.reserved -= 1;
        if let Some(claim_id) = claim_id {
            self.loans.redeem_permit(claim_id, None);
        }
    }

    #[inline]
    pub(super) fn admit_waiters(&mut self, now: Nanos) {
        while let Some(slot) = self.line.first_waiting() {
            if self.free_permits() == 0 {
                return;
            }
            self.admit(slot, now);
        }
    }

    /// Admits one waiter, and gives its slot if it stays in line.
    pub(super) fn admit(&mut self, slot: Slot, now: Nanos) -> Option<Slot> {
        let kind = self.line.get(slot).task.header.kind;
        if !kind.has_closure() {
            self.reserved += usize::from(kind == Kind::Reservation);
            let waiter = self.line.remove(slot).task;
            self.answer(waiter, Flag::ADMITTED);
            return None;
        }
        let admitted = self.line.admit(slot, now);
        let task = &self.line.get(admitted).task;
        if admitted != slot {
            self.deadlines
                .track(task.header.start_by(), admitted, &self.line);
        }
        if kind.awaits_admission() {
            self.answer(task.clone(), Flag::ADMITTED);
        }
        Some(admitted)
    }

    pub(super) fn answer(&mut self, waiter: TaskRef, answer: Flag) {
        waiter.header.raise(answer);
        self.duties.push(Duty::Notify(waiter));
    }

    /// Removes the task if it has not started, and asks it to stop if it has.
    pub(crate) fn abort(&mut self, task: &Header) {
        task.raise(Flag::CANCELLED);
        if let Some(slot) = self.line.find(Ticket::of(task)) {
            self.cancel(slot, TaskError::Aborted);
        }
    }

    /// Its caller gave up: removes the entry if it still waits for a permit.
    pub(crate) fn withdraw(&mut self, entry: &Header) {
        match self.line.find(Ticket::of(entry)) {
            Some(slot) if self.line.get(slot).is_waiting() => self.cancel(slot, TaskError::Aborted),
            None if entry.kind == Kind::Reservation && entry.has(Flag::ADMITTED) => {
                self.release_permit(Some(entry.id));
            }
            _ => {}
        }
    }

    pub(super) fn cancel(&mut self, slot: Slot, error: TaskError) {
        let task = self.line.remove(slot).task;
        self.counts.cancelled += u64::from(task.header.kind.has_closure());
        self.duties.push(Duty::Discard(task, error));
    }

    fn note_saturation(&mut self) {
        if !std::mem::replace(&mut self.saturated, true) {
            self.emit(Event::Saturated);
        }
    }

    pub(super) fn note_recovery(&mut self) {
        if self.saturated && self.line.waiting() == 0 && self.permits_in_use() <= self.permits / 2 {
            self.saturated = false;
            self.emit(Event::Recovered);
        }
    }
}
