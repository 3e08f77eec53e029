//! Nested waits. A worker that waits for an entry of its own pool lends it its permit and its
//! place, when the pool has none to spare. This is the one exception to call order.
//!
//! A lent permit needs no account of its own: the borrower is admitted above the limit, and nobody
//! else is admitted until use is under the limit again.

use super::Scheduler;
use super::crew::SeatId;
use super::line::{Slot, Ticket};
use crate::clock::Nanos;
use crate::error::TaskError;
use crate::task::{Header, Kind, TaskId};
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Loans {
    lenders: Vec<Lender>,
}

struct Lender {
    seat: SeatId,
    /// What its task has polled in vain. A combinator may not poll them again, so all are kept.
    awaited: VecDeque<Ticket>,
    loan: Option<Loan>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Loan {
    /// A `Permit` holds it, granted to the reservation with this id.
    Reserved(TaskId),
    Queued(Ticket),
    Running(TaskId),
}

impl Loans {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lenders.is_empty()
    }

    #[inline]
    fn count(&self, is_counted: impl Fn(Loan) -> bool) -> usize {
        let loans = self.lenders.iter().filter_map(|lender| lender.loan);
        loans.filter(|&loan| is_counted(loan)).count()
    }

    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.count(|loan| matches!(loan, Loan::Queued(_)))
    }

    #[inline]
    pub(super) fn running(&self) -> usize {
        self.count(|loan| matches!(loan, Loan::Running(_)))
    }

    fn replace(&mut self, old: Loan, new: Option<Loan>) {
        if let Some(lender) = self
            .lenders
            .iter_mut()
            .find(|lender| lender.loan == Some(old))
        {
            lender.loan = new;
        }
    }

    /// A task has ended: it lends no more, and returns what it borrowed.
    #[inline]
    pub(super) fn note_end(&mut self, seat: SeatId, task: TaskId) {
        if !self.is_empty() {
            self.lenders.retain(|lender| lender.seat != seat);
            self.replace(Loan::Running(task), None);
        }
    }

    /// If the permit was borrowed, passes the loan to the task that uses it, or returns it.
    pub(super) fn redeem_permit(&mut self, claim_id: Option<TaskId>, user: Option<Ticket>) {
        if let Some(id) = claim_id {
            self.replace(Loan::Reserved(id), user.map(Loan::Queued));
        }
    }
}

impl Scheduler {
    /// The task at `seat` is waiting for `entry`.
    pub(crate) fn note_nested_wait(&mut self, seat: SeatId, entry: &Header) {
        let ticket = Ticket::of(entry);
        if self.line.find(ticket).is_none() || self.crew.work_at(seat).is_none() {
            return;
        }
        let lenders = &mut self.loans.lenders;
        match lenders.iter_mut().find(|lender| lender.seat == seat) {
            Some(lender) => lender.awaited.push_back(ticket),
            None => lenders.push(Lender {
                seat,
                awaited: VecDeque::from([ticket]),
                loan: None,
            }),
        }
    }

    /// `task` was just offered with the permit that `claim_id` was granted.
    pub(crate) fn pass_loan(&mut self, claim_id: TaskId, task: &Header) {
        self.loans
            .redeem_permit(Some(claim_id), Some(Ticket::of(task)));
    }

    #[inline]
    pub(super) fn grant_loans(&mut self, now: Nanos) {
        if self.loans.is_empty() {
            return;
        }
        let crew = &self.crew;
        let has_free_thread = crew.size() > crew.running || self.may_grow();
        let has_spare = self.has_place() && has_free_thread;
        for index in 0..self.loans.lenders.len() {
            self.grant_loan(index, has_spare, now);
        }
        let is_done = |lender: &Lender| lender.loan.is_none() && lender.awaited.is_empty();
        self.loans.lenders.retain(|lender| !is_done(lender));
    }

    fn grant_loan(&mut self, index: usize, has_spare_thread: bool, now: Nanos) {
        loop {
            let lender = &mut self.loans.lenders[index];
            let is_gone = |ticket: Ticket| self.line.find(ticket).is_none();
            lender
                .loan
                .take_if(|loan| matches!(*loan, Loan::Queued(ticket) if is_gone(ticket)));
            let (None, Some(&ticket)) = (lender.loan, lender.awaited.front()) else {
                return;
            };
            let Some(slot) = self.line.find(ticket) else {
                lender.awaited.pop_front();
                continue;
            };
            let place = self.line.get(slot);
            let kind = place.task.header().kind;
            let slot = match place.is_waiting() {
                true => self.admit(slot, now),
                false if has_spare_thread => return,
                false => Some(slot),
            };
            let lender = &mut self.loans.lenders[index];
            lender.awaited.pop_front();
            lender.loan = match slot {
                Some(slot) => Some(Loan::Queued(Ticket::of(self.line.get(slot).task.header()))),
                None => (kind == Kind::Reservation).then_some(Loan::Reserved(ticket.id)),
            };
        }
    }

    /// A queued task that has borrowed a place. The caller must start it.
    pub(super) fn next_borrower(&mut self, now: Nanos) -> Option<Slot> {
        for index in 0..self.loans.lenders.len() {
            let Some(Loan::Queued(ticket)) = self.loans.lenders[index].loan else {
                continue;
            };
            match self.line.find(ticket) {
                Some(slot) if now < self.line.get(slot).task.header().start_by() => {
                    self.loans.lenders[index].loan = Some(Loan::Running(ticket.id));
                    return Some(slot);
                }
                Some(slot) => self.cancel(slot, TaskError::Expired),
                None => {}
            }
        }
        None
    }
}
