//! Stands in for the engine: it makes the same calls on `Core`, and keeps the timers.

use crate::config::Config;
use crate::engine::{Core, Inject, WakeBatch};
use crate::sched::{
    Action, Admission, Caller, Effect, Ended, Machine, Sample, Scheduler, Thresholds, Timer,
    WatchdogReport, WorkerId,
};
use crate::sys::cpu_clock::CpuClocks;
use crate::sys::time::{Instant, MILLI, SECOND};
use crate::task::{Cell, Flag, Header, Kind, Options, Site, SiteId, TaskId, TaskRef, wake};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryIter, channel};
use std::task::{Wake, Waker};

/// The platforms, by what their CPU clocks can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Os {
    Linux,
    Mac,
    Windows,
}

impl Os {
    pub(super) const ALL: [Self; 3] = [Self::Linux, Self::Mac, Self::Windows];

    pub(super) fn machine(self, cpus: usize) -> Machine {
        Machine {
            cpus,
            clocks: CpuClocks {
                reads_other_threads: self == Self::Linux,
                resolution: if self == Self::Windows { 16 * MILLI } else { 0 },
            },
            thresholds: Thresholds::default(),
            replaces_tokios_pools: false,
        }
    }
}

struct CallerWaker(TaskId, Sender<TaskId>);

impl Wake for CallerWaker {
    fn wake(self: Arc<Self>) {
        self.1.send(self.0).expect("the harness outlives its tasks");
    }
}

pub(super) struct Harness {
    pub(super) now: Instant,
    core: Core,
    inject: Inject,
    timers: [Instant; Timer::ALL.len()],
    first_timer_at: Instant,
    woken: (Sender<TaskId>, Receiver<TaskId>),
}

impl Harness {
    pub(super) fn new(config: Config, machine: Machine) -> Self {
        Self {
            now: Instant::LONG_AGO + 1_000 * SECOND,
            core: Core::new(Scheduler::new(config, machine)),
            inject: Inject::default(),
            timers: [Instant::NEVER; Timer::ALL.len()],
            first_timer_at: Instant::NEVER,
            woken: channel(),
        }
    }

    /// Reading it drains nothing, so it cannot hide a call that was left in the inject queue.
    pub(super) fn scheduler(&self) -> &Scheduler {
        self.core.scheduler()
    }

    pub(super) fn inject(&self) -> &Inject {
        &self.inject
    }

    pub(super) fn header(&self, kind: Kind, site: SiteId, options: Options) -> Header {
        let site = Site::numbered(site);
        if !kind.is_task() {
            return Header::for_claim(kind, site, options.demand, self.now);
        }
        let mut header = Header::bare(kind, site, self.now);
        header.attach(options, None);
        header
    }

    /// An entry whose caller awaits its outcome.
    pub(super) fn entry(&self, header: Header) -> TaskRef {
        let waker = Waker::from(Arc::new(CallerWaker(header.id, self.woken.0.clone())));
        let entry: TaskRef = Cell::new(header, || ());
        entry.wait_for(Flag::DONE, &waker);
        entry
    }

    /// The answer to a call, if it needs no more than the inject queue.
    pub(super) fn call_quickly(&self, entry: &TaskRef, caller: Caller) -> Option<Admission> {
        let (kind, demand) = (entry.header.kind, entry.header.demand());
        if caller.claim.is_some() {
            return None;
        }
        if !kind.is_task() && self.inject.claim(kind, demand) {
            return Some(Admission::Admitted);
        }
        let answer = self.inject.push(entry.clone(), || caller.is_worker);
        answer.ok().map(|(admission, _)| admission)
    }

    pub(super) fn call_scheduler(&mut self, entry: &TaskRef, caller: Caller) -> Admission {
        self.core.call(&self.inject, entry, caller, self.now)
    }

    pub(super) fn change<T>(&mut self, change: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
        let now = self.now;
        self.core.change(&self.inject, now, |it| change(it, now))
    }

    pub(super) fn visit(&mut self, worker: WorkerId, sample: Option<&Sample>) -> Action {
        let mut wakes = WakeBatch::default();
        let action = self
            .core
            .visit(&self.inject, worker, sample, &mut wakes, self.now);
        wakes.deliver();
        action
    }

    pub(super) fn finish(&mut self, worker: WorkerId, task: &TaskRef, ended: &Ended) -> Action {
        let mut wakes = WakeBatch::default();
        let finished = self
            .core
            .finish(&self.inject, worker, task, (ended, false), &mut wakes);
        wakes.deliver();
        wake(finished.completion.waker);
        finished.action
    }

    /// What a caller does when it gets its result.
    pub(super) fn relay_if_wanted(&mut self) {
        if self.inject.is_relay_wanted() {
            let mut wakes = WakeBatch::default();
            self.core.release_wakes(&self.inject, &mut wakes);
            wakes.deliver();
        }
    }

    pub(super) fn first_timer_at(&self) -> Instant {
        self.first_timer_at
    }

    /// The first of `timers` to be due.
    pub(super) fn next_timer(&self, timers: &[Timer]) -> Option<(Instant, Timer)> {
        let times = timers.iter().map(|&it| (self.timers[it as usize], it));
        times
            .filter(|&(at, _)| at != Instant::NEVER)
            .min_by_key(|&(at, _)| at)
    }

    pub(super) fn fire(&mut self, timer: Timer) -> Option<WatchdogReport> {
        self.timers[timer as usize] = Instant::NEVER;
        self.first_timer_at = self.timers.into_iter().fold(Instant::NEVER, Instant::min);
        let report = self.change(|it, now| it.fire(timer, now))?;
        if let Some(mut wakes) = self.core.take_overdue_wakes(self.now) {
            wakes.deliver();
        }
        Some(report)
    }

    /// Sets the timers that the scheduler has asked for, and gives its other effects.
    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        let Some(effects) = self.core.take_effects() else {
            return Vec::new();
        };
        let mut others = Vec::new();
        for effect in effects {
            match effect {
                Effect::SetTimer(timer, at) => {
                    self.timers[timer as usize] = at.min(self.timers[timer as usize]);
                    self.first_timer_at = at.min(self.first_timer_at);
                }
                other => others.push(other),
            }
        }
        others
    }

    /// The tasks that ran, and whose callers have been woken since the last look.
    pub(super) fn take_woken(&self) -> TryIter<'_, TaskId> {
        self.woken.1.try_iter()
    }
}
