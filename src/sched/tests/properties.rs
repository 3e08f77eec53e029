//! Seeded random sequences of calls and worker steps, checked against the reference.
//!
//! `SEEDS=100000 cargo test --lib properties` tries more of them.

use super::reference::Reference;
use super::sim::{Seen, Sim, Worker};
use crate::clock::{MICRO, MILLI, SECOND};
use crate::config::{Config, Growth, WhenFull};
use crate::error::TaskError;
use crate::observe::State;
use crate::sched::{Chore, Entry, Next, SeatId};
use crate::task::{Flag, Kind, Options, TaskId, TaskRef};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Without the watch, whose rescue of a stuck line would hide a lost wake-up.
const CHORES: [Chore; 3] = [Chore::Reap, Chore::Expire, Chore::Relaunch];

fn for_each_seed(test: impl Fn(Rng)) {
    let seeds = std::env::var("SEEDS").map_or(400, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let passed = crate::unwind::catch(|| test(Rng::with_seed(seed))).is_ok();
        assert!(passed, "failed with seed {seed}");
    }
}

fn any_config(random: &mut Rng) -> Config {
    let max_threads = random.usize(1..=5);
    let threshold = Growth::Threshold(f64::from(random.u8(0..=2)) / 2.0);
    Config {
        core_threads: random.bool().then(|| random.usize(0..=max_threads)),
        max_threads,
        queue_capacity: random.usize(0..=6),
        keep_alive: Duration::from_micros(random.choice([0, 500, u64::MAX]).unwrap()),
        core_timeout: random.bool(),
        growth: if random.bool() {
            Growth::Adaptive
        } else {
            threshold
        },
        when_full: [
            WhenFull::Wait,
            WhenFull::Wait,
            WhenFull::Reject,
            WhenFull::DropOldest,
        ][random.usize(..4)],
        ..Config::default()
    }
}

struct Trial {
    random: Rng,
    sim: Sim,
    reference: Reference,
    entries: BTreeMap<TaskId, TaskRef>,
    /// Entries that have been started, discarded, refused or handed back.
    disposed: BTreeSet<TaskId>,
    /// Reservations whose caller has not yet looked at the answer.
    claims: Vec<TaskRef>,
    permits: usize,
    /// Tasks that returned, and that panicked.
    ended: [u64; 2],
}

impl Trial {
    fn dispose(&mut self, id: TaskId) {
        assert!(self.disposed.insert(id), "{id} was disposed of twice");
    }

    /// Checks what the scheduler has done since the last check.
    fn check(&mut self) {
        for seen in std::mem::take(&mut self.sim.seen) {
            match seen {
                Seen::Started(id) => {
                    assert_eq!(
                        self.reference.queued.pop_front().map(|it| it.0),
                        Some(id),
                        "order"
                    );
                    assert!(
                        self.sim.now < self.entries[&id].header.start_by(),
                        "started late"
                    );
                    self.reference.running += 1;
                    assert!(
                        self.reference.running <= self.reference.config.max_threads,
                        "bound"
                    );
                    self.dispose(id);
                }
                Seen::Discarded(id, error) => {
                    match error {
                        TaskError::Displaced => {
                            assert_eq!(self.reference.displaced.take(), Some(id))
                        }
                        TaskError::Expired => {
                            assert!(self.sim.now >= self.entries[&id].header.start_by());
                            assert!(self.reference.cancel(id));
                        }
                        _ => {}
                    }
                    self.dispose(id);
                }
                Seen::HandedBack(id) => self.dispose(id),
                Seen::Rejection => {}
            }
        }
        assert_eq!(self.reference.displaced, None);
        if self.sim.scheduler.state() == State::Terminated {
            assert!(self.reference.state > State::Running && self.sim.workers.is_empty());
            self.reference.state = State::Terminated;
        }
    }

    fn call(&mut self) {
        use Kind::*;
        let kinds = [
            Bounded,
            Bounded,
            Blocking,
            Submit,
            TrySubmit,
            Adapted,
            Permitted,
            Reservation,
            Vacancy,
        ];
        let kind = self
            .random
            .choice(kinds)
            .filter(|&kind| kind != Permitted || self.permits > 0);
        let kind = kind.unwrap_or(Bounded);
        let has_deadline = kind.has_closure() && self.random.u8(..8) == 0;
        let start_within = has_deadline.then(|| Duration::from_micros(self.random.u64(..3_000)));
        let task = self.sim.task(
            kind,
            Options {
                start_within,
                ..Options::default()
            },
        );
        let (id, from_worker) = (
            task.header.id,
            self.reference.running > 0 && self.random.bool(),
        );
        self.entries.insert(id, task.clone());
        self.permits -= usize::from(kind == Permitted);

        let entry = if kind.has_closure() {
            self.sim.offer(&task, from_worker)
        } else if self.sim.inbox.claim(kind) {
            Entry::Admitted
        } else {
            self.sim
                .change(|it, now| it.claim(kind, Some(task.clone()), from_worker, now))
        };
        assert_eq!(
            entry,
            self.reference.call(id, kind, from_worker),
            "{kind:?}"
        );
        match (entry, kind) {
            (Entry::Refused(_), _) => self.dispose(id),
            (Entry::Admitted, Reservation) => self.permits += 1,
            (Entry::Waiting, Reservation) => self.claims.push(task),
            _ => {}
        }
    }

