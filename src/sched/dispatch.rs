//! Waking, creating and retiring workers.
//!
//! The rule that `dispatch` keeps: while a queued task has a place to run, some worker without a
//! task is on its way to the line or napping on a timer, or a new attempt at a thread is due.

use super::crew::{Role, SeatId, WorkerThread};
use super::{Chore, Duty, Scheduler};
use crate::clock::{self, NEVER, Nanos};
use crate::config::Growth;
use crate::error::TaskError;
use crate::observe::{Event, State};
use crate::runtime::Retirement;
use std::io;
use std::sync::Arc;

/// Each new thread launches the next ones, so no caller pays for more than this many.
const LAUNCHES_PER_CALL: usize = 2;
const PRESTARTS_PER_CALL: usize = 1024;

impl Scheduler {
    /// Whether `max_threads` lets another task start. A borrowed place is its lender's.
    #[inline]
    pub(super) fn has_place(&self) -> bool {
        self.crew.running - self.loans.running() < self.config.max_threads
    }

    /// Whether a worker that is not yet serving the line should start to.
    #[inline]
    pub(super) fn should_join(&self, now: Nanos) -> bool {
        let is_served = self.config.growth == Growth::Adaptive
            && self
                .pace
                .is_served_by(self.crew.computing().min(self.governor.cpus), now);
        !is_served && self.room(now) > 0
    }

    pub(super) fn dispatch(&mut self, now: Nanos) {
        for _ in self.crew.size()..self.prestart.min(self.crew.size() + PRESTARTS_PER_CALL) {
            self.launch(now);
        }
        let queued = self.line.queued();
        if queued == 0 {
            return;
        }
        for _ in self.crew.on_their_way()..self.loans.queued() {
            if !self.wake_one(now) {
                self.launch(now);
            }
        }
        if !self.has_place() {
            return;
        }
        if !self.should_join(now) {
            // A thread can be slow to start, so it will do only if there is no other.
            let is_coming = self.crew.starting > 0 && self.crew.idle.is_empty();
            if self.crew.standby.is_none() && self.crew.searching == 0 && !is_coming {
                self.summon(now);
            }
            return;
        }
        // Whoever takes a task dispatches again, so waking half at a time is enough. Meanwhile a
        // worker that finishes takes the next task, which saves a wake-up altogether.
        let wanted = queued.min(self.room(now));
        let at_once = wanted.min(wanted.max(self.governor.cpus).div_ceil(2));
        for _ in 0..LAUNCHES_PER_CALL {
            let is_enough = self.crew.searching >= at_once
                || (self.crew.idle.is_empty()
                    && self.crew.standby.is_none()
                    && self.crew.on_their_way() >= wanted);
            if is_enough || !self.summon(now) {
                return;
            }
        }
    }

    pub(super) fn summon(&mut self, now: Nanos) -> bool {
        self.wake_one(now) || (self.may_grow() && self.launch(now))
    }

    fn wake_one(&mut self, now: Nanos) -> bool {
        let newest_idle = self.crew.idle.pop_back().map(|(seat, since)| {
            self.pace.note_sleep(now.saturating_sub(since), now);
            seat
        });
        let seat = newest_idle.or(self.crew.standby);
        seat.inspect(|&seat| self.rouse(seat, Role::Searching))
            .is_some()
    }

    fn rouse(&mut self, seat: SeatId, role: Role) {
        self.crew.assign(seat, role);
        self.duties.push(Duty::Unpark(self.worker_thread(seat)));
    }

    pub(crate) fn worker_thread(&self, seat: SeatId) -> Arc<WorkerThread> {
        Arc::clone(&self.crew.seats[seat].thread)
    }

    pub(super) fn may_grow(&self) -> bool {
        let size = self.crew.size();
        let unserved = self.line.queued().saturating_sub(self.crew.on_their_way());
        size < self.thread_limit()
            && match self.config.growth {
                Growth::Threshold(share) if size - self.loans.running() >= self.core.max(1) => {
                    unserved as f64 > share * self.config.queue_capacity as f64
                }
                _ => true,
            }
    }

    fn thread_limit(&self) -> usize {
        let borrowed = self.loans.queued() + self.loans.running();
        self.config.max_threads.saturating_add(borrowed)
    }

