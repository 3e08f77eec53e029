//! The contract of admission and order, written as simply as it can be.

use crate::config::{Config, WhenFull};
use crate::error::RefusalKind;
use crate::observe::State;
use crate::sched::Entry;
use crate::task::{Kind, TaskId};
use std::collections::VecDeque;

pub(super) struct Reference {
    pub(super) config: Config,
    pub(super) state: State,
    pub(super) queued: VecDeque<(TaskId, Kind)>,
    pub(super) waiting: VecDeque<(TaskId, Kind)>,
    pub(super) running: usize,
    pub(super) reserved: usize,
    pub(super) cancelled: u64,
    pub(super) rejected: u64,
    /// The waiters that should have been told that their wait is over.
    pub(super) answered: Vec<TaskId>,
    pub(super) displaced: Option<TaskId>,
}

impl Reference {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            state: State::Running,
            queued: VecDeque::new(),
            waiting: VecDeque::new(),
            running: 0,
            reserved: 0,
            cancelled: 0,
            rejected: 0,
            answered: Vec::new(),
            displaced: None,
        }
    }

    fn free(&self) -> isize {
        let permits = self.config.max_threads + self.config.queue_capacity;
        let reserved = if self.state == State::Running {
            self.reserved
        } else {
            0
        };
        permits as isize - (self.queued.len() + self.running + reserved) as isize
    }

    pub(super) fn call(&mut self, id: TaskId, kind: Kind, from_worker: bool) -> Entry {
        use Kind::*;
        self.reserved -= usize::from(kind == Permitted);
        let is_insider = from_worker || kind == Permitted;
        if self.state
            > if is_insider {
                State::Draining
            } else {
                State::Running
            }
        {
            self.rejected += u64::from(matches!(kind, Submit | TrySubmit));
            self.cancelled += u64::from(matches!(kind, Bounded | Blocking | Permitted | Adapted));
            return Entry::Refused(RefusalKind::Closed);
        }
        if kind == Permitted || self.free() > 0 {
            self.admit(id, kind);
            return Entry::Admitted;
        }
        let victim = self
            .queued
            .iter()
            .position(|it| matches!(it.1, Bounded | Submit | TrySubmit));
        let victim = victim.filter(|_| self.waiting.is_empty() && self.free() == 0);
        match (kind, self.config.when_full, victim) {
            (Bounded | Submit, WhenFull::DropOldest, Some(victim)) => {
                self.displaced = self.queued.remove(victim).map(|it| it.0);
                self.rejected += 1;
                self.admit(id, kind);
                Entry::Admitted
            }
            (TrySubmit, ..) | (Bounded | Submit, WhenFull::Reject | WhenFull::DropOldest, _) => {
                self.rejected += 1;
                Entry::Refused(RefusalKind::Full)
            }
            _ => {
                self.waiting.push_back((id, kind));
                Entry::Waiting
            }
        }
    }

    fn admit(&mut self, id: TaskId, kind: Kind) {
        match kind {
            Kind::Reservation => self.reserved += 1,
            Kind::Vacancy => {}
            _ => self.queued.push_back((id, kind)),
        }
    }

    pub(super) fn admit_waiters(&mut self) {
        while self.free() > 0 {
            let Some((id, kind)) = self.waiting.pop_front() else {
                return;
            };
            self.admit(id, kind);
            if matches!(kind, Kind::Submit | Kind::Reservation | Kind::Vacancy) {
                self.answered.push(id);
            }
        }
    }

    pub(super) fn is_waiting(&self, id: TaskId) -> bool {
        self.waiting.iter().any(|it| it.0 == id)
    }

    /// Takes an entry out of the line, and tells whether it was there.
    pub(super) fn cancel(&mut self, id: TaskId) -> bool {
        let found = self
            .queued
            .iter()
            .chain(&self.waiting)
            .find(|it| it.0 == id)
            .copied();
        self.queued.retain(|it| it.0 != id);
        self.waiting.retain(|it| it.0 != id);
        self.cancelled +=
            u64::from(found.is_some_and(|it| !matches!(it.1, Kind::Reservation | Kind::Vacancy)));
        self.admit_waiters();
        found.is_some()
    }

    pub(super) fn shutdown(&mut self) {
        if self.state == State::Running {
            self.state = State::Draining;
            let is_claim = |it: &(TaskId, Kind)| matches!(it.1, Kind::Reservation | Kind::Vacancy);
            self.answered
                .extend(self.waiting.iter().filter(|it| is_claim(it)).map(|it| it.0));
            self.waiting.retain(|it| !is_claim(it));
            self.admit_waiters();
        }
    }

    pub(super) fn shutdown_now(&mut self) -> Vec<TaskId> {
        self.state = self.state.max(State::Stopping);
        let mut unstarted: Vec<TaskId> = self.queued.drain(..).map(|it| it.0).collect();
        for (id, kind) in self.waiting.drain(..) {
            match kind {
                Kind::Submit => self.rejected += 1,
                Kind::Reservation | Kind::Vacancy => {}
                _ => unstarted.push(id),
            }
        }
        self.cancelled += unstarted.len() as u64;
        unstarted
    }
}