    fn give_up(&mut self) {
        let recent = self
            .entries
            .values()
            .rev()
            .nth(self.random.usize(..8))
            .cloned();
        let Some(task) = recent.filter(|task| task.header.kind.has_closure()) else {
            return;
        };
        let header = &task.header;
        if self.random.bool() {
            self.sim.change(|it, _| it.abort(header));
            self.reference.cancel(header.id);
            assert!(header.has(Flag::CANCELLED));
        } else {
            self.sim.change(|it, _| it.withdraw(header));
            if self.reference.is_waiting(header.id) {
                self.reference.cancel(header.id);
            }
        }
    }

    /// A reservation's caller takes its permit, or gives up, perhaps just after the answer.
    fn settle_claim(&mut self, keep: bool) {
        let Some(claim) = self.claims.pop() else {
            return;
        };
        let header = &claim.header;
        if keep && header.has(Flag::ADMITTED) {
            self.permits += 1;
            return;
        }
        self.reference.reserved -= usize::from(header.has(Flag::ADMITTED));
        self.sim.change(|it, _| it.withdraw(header));
        self.reference.cancel(header.id);
    }

    fn wake_spuriously(&mut self) {
        let is_resting =
            |worker: &Worker| matches!(worker, Worker::Napping(_) | Worker::Told(Next::Sleep));
        let resting = self
            .sim
            .workers
            .iter()
            .find(|(_, worker)| is_resting(worker));
        if let Some((&seat, _)) = resting {
            self.sim.step(seat);
        }
    }

    fn release_permit(&mut self) {
        if self.permits > 0 {
            self.permits -= 1;
            self.sim.change(|it, _| it.release_permit(None));
            self.reference.reserved -= 1;
            self.reference.admit_waiters();
        }
    }

    fn finish(&mut self, seat: SeatId) {
        let panicked = self.random.u8(..8) == 0;
        self.ended[usize::from(panicked)] += 1;
        self.reference.running -= 1;
        self.reference.admit_waiters();
        self.sim.finish(seat, panicked);
    }

    fn shutdown_now(&mut self) {
        let unstarted = self.sim.change(|it, _| it.shutdown_now());
        let ids: Vec<TaskId> = unstarted.iter().map(|task| task.header.id).collect();
        assert_eq!(ids, self.reference.shutdown_now());
        ids.into_iter().for_each(|id| self.dispose(id));
        for seat in self.sim.running() {
            let halt = &self.sim.scheduler.worker_thread(seat).halt;
            assert!(halt.load(std::sync::atomic::Ordering::Relaxed));
        }
    }

    fn compare_stats(&mut self) {
        let (stats, reference) = (self.sim.stats(), &self.reference);
        assert_eq!(
            [stats.queued, stats.waiting, stats.running, stats.reserved],
            [
                reference.queued.len(),
                reference.waiting.len(),
                reference.running,
                reference.reserved
            ]
        );
        let offered = self
            .entries
            .values()
            .filter(|task| task.header.kind.has_closure())
            .count();
        assert_eq!(
            [
                stats.submitted,
                stats.completed,
                stats.panicked,
                stats.cancelled,
                stats.rejected
            ],
            [
                offered as u64,
                self.ended[0],
                self.ended[1],
                reference.cancelled,
                reference.rejected
            ]
        );
        assert_eq!(stats.idle + stats.running, stats.threads);
        assert_eq!(self.sim.notified, reference.answered);
    }

    /// With every running task blocked for good, all that may start must start, with no new call.
    fn check_liveness(&mut self) {
        let end = self.sim.now + SECOND;
        self.sim.probe = Some(true);
        for steps in 0.. {
            assert!(steps < 10_000, "busy loop");
            if !self.sim.step_until(end, &CHORES) {
                break;
            }
            self.check();
        }
        let Reference {
            config,
            queued,
            waiting,
            running,
            ..
        } = &self.reference;
        let core = config
            .core_threads_given(self.sim.scheduler.governor.cpus)
            .max(1);
        let may_stay = match config.growth {
            Growth::Threshold(share) if *running >= core => share * config.queue_capacity as f64,
            _ => 0.0,
        };
        assert!(
            *running >= config.max_threads || queued.len() as f64 <= may_stay,
            "stranded"
        );
        assert!(
            self.sim.workers.len() <= config.max_threads.max(*running),
            "surplus threads"
        );
        let is_overdue = |it: &(TaskId, Kind)| self.entries[&it.0].header.start_by() < self.sim.now;
        assert!(!queued.iter().chain(waiting).any(is_overdue), "overdue");
        assert_eq!(
            self.sim.wakes.0.load(Relaxed) as u64,
            self.ended.iter().sum::<u64>(),
            "held wake-up"
        );
    }

