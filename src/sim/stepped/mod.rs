//! A pool whose threads take one step at a time, in the order that a test chooses.

mod admission;
mod contract;
mod intake;
mod loans;
mod random;
mod timers;

use super::harness::{Harness, Os};
use crate::config::Config;
use crate::error::{RefusalKind, TaskError};
use crate::observe::{Event, Stats};
use crate::sched::{
    Action, Admission, Caller, Effect, Ended, Machine, Measurement, Scheduler, Timer,
    WatchdogReport, WorkerId,
};
use crate::sys::cpu_clock::CpuUse;
use crate::sys::time::{Instant, Nanos};
use crate::task::{Kind, Options, TaskId, TaskRef};
use std::collections::BTreeMap;
use std::io::ErrorKind;

/// What a thread will do at its next step.
enum Step {
    Start,
    Obey(Action),
    Unpark(Instant),
    Finish {
        task: TaskRef,
        started: Instant,
        cpu_at_start: Nanos,
        measure: Option<Instant>,
    },
}

struct Thread {
    step: Step,
    is_unparked: bool,
    cpu: Nanos,
}

/// What the scheduler did with an entry.
#[derive(Debug)]
enum Seen {
    Started(TaskId),
    Notified(TaskId),
    HandedBack(TaskId, RefusalKind),
    Discarded(TaskId, TaskError),
}

struct Stepper {
    pool: Harness,
    machine: Machine,
    threads: BTreeMap<WorkerId, Thread>,
    /// Whether running tasks use the CPUs while time passes. Otherwise they are blocked.
    tasks_compute: bool,
    process_cpu: Nanos,
    seen: Vec<Seen>,
    events: Vec<Event>,
    reports: Vec<WatchdogReport>,
    released_clocks: i64,
    terminations: usize,
}

impl Stepper {
    fn new(config: Config, machine: Machine) -> Self {
        Self {
            pool: Harness::new(config, machine),
            machine,
            threads: BTreeMap::new(),
            tasks_compute: false,
            process_cpu: 0,
            seen: Vec::new(),
            events: Vec::new(),
            reports: Vec::new(),
            released_clocks: 0,
            terminations: 0,
        }
    }

    fn with_limits(core_threads: usize, max_threads: usize, queue_capacity: usize) -> Self {
        let config = Config {
            core_threads: Some(core_threads),
            max_threads,
            queue_capacity,
            ..Config::default()
        };
        Self::new(config, Os::Linux.machine(2))
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
        let result = self.pool.change(change);
        self.perform_effects();
        result
    }

    fn reconfigure(&mut self, edit: impl FnOnce(&mut Config)) {
        let mut config = self.pool.scheduler().config().clone();
        edit(&mut config);
        self.change(|it, _| it.reconfigure(config));
    }

    fn stats(&mut self) -> Stats {
        self.change(|it, now| it.stats(now))
    }

    fn call(&mut self, entry: &TaskRef, caller: Caller) -> Admission {
        let quick = self.pool.call_quickly(entry, caller);
        let admission = quick.unwrap_or_else(|| self.pool.call_scheduler(entry, caller));
        self.perform_effects();
        admission
    }

    fn entry(&self, kind: Kind, options: Options) -> TaskRef {
        self.pool.entry(self.pool.header(kind, 0, options))
    }

    fn spawn(&mut self, count: usize) {
        for _ in 0..count {
            let task = self.entry(Kind::Blocking, Options::default());
            self.call(&task, Caller::default());
        }
    }

    fn perform_effects(&mut self) {
        for effect in self.pool.take_effects() {
            match effect {
                Effect::Spawn(worker) => {
                    let thread = Thread {
                        step: Step::Start,
                        is_unparked: false,
                        cpu: 0,
                    };
                    assert!(self.threads.insert(worker, thread).is_none());
                }
                Effect::Unpark(worker) => self.thread(worker).is_unparked = true,
                Effect::Notify(entry) => self.seen.push(Seen::Notified(entry.header.id)),
                Effect::HandBack(it, why) => self.seen.push(Seen::HandedBack(it.header.id, why)),
                Effect::Discard(it, why) => self.seen.push(Seen::Discarded(it.header.id, why)),
                Effect::HoldClock(_, holds) => self.released_clocks += if holds { -1 } else { 1 },
                Effect::Emit(event) => self.events.push(*event),
                Effect::Terminate => self.terminations += 1,
                Effect::SetTimer(..) => unreachable!("the harness keeps the timers"),
            }
        }
    }

    fn thread(&mut self, worker: WorkerId) -> &mut Thread {
        self.threads.get_mut(&worker).expect("it has a thread")
    }

    fn workers(&self, is_wanted: impl Fn(&Thread) -> bool) -> impl Iterator<Item = WorkerId> {
        let wanted = self.threads.iter().filter(move |(_, it)| is_wanted(it));
        wanted.map(|(&worker, _)| worker)
    }

