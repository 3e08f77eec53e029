//! A discrete-event simulation of a pool, its callers and its machine.
//!
//! Tasks compete for the CPUs. The scheduler's lock serves one thread at a time, and costs more with
//! more contenders. Callers, the inject queue and workers between tasks use no CPU.

use super::cpus::{Cpus, Mark};
use super::load::{Arrivals, Phase, Source, Tally};
use crate::config::Config;
use crate::sched::tuning::WAKE_LATENCY;
use crate::sched::{
    Action, Admission, Caller, Effect, Ended, Job, Measurement, Sample, Timer, WorkerId,
};
use crate::sim::harness::{Harness, Os};
use crate::sim::setting;
use crate::sys::cpu_clock::{CpuClocks, CpuUse};
use crate::sys::time::{Instant, MICRO, MILLI, Nanos};
use crate::task::{Kind, Options, TaskId, TaskRef};
use fastrand::Rng;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// The time under the lock for the thread that had it last, and for any other.
const WARM_LOCK: Nanos = 150;
pub(super) const COLD_LOCK: Nanos = 450;
/// What each thread that waits for the lock adds to that.
const CONTENDER: Nanos = 20;
/// What unparking a thread costs the one that does it, and the time until the other runs.
const UNPARK: (Nanos, Nanos) = (3 * MICRO, 25 * MICRO);
const SPAWN: (Nanos, Nanos) = (20 * MICRO, 80 * MICRO);
/// From a caller's wake-up to its next call.
const REPLY: Nanos = 5 * MICRO;
const READ_CLOCK: Nanos = 400;
/// How often a task that spins looks at what it waits for.
const SPIN: Nanos = 200 * MILLI;

pub(super) type SourceId = usize;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Call(SourceId),
    Reply(TaskId),
    LockReleased,
    /// It applies only if the worker has had no other event since.
    Resume(WorkerId, u64),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Computer {
    Worker(WorkerId),
    Delegates,
}

enum Contender {
    Worker(WorkerId),
    Caller(TaskRef),
}

struct Request {
    source: SourceId,
    called: Instant,
}

struct Run {
    job: Job,
    source: SourceId,
    phases: Vec<Phase>,
    started: Instant,
    cpu_at_start: Nanos,
    has_slept: bool,
}

#[derive(Default)]
enum Activity {
    #[default]
    Visiting,
    /// It has yet to pay for the effects of its visit.
    Told(Action),
    Running(Run),
    Reporting(TaskRef, Ended),
    Sampled(Box<Sample>),
    Spinning,
    Parked,
}

#[derive(Default)]
struct Thread {
    activity: Activity,
    turn: u64,
    is_unparked: bool,
    cpu: Nanos,
    computing_since: Option<Mark>,
}

struct Client {
    source: Source,
    started: usize,
    running: usize,
    tally: Tally,
}

pub(super) struct World {
    pool: Harness,
    clocks: CpuClocks,
    random: Rng,
    events: BinaryHeap<Reverse<(Instant, Event)>>,
    cpus: Cpus<Computer>,
    threads: Vec<Thread>,
    spinners: Vec<WorkerId>,
    /// The first holds the lock.
    contenders: VecDeque<Contender>,
    last_holder: Option<WorkerId>,
    /// The first is being served.
    delegated: VecDeque<(WorkerId, Nanos)>,
    clients: Vec<Client>,
    requests: FxHashMap<TaskId, Request>,
}

/// What a scenario does.
impl World {
    pub(super) fn new(os: Os, cpus: usize) -> Self {
        Self::with_config(os, cpus, Config::default())
    }

    pub(super) fn with_config(os: Os, cpus: usize, config: Config) -> Self {
        let machine = os.machine(cpus);
        Self {
            pool: Harness::new(config, machine),
            clocks: machine.clocks,
            random: Rng::with_seed(setting("SEED").unwrap_or(1)),
            events: BinaryHeap::new(),
            cpus: Cpus::new(cpus),
            threads: Vec::new(),
            spinners: Vec::new(),
            contenders: VecDeque::new(),
            last_holder: None,
            delegated: VecDeque::new(),
            clients: Vec::new(),
            requests: FxHashMap::default(),
        }
    }

    pub(super) fn add(&mut self, source: Source) -> SourceId {
        let id = self.clients.len();
        let calls = match source.arrivals {
            Arrivals::Callers(count) | Arrivals::Burst(count) => count,
            Arrivals::Every(_) | Arrivals::Poisson(_) => 1,
        };
        (0..calls).for_each(|call| self.schedule(200 * call as Nanos, Event::Call(id)));
        self.clients.push(Client {
            source,
            started: 0,
            running: 0,
            tally: Tally::default(),
        });
        id
    }