    fn launch(&mut self, now: Nanos) -> bool {
        let allowed = self.launch_backoff.allows(now);
        if allowed {
            let seat = self.crew.add_seat();
            self.duties.push(Duty::Launch(seat));
        } else {
            self.set_alarm(Chore::Relaunch, self.launch_backoff.retry_at());
        }
        allowed
    }

    pub(crate) fn prestart(&mut self) {
        self.prestart = self.core;
        self.is_prestarted = true;
    }

    /// Has a worker exit at its next visit, and wakes it for that.
    pub(crate) fn retire(&mut self, seat: SeatId, when: Retirement) {
        let worker = &mut self.crew.seats[seat];
        worker.retirement = worker.retirement.max(Some(when));
        if matches!(worker.role, Role::Idle | Role::Standby) {
            self.crew.idle.retain(|&(idle, _)| idle != seat);
            self.rouse(seat, Role::Searching);
        }
    }

    /// Whether a searching worker is to exit now. A prestarted pool replaces it, unless the
    /// replacement would inherit its low priority.
    pub(super) fn take_retirement(&mut self, seat: SeatId) -> bool {
        match self.crew.seats[seat].retirement {
            Some(Retirement::WhenIdle) if !self.has_queued() => self.prestart = 0,
            Some(Retirement::Now) if self.is_prestarted && self.state == State::Running => {
                self.prestart = self.prestart.max(self.crew.size().min(self.core));
            }
            Some(Retirement::Now) => {}
            _ => return false,
        }
        self.crew.assign(seat, Role::Leaving);
        true
    }

    /// A new thread has reached the scheduler.
    pub(super) fn note_arrival(&mut self) {
        self.launch_backoff = clock::Backoff::default();
        let threads = self.crew.size() - self.crew.starting;
        self.crew.peak = self.crew.peak.max(threads);
        if threads >= self.prestart {
            self.prestart = 0;
        }
        self.emit(Event::Grown { threads });
    }

    /// The seat's thread never came. The line stays as it is, unless no thread ever can come.
    pub(crate) fn launch_failed(&mut self, seat: SeatId, error: io::Error, now: Nanos) {
        self.crew.remove_seat(seat);
        self.launch_backoff.failed(now);
        let is_final = matches!(
            error.kind(),
            io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
        );
        if is_final && self.crew.size() == 0 {
            self.prestart = 0;
            let message = format!("the pool cannot create a worker thread: {error}");
            while let Some(slot) = self.line.first().filter(|_| self.line.queued() > 0) {
                self.cancel(slot, TaskError::panicked(Box::new(message.clone())));
            }
        }
        self.emit(Event::ThreadRefused(Arc::new(error)));
    }

    /// Whether a worker with nothing to do should exit instead of sleeping.
    pub(super) fn has_surplus(&self) -> bool {
        self.crew.size() > self.thread_limit()
            || (self.state != State::Running && self.line.is_empty())
    }

    pub(super) fn dismiss_surplus(&mut self) {
        while self.has_surplus() {
            let coldest = self.crew.idle.pop_front().map(|(seat, _)| seat);
            // The standby decides for itself, since it may have wake-ups to deliver.
            match (coldest, self.crew.standby) {
                (Some(seat), _) => self.rouse(seat, Role::Leaving),
                (None, Some(seat)) => self.rouse(seat, Role::Searching),
                (None, None) => return,
            }
        }
    }

    /// The seat's thread has run its last user code.
    pub(crate) fn vacate(&mut self, seat: SeatId) {
        self.crew.remove_seat(seat);
        let threads = self.crew.seats.len() - self.crew.starting;
        self.emit(Event::Shrunk { threads });
    }

    /// When the coldest worker's time is up, if the pool may shrink.
    pub(super) fn next_reaping(&self) -> Nanos {
        let floor = if self.config.core_timeout {
            0
        } else {
            self.core
        };
        match self.crew.idle.front() {
            Some((_, since)) if self.crew.size() - self.crew.starting > floor => {
                since.saturating_add(clock::nanos(self.config.keep_alive))
            }
            _ => NEVER,
        }
    }

    pub(super) fn reap(&mut self, now: Nanos) {
        while self.next_reaping() <= now {
            if let Some((seat, _)) = self.crew.idle.pop_front() {
                self.rouse(seat, Role::Leaving);
            }
        }
    }
}
