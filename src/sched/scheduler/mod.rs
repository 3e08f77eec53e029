//! The order in which the scheduler's parts are asked, with a file for each kind of event.
//!
//! A *change* drains the inject queue, does one thing, and publishes new credits. Only a worker that
//! goes straight from one task to the next may do less. Every change ends in
//! [`Scheduler::settle`], which restores these invariants:
//!
//! 1. No waiter could be admitted.
//! 2. While a task could start, a worker without a task is on its way, or a new thread is due. While
//!    the head is held, such a worker is on its way or is the standby.
//! 3. Everything that must happen at a time has a timer that is no later.
//! 4. Arrivals stay out of the queue only behind a held head of their own site, or while short tasks
//!    keep starting and a worker without a task is due soon.

mod calls;
mod dispatch;
mod intake;
mod lifecycle;
mod nested;
mod report;
mod visits;

pub(crate) use calls::{Admission, Caller};
pub(crate) use dispatch::is_final_refusal;
pub(crate) use visits::{Action, Ended, Job};

use super::arrivals::Arrivals;
use super::clock_holds::ReleasedClocks;
use super::counters::Counters;
use super::credits::Credits;
use super::effect::{Effect, Effects};
use super::idle::IdlePolicy;
use super::limit::ConcurrencyLimit;
use super::loans::{Loans, Runtimes};
use super::offers::Offers;
use super::queue::Queue;
use super::timers::{Timer, Timers};
use super::tuning::{PATIENCE, STANDBY_PERIOD, WAKE_LATENCY};
use super::watchdog::{Activity, Thresholds, Watchdog};
use super::workers::Workers;
use crate::config::{Config, WhenFull};
use crate::observe::{Event, State};
use crate::sys::cpu_clock::CpuClocks;
use crate::sys::time::{Instant, Nanos, nanos};

/// What a scheduler is told when its pool is built.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    pub(crate) cpus: usize,
    pub(crate) clocks: CpuClocks,
    pub(crate) thresholds: Thresholds,
    /// It is the default pool and `max_threads` was left unset, so it stands in for the separate
    /// pools that tokio gives each runtime.
    pub(crate) replaces_tokios_pools: bool,
}

/// Laid out in order, so that what every task writes shares few cache lines.
#[repr(C)]
pub(crate) struct Scheduler {
    arrivals: Arrivals,
    idle: IdlePolicy,
    workers: Workers,
    limit: ConcurrencyLimit,
    queue: Queue,
    counters: Counters,
    effects: Effects,
    state: State,
    /// Between the `Saturated` and `Recovered` events.
    is_saturated: bool,
    /// The last search for a task to start found the head held by the concurrency limit.
    is_head_held: bool,
    /// The published credits let calls into the inject queue as waiters.
    injected_calls_wait: bool,
    config: Config,
    loans: Loans,
    runtimes: Runtimes,
    offers: Offers,
    released_clocks: ReleasedClocks,
    timers: Timers,
    watchdog: Watchdog,
    spawner: dispatch::Spawner,
}

impl Scheduler {
    pub(crate) fn new(config: Config, machine: Machine) -> Self {
        let Machine { cpus, clocks, .. } = machine;
        Self {
            arrivals: Arrivals::default(),
            idle: IdlePolicy::new(),
            workers: Workers::default(),
            limit: ConcurrencyLimit::new(cpus, config.core_threads_given(cpus), clocks),
            queue: Queue::new(&config),
            counters: Counters::default(),
            effects: Effects::new(),
            state: State::Running,
            is_saturated: false,
            is_head_held: false,
            injected_calls_wait: false,
            config,
            loans: Loans::default(),
            runtimes: Runtimes::new(machine.replaces_tokios_pools),
            offers: Offers::default(),
            released_clocks: ReleasedClocks::default(),
            timers: Timers::default(),
            watchdog: Watchdog::new(machine.thresholds),
            spawner: dispatch::Spawner::default(),
        }
    }

