//! Timers, changes of settings, and the way from `Running` to `Terminated`.
//!
//! | from | to | when |
//! |---|---|---|
//! | `Running` | `Draining` | `shutdown`, the token, or the drop of the last `Pool` |
//! | `Running`, `Draining` | `Stopping` | `shutdown_now` |
//! | `Draining`, `Stopping` | `Terminated` | the queue is empty and the last thread has gone |

use super::dispatch::Next;
use super::{Machine, Scheduler};
use crate::config::Config;
use crate::error::RefusalKind;
use crate::observe::{Ending, Event, State};
use crate::sched::effect::Effect;
use crate::sched::queue::Node;
use crate::sched::timers::Timer;
use crate::sched::watchdog::WatchdogReport;
use crate::sys::time::Instant;
use crate::task::{Flag, TaskRef};

/// Bounds the time under the lock when many deadlines pass together.
const EXPIRIES_PER_CHANGE: usize = 1024;

impl Scheduler {
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn state(&self) -> State {
        self.state
    }

    /// Takes a valid `config`. `settle` does the rest, as it does after any change.
    pub(crate) fn reconfigure(&mut self, config: Config) {
        if config == self.config {
            return;
        }
        if config.max_threads != self.config.max_threads {
            self.runtimes.disable();
        }
        self.config = config.clone();
        self.queue
            .reconfigure(&config, self.state == State::Running);
        self.set_cpus(self.limit.cpus());
        self.watchdog.note_change();
        self.emit(Event::Reconfigured(config));
    }

    pub(crate) fn set_cpus(&mut self, cpus: usize) {
        let core_threads = self.config.core_threads_given(cpus);
        self.limit.resize(cpus, core_threads);
        self.spawner.limit_prestart(core_threads);
    }

    /// For a forked child: a scheduler with this one's settings, state and reservations, and with
    /// none of its threads or tasks.
    pub(crate) fn for_forked_child(&self, machine: Machine) -> Self {
        let mut child = Self::new(self.config.clone(), machine);
        child.queue.inherit_reservations(&self.queue);
        if self.state != State::Running {
            child.close(self.state);
        }
        child
    }

    fn close(&mut self, state: State) {
        self.state = self.state.max(state);
        self.queue.reconfigure(&self.config, false);
        self.spawner.limit_prestart(0);
    }

    pub(crate) fn shutdown(&mut self) {
        if self.state != State::Running {
            return;
        }
        self.close(State::Draining);
        // A permit granted from now on could outlive the pool, and lose the closure given to it.
        for id in self.queue.select(|node| !node.header().kind.is_task()) {
            let claim = self.remove_unrun(id, Ending::ShutDown);
            self.answer(claim, Flag::REFUSED);
        }
    }

    /// Gives the unstarted tasks that no caller is waiting to take back, in call order.
    pub(crate) fn shutdown_now(&mut self) -> Vec<TaskRef> {
        self.shutdown();
        self.close(State::Stopping);
        let mut unstarted = Vec::with_capacity(self.queue.counts().len());
        for id in self.queue.select(|_| true) {
            let node = self.queue.node(id);
            match !node.has_permit() && node.header().kind.rules().awaits_admission {
                true => self.hand_back(id, RefusalKind::Closed),
                false => unstarted.push(self.remove_unrun(id, Ending::ShutDown)),
            }
        }
        // Priorities and backfill admit tasks out of call order.
        unstarted.sort_by_key(|task| task.header.joined);
        unstarted
    }

    pub(super) fn terminate_if_done(&mut self) {
        let is_closing = matches!(self.state, State::Draining | State::Stopping);
        if is_closing && self.queue.is_empty() && self.workers.is_empty() {
            self.state = State::Terminated;
            self.effects.push(Effect::Terminate);
        }
    }

    /// A timer has fired. Whatever is still to do sets it again, in `settle`.
    pub(crate) fn fire(&mut self, timer: Timer, now: Instant) -> Option<WatchdogReport> {
        self.timers.note_fired(timer);
        match timer {
            Timer::Reap => self.reap(now),
            Timer::Expire => self.expire_overdue(now),
            Timer::Watchdog => return Some(self.look(now)),
            Timer::Offers => self.offers.lapse(now),
            Timer::RetrySpawn => {}
        }
        None
    }

    /// The timed work that cannot wait for a timer thread. Tells whether there may be more.
    pub(crate) fn fire_without_timers(&mut self, now: Instant) -> bool {
        self.expire_overdue(now);
        self.offers.lapse(now);
        !self.queue.is_empty()
    }

    fn expire_overdue(&mut self, now: Instant) {
        for _ in 0..EXPIRIES_PER_CHANGE {
            let Some(id) = self.queue.pop_overdue(now) else {
                return;
            };
            self.expire(id, now);
        }
    }

    /// The watchdog's periodic look, which also does the upkeep that can wait for it.
    fn look(&mut self, now: Instant) -> WatchdogReport {
        let report = self
            .watchdog
            .look(self.activity(), self.running_tasks(now), now);
        self.runtimes.request_search();
        self.queue.trim();
        self.arrivals.trim();
        if self.watchdog.is_still() {
            self.end_standstill(now);
        }
        report
    }

    fn end_standstill(&mut self, now: Instant) {
        if self.workers.on_their_way() > 0 && !matches!(self.find_next(now), Next::Nothing) {
            // Whoever should be on the way is stuck in user code, such as a waker or a start hook.
            self.notify_or_spawn(now);
        } else if self.queue.counts().runnable + self.workers.running() == 0 {
            // Unused permits hold all the capacity. They may not hold up a runtime's drop as well.
            let is_closing = |node: &Node| {
                node.header()
                    .tracker
                    .is_some_and(|tracker| tracker.is_closing())
            };
            for id in self
                .queue
                .select(|node| !node.has_permit() && is_closing(node))
            {
                self.admit(id, true, now);
            }
        }
    }

    /// The workers of a standstill have been seen blocked. Tells whether to report that as a stall.
    pub(crate) fn confirm_stall(&mut self) -> bool {
        self.watchdog.confirm_stall()
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn has_been_used(&self) -> bool {
        self.counters.submitted() > 0
    }

    #[cfg(all(test, spawn_bounded_loom))]
    pub(crate) fn timer_due_at(&self, timer: Timer) -> Instant {
        self.timers.due_at(timer)
    }
}
