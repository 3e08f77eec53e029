//! The concurrency limit of `Growth::Adaptive`: which tasks may start, given those that run.
//!
//! Each running task puts a *load* on the CPUs, which its site's profile predicts and samples
//! correct. Light tasks may fill the CPUs once and long ones once more, so neither waits for the
//! other. The load of tasks that passed the head is kept apart, since it must not hold the head.

mod delegation;
mod meter;
mod profile;
mod sampler;

pub(crate) use sampler::Sample;

use super::queue::Servers;
use super::tuning::{PATIENCE, SHORT_TASK, WAKE_LATENCY};
use super::workers::WorkerId;
use crate::observe::Nature;
use crate::sys::cpu_clock::{CpuClocks, CpuUse};
use crate::sys::time::{Instant, Nanos};
use crate::task::SiteId;
use delegation::Observation;
use meter::CpuMeter;
use profile::{Measured, Profile};

/// A share of the CPUs.
type Weight = u64;
const ONE_CPU: Weight = 1 << 12;

/// The machine, as far as the limit and the profiles depend on it.
struct Context {
    cpus: usize,
    /// The computations that may run at once: the CPUs, or the core threads if those are more.
    width: usize,
    clocks: CpuClocks,
}

impl Context {
    #[inline]
    fn capacity(&self) -> Weight {
        self.width as Weight * ONE_CPU
    }

