//! What a site's recent tasks say about its next ones.

use super::delegation::Delegation;
use super::{Context, ONE_CPU, Weight};
use crate::observe::Nature;
use crate::sched::tuning::{LOCK_COST, MEMORY, SHORT_TASK, STALE, WAKE_LATENCY};
use crate::sys::time::{Instant, Nanos};

/// The sums of some tasks' times.
#[derive(Clone, Copy, Default)]
struct Times {
    tasks: u64,
    run: Nanos,
    /// With each task cut off at `SHORT_TASK`, so that one preemption does not weigh much.
    clamped: Nanos,
}

/// Measured tasks, added up until they outlast the CPU clock's resolution.
#[derive(Clone, Copy, Default)]
pub(super) struct Measured {
    pub(super) tasks: u64,
    /// Those that took `SHORT_TASK` or longer. Only they can have computed for that long.
    pub(super) slow_tasks: u64,
    pub(super) run: Nanos,
    pub(super) cpu: Nanos,
    /// Time off a CPU, less what waiting for one could explain. Only its mean is sure to be positive.
    pub(super) asleep: i64,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Profile {
    running: usize,
    /// Tasks seen blocked since one last ended or was seen computing.
    blocked_streak: usize,
    /// Tasks that have started since a short one last ended.
    starts_since_short: u64,
    last_start: Instant,
    next_measurement: Instant,
    /// The tasks that have ended since the last measurement.
    latest: Times,
    nature: Nature,
    sleeps: bool,
    /// The load of one task, if `confidence` allows.
    weight: Weight,
    /// Moving means, for one task.
    typical_run: Nanos,
    mean_run: Nanos,
    cpu: f64,
    asleep: f64,
    long_share: f64,
    measurements: u64,
    /// The earlier tasks, fading.
    recent: Times,
    pending: Measured,
    /// The most tasks lately known to be asleep at once. A site that turns to computing then
    /// starts only a few times as many before that is seen.
    confidence: usize,
    confirmed_at: Instant,
    /// The most CPU time that a task which is still running has been seen to use.
    seen_cpu: Nanos,
    /// Until then, its tasks are known to wait long for a CPU, as they do beside busy processes.
    starved_until: Instant,
    delegation: Delegation,
}

impl Profile {
    #[inline]
    pub(super) fn running(&self) -> usize {
        self.running
    }

    #[inline]
    pub(super) fn last_start(&self) -> Instant {
        self.last_start
    }

    /// Whether each of its running tasks, if it has any, has been seen blocked.
    #[inline]
    pub(super) fn has_only_blocked_tasks(&self) -> bool {
        self.running <= self.blocked_streak
    }

    /// Whether one of its latest few tasks was short, so that it has not turned heavy.
    #[inline]
    pub(super) fn is_still_short(&self) -> bool {
        self.starts_since_short < MEMORY / 2
    }

    /// Running tasks that block overrule what the ended ones did. One alone may be a mistake.
    #[inline]
    pub(super) fn nature(&self) -> Nature {
        match self.blocked_streak {
            0 | 1 => self.nature,
            _ => Nature::Light,
        }
    }

    #[inline]
    pub(super) fn weight(&self, context: &Context, now: Instant) -> Weight {
        if self.blocked_streak > 1 {
            return (ONE_CPU / (1 + self.blocked_streak as Weight)).max(1);
        }
        if self.nature == Nature::Unknown {
            return ONE_CPU;
        }
        if !self.sleeps {
            return self.weight;
        }
        // Without other threads' clocks, earning the confidence again would take too long.
        let is_stale = context.clocks.reads_other_threads && now - self.confirmed_at > STALE;
        let confidence = if is_stale { 1 } else { self.confidence.max(1) };
        self.weight.max(ONE_CPU / confidence as Weight)
    }

    /// The weight once a backlog has earned the site its confidence, which takes only moments.
    pub(super) fn settled_weight(&self, context: &Context, now: Instant) -> Weight {
        let weight = self.weight(context, now);
        if self.sleeps {
            weight.min(self.weight)
        } else {
            weight
        }
    }

    pub(super) fn cap(&self) -> usize {
        self.delegation.cap()
    }

