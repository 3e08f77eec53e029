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
use std::collections::BTreeSet;

#[derive(Default)]
pub(super) struct Loans {
    lenders: Vec<Lender>,
}

#[derive(Default)]
struct Lender {
    seat: SeatId,
    /// What its task has polled in vain. A combinator may not poll them again, so all are kept.
    awaited: BTreeSet<Ticket>,
    /// The task that has its place.
    loan: Option<Loan>,
    /// The reservation whose `Permit` is borrowed and still unused. It needs no place yet.
    lent_permit: Option<TaskId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Loan {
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

    fn lender_at(&mut self, seat: SeatId) -> Option<&mut Lender> {
        self.lenders.iter_mut().find(|lender| lender.seat == seat)
    }

    /// A task has ended: it lends no more, and returns what it borrowed.
    #[inline]
    pub(super) fn note_end(&mut self, seat: SeatId, task: TaskId) {
        self.lenders.retain_mut(|lender| {
            lender.loan.take_if(|loan| *loan == Loan::Running(task));
            lender.seat != seat
        });
    }

    /// A `Permit` is gone. If it was borrowed, the task that used it may borrow the place too.
    pub(super) fn redeem_permit(&mut self, claim_id: TaskId, user: Option<Ticket>) {
        for lender in &mut self.lenders {
            if lender.lent_permit.take_if(|id| *id == claim_id).is_some() {
                lender.awaited.extend(user);
            }
        }
    }
}

impl Scheduler {
    /// The task at `seat` is waiting for `entry`.
    pub(crate) fn begin_nested_wait(&mut self, seat: SeatId, entry: &Header) {
        if self.crew.work_at(seat).is_none() {
            return;
        }
        let ticket = Ticket::of(entry);
        match self.loans.lender_at(seat) {
            Some(lender) => drop(lender.awaited.insert(ticket)),
            None => self.loans.lenders.push(Lender {
                seat,
                awaited: [ticket].into(),
                ..Lender::default()
            }),
        }
    }

    /// It has given that up. A borrower that has started keeps the loan until it ends.
    pub(crate) fn end_nested_wait(&mut self, seat: SeatId, entry: &Header) {
        if let Some(lender) = self.loans.lender_at(seat) {
            let ticket = Ticket::of(entry);
            lender.awaited.remove(&ticket);
            lender.loan.take_if(|loan| *loan == Loan::Queued(ticket));
        }
    }

    /// `task` was just offered with the permit that `claim_id` was granted.
    pub(crate) fn pass_loan(&mut self, claim_id: TaskId, task: &Header) {
        self.loans.redeem_permit(claim_id, Some(Ticket::of(task)));
    }

    #[inline]
    pub(super) fn grant_loans(&mut self, now: Nanos) {
        if self.loans.is_empty() {
            return;
        }
        let has_free_thread = self.crew.size() > self.crew.running || self.may_grow();
        let has_spare = self.has_place() && has_free_thread;
        let mut lenders = std::mem::take(&mut self.loans.lenders);
        lenders.retain_mut(|lender| {
            self.grant_loan(lender, has_spare, now);
            lender.loan.is_some() || lender.lent_permit.is_some() || !lender.awaited.is_empty()
        });
        self.loans.lenders = lenders;
    }

    fn grant_loan(&mut self, lender: &mut Lender, has_spare_thread: bool, now: Nanos) {
        lender.loan.take_if(
            |loan| matches!(*loan, Loan::Queued(ticket) if self.line.find(ticket).is_none()),
        );
        while lender.loan.is_none() {
            let kind_of =
                |ticket: Ticket| Some(self.line.get(self.line.find(ticket)?).task.header.kind);
            let is_eligible = |&ticket: &Ticket| {
                lender.lent_permit.is_none() || kind_of(ticket) != Some(Kind::Reservation)
            };
            let Some(ticket) = lender.awaited.iter().copied().find(is_eligible) else {
                return;
            };
            if kind_of(ticket) == Some(Kind::Reservation) {
                lender.lent_permit = Some(ticket.id);
            }
            let borrower = match self.line.find(ticket) {
                Some(slot) if self.line.get(slot).is_waiting() => self.admit(slot, now),
                Some(_) if has_spare_thread => return,
                queued_or_gone => queued_or_gone,
            };
            lender.awaited.remove(&ticket);
            lender.loan =
                borrower.map(|slot| Loan::Queued(Ticket::of(&self.line.get(slot).task.header)));
        }
    }

    /// A queued task that has borrowed a place. The caller must start it.
    pub(super) fn next_borrower(&mut self, now: Nanos) -> Option<Slot> {
        for index in 0..self.loans.lenders.len() {
            let Some(Loan::Queued(ticket)) = self.loans.lenders[index].loan else {
                continue;
            };
            match self.line.find(ticket) {
                Some(slot) if now < self.line.get(slot).task.header.start_by() => {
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
