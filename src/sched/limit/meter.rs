//! How many CPUs the whole process keeps busy, from its CPU clock.

use crate::sched::tuning::METER_PERIOD;
use crate::sys::cpu_clock::CpuClocks;
use crate::sys::time::{Instant, Nanos};

/// The CPUs count as full from this share on, since the clock is coarse.
pub(super) const FULL: f64 = 0.75;

pub(super) struct CpuMeter {
    period: Nanos,
    /// The last interval, and the process's CPU time at its end.
    from: Instant,
    to: Instant,
    cpu: Nanos,
    busy: f64,
    last_full: Instant,
    has_news: bool,
}

impl CpuMeter {
    pub(super) fn new(clocks: CpuClocks) -> Self {
        Self {
            period: METER_PERIOD.max(2 * clocks.resolution),
            from: Instant::LONG_AGO,
            to: Instant::LONG_AGO,
            cpu: 0,
            busy: 0.0,
            last_full: Instant::LONG_AGO,
            has_news: false,
        }
    }

    #[inline]
    pub(super) fn due_at(&self) -> Instant {
        self.to + self.period
    }

    /// Takes a reading of the process's clock. False if it came too soon after the last to use.
    pub(super) fn record(&mut self, cpu: Nanos, cpus: usize, now: Instant) -> bool {
        if now < self.due_at() {
            return false;
        }
        self.busy = cpu.saturating_sub(self.cpu) as f64 / (now - self.to) as f64;
        (self.from, self.to, self.cpu) = (self.to, now, cpu);
        if self.busy >= FULL * cpus as f64 {
            self.last_full = now;
        }
        self.has_news = true;
        true
    }

    /// True once for each reading, unless it is out of date by then.
    pub(super) fn take_news(&mut self, now: Instant) -> bool {
        std::mem::take(&mut self.has_news) && now < self.due_at()
    }

    /// The CPUs in use over the last interval.
    pub(super) fn busy(&self) -> f64 {
        self.busy
    }

    pub(super) fn cpu_time(&self) -> Nanos {
        self.cpu
    }

    pub(super) fn is_full(&self) -> bool {
        self.last_full == self.to && self.to != Instant::LONG_AGO
    }

    /// Whether the last interval lies wholly after `start`.
    pub(super) fn covers_only_since(&self, start: Instant) -> bool {
        start <= self.from
    }

    /// Whether a CPU is known to have been free since `start`. An interval that began long before
    /// does not show that, since an idle time dilutes it.
    pub(super) fn had_free_cpu_since(&self, start: Instant) -> bool {
        self.last_full < start && start - self.from <= 3 * self.period
    }
}
