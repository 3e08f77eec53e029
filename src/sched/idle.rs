//! The idle policy: whether a worker with no task spins, and whether a caller should.
//!
//! These rules affect speed only. Whatever they answer, every task runs.

use super::tuning::{
    LOCK_COST, MEMORY, PATIENCE, SHORT_TASK, STANDBY_PERIOD, WAKE_COST, WAKE_LATENCY,
};
use crate::sys::time::{Instant, Nanos};

/// Spins in a row that may fail before workers stop spinning.
const SPIN_MISSES: u8 = 3;

/// When a new task's result is likely to come, for a caller that stays awake on its own CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    /// In nanoseconds.
    pub(crate) each: u32,
    /// In the queue, up to and with the new one.
    pub(crate) tasks: u32,
}

/// Not soon.
impl Default for Estimate {
    fn default() -> Self {
        Self {
            each: u32::MAX,
            tasks: 1,
        }
    }
}

#[repr(C)]
pub(super) struct IdlePolicy {
    /// The usual time of the task that started last, and when that was.
    typical_run: Nanos,
    last_start: Instant,
    /// When a task last started with another behind it.
    last_backlog: Instant,
    /// Until then, so many callers are asleep that their tasks could use every CPU.
    crowded_until: Instant,
    spins_left: u8,
    /// When spinning may next be tried again, after it has stopped paying.
    next_trial: Instant,
    standby_pause: Nanos,
}

impl IdlePolicy {
    pub(super) fn new() -> Self {
        Self {
            typical_run: SHORT_TASK,
            last_start: Instant::LONG_AGO,
            last_backlog: Instant::LONG_AGO,
            crowded_until: Instant::LONG_AGO,
            spins_left: 0,
            next_trial: Instant::LONG_AGO,
            standby_pause: WAKE_LATENCY,
        }
    }

    #[inline]
    pub(super) fn note_start(&mut self, typical_run: Nanos, has_backlog: bool, now: Instant) {
        self.typical_run = typical_run;
        self.last_start = self.last_start.max(now);
        if has_backlog {
            self.last_backlog = now;
        }
    }

    #[inline]
    pub(super) fn last_start(&self) -> Instant {
        self.last_start
    }

    /// Whether the latest task is a short computation, so that a wake-up costs a good share of it.
    #[inline]
    pub(super) fn tasks_are_short(&self) -> bool {
        self.typical_run < MEMORY * WAKE_COST
    }

    /// Whether short tasks are starting all the time.
    #[inline]
    pub(super) fn is_brisk(&self, now: Instant) -> bool {
        self.typical_run < WAKE_LATENCY && now - self.last_start < 2 * WAKE_LATENCY
    }

    fn tasks_are_tiny(&self) -> bool {
        self.typical_run < LOCK_COST
    }

    /// This many callers were asleep for their results at once.
    #[inline]
    pub(super) fn note_sleeping_callers(&mut self, callers: usize, now: Instant) {
        if callers as Nanos >= MEMORY || callers as Nanos * self.typical_run >= WAKE_COST {
            self.crowded_until = now + SHORT_TASK;
        }
    }

    /// No caller should stay awake on the only CPU, or where its crowd's tasks could use its CPU.
    pub(super) fn estimate(&self, queued: usize, has_spare_cpu: bool, now: Instant) -> Estimate {
        let is_crowded = now < self.crowded_until && !self.tasks_are_tiny();
        match has_spare_cpu && !is_crowded {
            true => Estimate {
                each: self.typical_run.max(LOCK_COST / 3) as u32,
                tasks: queued.try_into().unwrap_or(u32::MAX),
            },
            false => Estimate::default(),
        }
    }

    /// Whether a worker may spin beside those that do.
    pub(super) fn allows_spin(&self, spinning: usize, cpus: usize) -> bool {
        self.spins_left > 0 && spinning < 2 + cpus / (2 * MEMORY as usize)
    }

    /// How long a spinning worker keeps its CPU before it begins to yield. One worker serves many
    /// callers of tiny tasks, and does best on a CPU of its own. But a lone caller may be waiting
    /// for this very CPU.
    pub(super) fn unbroken_spin(&self, now: Instant) -> Nanos {
        let has_many_callers = self.tasks_are_tiny() && now - self.last_backlog < 2 * WAKE_LATENCY;
        if has_many_callers { WAKE_COST / 2 } else { 0 }
    }

    /// A spin that found its work late is a miss too: the caller may be waiting for this very CPU,
    /// and parking lets the OS move the worker to another.
    pub(super) fn note_spin(&mut self, found_work: bool, spun: Nanos, now: Instant) {
        // The caller of a longer task has gone to sleep, and needs time to come back.
        let paying = WAKE_COST + (2 * self.typical_run).min(WAKE_COST);
        self.spins_left = match found_work && spun < paying {
            true => SPIN_MISSES,
            false => self.spins_left.saturating_sub(1),
        };
        // The worker yielded to a thread that kept the CPU, and new calls waited for all that time.
        if spun > STANDBY_PERIOD && now - self.last_start > STANDBY_PERIOD / 2 {
            self.spins_left = 0;
            self.next_trial = now + (MEMORY * spun).min(PATIENCE);
        }
    }

    /// A worker is notified after this long. If a spin would have saved that, spinning is tried again.
    pub(super) fn note_park(&mut self, parked: Nanos, now: Instant) {
        if parked < WAKE_LATENCY && now >= self.next_trial {
            (self.spins_left, self.next_trial) = (SPIN_MISSES, now + SHORT_TASK);
        }
    }

    /// The standby's pauses lengthen for as long as it is not needed.
    pub(super) fn next_standby_pause(&mut self) -> Nanos {
        let pause = self.standby_pause;
        self.standby_pause = (2 * pause).min(STANDBY_PERIOD);
        pause
    }

    pub(super) fn note_standby_needed(&mut self) {
        self.standby_pause = WAKE_LATENCY;
    }
}