    /// Whether its tasks keep other threads busy, and as many run as the CPUs can serve.
    #[inline]
    pub(super) fn is_at_cap(&self) -> bool {
        self.running >= self.cap()
    }

    /// The thread time of a task, as far as it is known.
    #[inline]
    pub(super) fn mean_run(&self) -> Option<Nanos> {
        (self.recent.tasks > 0).then_some(self.mean_run)
    }

    /// The usual time of a task that does not sleep, at most `SHORT_TASK`.
    #[inline]
    pub(super) fn typical_computation(&self) -> Nanos {
        match self.nature {
            Nature::Light if !self.sleeps => self.typical_run,
            _ => SHORT_TASK,
        }
    }

    /// The CPU time that a task may use without showing that the site has changed.
    pub(super) fn usual_cpu(&self) -> Nanos {
        match self.sleeps || self.blocked_streak > 0 {
            true => SHORT_TASK.max(2 * self.cpu as Nanos),
            false => SHORT_TASK,
        }
    }

    /// The CPU time that a running task is expected to need, even if it has used none yet.
    pub(super) fn expected_cpu(&self) -> Nanos {
        match self.blocked_streak {
            0 => self.seen_cpu.max(self.cpu as Nanos),
            _ => 0,
        }
    }

    /// Whether a running task whose clock stands still is more likely to wait for a CPU than to sleep.
    pub(super) fn is_starved(&self, now: Instant) -> bool {
        now < self.starved_until && !(self.sleeps && self.nature == Nature::Light)
    }

    /// A task that computes has had little of a CPU, or was even taken to be blocked.
    pub(super) fn note_starved(&mut self, now: Instant) {
        self.starved_until = now + STALE;
        if self.is_starved(now) {
            self.blocked_streak = 0;
        }
    }

    /// Tells whether to measure this task.
    #[inline]
    pub(super) fn note_start(&mut self, now: Instant) -> bool {
        self.running += 1;
        self.starts_since_short += 1;
        self.last_start = now;
        let is_due = now >= self.next_measurement;
        if is_due && self.nature != Nature::Unknown {
            // A measurement would be a good share of a tiny task, and say little.
            let is_tiny = self.typical_computation() < WAKE_LATENCY;
            self.next_measurement = now
                + if is_tiny {
                    MEMORY * SHORT_TASK
                } else {
                    SHORT_TASK
                };
        }
        is_due
    }

    #[inline]
    pub(super) fn note_end(&mut self, ran: Nanos, context: &Context, now: Instant) {
        self.latest.tasks += 1;
        self.latest.run = self.latest.run.saturating_add(ran);
        self.latest.clamped += ran.min(SHORT_TASK);
        self.blocked_streak = 0;
        if ran >= SHORT_TASK {
            self.next_measurement = self.next_measurement.min(now + SHORT_TASK);
        } else {
            self.starts_since_short = 0;
        }
        if self.sleeps && ran >= WAKE_LATENCY {
            self.confirm_sleep(context, now);
        }
        self.running -= 1;
    }

    /// A closure of a site that mixes them has ended after `ran`. If it was light, so may the next be.
    pub(super) fn note_mixed_end(&mut self, ran: Nanos, context: &Context) {
        if self.nature == Nature::Heavy && ran < SHORT_TASK.min(self.mean_run / MEMORY) {
            self.long_share = 0.0;
            self.classify(context);
        }
    }

    pub(super) fn note_blocked(&mut self, cpu: Nanos, context: &Context, now: Instant) {
        self.blocked_streak += context.evidence_per_sample();
        self.seen_cpu = 0;
        if self.nature == Nature::Unknown {
            self.cpu = self.cpu.max(cpu as f64);
        }
        self.confirm_sleep(context, now);
    }

    /// A running task has used `cpu` and is using more.
    pub(super) fn note_computing(&mut self, cpu: Nanos) {
        self.seen_cpu = self.seen_cpu.max(cpu);
        if cpu >= self.usual_cpu() {
            (self.blocked_streak, self.confidence) = (0, 0);
        }
    }

