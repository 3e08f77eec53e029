//! The start deadlines of the tasks in line.
//!
//! Nearly all tasks start in time, so they get no timer of their own and nothing to cancel. Only
//! the earliest deadline has an alarm, and records of tasks that have left are dropped in bulk.

use super::Scheduler;
use super::line::{Line, Slot, Ticket};
use crate::clock::{NEVER, Nanos};
use crate::error::TaskError;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Bounds the time under the lock when many deadlines pass together.
const EXPIRIES_PER_ROUND: usize = 1024;

#[derive(Default)]
pub(super) struct Deadlines(BinaryHeap<Reverse<(Nanos, Ticket)>>);

impl Deadlines {
    #[inline]
    pub(super) fn track(&mut self, start_by: Nanos, slot: Slot, line: &Line) {
        if start_by == NEVER {
            return;
        }
        if self.0.len() > 2 * line.len() + 64 {
            self.forget_departed(line);
        }
        let ticket = Ticket::of(&line.get(slot).task.header);
        self.0.push(Reverse((start_by, ticket)));
    }

    fn forget_departed(&mut self, line: &Line) {
        self.0
            .retain(|&Reverse((_, ticket))| line.find(ticket).is_some());
    }

    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn earliest(&self) -> Nanos {
        self.0.peek().map_or(NEVER, |&Reverse((at, _))| at)
    }
}

impl Scheduler {
    pub(super) fn expire(&mut self, now: Nanos) {
        for _ in 0..EXPIRIES_PER_ROUND {
            let Some(&Reverse((at, ticket))) = self.deadlines.0.peek() else {
                return;
            };
            match self.line.find(ticket) {
                Some(_) if at > now => return,
                Some(slot) => self.cancel(slot, TaskError::Expired),
                None => {}
            }
            self.deadlines.0.pop();
        }
    }
}
