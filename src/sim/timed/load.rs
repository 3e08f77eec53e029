//! The work that a scenario brings, and what became of it.

use crate::sys::time::Nanos;
use crate::task::{Demand, SiteId};
use std::ops::Range;

/// One part of a task. Each time varies by a tenth, so that tasks do not move in lockstep.
#[derive(Clone, Copy, Debug)]
pub(super) enum Phase {
    Compute(Nanos),
    Sleep(Nanos),
    /// It sleeps while a pool with a thread for each CPU works for this long, one job at a time.
    Delegate(Nanos),
    /// It spins until this many tasks of its source have started.
    SpinFor(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Arrivals {
    /// Each calls again when it has its result.
    Callers(usize),
    Burst(usize),
    Every(Nanos),
    /// At random, with this mean gap.
    Poisson(Nanos),
}

pub(super) struct Source {
    pub(super) arrivals: Arrivals,
    /// Each call comes from any of these.
    pub(super) sites: Range<SiteId>,
    pub(super) phases: Vec<Phase>,
    /// One task in this many does something else.
    pub(super) rarely: Option<(usize, Phase)>,
    pub(super) demand: Demand,
}

impl Source {
    pub(super) fn new(site: SiteId, arrivals: Arrivals, phases: &[Phase]) -> Self {
        Self {
            arrivals,
            sites: site..site + 1,
            phases: phases.to_vec(),
            rarely: None,
            demand: Demand::default(),
        }
    }

    /// The phases of its task with this number, last first.
    pub(super) fn task(&self, number: usize) -> Vec<Phase> {
        match self.rarely {
            Some((one_in, phase)) if number.is_multiple_of(one_in) => vec![phase],
            _ => self.phases.iter().rev().copied().collect(),
        }
    }
}

/// What a source's tasks did in one period.
#[derive(Default)]
pub(super) struct Tally {
    /// From each call to its caller's wake-up, for the tasks that ran.
    pub(super) latencies: Vec<Nanos>,
    /// Refused or expired.
    pub(super) shed: usize,
    pub(super) peak_running: usize,
    pub(super) thread_time: Nanos,
    pub(super) period: Nanos,
}

impl Tally {
    pub(super) fn done(&self) -> usize {
        self.latencies.len()
    }

    pub(super) fn per_second(&self) -> f64 {
        self.done() as f64 * 1e9 / self.period as f64
    }

    /// The number of its tasks that ran at once, on average.
    pub(super) fn mean_running(&self) -> f64 {
        self.thread_time as f64 / self.period as f64
    }

    /// The longest time there is, if no task ended.
    pub(super) fn p99(&self) -> Nanos {
        let mut sorted = self.latencies.clone();
        sorted.sort_unstable();
        let rank = sorted.len() * 99 / 100;
        sorted.get(rank).copied().unwrap_or(Nanos::MAX)
    }
}
