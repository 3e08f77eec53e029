//! Stands in for the engine: does the scheduler's duties with no threads, one chosen step at a time.

use crate::clock::{MICRO, NEVER, Nanos, SECOND};
use crate::config::Config;
use crate::error::TaskError;
use crate::observe::{Event, Stats};
use crate::sched::crew::Role;
use crate::sched::{
    Chore, Duty, Ended, Entry, Inbox, Next, Patience, Reported, Scheduler, SeatId, Suspects, Wakes,
};
use crate::task::{Cell, Flag, Header, Kind, Options, TaskId, TaskRef, wake};
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Wake, Waker};

/// What a simulated worker will do when it is next stepped.
pub(super) enum Worker {
    Starting,
    Told(Next),
    Running(TaskRef, Nanos),
    Napping(Nanos),
}

/// What the scheduler did, in order.
#[derive(Debug)]
pub(super) enum Seen {
    Started(TaskId),
    Discarded(TaskId, TaskError),
    HandedBack(TaskId),
    Rejection,
}

#[derive(Default)]
pub(super) struct WakeCount(pub(super) AtomicUsize);

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

pub(super) struct Sim {
    pub(super) scheduler: Scheduler,
    pub(super) inbox: Inbox,
    pub(super) now: Nanos,
    pub(super) workers: BTreeMap<SeatId, Worker>,
    pub(super) alarms: [Nanos; Chore::ALL.len()],
    pub(super) seen: Vec<Seen>,
    pub(super) events: Vec<Event>,
    pub(super) suspects: Vec<Suspects>,
    pub(super) notified: Vec<TaskId>,
    /// Counts the wake-ups of finished tasks.
    pub(super) wakes: Arc<WakeCount>,
    pub(super) surveys: usize,
    pub(super) terminations: usize,
    /// What a probe says of a running worker.
    pub(super) probe: Option<bool>,
    /// Seats of which a probe says the opposite.
    pub(super) exceptions: Vec<SeatId>,
    signalled: Vec<SeatId>,
    steps: usize,
}

impl Sim {
    pub(super) fn new(config: Config, cpus: usize) -> Self {
        Self {
            scheduler: Scheduler::new(config, cpus, Patience::default()),
            inbox: Inbox::default(),
            now: 1_000 * SECOND,
            workers: BTreeMap::new(),
            alarms: [NEVER; Chore::ALL.len()],
            seen: Vec::new(),
            events: Vec::new(),
            suspects: Vec::new(),
            notified: Vec::new(),
            wakes: Arc::default(),
            surveys: 0,
            terminations: 0,
            probe: Some(true),
            exceptions: Vec::new(),
            signalled: Vec::new(),
            steps: 0,
        }
    }

    pub(super) fn with_limits(core: usize, max_threads: usize, queue_capacity: usize) -> Self {
        let config = Config {
            core_threads: Some(core),
            max_threads,
            queue_capacity,
            ..Config::default()
        };
        Self::new(config, 2)
    }

    pub(super) fn change<T>(&mut self, change: impl FnOnce(&mut Scheduler, Nanos) -> T) -> T {
        let result = self.scheduler.change(&self.inbox, self.now, change);
        self.do_duties();
        result
    }

    pub(super) fn stats(&mut self) -> Stats {
        let crew = &self.scheduler.crew;
        let unexcused = crew.work().filter(|(_, work)| work.excuse.is_none());
        assert_eq!(crew.computing(), unexcused.count());
        let idle = crew
            .seats
            .iter()
            .filter(|(_, seat)| matches!(seat.role, Role::Idle));
        assert_eq!(crew.idle.len(), idle.count());

        self.change(|scheduler, _| scheduler.snapshot())
            .into_stats()
    }

    fn do_duties(&mut self) {
        for duty in self.scheduler.take_duties().unwrap_or_default() {
            match duty {
                Duty::Unpark(thread) => {
                    let mut seats = self.scheduler.crew.seats.iter();
                    self.signalled.extend(
                        seats
                            .find(|(_, seat)| Arc::ptr_eq(&seat.thread, &thread))
                            .map(|it| it.0),
                    );
                }
                Duty::Launch(seat) => {
                    assert!(self.workers.insert(seat, Worker::Starting).is_none())
                }
                Duty::Notify(task) => self.notified.push(task.header.id),
                Duty::Deliver(mut wakes) => wakes.deliver(),
                Duty::HandBack(task) => self.seen.push(Seen::HandedBack(task.header.id)),
                Duty::Discard(task, error) => {
                    self.seen.push(Seen::Discarded(task.header.id, error))
                }
                Duty::ReportRejection { .. } => self.seen.push(Seen::Rejection),
                Duty::Emit(event) => self.events.push(*event),
                Duty::Investigate(suspects) => self.suspects.push(*suspects),
                Duty::Alarm(chore, at) => {
                    self.alarms[chore as usize] = at.min(self.alarms[chore as usize])
                }
                Duty::Terminate => self.terminations += 1,
            }
        }
    }

    pub(super) fn task(&self, kind: Kind, options: Options) -> TaskRef {
        let mut header = Header::bare(kind, Location::caller(), self.now);
        header.attach(options);
        Cell::new(header, || ())
    }

    pub(super) fn offer(&mut self, task: &TaskRef, from_worker: bool) -> Entry {
        match self.inbox.append(task.clone()) {
            Ok((entry, _)) => entry,
            Err(task) => self.change(|scheduler, now| scheduler.offer(task, from_worker, now)),
        }
    }

    pub(super) fn spawn(&mut self, count: usize) {
        for _ in 0..count {
            self.offer(&self.task(Kind::Blocking, Options::default()), false);
        }
    }

