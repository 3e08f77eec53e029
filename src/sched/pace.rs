//! What recent tasks say about the next ones: whether to spin, nap, or batch wake-ups.
//!
//! These rules affect speed only. Whatever they answer, every task runs.

use crate::clock::{MICRO, MILLI, Nanos};

/// Each worker beyond the first must have this much work in each task, or they only contend.
const WORK_PER_WORKER: Nanos = 600;
/// Below this, a wake-up costs a noticeable share of a task.
const SHORT: Nanos = 50 * MICRO;
/// The same, where it also takes the CPU from a task.
const SHORT_COMPUTATION: Nanos = 180 * MICRO;
/// A line of tiny tasks that has not moved for this long is not being served.
const LAG: Nanos = 100 * MICRO;
/// About the CPU time of putting a thread to sleep and waking it. A longer spin did not pay.
const PAYING_SPIN: Nanos = 20 * MICRO;
/// Long enough for a caller on an idle CPU to wake up and call again. With less, it and the worker
/// can take turns to sleep for ever, each giving up just before the other comes.
pub(crate) const LONGEST_SPIN: Nanos = 60 * MICRO;
/// The least time between two tries at breaking that habit.
const TRIAL_PAUSE: Nanos = 500 * MICRO;
const UNBROKEN_SPIN: Nanos = 12 * MICRO;
/// Held wake-ups for this many tasks, or this much work, show a crowd. It is taken to last a while.
const CROWD: usize = 6;
const CROWD_WORK: Nanos = 12 * MICRO;
const CROWD_MEMORY: Nanos = 500 * MICRO;
const SPINNERS: usize = 2;
const SPIN_MISSES: u8 = 3;
pub(super) const MIN_NAP: Nanos = 50 * MICRO;
pub(super) const MAX_NAP: Nanos = MILLI;

/// The mean follows about this many tasks.
const MEMORY: Nanos = 128;
/// One task that was preempted should not make the mean look long.
const LONGEST_SAMPLE: Nanos = 4 * SHORT;

/// When a new task's result is likely to come, for a caller that stays awake on its own CPU.
#[derive(Clone, Copy)]
pub(crate) struct Forecast {
    /// In nanoseconds.
    pub(crate) each: u32,
    /// In line, up to and with the new one.
    pub(crate) tasks: u32,
}

/// Not soon.
impl Default for Forecast {
    fn default() -> Self {
        Self {
            each: u32::MAX,
            tasks: 1,
        }
    }
}

#[repr(C)]
pub(super) struct Pace {
    /// The moving mean of run times, times `MEMORY`.
    scaled_mean: Nanos,
    pub(super) last_start: Nanos,
    /// When a task last started with another behind it.
    last_backlog: Nanos,
    crowded_until: Nanos,
    nap: Nanos,
    next_trial: Nanos,
    spins_left: u8,
    has_second_cpu: bool,
}

impl Pace {
    pub(super) fn new(cpus: usize) -> Self {
        Self {
            scaled_mean: SHORT * MEMORY,
            last_start: 0,
            last_backlog: 0,
            crowded_until: 0,
            nap: MIN_NAP,
            spins_left: 0,
            next_trial: 0,
            has_second_cpu: cpus > 1,
        }
    }

    fn mean(&self) -> Nanos {
        self.scaled_mean / MEMORY
    }

    #[inline]
    pub(super) fn note_run(&mut self, ran: Nanos) {
        self.scaled_mean = self.scaled_mean - self.mean() + ran.min(LONGEST_SAMPLE);
    }

    #[inline]
    pub(super) fn note_start(&mut self, behind: usize, now: Nanos) {
        self.last_start = self.last_start.max(now);
        if behind > 0 {
            self.last_backlog = now;
        }
    }

    /// Many callers sleep for their results, and their tasks are worth more than one worker.
    fn is_crowded(&self, now: Nanos) -> bool {
        now < self.crowded_until && !self.is_tiny()
    }

    fn is_tiny(&self) -> bool {
        self.mean() < WORK_PER_WORKER
    }

    /// This many callers were asleep for their results at once.
    #[inline]
    pub(super) fn note_sleepers(&mut self, callers: usize, now: Nanos) {
        if callers >= CROWD || callers as Nanos * self.mean() >= CROWD_WORK {
            self.crowded_until = now + CROWD_MEMORY;
        }
    }

    /// How long a spinning worker keeps its CPU. One worker serves many callers of tiny tasks, and
    /// does best on a CPU of its own. But a lone caller may be waiting for this very CPU.
    pub(super) fn unbroken_spin(&self, now: Nanos) -> Nanos {
        if self.is_tiny() && now < self.last_backlog + LAG {
            UNBROKEN_SPIN
        } else {
            0
        }
    }

    pub(super) fn is_short(&self) -> bool {
        self.mean() < SHORT
    }

    /// Where a crowd of callers could keep every CPU at work, none of them should stay awake.
    pub(super) fn forecast(&self, tasks: usize, now: Nanos) -> Forecast {
        match self.has_second_cpu && !self.is_crowded(now) {
            true => Forecast {
                each: self.mean() as u32,
                tasks: tasks as u32,
            },
            false => Forecast::default(),
        }
    }

    pub(super) fn is_short_computation(&self) -> bool {
        self.mean() < SHORT_COMPUTATION
    }

    /// Short tasks are starting all the time.
    pub(super) fn is_brisk(&self, now: Nanos) -> bool {
        self.is_short() && now < self.last_start + LAG
    }

    /// Whether this many workers serve the line so fast that another would be in their way.
    #[inline]
    pub(super) fn is_served_by(&self, workers: usize, now: Nanos) -> bool {
        self.mean() < WORK_PER_WORKER * workers as Nanos && now < self.last_start + LAG
    }

    /// Naps lengthen for as long as the standby is not needed.
    pub(super) fn next_nap(&mut self) -> Nanos {
        let nap = self.nap;
        self.nap = (nap * 2).min(MAX_NAP);
        nap
    }

    pub(super) fn note_standby_needed(&mut self) {
        self.nap = MIN_NAP;
    }

    /// Whether a worker may spin, beside those that do.
    pub(super) fn allows_spin(&self, spinning: usize) -> bool {
        spinning < SPINNERS && self.spins_left > 0 && self.has_second_cpu
    }

    /// A spin that found its work late is a miss too: the caller may be waiting for this very CPU,
    /// and a sleep lets the OS move the worker to another.
    pub(super) fn note_spin(&mut self, found_work: bool, spun: Nanos) {
        // The caller of a longer task has gone to sleep, and needs time to come back.
        let paying = PAYING_SPIN + (2 * self.mean()).min(PAYING_SPIN);
        self.spins_left = match found_work && spun < paying {
            true => SPIN_MISSES,
            false => self.spins_left.saturating_sub(1),
        };
    }

    /// A worker is being woken after this long. If a spin would have saved that, try again.
    pub(super) fn note_sleep(&mut self, slept: Nanos, now: Nanos) {
        if slept < LONGEST_SPIN && now >= self.next_trial {
            (self.spins_left, self.next_trial) = (SPIN_MISSES, now + TRIAL_PAUSE);
        } else if slept < PAYING_SPIN {
            self.spins_left = self.spins_left.max(1);
        }
    }
}