    /// Restores the invariants after any change.
    pub(crate) fn settle(&mut self, now: Instant) {
        if !self.arrivals_may_stay(now) {
            self.enqueue_needed_arrivals(now);
        }
        self.admit_waiters(now);
        self.lend(now);
        self.dismiss_surplus();
        self.dispatch(now);
        self.update_clock_holds();
        if self.has_recovered() {
            self.is_saturated = false;
            self.emit(Event::Recovered);
        }
        for (timer, at) in self.timers_needed(now) {
            self.timers.set(timer, at, &mut self.effects);
        }
        self.terminate_if_done();
    }

    /// Whether `settle` may be skipped after a worker has gone from one task straight to the next.
    /// That step admits waiters itself, and leaves every other worker as it was.
    #[inline]
    pub(crate) fn is_settled(&mut self, now: Instant) -> bool {
        let was_head_held = self.is_head_held;
        let is_settled = self.idle.tasks_are_short()
            && self.arrivals_may_stay(now)
            && self.loans.is_empty()
            && self.offers.len() == 0
            && !self.runtimes.is_search_due()
            && !self.has_surplus()
            && !self.spawner.is_prestarting()
            && !self.has_recovered()
            && (self.has_waiters() || !self.injected_calls_wait)
            && self.queue.earliest_deadline() >= self.timers.due_at(Timer::Expire)
            && self.timers.due_at(Timer::Watchdog) <= now + PATIENCE
            && (self.queue.is_empty() || !self.needs_worker(now))
            && !self.may_admit_more(was_head_held);
        if cfg!(debug_assertions) && is_settled {
            let before = self.effects.len();
            self.settle(now);
            assert_eq!(
                self.effects.len(),
                before,
                "the fast path has drifted from `settle`"
            );
        }
        is_settled
    }

    /// Whether a waiter that a free permit was kept from may have it now. Its forecast changes with
    /// every start, and it may pass only a head that is known to be held.
    #[inline]
    fn may_admit_more(&self, was_head_held: bool) -> bool {
        self.queue.counts().waiting > 0
            && (self.is_head_held != was_head_held || self.queue.has_postponed())
            && self.queue.free().permits > 0
    }

    #[inline]
    pub(crate) fn take_effects(&mut self) -> Option<Effects> {
        (!self.effects.is_empty()).then(|| std::mem::take(&mut self.effects))
    }

    fn emit(&mut self, event: Event) {
        self.effects.push(Effect::Emit(Box::new(event)));
    }

    #[inline]
    fn has_waiters(&self) -> bool {
        self.queue.counts().waiting + self.arrivals.waiting() > 0
    }

    #[inline]
    fn has_recovered(&self) -> bool {
        self.is_saturated
            && !self.has_waiters()
            && self.queue.in_use().permits <= self.queue.limit().permits / 2
            && self.queue.in_use().bytes <= self.queue.limit().bytes / 2
            // Under `max_wait` the pool is full long before its permits run out.
            && (self.config.max_wait.is_none() || self.queue.is_empty())
    }

    fn timers_needed(&self, now: Instant) -> [(Timer, Instant); 4] {
        let watchdog = match self.timers.due_at(Timer::Watchdog) {
            soon if soon <= now + PATIENCE => soon,
            _ => self.watchdog.next_look(self.activity(), now),
        };
        [
            (Timer::Reap, self.next_reaping()),
            (Timer::Expire, self.queue.earliest_deadline()),
            (Timer::Offers, self.offers.next_lapse()),
            (Timer::Watchdog, watchdog),
        ]
    }

    fn activity(&self) -> Activity {
        Activity {
            running: self.workers.running(),
            ended: self.counters.ended(),
            submitted: self.counters.submitted(),
            queued: self.queue.counts().len(),
            permits: self.queue.in_use().permits,
            abandoned: self.queue.abandoned(),
            threads: self.workers.shown(),
        }
    }

    fn update_clock_holds(&mut self) {
        let counts = self.queue.counts();
        let only_permits_hold_the_pool =
            counts.runnable + self.workers.running() == 0 && counts.len() > counts.claims;
        match (only_permits_hold_the_pool, self.released_clocks.is_empty()) {
            (true, true) => {
                for (_, node) in self
                    .queue
                    .nodes()
                    .filter(|(_, node)| node.header().kind.is_task())
                {
                    self.released_clocks
                        .release(node.header(), &mut self.effects);
                }
            }
            (false, false) => self.released_clocks.hold_all(&mut self.effects),
            _ => {}
        }
    }

