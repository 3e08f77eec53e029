//! Correcting the load of running tasks while the head of the queue is held.
//!
//! A worker without a task reads the CPU clocks of the threads whose verdict is due. A task that
//! uses no CPU for long enough is blocked, and a light one that goes on using it is long. Where one
//! thread cannot read another's clock, the process's clock says how many of them compute.

use super::{Class, ConcurrencyLimit, ONE_CPU, Running};
use crate::sched::tuning::{
    MEMORY, METER_PERIOD, PATIENCE, SHORT_TASK, SPIN_ESCAPE, STANDBY_PERIOD, WAKE_LATENCY,
};
use crate::sched::workers::WorkerId;
use crate::sys::time::{Instant, Nanos};

/// A task that uses less of a CPU than this only polls, unless the CPUs are full.
const IDLE: f64 = 1.0 / (2 * MEMORY) as f64;

/// A computation that gets less of a CPU than this is starved.
pub(super) const STARVED: f64 = 2.0 / MEMORY as f64;

/// What samples have shown of a running task.
#[derive(Default)]
pub(super) struct Progress {
    /// Its thread's CPU time at the last verdict, and when that was. `LONG_AGO` before the first.
    cpu: Nanos,
    at: Instant,
    /// The CPU time that it has used since it was first sampled, or last blocked.
    used: Nanos,
}

/// When the next sample is due.
#[derive(Default)]
pub(super) struct Schedule {
    last: Instant,
    next: Instant,
    pause: Nanos,
}

impl Schedule {
    /// For a task of which nothing is known.
    pub(super) fn hasten(&mut self, now: Instant) {
        (self.next, self.pause) = (self.next.min(now + WAKE_LATENCY), 0);
    }
}

/// The clocks to read. That takes system calls, so a worker does it with no lock held.
pub(crate) struct Sample {
    threads: Vec<ThreadReading>,
    wants_process: bool,
    process: Option<Nanos>,
    /// Every reading was taken between these.
    began: Instant,
    ended: Instant,
}

struct ThreadReading {
    worker: WorkerId,
    /// Tells the task from a later one of the same worker.
    started: Instant,
    cpu: Option<Nanos>,
}

impl Sample {
    pub(crate) fn workers(&self) -> impl Iterator<Item = WorkerId> {
        self.threads.iter().map(|thread| thread.worker)
    }

    /// `threads` gives the clock of each of `workers`, in that order.
    pub(crate) fn read(
        &mut self,
        threads: impl Iterator<Item = Option<Nanos>>,
        process: impl FnOnce() -> Nanos,
        now: impl Fn() -> Instant,
    ) {
        self.began = now();
        for (thread, cpu) in self.threads.iter_mut().zip(threads) {
            thread.cpu = cpu;
        }
        self.process = self.wants_process.then(process);
        self.ended = now();
    }
}

impl ConcurrencyLimit {
    /// The longest that a held head may go without a sample.
    #[inline]
    fn sample_period(&self) -> Nanos {
        if self.is_full_of_light() {
            STANDBY_PERIOD
        } else {
            METER_PERIOD / 2
        }
    }

    #[inline]
    pub(crate) fn next_sample(&self) -> Instant {
        self.schedule
            .next
            .min(self.schedule.last + self.sample_period())
    }

    /// When a reading of the task's clock could next change its class.
    fn verdict_due(&self, task: &Running) -> Instant {
        let Progress { at, used, .. } = task.progress;
        match task.class {
            _ if !self.context.clocks.reads_other_threads => Instant::NEVER,
            _ if at == Instant::LONG_AGO => task.started + WAKE_LATENCY,
            Class::Blocked => at + METER_PERIOD,
            _ if self.profile(task.site).is_starved(at) => at + PATIENCE,
            // A task that computes may have to wait for a CPU, so it gets the benefit of the doubt.
            _ => {
                let cpu = used.max(self.profile(task.site).expected_cpu());
                at + cpu.saturating_mul(MEMORY).clamp(WAKE_LATENCY, PATIENCE)
            }
        }
    }

    /// Begins a sample. `None` if it is complete already, since no clock needs reading.
    pub(crate) fn begin_sample(&mut self, now: Instant) -> Option<Sample> {
        if now - self.schedule.last > METER_PERIOD {
            self.schedule.pause = 0;
        }
        for task in self.running.iter_mut().flatten() {
            let is_overdue = now - task.started >= SHORT_TASK;
            if task.class == Class::Light && task.weight >= ONE_CPU && is_overdue {
                self.loads.reclassify(task, Class::Long);
            }
        }
        // The workers that measure a stream of tasks may take every reading of the process's clock.
        if self.meter.take_news(now) {
            self.apply_meter(now);
        }
        let due = self
            .tasks()
            .filter(|(_, task)| self.verdict_due(task) <= now);
        let reading = |(worker, task): (WorkerId, &Running)| ThreadReading {
            worker,
            started: task.started,
            cpu: None,
        };
        let sample = Sample {
            threads: due.map(reading).collect(),
            wants_process: now >= self.meter.due_at(),
            process: None,
            began: now,
            ended: now,
        };
        if sample.threads.is_empty() && !sample.wants_process {
            self.schedule_next(now);
            return None;
        }
        // Until the readings are in, no other worker takes them.
        (self.schedule.last, self.schedule.next) = (now, now + STANDBY_PERIOD);
        Some(sample)
    }