    pub(super) fn source(&mut self, source: SourceId) -> &mut Source {
        &mut self.clients[source].source
    }

    pub(super) fn set_cpus(&mut self, cpus: usize) {
        self.cpus.resize(cpus);
        self.pool.change(|it, _| it.set_cpus(cpus));
        self.perform_effects();
    }

    /// What the source did in the last run.
    pub(super) fn tally(&self, source: SourceId) -> &Tally {
        &self.clients[source].tally
    }

    pub(super) fn run_for(&mut self, span: Nanos) {
        self.run(span, |_| false);
    }

    /// Runs until `count` tasks of `source` have ended, or for `limit` at most.
    pub(super) fn run_tasks(&mut self, source: SourceId, count: usize, limit: Nanos) -> &Tally {
        self.run(limit, |world| world.tally(source).done() >= count);
        self.tally(source)
    }
}

/// The passing of time.
impl World {
    fn run(&mut self, limit: Nanos, is_done: impl Fn(&Self) -> bool) {
        let start = self.pool.now;
        for client in &mut self.clients {
            client.tally = Tally {
                peak_running: client.running,
                ..Tally::default()
            };
        }
        while !is_done(self) && self.take_next_event(start + limit) {
            if !self.spinners.is_empty() && self.pool.inject().is_work_available() {
                for worker in std::mem::take(&mut self.spinners) {
                    self.resume_after(worker, 0);
                }
            }
        }
        for client in &mut self.clients {
            client.tally.period = self.pool.now - start;
        }
    }

    /// False once `end` has come.
    fn take_next_event(&mut self, end: Instant) -> bool {
        let now = self.pool.now;
        let event = self.events.peek().map_or(Instant::NEVER, |it| it.0.0);
        let computed = now + self.cpus.time_to_next_end().unwrap_or(Nanos::MAX);
        let timer = self.pool.first_timer_at();
        let next = event.min(computed).min(timer).min(end);
        self.cpus.advance(next - now);
        for client in &mut self.clients {
            client.tally.thread_time += client.running as Nanos * (next - now);
        }
        self.pool.now = now.max(next);

        if computed == next {
            self.end_computation();
        } else if event == next {
            match self.events.pop().expect("it was seen").0.1 {
                Event::Call(source) => self.call(source),
                Event::Reply(task) => self.reply(task),
                Event::LockReleased => self.release_lock(),
                Event::Resume(worker, turn) if self.threads[worker].turn == turn => {
                    self.resume(worker)
                }
                Event::Resume(..) => {}
            }
        } else if timer == next {
            let (_, timer) = self.pool.next_timer(&Timer::ALL).expect("one is due");
            self.pool.fire(timer);
            self.perform_effects();
        } else {
            return false;
        }
        true
    }

    fn schedule(&mut self, delay: Nanos, event: Event) {
        self.events.push(Reverse((self.pool.now + delay, event)));
    }

    fn resume_after(&mut self, worker: WorkerId, delay: Nanos) {
        self.threads[worker].turn += 1;
        self.schedule(delay, Event::Resume(worker, self.threads[worker].turn));
    }
}

/// Callers, and the lock.
impl World {
    fn call(&mut self, source: SourceId) {
        let Source {
            arrivals,
            ref sites,
            demand,
            ..
        } = self.clients[source].source;
        let site = self.random.usize(sites.clone());
        match arrivals {
            Arrivals::Every(gap) => self.schedule(gap, Event::Call(source)),
            Arrivals::Poisson(mean) => {
                let gap = -(1.0 - self.random.f64()).ln() * mean as f64;
                self.schedule(gap as Nanos, Event::Call(source));
            }
            Arrivals::Callers(_) | Arrivals::Burst(_) => {}
        }
        let options = Options {
            demand,
            ..Options::default()
        };
        let task = self
            .pool
            .entry(self.pool.header(Kind::Bounded, site, options));
        let called = self.pool.now;
        self.requests
            .insert(task.header.id, Request { source, called });
        match self.pool.call_quickly(&task, Caller::default()) {
            Some(answer) => self.note_answer(&task, answer),
            None => self.contend(Contender::Caller(task)),
        }
    }

    fn note_answer(&mut self, task: &TaskRef, answer: Admission) {
        if let Admission::Refused(_) = answer {
            self.shed(task);
        }
    }

    fn shed(&mut self, task: &TaskRef) {
        let request = self
            .requests
            .remove(&task.header.id)
            .expect("a task ends once");
        self.clients[request.source].tally.shed += 1;
    }

