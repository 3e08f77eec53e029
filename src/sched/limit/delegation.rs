//! Sites whose tasks wait for work on other threads, such as rayon's.
//!
//! Such a task looks asleep, but more of them at once only make each slower. So a site that sleeps
//! while the process's CPUs are full, for no reason that the pool knows of, is capped at twice the
//! CPUs. A trial at double that cap then tells it from a true sleeper beside other work, whose
//! tasks take no longer.

use crate::sched::tuning::{MEMORY, PATIENCE, STALE};
use crate::sys::time::{Instant, Nanos};

#[derive(Default)]
pub(super) enum Delegation {
    #[default]
    Unsuspected,
    Capped(Box<Trial>),
    /// Its tasks took this long when the cap was lifted.
    Cleared(Nanos),
}

/// One phase of a trial.
pub(super) struct Trial {
    cap: usize,
    /// The mean run time at half this cap, if this is the doubled phase.
    baseline: Option<Nanos>,
    /// How many times the least length this phase lasts.
    length: u64,
    since: Instant,
    last_end: Instant,
    /// The tasks that started at the cap in this phase, and their run time.
    tasks: u64,
    run: Nanos,
}

/// A task of the site that has ended.
pub(super) struct Observation {
    pub(super) started: Instant,
    pub(super) ran: Nanos,
    /// The site's running tasks at its start, with itself.
    pub(super) running: usize,
}

impl Delegation {
    fn phase(cap: usize, baseline: Option<Nanos>, length: u64, now: Instant) -> Self {
        Self::Capped(Box::new(Trial {
            cap,
            baseline,
            length,
            since: now,
            last_end: now,
            tasks: 0,
            run: 0,
        }))
    }

    #[inline]
    pub(super) fn cap(&self) -> usize {
        match self {
            Self::Capped(trial) => trial.cap,
            _ => usize::MAX,
        }
    }

    /// A task slept for `ran` while other threads kept the CPUs busy.
    pub(super) fn suspect(&mut self, ran: Nanos, cpus: usize, now: Instant) {
        match *self {
            Self::Capped(_) => {}
            Self::Cleared(usual) if ran / MEMORY <= usual => {}
            _ => *self = Self::phase(2 * cpus, None, 1, now),
        }
    }

    #[inline]
    pub(super) fn observe(&mut self, task: &Observation, now: Instant) {
        let Self::Capped(trial) = self else { return };
        trial.last_end = now;
        if task.started < trial.since || task.running < trial.cap {
            return;
        }
        trial.tasks += 1;
        trial.run += task.ran;
        let rounds = trial.tasks / trial.cap as u64 / trial.length;
        if rounds < MEMORY / 2 && (rounds == 0 || now - trial.since < 2 * PATIENCE) {
            return;
        }
        let mean = trial.run / trial.tasks;
        *self = match trial.baseline {
            None => Self::phase(2 * trial.cap, Some(mean), 1, now),
            // Delegated work takes twice as long now, and a sleep as long as before.
            Some(baseline) if mean < baseline + baseline / 3 => Self::Cleared(mean),
            Some(_) => Self::phase(trial.cap / 2, None, MEMORY, now),
        };
    }

    /// Lifts a cap that holds tasks back while the CPUs are free, or while none ends: those tasks
    /// may be waiting for each other.
    pub(super) fn lift_if_useless(
        &mut self,
        cpus_are_free: bool,
        last_start: Instant,
        mean_run: Nanos,
        now: Instant,
    ) {
        if let Self::Capped(trial) = self
            && (cpus_are_free || now - trial.last_end.max(last_start) > STALE)
        {
            *self = Self::Cleared(mean_run);
        }
    }
}
