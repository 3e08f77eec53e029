//! The periodic look at a pool that is in use, for stalls and long tasks.
//!
//! Its period doubles for as long as nothing changes, and an idle pool has none.

use super::tuning::{PATIENCE, STALE};
use super::workers::WorkerId;
use crate::sys::time::{Instant, Nanos, SECOND};
use crate::task::Label;

/// How long things may last before they are reported.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    pub(crate) stall: Nanos,
    pub(crate) long_task: Nanos,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            stall: 5 * SECOND,
            long_task: 30 * SECOND,
        }
    }
}

/// A running task, as seen at one moment.
#[derive(Clone)]
pub(crate) struct TaskSnapshot {
    pub(crate) task: Label,
    pub(crate) worker: WorkerId,
    pub(crate) age: Nanos,
}

/// What a look found. Naming tasks and reading their clocks is left until after the lock.
pub(crate) struct WatchdogReport {
    pub(crate) running: Vec<TaskSnapshot>,
    /// Those of them that have become long since the last look.
    pub(crate) long: Vec<TaskSnapshot>,
    /// The length of the queue, if it has stood still for long enough to be a stall.
    pub(crate) standstill: Option<usize>,
    /// Something that the statistics show has changed since the last look.
    pub(crate) has_changed: bool,
}

/// Figures of which at least one moves with anything that happens to a pool.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Activity {
    pub(super) running: usize,
    pub(super) ended: u64,
    pub(super) submitted: u64,
    pub(super) queued: usize,
    pub(super) permits: usize,
    pub(super) abandoned: usize,
    pub(super) threads: usize,
}

pub(super) struct Watchdog {
    thresholds: Thresholds,
    /// What the last look saw, and when. `None` makes the next one count as a change.
    seen: Option<Activity>,
    looked_at: Instant,
    period: Nanos,
    /// The next look while nothing changes.
    next_look: Instant,
    /// Since when work has waited with no task starting or ending.
    still_since: Instant,
    /// That was so at the look before the last one too.
    is_still: bool,
    has_reported_stall: bool,
    call_rate: CallRate,
}

impl Watchdog {
    pub(super) fn new(thresholds: Thresholds) -> Self {
        Self {
            thresholds,
            seen: Some(Activity::default()),
            looked_at: Instant::LONG_AGO,
            period: PATIENCE,
            next_look: Instant::NEVER,
            still_since: Instant::NEVER,
            is_still: false,
            has_reported_stall: false,
            call_rate: CallRate::default(),
        }
    }

    /// For a change that `Activity` does not show.
    pub(super) fn note_change(&mut self) {
        self.seen = None;
    }

    pub(super) fn note_call(&mut self, now: Instant) {
        self.call_rate.note(now);
    }

    /// True once for each stall, and only if it goes on.
    pub(super) fn confirm_stall(&mut self) -> bool {
        self.still_since != Instant::NEVER && !std::mem::replace(&mut self.has_reported_stall, true)
    }

    #[inline]
    pub(super) fn next_look(&self, activity: Activity, now: Instant) -> Instant {
        match self.seen == Some(activity) {
            true => self.next_look,
            false => now + PATIENCE,
        }
    }

    /// Whether work has waited since the last look with no task starting or ending.
    pub(super) fn is_still(&self) -> bool {
        self.is_still
    }

    pub(super) fn look(
        &mut self,
        activity: Activity,
        running: Vec<TaskSnapshot>,
        now: Instant,
    ) -> WatchdogReport {
        let Thresholds { stall, long_task } = self.thresholds;
        let before = self.seen.replace(activity);
        let since_last_look = now - std::mem::replace(&mut self.looked_at, now);
        self.call_rate.update(activity.submitted, now);

        let has_moved =
            before.is_some_and(|it| (it.running, it.ended) != (activity.running, activity.ended));
        if has_moved || activity.queued == 0 {
            (self.still_since, self.has_reported_stall) = (Instant::NEVER, false);
        }
        self.is_still = self.still_since < now;
        if activity.queued > 0 {
            self.still_since = self.still_since.min(now);
        }
        let is_stalled = !self.has_reported_stall && now >= self.still_since + stall;
        if is_stalled {
            // If the workers turn out to be computing, the next report comes after the same time.
            self.still_since = now;
        }

        let has_changed = before != Some(activity);
        // A backlog keeps the period under a second, so that a change of the CPUs is followed.
        let longest = if activity.queued > 0 {
            STALE / 2
        } else {
            Nanos::MAX
        };
        self.period = if has_changed {
            PATIENCE
        } else {
            self.period.saturating_mul(2).min(longest)
        };
        let to_become_long = running
            .iter()
            .filter_map(|task| long_task.checked_sub(task.age + 1));
        let stall_due = if self.has_reported_stall {
            Instant::NEVER
        } else {
            self.still_since + stall
        };
        self.next_look = match activity.queued + activity.running > 0 {
            true => (now + to_become_long.fold(self.period, Nanos::min))
                .min(stall_due)
                .max(now + PATIENCE),
            false => Instant::NEVER,
        };

        let has_become_long = |task: &&TaskSnapshot| {
            task.age >= long_task
                && task
                    .age
                    .checked_sub(since_last_look)
                    .is_none_or(|age| age < long_task)
        };
        WatchdogReport {
            long: running.iter().filter(has_become_long).cloned().collect(),
            running,
            standstill: is_stalled.then_some(activity.queued),
            has_changed,
        }
    }

    /// Calls a second: in the busiest second, or over the whole time in use if that is higher.
    pub(super) fn call_rate(&self, submitted: u64, last_start: Instant) -> f64 {
        let CallRate {
            first,
            latest,
            peak_rate,
            ..
        } = self.call_rate;
        let in_use = latest.max(last_start) - first.unwrap_or(Instant::NEVER);
        peak_rate.max(per_second(submitted, in_use.max(PATIENCE)))
    }
}

/// The rate of calls, for sizing advice.
#[derive(Clone, Copy, Default)]
struct CallRate {
    first: Option<Instant>,
    latest: Instant,
    /// When the current second began, and the count of calls then.
    window: (Instant, u64),
    peak_rate: f64,
}

impl CallRate {
    fn note(&mut self, now: Instant) {
        self.first.get_or_insert(now);
        self.latest = now;
    }

    fn update(&mut self, submitted: u64, now: Instant) {
        let (start, before) = self.window;
        if now - start >= SECOND {
            self.peak_rate = self
                .peak_rate
                .max(per_second(submitted - before, now - start));
            self.window = (now, submitted);
        }
    }
}

fn per_second(count: u64, span: Nanos) -> f64 {
    count as f64 * SECOND as f64 / span as f64
}