    fn reply(&mut self, task: TaskId) {
        let Request { source, called } = self.requests.remove(&task).expect("a task ends once");
        self.clients[source]
            .tally
            .latencies
            .push(self.pool.now - called);
        self.pool.relay_if_wanted();
        self.perform_effects();
        if let Arrivals::Callers(_) = self.source(source).arrivals {
            self.call(source);
        }
    }

    fn contend(&mut self, contender: Contender) {
        self.contenders.push_back(contender);
        if self.contenders.len() == 1 {
            self.take_lock();
        }
    }

    fn take_lock(&mut self) {
        let holder = match self.contenders.front() {
            Some(Contender::Worker(worker)) => Some(*worker),
            Some(Contender::Caller(_)) => None,
            None => return,
        };
        let is_warm = std::mem::replace(&mut self.last_holder, holder) == holder;
        let others = (self.contenders.len() - 1).min(self.cpus.count() - 1) as Nanos;
        let cost = if is_warm { WARM_LOCK } else { COLD_LOCK } + others * CONTENDER;
        self.schedule(cost, Event::LockReleased);
    }

    fn release_lock(&mut self) {
        let holder = self.contenders.pop_front().expect("the lock is held");
        self.take_lock();
        match holder {
            Contender::Caller(task) => {
                let answer = self.pool.call_scheduler(&task, Caller::default());
                self.note_answer(&task, answer);
                self.perform_effects();
            }
            Contender::Worker(worker) => {
                let at = self.pool.now;
                let action = match std::mem::take(&mut self.threads[worker].activity) {
                    Activity::Reporting(task, ended) => {
                        self.pool.finish(worker, &task, &Ended { at, ..ended })
                    }
                    Activity::Sampled(sample) => self.pool.visit(worker, Some(&sample)),
                    _ => self.pool.visit(worker, None),
                };
                self.threads[worker].activity = Activity::Told(action);
                match self.perform_effects() {
                    0 => self.resume(worker),
                    cost => self.resume_after(worker, cost),
                }
            }
        }
    }

    /// Gives what that costs the thread that does it.
    fn perform_effects(&mut self) -> Nanos {
        let mut cost = 0;
        for effect in self.pool.take_effects() {
            match effect {
                Effect::Spawn(worker) => {
                    let length = self.threads.len().max(worker + 1);
                    self.threads.resize_with(length, Thread::default);
                    cost += SPAWN.0;
                    self.resume_after(worker, cost + SPAWN.1);
                }
                Effect::Unpark(worker) => {
                    cost += UNPARK.0;
                    let thread = &mut self.threads[worker];
                    match thread.activity {
                        Activity::Parked => {
                            thread.activity = Activity::Visiting;
                            self.resume_after(worker, cost + UNPARK.1);
                        }
                        _ => thread.is_unparked = true,
                    }
                }
                Effect::Discard(task, _) => self.shed(&task),
                _ => {}
            }
        }
        for task in self.pool.take_woken() {
            self.events
                .push(Reverse((self.pool.now + REPLY, Event::Reply(task))));
        }
        cost
    }
}

/// Workers, and their tasks.
impl World {
    /// Has a worker go on with whatever it is doing.
    fn resume(&mut self, worker: WorkerId) {
        match std::mem::take(&mut self.threads[worker].activity) {
            Activity::Told(action) => return self.obey(worker, action),
            Activity::Running(run) => return self.run_next_phase(worker, run),
            Activity::Spinning => self.spinners.retain(|&spinner| spinner != worker),
            Activity::Parked => {}
            activity => self.threads[worker].activity = activity,
        }
        self.contend(Contender::Worker(worker));
    }

    fn obey(&mut self, worker: WorkerId, action: Action) {
        let (activity, delay) = match action {
            Action::Run(job) => return self.start_task(worker, job),
            Action::Exit => {
                self.pool.change(|it, _| it.note_thread_ended(worker));
                self.perform_effects();
                return;
            }
            Action::Park | Action::ParkFor(_)
                if std::mem::take(&mut self.threads[worker].is_unparked) =>
            {
                (Activity::Visiting, Some(0))
            }
            Action::Search => (Activity::Visiting, Some(0)),
            Action::Park => (Activity::Parked, None),
            Action::ParkFor(span) => (Activity::Parked, Some(span + UNPARK.1)),
            Action::Spin(_) => {
                self.spinners.push(worker);
                (Activity::Spinning, Some(WAKE_LATENCY))
            }
            Action::Sample(mut sample) => {
                let read = |worker: WorkerId| {
                    self.clocks
                        .reads_other_threads
                        .then(|| self.thread_clock(worker))
                };
                let clocks: Vec<_> = sample.workers().map(read).collect();
                let cost = READ_CLOCK * (1 + clocks.len() as Nanos);
                sample.read(
                    clocks.into_iter(),
                    || self.process_clock(),
                    || self.pool.now,
                );
                (Activity::Sampled(sample), Some(cost))
            }
        };
        self.threads[worker].activity = activity;
        delay.inspect(|&delay| self.resume_after(worker, delay));
    }