    fn confirm_sleep(&mut self, context: &Context, now: Instant) {
        if context.clocks.reads_other_threads && now - self.confirmed_at > STALE {
            self.confidence = 0;
        }
        let gain = context.evidence_per_sample();
        if self.confidence <= self.running * gain {
            self.confidence += gain;
        }
        self.confirmed_at = now;
    }

    /// Learns from a task whose CPU time was measured, and from those that have ended since the last.
    pub(super) fn note_measurement(&mut self, task: Measured, context: &Context) {
        self.update_run_times();
        self.seen_cpu = 0;
        let pending = &mut self.pending;
        pending.tasks += task.tasks;
        pending.slow_tasks += task.slow_tasks;
        pending.run += task.run;
        pending.cpu += task.cpu;
        pending.asleep += task.asleep;
        // A task that ends so soon is short, whatever a coarse clock says.
        let is_short = self.measurements == 0 && task.run < SHORT_TASK;
        if is_short || pending.run >= MEMORY / 2 * context.clocks.resolution {
            let measured = std::mem::take(pending);
            self.update_means(measured);
        }
        if self.measurements > 0 {
            self.classify(context);
        }
    }

    fn update_run_times(&mut self) {
        let (latest, recent) = (std::mem::take(&mut self.latest), self.recent);
        // Thousands of tiny tasks must not outweigh the few long ones that follow them for long.
        let kept = (recent.tasks - recent.tasks / MEMORY).min(MEMORY * MEMORY * latest.tasks);
        let fade = |sum: Nanos| {
            (u128::from(sum) * u128::from(kept) / u128::from(recent.tasks.max(1))) as Nanos
        };
        self.recent = Times {
            tasks: kept + latest.tasks,
            run: fade(recent.run).saturating_add(latest.run),
            clamped: fade(recent.clamped) + latest.clamped,
        };
        self.mean_run = self.recent.run / self.recent.tasks.max(1);
        self.typical_run = self.recent.clamped / self.recent.tasks.max(1);
    }

    fn update_means(&mut self, measured: Measured) {
        self.measurements += 1;
        let each = |sum: f64| sum / measured.tasks as f64;
        let cpu = each(measured.cpu.min(measured.run) as f64);
        let follow = |mean: &mut f64, sample: f64, memory: u64| {
            *mean += (sample - *mean) / self.measurements.min(memory) as f64;
        };
        follow(&mut self.cpu, cpu, MEMORY);
        let have_computed = measured.cpu >= measured.slow_tasks * SHORT_TASK;
        let long_share = each(measured.slow_tasks as f64) * f64::from(have_computed);
        // A coarse clock measures several tasks together, and each of them counts.
        for _ in 0..measured.tasks.min(MEMORY) {
            follow(&mut self.long_share, long_share, MEMORY);
        }
        // Sleeps are often rare and long, so they need a longer memory.
        follow(&mut self.asleep, each(measured.asleep as f64), 2 * MEMORY);
    }

    fn classify(&mut self, context: &Context) {
        // Shorter sleeps are waits for a lock, which more threads would only fight over.
        self.sleeps = self.asleep >= WAKE_LATENCY as f64;
        let cpu_share = if self.sleeps {
            self.cpu / (self.cpu + self.asleep)
        } else {
            1.0
        };
        // A site with a third of long tasks would otherwise be heavy now and then, by chance.
        let threshold = if self.nature == Nature::Light {
            0.75
        } else {
            0.5
        };
        self.nature = match self.long_share > threshold && cpu_share > 0.5 {
            true => Nature::Heavy,
            false => Nature::Light,
        };
        self.weight = if self.sleeps || self.nature == Nature::Heavy {
            ((cpu_share * ONE_CPU as f64) as Weight).max(1)
        } else {
            let useful_workers = (1 + self.typical_run / LOCK_COST).min(context.width as u64);
            context.capacity().div_ceil(useful_workers)
        };
    }

    /// Whether its tasks sleep for so long that they could be waiting for other threads' work.
    pub(super) fn may_delegate(&self, ran: Nanos) -> bool {
        self.sleeps && self.nature == Nature::Light && ran >= MEMORY / 2 * SHORT_TASK
    }

    pub(super) fn delegation(&mut self) -> &mut Delegation {
        &mut self.delegation
    }
}