    fn running(&self) -> impl Iterator<Item = (WorkerId, TaskId)> {
        self.threads.iter().filter_map(|(&id, it)| match &it.step {
            Step::Finish { task, .. } => Some((id, task.header.id)),
            _ => None,
        })
    }

    /// The workers without a task that could take a step now.
    fn ready(&self) -> impl Iterator<Item = WorkerId> {
        self.workers(|thread| match thread.step {
            Step::Finish { .. } => false,
            Step::Unpark(until) => thread.is_unparked || until <= self.pool.now,
            Step::Start | Step::Obey(_) => true,
        })
    }

    /// Has a worker do what it was told, and visit again. A running one finishes its task.
    fn step(&mut self, worker: WorkerId) {
        let now = self.pool.now;
        let cpu = self.thread(worker).cpu;
        let action = match std::mem::replace(&mut self.thread(worker).step, Step::Start) {
            Step::Obey(Action::Exit) => {
                self.threads.remove(&worker);
                return self.change(|it, _| it.note_thread_ended(worker));
            }
            Step::Obey(Action::Sample(mut sample)) => {
                let is_readable = self.machine.clocks.reads_other_threads;
                let read = |worker: WorkerId| Some(self.threads.get(&worker)?.cpu);
                let clocks = sample.workers().map(|it| read(it).filter(|_| is_readable));
                let clocks: Vec<_> = clocks.collect();
                sample.read(clocks.into_iter(), || self.process_cpu, || now);
                self.pool.visit(worker, Some(&sample))
            }
            Step::Finish {
                task,
                started,
                cpu_at_start,
                measure,
            } => {
                let (ran, cpu) = (now - started, cpu - cpu_at_start);
                let measurement = measure.map(|meter_due| Measurement {
                    thread: CpuUse {
                        cpu,
                        may_have_slept: cpu < ran,
                    },
                    process: (now >= meter_due).then_some(self.process_cpu),
                });
                let ended = Ended {
                    panicked: false,
                    ran,
                    at: now,
                    measurement: measurement.map(Box::new),
                };
                self.pool.finish(worker, &task, &ended)
            }
            Step::Unpark(_) => {
                self.thread(worker).is_unparked = false;
                self.pool.visit(worker, None)
            }
            Step::Start | Step::Obey(_) => self.pool.visit(worker, None),
        };
        self.perform_effects();
        self.thread(worker).step = match action {
            Action::Run(job) => {
                self.seen.push(Seen::Started(job.task.header.id));
                Step::Finish {
                    task: job.task,
                    started: now,
                    cpu_at_start: cpu,
                    measure: job.measure,
                }
            }
            Action::Park => Step::Unpark(Instant::NEVER),
            Action::ParkFor(span) => Step::Unpark(now + span),
            other => Step::Obey(other),
        };
    }

    fn refuse_thread(&mut self, worker: WorkerId, why: ErrorKind) {
        self.threads.remove(&worker);
        self.change(|it, now| it.note_spawn_failed(worker, why.into(), now));
    }

    fn fire(&mut self, timer: Timer) {
        self.reports.extend(self.pool.fire(timer));
        self.perform_effects();
    }

    /// Moves the clock, with no thread taking a step.
    fn advance(&mut self, span: Nanos) {
        self.pool.now = self.pool.now + span;
        if self.tasks_compute {
            let running: Vec<_> = self.running().collect();
            let cpus = self.machine.cpus as Nanos;
            let each = span * cpus / cpus.max(running.len() as Nanos);
            for (worker, _) in running {
                self.thread(worker).cpu += each;
                self.process_cpu += each;
            }
        }
    }

    /// Takes one step towards `end`, with no task ending and only `timers` firing. False once there.
    fn step_towards(&mut self, end: Instant, timers: &[Timer]) -> bool {
        let (now, timer) = (self.pool.now, self.pool.next_timer(timers));
        let ready = self.ready().next();
        if let Some(worker) = ready {
            self.step(worker);
        } else if let Some((_, timer)) = timer.filter(|&(at, _)| at <= now) {
            self.fire(timer);
        } else if now < end {
            let unparks = self.threads.values().filter_map(|it| match it.step {
                Step::Unpark(until) => Some(until),
                _ => None,
            });
            let events = unparks.chain(timer.map(|(at, _)| at));
            self.advance(events.fold(end, Instant::min) - now);
        } else {
            return false;
        }
        true
    }

    /// Lets time pass, with no task ending.
    fn pass(&mut self, span: Nanos) {
        let end = self.pool.now + span;
        while self.step_towards(end, &Timer::ALL) {}
    }

    /// Ends every task as soon as it starts.
    fn drain(&mut self) {
        loop {
            self.pass(0);
            let Some((worker, _)) = self.running().next() else {
                return;
            };
            self.step(worker);
        }
    }
}
