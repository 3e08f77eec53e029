//! CPUs that are shared equally among the threads that can run, with no time slices.

use crate::sys::time::Nanos;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A reading of the CPU time that a thread would have had if it had always been able to run.
#[derive(Clone, Copy)]
pub(super) struct Mark(f64);

pub(super) struct Cpus<T> {
    count: usize,
    runnable: usize,
    progress: f64,
    used: f64,
    /// The progress at which each computation ends, its threads, and whose it is.
    computations: BinaryHeap<Reverse<(Nanos, usize, T)>>,
}

impl<T: Ord> Cpus<T> {
    pub(super) fn new(count: usize) -> Self {
        Self {
            count,
            runnable: 0,
            progress: 0.0,
            used: 0.0,
            computations: BinaryHeap::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn resize(&mut self, count: usize) {
        self.count = count;
    }

    /// The share of a CPU that each runnable thread gets.
    fn share(&self) -> f64 {
        self.count as f64 / self.runnable.max(self.count) as f64
    }

    pub(super) fn advance(&mut self, span: Nanos) {
        let each = span as f64 * self.share();
        self.progress += each;
        self.used += each * self.runnable as f64;
    }

    /// Has `threads` threads each compute for `cpu`.
    pub(super) fn start(&mut self, owner: T, threads: usize, cpu: Nanos) -> Mark {
        self.runnable += threads;
        let end = self.progress as Nanos + cpu;
        self.computations.push(Reverse((end, threads, owner)));
        Mark(self.progress)
    }

    pub(super) fn time_to_next_end(&self) -> Option<Nanos> {
        let Reverse((end, ..)) = self.computations.peek()?;
        Some(((*end as f64 - self.progress) / self.share()).ceil() as Nanos)
    }

    pub(super) fn end_next(&mut self) -> T {
        let Reverse((_, threads, owner)) = self.computations.pop().expect("one is running");
        self.runnable -= threads;
        owner
    }

    /// The CPU time of a thread that has been computing since `mark`.
    pub(super) fn used_since(&self, mark: Mark) -> Nanos {
        (self.progress - mark.0) as Nanos
    }

    pub(super) fn used_by_all(&self) -> Nanos {
        self.used as Nanos
    }
}
