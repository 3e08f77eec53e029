//! Reconfiguration, and the way from `Running` to `Terminated`.
//!
//! | from | to | when |
//! |---|---|---|
//! | `Running` | `Draining` | `shutdown`, the token, or the drop of the last `Pool` |
//! | `Running`, `Draining` | `Stopping` | `shutdown_now` |
//! | `Draining`, `Stopping` | `Terminated` | the line is empty and the last thread has gone |

use super::{Duty, Scheduler};
use crate::config::Config;
use crate::observe::{Event, State};
use crate::task::{Flag, Kind, TaskRef};
use std::sync::atomic::Ordering::Release;

impl Scheduler {
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn state(&self) -> State {
        self.state
    }

    /// Takes a valid `config`. `settle` does the rest, as it does after any change.
    pub(crate) fn reconfigure(&mut self, config: Config) {
        if config != self.config {
            self.permits = config.permits();
            self.core = config.core_threads_given(self.governor.cpus);
            self.prestart = self.prestart.min(self.core);
            self.config = config.clone();
            self.emit(Event::Reconfigured(config));
        }
    }

    pub(crate) fn shutdown(&mut self) {
        if self.state != State::Running {
            return;
        }
        self.state = State::Draining;
        self.prestart = 0;
        // A permit granted from now on could outlive the pool, and lose the closure given to it.
        let is_claim = |&slot: &_| !self.line.get(slot).task.header.kind.has_closure();
        let claims: Vec<_> = self.line.waiting_slots().filter(is_claim).collect();
        for slot in claims {
            let claim = self.line.remove(slot).task;
            self.answer(claim, Flag::REFUSED);
        }
    }

    /// Gives the unstarted tasks that no caller is waiting to take back, in call order.
    pub(crate) fn shutdown_now(&mut self) -> Vec<TaskRef> {
        self.state = self.state.max(State::Stopping);
        self.prestart = 0;
        for (_, seat) in &self.crew.seats {
            seat.thread.halt.store(true, Release);
        }
        let mut unstarted = Vec::with_capacity(self.line.len());
        while let Some(slot) = self.line.first() {
            let place = self.line.remove(slot);
            let kind = place.task.header.kind;
            if place.is_waiting() && kind.awaits_admission() {
                self.counts.rejected += u64::from(kind == Kind::Submit);
                self.duties.push(Duty::HandBack(place.task));
            } else {
                self.counts.cancelled += 1;
                unstarted.push(place.task);
            }
        }
        unstarted
    }

    pub(super) fn terminate_if_done(&mut self) {
        let is_closing = matches!(self.state, State::Draining | State::Stopping);
        if is_closing && self.line.is_empty() && self.crew.seats.is_empty() {
            self.state = State::Terminated;
            self.duties.push(Duty::Terminate);
        }
    }
}