    pub(crate) fn end_sample(&mut self, sample: &Sample, now: Instant) {
        // Blocked tasks count too: if many have woken, each gets too little of a CPU to show it.
        let fair_share = self.context.cpus as f64 / self.tasks().count().max(1) as f64;
        let idle = if self.meter.is_full() {
            IDLE.min(fair_share / 4.0)
        } else {
            IDLE
        };
        // Tasks that compute go first, since they raise the patience with others of their site.
        let is_quiet = |thread: &&ThreadReading| !self.note_progress(thread, sample, idle);
        let quiet: Vec<&ThreadReading> = sample.threads.iter().filter(is_quiet).collect();
        for thread in quiet {
            let task = self.running[thread.worker].as_ref();
            if task.is_some_and(|task| self.verdict_due(task) <= sample.began) {
                self.note_blocked(thread.worker, thread.cpu, sample.ended);
            }
        }
        if let Some(cpu) = sample.process {
            self.meter.record(cpu, self.context.cpus, sample.ended);
        }
        if self.meter.take_news(sample.ended) {
            self.apply_meter(now);
        }
        self.schedule_next(now);
    }

    fn tasks(&self) -> impl Iterator<Item = (WorkerId, &Running)> {
        let slots = self.running.iter().enumerate();
        slots.filter_map(|(worker, task)| Some((worker, task.as_ref()?)))
    }

    fn schedule_next(&mut self, now: Instant) {
        let pause = (2 * self.schedule.pause).clamp(WAKE_LATENCY, METER_PERIOD);
        let sampled = self.tasks().map(|(_, task)| task);
        let in_doubt = sampled
            .filter(|task| task.class != Class::Blocked && task.progress.at != Instant::LONG_AGO);
        let verdict = in_doubt.map(|task| self.verdict_due(task)).min();
        let next = verdict.unwrap_or(Instant::NEVER).min(now + pause);
        self.schedule = Schedule {
            last: now,
            next: next.max(now + WAKE_LATENCY / 2),
            pause,
        };
    }

    /// Takes a thread's reading. False if its task has been quiet since the last verdict.
    fn note_progress(&mut self, thread: &ThreadReading, sample: &Sample, idle: f64) -> bool {
        let task = self.running[thread.worker].as_mut();
        let (Some(task), Some(cpu)) = (
            task.filter(|task| task.started == thread.started),
            thread.cpu,
        ) else {
            return true;
        };
        let Progress {
            cpu: before,
            at,
            used,
        } = task.progress;
        let step = if at == Instant::LONG_AGO {
            0
        } else {
            cpu.saturating_sub(before)
        };
        let profile = self.profiles[task.site].get_or_insert_default();
        let share = step as f64 / (sample.began - at).max(1) as f64;
        let idle = if profile.is_starved(at) { 0.0 } else { idle };
        if at != Instant::LONG_AGO && share <= idle {
            return false;
        }
        let (at, used) = (sample.ended, used + step);
        task.progress = Progress { cpu, at, used };
        if step >= SHORT_TASK && share > IDLE && (share < STARVED || task.class == Class::Blocked) {
            profile.note_starved(at);
        }
        if task.class != Class::Long && used >= profile.usual_cpu() {
            self.loads.reclassify(task, Class::Long);
        }
        profile.note_computing(used);
        true
    }

    fn note_blocked(&mut self, worker: WorkerId, cpu: Option<Nanos>, now: Instant) {
        let Some(task) = &mut self.running[worker] else {
            return;
        };
        if task.class != Class::Blocked {
            self.loads.reclassify(task, Class::Blocked);
            let profile = self.profiles[task.site].get_or_insert_default();
            profile.note_blocked(task.progress.used, &self.context, now);
            self.schedule.pause = 0;
        }
        let (cpu, at) = cpu.map_or((0, Instant::LONG_AGO), |cpu| (cpu, now));
        task.progress = Progress { cpu, at, used: 0 };
    }

    /// Draws the conclusions from a new reading of the process's clock.
    fn apply_meter(&mut self, now: Instant) {
        let busy = self.meter.busy();
        let has_thread_clocks = self.context.clocks.reads_other_threads;
        if !self.meter.is_full() && (busy < IDLE || !has_thread_clocks) {
            let is_old = |task: &Running| {
                task.class != Class::Blocked && self.meter.covers_only_since(task.started)
            };
            let old = self.tasks().filter(|(_, task)| is_old(task));
            let mut old: Vec<_> = old.map(|(worker, task)| (task.started, worker)).collect();
            old.sort_unstable();
            old.truncate(old.len().saturating_sub(busy.round() as usize));
            old.into_iter()
                .for_each(|(_, worker)| self.note_blocked(worker, None, now));
        }

        let is_free = busy < self.context.cpus as f64 / 2.0;
        for profile in self
            .profiles
            .iter_mut()
            .flatten()
            .filter(|it| it.is_at_cap())
        {
            let (last_start, mean_run) = (profile.last_start(), profile.mean_run().unwrap_or(0));
            let is_free = is_free && self.meter.covers_only_since(last_start);
            profile
                .delegation()
                .lift_if_useless(is_free, last_start, mean_run, now);
        }

        // A task that spins for a queued one looks just like a long computation, but never ends.
        let cpu = self.meter.cpu_time();
        let used = cpu.saturating_sub(*self.cpu_at_standstill.get_or_insert(cpu));
        let computations = self.loads.long().div_ceil(ONE_CPU);
        if computations > 0 && used / computations >= SPIN_ESCAPE {
            (self.doublings, self.cpu_at_standstill) = ((self.doublings + 1).min(20), Some(cpu));
        }
    }
}