    pub(super) fn running(&self) -> Vec<SeatId> {
        let running = self
            .workers
            .iter()
            .filter(|(_, worker)| matches!(worker, Worker::Running(..)));
        running.map(|(&seat, _)| seat).collect()
    }

    /// The workers without a task that could take a step now.
    pub(super) fn ready(&self) -> Vec<SeatId> {
        let is_ready = |seat: &SeatId| match self.workers[seat] {
            Worker::Running(..) => false,
            Worker::Told(Next::Sleep) => self.signalled.contains(seat),
            Worker::Napping(until) => self.now >= until || self.signalled.contains(seat),
            _ => true,
        };
        self.workers.keys().copied().filter(is_ready).collect()
    }

    /// Has a worker without a task do what it was told, and visit again.
    pub(super) fn step(&mut self, seat: SeatId) {
        self.signalled.retain(|&other| other != seat);
        let mut survey = match self.workers.remove(&seat).unwrap() {
            Worker::Told(Next::Exit) => return self.change(|scheduler, _| scheduler.vacate(seat)),
            Worker::Told(Next::Survey(survey)) => Some(survey),
            _ => None,
        };
        if let Some(survey) = &mut survey {
            self.surveys += 1;
            let seats = &self.scheduler.crew.seats;
            survey.conduct(self.now, |thread| {
                let is_it = |&seat: &SeatId| {
                    seats
                        .get(seat)
                        .is_some_and(|it| std::ptr::eq(&*it.thread, thread))
                };
                Some(self.probe? != self.exceptions.iter().any(is_it))
            });
        }
        let mut wakes = Wakes::default();
        let next = self
            .scheduler
            .visit(&self.inbox, seat, survey.as_deref(), &mut wakes, self.now);
        self.obey(seat, next, wakes);
    }

    /// Ends the task that a worker is running.
    pub(super) fn finish(&mut self, seat: SeatId, panicked: bool) {
        let Some(Worker::Running(task, started)) = self.workers.remove(&seat) else {
            panic!("seat {seat} is not running");
        };
        assert!(!task.header.has(Flag::DONE));
        task.wait_for(Flag::DONE, &Waker::from(Arc::clone(&self.wakes)));
        let ended = Ended {
            panicked,
            ran: self.now - started,
            at: self.now,
            was_left: false,
        };
        let mut wakes = Wakes::default();
        let Reported { next, shown, .. } =
            self.scheduler
                .report(&self.inbox, seat, &task, &ended, &mut wakes);
        assert!(task.header.has(Flag::DONE));
        wake(shown.waker);
        self.obey(seat, next, wakes);
    }

    fn obey(&mut self, seat: SeatId, next: Next, mut wakes: Wakes) {
        wakes.deliver();
        self.do_duties();
        let worker = match next {
            Next::Run(job) => {
                self.seen.push(Seen::Started(job.task.header.id));
                Worker::Running(job.task, self.now)
            }
            Next::Nap(span) => Worker::Napping(self.now + span),
            other => Worker::Told(other),
        };
        self.workers.insert(seat, worker);
    }

    pub(super) fn fail_launch(&mut self, seat: SeatId, kind: std::io::ErrorKind) {
        self.workers.remove(&seat);
        self.change(|scheduler, now| scheduler.launch_failed(seat, kind.into(), now));
    }

    pub(super) fn ring(&mut self, chore: Chore) -> bool {
        let is_due = self.alarms[chore as usize] <= self.now;
        if is_due {
            self.alarms[chore as usize] = NEVER;
            self.change(|scheduler, now| scheduler.do_chore(chore, now));
        }
        is_due
    }

    /// Takes one step towards the time `end`, with no task ending. False once it is there.
    pub(super) fn step_until(&mut self, end: Nanos, chores: &[Chore]) -> bool {
        self.steps += 1;
        assert!(self.steps < 300_000, "the test would never end");
        if let Some(&seat) = self.ready().first() {
            self.step(seat);
        } else if !chores.iter().any(|&chore| self.ring(chore)) {
            let naps = self.workers.values().filter_map(|worker| match worker {
                Worker::Napping(until) => Some(*until),
                _ => None,
            });
            let next = naps
                .chain(chores.iter().map(|&chore| self.alarms[chore as usize]))
                .min();
            self.now = next.unwrap_or(NEVER).min(end);
            return next.is_some_and(|next| next <= end);
        }
        true
    }

    /// Lets time pass with no task ending.
    pub(super) fn pass(&mut self, span: Nanos) {
        let end = self.now + span;
        while self.step_until(end, &Chore::ALL) {}
    }

    /// Runs `count` tasks that each take `length`, keeping `backlog` more in line.
    pub(super) fn flow(&mut self, count: usize, length: Nanos, backlog: usize) {
        self.spawn(backlog);
        for _ in 0..count {
            self.spawn(1);
            self.pass(0);
            while self.running().is_empty() {
                self.pass(MICRO);
            }
            let started = |seat: &SeatId| match self.workers[seat] {
                Worker::Running(_, started) => started,
                _ => NEVER,
            };
            let seat = self.running().into_iter().min_by_key(started).unwrap();
            self.pass((started(&seat) + length).saturating_sub(self.now));
            self.finish(seat, false);
        }
    }

    /// Ends every task, as soon as it starts.
    pub(super) fn drain(&mut self) {
        for _ in 0..100_000 {
            self.pass(0);
            match self.running().first() {
                Some(&seat) => self.finish(seat, false),
                None if self.stats().queued == 0 => return,
                None => self.pass(100 * MICRO),
            }
        }
        panic!("the line does not drain");
    }
}