    /// A sample of the process's clock alone takes far longer, so it must count for more.
    fn evidence_per_sample(&self) -> usize {
        if self.clocks.reads_other_threads {
            1
        } else {
            16
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Light,
    /// From a heavy or unknown site, or seen to run long.
    Long,
    /// Seen to use no CPU.
    Blocked,
}

/// A running task. Each has a cache line, since only its own worker writes to it.
#[repr(align(64))]
struct Running {
    site: SiteId,
    started: Instant,
    class: Class,
    has_passed: bool,
    weight: Weight,
    /// Its site's running tasks at its start, with itself.
    siblings: u32,
    progress: sampler::Progress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Load {
    light: Weight,
    long: Weight,
}

#[derive(Default)]
struct Loads {
    in_turn: Load,
    passed: Load,
    /// What tiny tasks weigh beyond a CPU each. It stands for their use of the scheduler's lock, so
    /// it holds the head only while such tasks keep starting.
    contention: Weight,
    last_contender: Instant,
}

impl Loads {
    #[inline]
    fn of(&mut self, task: &Running) -> &mut Weight {
        let load = if task.has_passed {
            &mut self.passed
        } else {
            &mut self.in_turn
        };
        // A blocked task has no weight.
        if task.class == Class::Long {
            &mut load.long
        } else {
            &mut load.light
        }
    }

    #[inline]
    fn add(&mut self, task: &Running) {
        *self.of(task) += task.weight.min(ONE_CPU);
        if task.weight > ONE_CPU {
            self.contention += task.weight - ONE_CPU;
            self.last_contender = task.started;
        }
    }

    #[inline]
    fn remove(&mut self, task: &Running) {
        *self.of(task) -= task.weight.min(ONE_CPU);
        self.contention -= task.weight.saturating_sub(ONE_CPU);
    }

    fn reclassify(&mut self, task: &mut Running, class: Class) {
        self.remove(task);
        task.class = class;
        task.weight = if class == Class::Blocked { 0 } else { ONE_CPU };
        self.add(task);
    }

    #[inline]
    fn contention(&self, now: Instant) -> Weight {
        if now - self.last_contender < 2 * WAKE_LATENCY {
            self.contention
        } else {
            0
        }
    }

    #[inline]
    fn light(&self) -> Weight {
        self.in_turn.light + self.passed.light + self.contention
    }

    #[inline]
    fn long(&self) -> Weight {
        self.in_turn.long + self.passed.long
    }
}

/// What a worker reads about a task that it is told to measure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measurement {
    pub(crate) thread: CpuUse,
    /// The process's CPU time, if a reading was due.
    pub(crate) process: Option<Nanos>,
}

#[repr(C)]
pub(crate) struct ConcurrencyLimit {
    loads: Loads,
    /// Running tasks that passed the head.
    passers: usize,
    context: Context,
    /// Every cap on long tasks is doubled this many times.
    doublings: u32,
    /// By worker.
    running: Vec<Option<Running>>,
    /// By site.
    profiles: Vec<Option<Box<Profile>>>,
    /// What is assumed of a site that has not started a task.
    unknown: Profile,
    /// When a long task that had its turn last started or ended.
    last_long_change: Instant,
    /// The process's CPU time at the first reading since then.
    cpu_at_standstill: Option<Nanos>,
    meter: CpuMeter,
    schedule: sampler::Schedule,
}

impl ConcurrencyLimit {
    pub(crate) fn new(cpus: usize, core_threads: usize, clocks: CpuClocks) -> Self {
        let mut limit = Self {
            loads: Loads::default(),
            passers: 0,
            context: Context {
                cpus,
                width: cpus,
                clocks,
            },
            doublings: 0,
            running: Vec::new(),
            profiles: Vec::new(),
            unknown: Profile::default(),
            last_long_change: Instant::LONG_AGO,
            cpu_at_standstill: None,
            meter: CpuMeter::new(clocks),
            schedule: sampler::Schedule::default(),
        };
        limit.resize(cpus, core_threads);
        limit
    }

    pub(crate) fn resize(&mut self, cpus: usize, core_threads: usize) {
        self.context.cpus = cpus;
        // The cut keeps sums of weights from overflowing.
        self.context.width = cpus.max(core_threads).min(1 << 20);
    }

    #[inline]
    pub(crate) fn cpus(&self) -> usize {
        self.context.cpus
    }

    #[inline]
    pub(crate) fn passers(&self) -> usize {
        self.passers
    }

    #[inline]
    fn profile(&self, site: SiteId) -> &Profile {
        let known = self.profiles.get(site).and_then(Option::as_deref);
        known.unwrap_or(&self.unknown)
    }

    #[inline]
    fn long_cap(&self, cpus: Weight, extra: Weight) -> Weight {
        (cpus * self.context.capacity() + extra * ONE_CPU) << self.doublings
    }

    /// Whether so many long tasks compute that even a light site must wait. The cap is for a site
    /// that has turned heavy, so it is wider while short tasks show that the site has not.
    #[inline]
    fn long_tasks_hold(&self, profile: &Profile) -> bool {
        let long = self.loads.long();
        long >= self.long_cap(2, 2) && (!profile.is_still_short() || long >= self.long_cap(4, 4))
    }

    /// How many tasks of `site` may start in their turn. Zero means that the head is *held*.
    #[inline]
    pub(crate) fn headroom(&self, site: SiteId, now: Instant) -> Headroom {
        let (profile, loads) = (self.profile(site), &self.loads);
        let free = match profile.nature() {
            _ if profile.is_at_cap() => 0,
            Nature::Light
                if self.long_tasks_hold(profile) && loads.in_turn.long >= self.long_cap(1, 0) =>
            {
                0
            }
            Nature::Light => self
                .context
                .capacity()
                .saturating_sub(loads.in_turn.light + loads.contention(now)),
            // They may be a few tasks that spin for each other, or the long ones of a mixed site.
            Nature::Unknown if now - self.last_long_change > PATIENCE => {
                let free = self.long_cap(2, 0).saturating_sub(loads.long());
                free.max(self.long_cap(1, 0).saturating_sub(loads.in_turn.long))
            }
            Nature::Unknown | Nature::Heavy => {
                self.long_cap(1, 0).saturating_sub(loads.in_turn.long)
            }
        };
        Headroom {
            free: if free == 0 {
                self.has_own_lane(profile, now).into()
            } else {
                free
            },
        }
    }

    /// The headroom of a site that may mix light closures with its heavy ones. Its `backlog` starts
    /// if all of it fits, since behind a longer one a light closure would wait anyway.
    pub(crate) fn headroom_for_mixed(&self, backlog: usize) -> Headroom {
        // One less than the load that holds other sites' light tasks.
        let free = self.long_cap(2, 1).saturating_sub(self.loads.long());
        let fits = backlog as Weight * ONE_CPU <= free;
        Headroom {
            free: if fits { free } else { 0 },
        }
    }

    /// How many tasks of `site` fit in `headroom`.
    pub(crate) fn tasks_in(&self, headroom: Headroom, site: SiteId, now: Instant) -> usize {
        headroom
            .free
            .div_ceil(self.profile(site).weight(&self.context, now)) as usize
    }

    /// Whether a task of `site` may start ahead of a head that is held.
    pub(crate) fn lets_pass(&self, site: SiteId, now: Instant) -> bool {
        let profile = self.profile(site);
        let has_light_room = self.loads.light() < self.context.capacity()
            && !self.long_tasks_hold(profile)
            && !profile.is_at_cap();
        (profile.nature() == Nature::Light && has_light_room) || self.has_own_lane(profile, now)
    }

    /// Whether a site may start a task however busy the others keep the CPUs, because it uses less
    /// than one itself. This is also how a new site gets known.
    #[inline]
    fn has_own_lane(&self, profile: &Profile, now: Instant) -> bool {
        let long = self.loads.long();
        match profile.nature() {
            Nature::Heavy => profile.running() == 0 && long < self.long_cap(2, 0),
            Nature::Unknown => profile.has_only_blocked_tasks() && long < self.long_cap(2, 2),
            Nature::Light => {
                let has_room = match profile.running() as Weight {
                    // A site that is being served anyway would only add a worker to a fast queue.
                    // Another site's long tasks do not keep it out, unless there are very many.
                    0 => now - profile.last_start() >= SHORT_TASK && long < self.long_cap(4, 4),
                    running => {
                        (running + 1) * profile.weight(&self.context, now) <= ONE_CPU
                            && long < self.long_cap(2, 2)
                    }
                };
                has_room
                    && self.loads.passed.light < self.context.capacity()
                    && !profile.is_at_cap()
            }
        }
    }

    /// Whether light tasks fill the CPUs. They end, or turn out to be long, within a moment.
    #[inline]
    pub(crate) fn is_full_of_light(&self) -> bool {
        self.loads.light() >= self.context.capacity()
    }

    /// Whether long tasks leave no CPU for a thread that only spins.
    #[inline]
    pub(crate) fn is_full_of_long(&self) -> bool {
        self.loads.long() + ONE_CPU >= self.context.cpus as Weight * ONE_CPU
    }

    /// Counts a task that starts, and tells whether its worker should measure it.
    #[inline]
    pub(crate) fn start(
        &mut self,
        worker: WorkerId,
        site: SiteId,
        has_passed: bool,
        now: Instant,
    ) -> bool {
        if site >= self.profiles.len() {
            self.profiles.resize_with(site + 1, || None);
        }
        let profile = self.profiles[site].get_or_insert_default();
        let task = Running {
            site,
            started: now,
            class: if profile.nature() == Nature::Light {
                Class::Light
            } else {
                Class::Long
            },
            has_passed,
            weight: profile.weight(&self.context, now),
            siblings: profile.running() as u32 + 1,
            progress: sampler::Progress::default(),
        };
        if profile.nature() == Nature::Unknown {
            self.schedule.hasten(now);
        }
        let should_measure = profile.note_start(now);
        self.loads.add(&task);
        self.passers += usize::from(has_passed);
        if task.class == Class::Long && !has_passed {
            (self.last_long_change, self.cpu_at_standstill) = (now, None);
        }
        if worker >= self.running.len() {
            self.running.resize_with(worker + 1, || None);
        }
        debug_assert!(self.running[worker].is_none(), "one task for each worker");
        self.running[worker] = Some(task);
        should_measure
    }

    #[inline]
    pub(crate) fn finish(
        &mut self,
        worker: WorkerId,
        ran: Nanos,
        measurement: Option<&Measurement>,
        now: Instant,
    ) {
        let task = self.running[worker]
            .take()
            .expect("only a running worker finishes a task");
        self.loads.remove(&task);
        self.passers -= usize::from(task.has_passed);
        if task.class == Class::Long && !task.has_passed {
            (
                self.last_long_change,
                self.cpu_at_standstill,
                self.doublings,
            ) = (now, None, 0);
        }
        let profile = self.profiles[task.site].get_or_insert_default();
        let (started, running) = (task.started, task.siblings as usize);
        profile.delegation().observe(
            &Observation {
                started,
                ran,
                running,
            },
            now,
        );
        profile.note_end(ran, &self.context, now);
        if let Some(measurement) = measurement {
            self.learn(&task, ran, *measurement, now);
        }
    }

    /// Follows `finish`, for a site that may mix light closures with its heavy ones.
    pub(crate) fn note_mixed_end(&mut self, site: SiteId, ran: Nanos) {
        let profile = self.profiles[site].get_or_insert_default();
        profile.note_mixed_end(ran, &self.context);
    }

    fn learn(&mut self, task: &Running, ran: Nanos, measurement: Measurement, now: Instant) {
        let Measurement { thread, process } = measurement;
        let (context, meter) = (&self.context, &mut self.meter);
        let is_fresh = process.is_some_and(|cpu| meter.record(cpu, context.cpus, now));
        let profile = self.profiles[task.site].get_or_insert_default();
        let siblings = (profile.running() + 1).max(task.siblings as usize);
        let known_load = self.loads.long() as f64 / ONE_CPU as f64;

        // Waiting for a CPU looks like sleep. Taking it for that would draw still more threads.
        let competitors = siblings as f64 + known_load;
        let cpu_wait = match meter.had_free_cpu_since(task.started) {
            true => 0,
            false => (thread.cpu as f64 * competitors / context.cpus as f64) as i64,
        };
        let measured = Measured {
            tasks: 1,
            slow_tasks: u64::from(ran >= SHORT_TASK),
            run: ran,
            cpu: thread.cpu,
            // A coarse clock overshoots as often as it falls short, and both must enter the mean.
            asleep: if thread.may_have_slept || context.clocks.resolution > 0 {
                ran as i64 - thread.cpu as i64 - cpu_wait
            } else {
                0
            },
        };
        profile.note_measurement(measured, context);
        let had_little_cpu = (thread.cpu as f64) < sampler::STARVED * ran as f64;
        if !thread.may_have_slept
            && thread.cpu >= SHORT_TASK
            && (had_little_cpu || task.class == Class::Blocked)
        {
            profile.note_starved(now);
        }

        let own_load = siblings as f64 * thread.cpu as f64 / ran.max(1) as f64;
        let unexplained = meter.busy() - known_load - own_load;
        if is_fresh
            && profile.may_delegate(ran)
            && unexplained >= meter::FULL * siblings.min(context.cpus) as f64
        {
            profile.delegation().suspect(ran, context.width, now);
        }
    }

    /// The worker's task waits for another task of the pool.
    pub(crate) fn note_nested_wait(&mut self, worker: WorkerId) {
        if let Some(task) = &mut self.running[worker] {
            self.loads.reclassify(task, Class::Blocked);
        }
    }

    /// When the next reading of the process's CPU time is due.
    #[inline]
    pub(crate) fn meter_due_at(&self) -> Instant {
        self.meter.due_at()
    }

    pub(crate) fn nature(&self, site: SiteId) -> Nature {
        self.profile(site).nature()
    }

    pub(crate) fn running_of(&self, site: SiteId) -> usize {
        self.profile(site).running()
    }

    /// The thread time to expect of a task. An unknown one is taken to be just heavy.
    #[inline]
    pub(crate) fn cost(&self, site: SiteId) -> Nanos {
        self.profile(site).mean_run().unwrap_or(SHORT_TASK)
    }

    /// The usual time of a task that does not sleep, at most `SHORT_TASK`.
    #[inline]
    pub(crate) fn typical_computation(&self, site: SiteId) -> Nanos {
        self.profile(site).typical_computation()
    }

    /// How the site's tasks are served when at most `threads` may run.
    pub(crate) fn servers(&self, site: SiteId, threads: usize, now: Instant) -> Servers {
        let profile = self.profile(site);
        let by_cpus = self
            .context
            .capacity()
            .div_ceil(profile.settled_weight(&self.context, now));
        Servers {
            run_time: profile.mean_run().unwrap_or(0),
            at_once: threads.min(by_cpus as usize).min(profile.cap()),
        }
    }

    /// The time until the first running task is expected to end, or zero if many run.
    pub(crate) fn time_to_next_end(&self, now: Instant) -> Nanos {
        let left = |task: &Running| {
            let (expected, age) = (
                self.profile(task.site).mean_run().unwrap_or(0),
                now - task.started,
            );
            expected.saturating_sub(age)
        };
        let mut running = self.running.iter().flatten();
        let first = running
            .by_ref()
            .take(2 * self.context.width + 2)
            .map(left)
            .min();
        first.filter(|_| running.next().is_none()).unwrap_or(0)
    }

    /// The longest mean run time of any site.
    pub(crate) fn longest_cost(&self) -> Nanos {
        let profiles = self.profiles.iter().flatten();
        profiles
            .filter_map(|profile| profile.mean_run())
            .max()
            .unwrap_or(0)
    }

    /// Checks the sums against the tasks that they add up.
    #[cfg(test)]
    pub(crate) fn assert_consistent(&self) {
        let mut loads = Loads::default();
        self.running
            .iter()
            .flatten()
            .for_each(|task| loads.add(task));
        assert_eq!(
            (loads.in_turn, loads.passed),
            (self.loads.in_turn, self.loads.passed)
        );
    }
}

/// The CPUs' capacity that is free for the head of the queue.
#[derive(Clone, Copy)]
pub(crate) struct Headroom {
    free: Weight,
}

impl Headroom {
    #[inline]
    pub(crate) fn is_none(self) -> bool {
        self.free == 0
    }
}