    fn act(&mut self) {
        match self.random.u16(..1_000) {
            0..300 => self.call(),
            300..520 => match self.random.choice(self.sim.ready()) {
                Some(seat)
                    if matches!(self.sim.workers[&seat], Worker::Starting)
                        && self.random.u8(..8) == 0 =>
                {
                    self.sim.fail_launch(seat, std::io::ErrorKind::WouldBlock);
                }
                Some(seat) => self.sim.step(seat),
                None => {}
            },
            520..780 => self
                .random
                .choice(self.sim.running())
                .into_iter()
                .for_each(|seat| self.finish(seat)),
            780..810 => self.give_up(),
            810..820 => self.wake_spuriously(),
            820..850 => self.settle_claim(self.sim.now % 2 == 0),
            850..870 => self.release_permit(),
            870..920 => {
                self.sim.now += self
                    .random
                    .choice([1, 20 * MICRO, 300 * MICRO, 2 * MILLI])
                    .unwrap()
            }
            920..945 => drop(self.sim.ring(CHORES[self.random.usize(..3)])),
            945..955 => {
                self.sim.probe = self.random.choice([None, Some(false), Some(true)]).unwrap()
            }
            955..967 => self.compare_stats(),
            967..985 => self.check_liveness(),
            985..998 => {
                self.reference.config = any_config(&mut self.random);
                self.reference.admit_waiters();
                self.sim
                    .change(|it, _| it.reconfigure(self.reference.config.clone()));
            }
            998 => self.shutdown(),
            _ => self.shutdown_now(),
        }
        self.check();
    }

    fn shutdown(&mut self) {
        self.sim.change(|it, _| it.shutdown());
        self.reference.shutdown();
    }
}

#[test]
fn random_operations_agree_with_the_reference() {
    for_each_seed(|mut random| {
        let config = any_config(&mut random);
        let mut sim = Sim::new(config.clone(), random.usize(1..=4));
        if random.bool() {
            sim.scheduler.assume_tiny_tasks();
        }
        let mut trial = Trial {
            random,
            sim,
            reference: Reference::new(config),
            entries: BTreeMap::new(),
            disposed: BTreeSet::new(),
            claims: Vec::new(),
            permits: 0,
            ended: [0; 2],
        };
        (0..500).for_each(|_| trial.act());

        trial.shutdown();
        while trial.sim.terminations == 0 {
            trial.check_liveness();
            match trial.sim.running().first() {
                Some(&seat) => trial.finish(seat),
                None if !trial.claims.is_empty() => trial.settle_claim(false),
                None if trial.permits > 0 => trial.release_permit(),
                None => assert_eq!(trial.sim.terminations, 1),
            }
            trial.check();
        }
        trial.compare_stats();
        assert_eq!((trial.sim.terminations, trial.sim.stats().threads), (1, 0));
        let mut tasks = trial
            .entries
            .iter()
            .filter(|(_, task)| task.header.kind.has_closure());
        assert!(
            tasks.all(|(id, _)| trial.disposed.contains(id)),
            "a task was lost"
        );
    });
}

/// Each task may start children and wait for them all. Whatever the limits, every tree finishes,
/// and no more than `max_threads` tasks run that are not waiting for a child.
#[test]
fn random_nested_waits_all_finish() {
    for_each_seed(|mut random| {
        let config = Config {
            when_full: WhenFull::Wait,
            ..any_config(&mut random)
        };
        let mut sim = Sim::new(config.clone(), 2);
        let mut children = BTreeMap::<TaskId, Vec<TaskRef>>::new();
        let mut births_left = 40;
        sim.spawn(random.usize(1..12));
        for steps in 0.. {
            assert!(steps < 20_000, "deadlock");
            let task_at = |sim: &Sim, seat: SeatId| match &sim.workers[&seat] {
                Worker::Running(task, _) => task.header.id,
                _ => unreachable!(),
            };
            let is_active = |&seat: &SeatId| {
                let awaited = children.get(&task_at(&sim, seat));
                awaited
                    .into_iter()
                    .flatten()
                    .all(|child| child.header.has(Flag::DONE))
            };
            let active: Vec<SeatId> = sim.running().into_iter().filter(is_active).collect();
            assert!(active.len() <= config.max_threads, "bound");
            match random.choice(active).filter(|_| random.bool()) {
                Some(seat) if births_left > 0 && random.bool() => {
                    births_left -= 1;
                    for _ in 0..random.usize(1..=3) {
                        let child = sim.task(Kind::Bounded, Options::default());
                        sim.offer(&child, true);
                        sim.change(|it, _| it.begin_nested_wait(seat, &child.header));
                        children.entry(task_at(&sim, seat)).or_default().push(child);
                    }
                }
                Some(seat) => sim.finish(seat, false),
                None => drop(sim.step_until(sim.now + MILLI, &CHORES)),
            }
            if sim.running().is_empty() && sim.stats().queued == 0 {
                break;
            }
        }
        sim.pass(10 * MILLI);
        let stats = sim.stats();
        assert_eq!(stats.completed, stats.submitted);
        assert!(stats.threads <= config.max_threads && sim.scheduler.loans.is_empty());
    });
}
