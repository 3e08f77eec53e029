//! The scheduler: every decision about whom to admit, wake, create or retire.
//!
//! It is a plain state machine. Methods take the time as an argument, and anything that involves
//! a thread or user code is left as a [`Duty`] for the caller to do after unlocking.
//! `docs/design.md` gives the protocol and the reason why no wake-up is lost.

mod admission;
mod crew;
mod deadlines;
mod dispatch;
mod duty;
mod governor;
mod inbox;
mod lifecycle;
mod line;
mod loans;
mod pace;
mod report;
#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests;
mod visit;
mod wakes;
mod watch;

pub(crate) use admission::Entry;
pub(crate) use crew::{SeatId, WorkerThread};
pub(crate) use duty::{Chore, Duties, Duty};
pub(crate) use governor::Survey;
pub(crate) use inbox::Inbox;
pub(crate) use pace::{Forecast, LONGEST_SPIN};
pub(crate) use report::Sighting;
pub(crate) use visit::{Ended, Job, Next, Reported};
pub(crate) use wakes::Wakes;
pub(crate) use watch::{Patience, Suspects};

use crate::clock::{Backoff, NEVER, Nanos};
use crate::config::Config;
use crate::observe::State;
use crate::sync::Ordering::Relaxed;
use crate::task::TaskRef;

/// Laid out in order, as are its first fields, so that what every task writes shares few cache lines.
#[repr(C)]
pub(crate) struct Scheduler {
    line: line::Line,
    pace: pace::Pace,
    held: Wakes,
    counts: report::Counts,
    crew: crew::Crew,
    /// Permits held by a `Permit`. With the queued and running tasks, these are all that are in use.
    reserved: usize,
    /// `config.permits()` and the effective core size, kept at hand.
    permits: usize,
    core: usize,
    state: State,
    /// Between the `Saturated` and `Recovered` events.
    saturated: bool,
    /// What is in the inbox was let in without a permit.
    inbox_waits: bool,
    /// When the standby's nap ends.
    standby_returns: Nanos,
    governor: governor::Governor,
    loans: loans::Loans,
    duties: Duties,
    config: Config,
    deadlines: deadlines::Deadlines,
    watch: watch::Watch,
    /// When housekeeping will next do each chore.
    alarms: [Nanos; Chore::ALL.len()],
    /// Threads to have even without work, until they have all come up.
    prestart: usize,
    is_prestarted: bool,
    launch_backoff: Backoff,
    /// Swapped with the inbox's buffer, so that neither allocates.
    batch: Vec<TaskRef>,
}

impl Scheduler {
    pub(crate) fn new(config: Config, cpus: usize, patience: Patience) -> Self {
        Self {
            line: line::Line::default(),
            reserved: 0,
            permits: config.permits(),
            core: config.core_threads_given(cpus),
            state: State::Running,
            saturated: false,
            inbox_waits: false,
            counts: report::Counts::default(),
            pace: pace::Pace::new(cpus),
            held: Wakes::default(),
            standby_returns: 0,
            crew: crew::Crew::default(),
            governor: governor::Governor::new(cpus),
            loans: loans::Loans::default(),
            duties: Duties::new(),
            config,
            deadlines: deadlines::Deadlines::default(),
            watch: watch::Watch::new(patience),
            alarms: [NEVER; Chore::ALL.len()],
            prestart: 0,
            is_prestarted: false,
            launch_backoff: Backoff::default(),
            batch: Vec::new(),
        }
    }

    /// In a forked child: forgets the parent's threads and tasks, without running their destructors.
    pub(crate) fn restart(&mut self, cpus: usize, patience: Patience) {
        let fresh = Self::new(self.config.clone(), cpus, patience);
        let parents = std::mem::replace(self, fresh);
        (self.state, self.reserved) = (parents.state, parents.reserved);
        std::mem::forget(parents);
    }

    /// Makes one change, on a line that includes the inbox, and then restores every invariant.
    #[inline]
    pub(crate) fn change<T>(
        &mut self,
        inbox: &Inbox,
        now: Nanos,
        change: impl FnOnce(&mut Self, Nanos) -> T,
    ) -> T {
        let mut tray = inbox.tray.lock();
        self.absorb(&mut tray, now);
        let result = change(self, now);
        self.settle(now);
        self.post_terms(&mut tray, now);
        inbox
            .bell
            .store(self.crew.spinning > 0 && self.has_queued(), Relaxed);
        result
    }

    fn settle(&mut self, now: Nanos) {
        self.admit_waiters(now);
        self.grant_loans(now);
        self.dismiss_surplus();
        self.dispatch(now);
        self.note_recovery();
        self.set_alarms(now);
        self.terminate_if_done();
    }

    #[inline]
    pub(crate) fn take_duties(&mut self) -> Option<Duties> {
        (!self.duties.is_empty()).then(|| std::mem::take(&mut self.duties))
    }

    /// Asks housekeeping for `chore` no later than `at`.
    #[inline]
    fn set_alarm(&mut self, chore: Chore, at: Nanos) {
        if at < self.alarms[chore as usize] {
            self.alarms[chore as usize] = at;
            self.duties.push(Duty::Alarm(chore, at));
        }
    }

    fn set_alarms(&mut self, now: Nanos) {
        self.set_alarm(Chore::Reap, self.next_reaping());
        self.set_alarm(Chore::Expire, self.deadlines.earliest());
        if self.is_active() {
            self.set_alarm(Chore::Watch, now + watch::PERIOD);
        }
    }

    /// An alarm has rung. What is still to do sets it again, in `settle`.
    pub(crate) fn do_chore(&mut self, chore: Chore, now: Nanos) {
        self.alarms[chore as usize] = NEVER;
        match chore {
            Chore::Reap => self.reap(now),
            Chore::Expire => self.expire(now),
            Chore::Watch => self.keep_watch(now),
            Chore::Relaunch => {}
            Chore::Deliver => {
                let held = Box::new(std::mem::take(&mut self.held));
                self.duties.push(Duty::Deliver(held));
            }
        }
    }

    /// The chores that cannot wait for a housekeeping thread. Tells whether they may be due again.
    pub(crate) fn stand_in(&mut self, now: Nanos) -> bool {
        self.expire(now);
        !self.line.is_empty()
    }
}

#[cfg(test)]
impl Scheduler {
    /// As after a long run of tiny tasks, when the fast paths are in use.
    pub(crate) fn assume_tiny_tasks(&mut self) {
        (0..1_000).for_each(|_| self.pace.note_run(0));
        self.pace.note_sleep(0, 0);
    }

    #[cfg(spawn_bounded_loom)]
    pub(crate) fn has_alarm(&self, chore: Chore) -> bool {
        self.alarms[chore as usize] != NEVER
    }
}