    fn as_read(&self, cpu: Nanos) -> Nanos {
        cpu - cpu % self.clocks.resolution.max(1)
    }

    fn thread_clock(&self, worker: WorkerId) -> Nanos {
        let thread = &self.threads[worker];
        let current = thread
            .computing_since
            .map(|mark| self.cpus.used_since(mark));
        // The ticks of a coarse clock fall anywhere in a thread's time.
        let phase = worker as Nanos * 6_180_339;
        self.as_read(phase + thread.cpu + current.unwrap_or(0))
    }

    fn process_clock(&self) -> Nanos {
        self.as_read(self.cpus.used_by_all())
    }

    fn start_task(&mut self, worker: WorkerId, job: Job) {
        let source = self.requests[&job.task.header.id].source;
        let client = &mut self.clients[source];
        client.started += 1;
        client.running += 1;
        client.tally.peak_running = client.tally.peak_running.max(client.running);
        let run = Run {
            job,
            source,
            phases: client.source.task(client.started),
            started: self.pool.now,
            cpu_at_start: self.thread_clock(worker),
            has_slept: false,
        };
        self.run_next_phase(worker, run);
    }

    fn run_next_phase(&mut self, worker: WorkerId, mut run: Run) {
        let factor = 0.9 + 0.2 * self.random.f64();
        let vary = |span: Nanos| (span as f64 * factor) as Nanos;
        match run.phases.pop() {
            None => return self.end_task(worker, run),
            Some(Phase::Compute(span)) => self.compute(worker, vary(span)),
            Some(Phase::SpinFor(count)) if self.clients[run.source].started < count => {
                run.phases.push(Phase::SpinFor(count));
                self.compute(worker, vary(SPIN));
            }
            Some(Phase::SpinFor(_)) => self.resume_after(worker, 0),
            Some(Phase::Sleep(span)) => {
                run.has_slept = true;
                self.resume_after(worker, vary(span));
            }
            Some(Phase::Delegate(span)) => {
                run.has_slept = true;
                self.delegated.push_back((worker, vary(span)));
                if self.delegated.len() == 1 {
                    self.serve_delegated();
                }
            }
        }
        self.threads[worker].activity = Activity::Running(run);
    }

    fn compute(&mut self, worker: WorkerId, cpu: Nanos) {
        let mark = self.cpus.start(Computer::Worker(worker), 1, cpu);
        self.threads[worker].computing_since = Some(mark);
    }

    fn serve_delegated(&mut self) {
        if let Some(&(_, cpu)) = self.delegated.front() {
            self.cpus.start(Computer::Delegates, self.cpus.count(), cpu);
        }
    }

    fn end_computation(&mut self) {
        let worker = match self.cpus.end_next() {
            Computer::Worker(worker) => worker,
            Computer::Delegates => {
                let (worker, _) = self.delegated.pop_front().expect("a job is being served");
                self.serve_delegated();
                worker
            }
        };
        let thread = &mut self.threads[worker];
        let mark = thread.computing_since.take();
        thread.cpu += mark.map_or(0, |mark| self.cpus.used_since(mark));
        self.resume(worker);
    }

    fn end_task(&mut self, worker: WorkerId, run: Run) {
        self.clients[run.source].running -= 1;
        let at = self.pool.now;
        let (ran, cpu) = (
            at - run.started,
            self.thread_clock(worker) - run.cpu_at_start,
        );
        // Only Linux counts a thread's sleeps.
        let may_have_slept = cpu < ran && (run.has_slept || !self.clocks.reads_other_threads);
        let measurement = run.job.measure.map(|meter_due| Measurement {
            thread: CpuUse {
                cpu,
                may_have_slept,
            },
            process: (at >= meter_due).then(|| self.process_clock()),
        });
        let ended = Ended {
            panicked: false,
            ran,
            at,
            measurement: measurement.map(Box::new),
        };
        self.threads[worker].activity = Activity::Reporting(run.job.task, ended);
        self.contend(Contender::Worker(worker));
    }
}