    /// What callers may do by themselves until the next change. Only while no waiter could be admitted.
    pub(crate) fn credits(&mut self, now: Instant) -> Credits {
        let (free, limit) = (self.queue.free(), self.queue.limit());
        let has_waiters = self.has_waiters();
        let max_wait = self.config.max_wait.map(nanos);
        let is_open = self.state == State::Running;
        // Otherwise nobody would notice a stuck worker or a stall, or publish a reservation.
        let is_watched = self.timers.due_at(Timer::Watchdog) <= now + PATIENCE;
        let mut permits = if is_open && is_watched && !has_waiters && self.offers.len() == 0 {
            free.permits
        } else {
            0
        };
        if let Some(max_wait) = max_wait.filter(|_| permits > 0) {
            permits = permits.min(self.calls_sure_to_start_within(max_wait, now));
        }
        let permits = u32::try_from(permits).unwrap_or(u32::MAX);
        let first_half = (limit.permits / 2).saturating_sub(self.queue.in_use().permits);
        let only_runtime = self.runtimes.only().filter(|_| !self.has_free_slot());
        let has_spare_cpu = self.limit.cpus() > 1 && !self.limit.is_full_of_long();
        self.injected_calls_wait =
            has_waiters && self.config.when_full == WhenFull::Wait && max_wait.is_none();
        Credits {
            attended_until: if is_open && is_watched {
                self.attended_until(now)
            } else {
                Instant::LONG_AGO
            },
            estimate: self.idle.estimate(self.queue_length(), has_spare_cpu, now),
            permits,
            renew_below: permits / 2,
            may_wait: self.injected_calls_wait,
            is_plain: self.queue.is_plain(),
            has_waiters,
            is_restricted: max_wait.is_some() || only_runtime.is_some(),
            max_wait,
            expiry_timer: self.timers.due_at(Timer::Expire),
            only_runtime,
            free_bytes: free.bytes.try_into().unwrap_or(usize::MAX),
            max_bytes: self.config.max_bytes,
            permits_kept_from_keys: permits
                .saturating_sub(first_half.try_into().unwrap_or(u32::MAX)),
            has_shares: self.config.tenant_share < 1.0,
        }
    }

    /// Until when a worker is sure to drain the inject queue without being told to.
    fn attended_until(&self, now: Instant) -> Instant {
        if self.workers.searching() > 0 || !(self.has_free_slot() || self.runtimes.are_several()) {
            Instant::NEVER
        } else if self.idle.is_brisk(now)
            && self.limit.is_full_of_light()
            && self.standby_is_due_soon(now)
        {
            now + 2 * WAKE_LATENCY
        } else {
            Instant::LONG_AGO
        }
    }

    /// Whether a worker without a task will ask for its next action within `STANDBY_PERIOD`.
    #[inline]
    pub(crate) fn standby_is_due_soon(&self, now: Instant) -> bool {
        self.workers.next_visit(now) <= now + STANDBY_PERIOD
    }

    /// How many more calls would start in time, even if each were as long as the longest site's
    /// tasks and they ran one at a time.
    fn calls_sure_to_start_within(&self, max_wait: Nanos, now: Instant) -> usize {
        let longest = self.limit.longest_cost().max(WAKE_LATENCY);
        let backlog = self
            .queue
            .total_delay(|site| self.limit.servers(site, self.thread_slots(), now));
        (max_wait.saturating_sub(backlog as Nanos) / longest).saturating_sub(1) as usize
    }

    /// Checks every part's sums against what they add up.
    #[cfg(test)]
    pub(crate) fn assert_consistent(&self) {
        self.workers.assert_consistent();
        self.limit.assert_consistent();
        let holders =
            self.queue.counts().queued + self.arrivals.admitted() + self.workers.running();
        let reserved = if self.state == State::Running {
            self.queue.reserved()
        } else {
            0
        };
        assert_eq!(self.queue.in_use().permits, holders + reserved);
    }
}
