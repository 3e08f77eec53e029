//! Random operations with every option together, checked against the contract after each step.
//!
//! `SEEDS=100000` tries more, and `SEED=7` replays one and shows its steps.

use super::contract::{Call, Contract, Stage};
use super::{Seen, Step, Stepper};
use crate::config::{Config, Growth, WhenFull};
use crate::observe::State;
use crate::runtime::{Retirement, RuntimeTracker};
use crate::sched::tuning::STANDBY_PERIOD;
use crate::sched::{Admission, Awaited, Caller, Timer, WorkerId};
use crate::sim::harness::Os;
use crate::sim::{CPU_COUNTS, setting};
use crate::sys::time::{Instant, MICRO, MILLI, SECOND};
use crate::task::{Demand, Flag, Kind, Options, Priority, TaskId, TaskRef};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::LazyLock;
use std::time::Duration;

const OPERATIONS: usize = 300;
const KEYS: u64 = 3;
/// The watchdog is a last resort, so tasks must start without it.
const ALL_BUT_WATCHDOG: [Timer; 4] = [Timer::Reap, Timer::Expire, Timer::RetrySpawn, Timer::Offers];

static RUNTIMES: LazyLock<[RuntimeTracker; 3]> = LazyLock::new(Default::default);

macro_rules! trace {
    ($run:expr, $($message:tt)*) => {
        if $run.is_traced {
            println!($($message)*);
        }
    };
}

/// The share of calls, or of operations, that use each feature. Each run leaves some out, since a
/// fast path is taken only when nothing else is in use.
struct Mix {
    kinds: f64,
    priorities: f64,
    tenants: f64,
    keys: f64,
    bytes: f64,
    deadlines: f64,
    nesting: f64,
    /// Settings other than the sizes.
    settings: f64,
    sites: usize,
    runtimes: usize,
    /// The longest time between operations, as a power of ten of nanoseconds.
    slowness: u32,
    /// Tiny tasks come in bursts and seldom have an option, so that many stay arrivals.
    is_steady: bool,
}

struct Run {
    random: Rng,
    mix: Mix,
    sim: Stepper,
    contract: Contract,
    /// What each running task waits for.
    waits: BTreeMap<TaskId, (TaskRef, Awaited)>,
    /// The highest key of each nested task's ancestors. Waits go only to higher keys, so that they
    /// form no cycle.
    ancestors_keys: BTreeMap<TaskId, Option<u64>>,
    /// Tasks that have ended and whose callers are still asleep.
    unwoken: BTreeSet<TaskId>,
    is_traced: bool,
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn any_config(random: &mut Rng, settings: f64) -> Config {
    let max_threads = one_of(random, &[1, 1, 2, 3, 4, 8, 20, 512]);
    let mut config = Config {
        max_threads,
        core_threads: random.bool().then(|| random.usize(..=max_threads.min(4))),
        queue_capacity: one_of(random, &[0, 1, 3, 10, 1024]),
        keep_alive: Duration::from_millis(one_of(random, &[0, 1, 10_000])),
        core_timeout: random.bool(),
        ..Config::default()
    };
    for setting in 0..6 {
        match setting {
            _ if random.f64() >= settings => {}
            0 => config.growth = Growth::Threshold(one_of(random, &[0.0, 0.5, 1.0])),
            1 => config.when_full = one_of(random, &[WhenFull::Reject, WhenFull::DropOldest]),
            2 => config.strict_order = true,
            3 => config.max_wait = Some(Duration::from_micros(one_of(random, &[0, 300, 50_000]))),
            4 => config.max_bytes = Some(one_of(random, &[8, 20, 100])),
            _ => config.tenant_share = one_of(random, &[0.0, 0.25, 0.5]),
        }
    }
    config
}

impl Run {
    fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let is_steady = random.u8(..3) == 0;
        let shares = if is_steady {
            [0.0, 0.0, 0.03]
        } else {
            [0.0, 0.2, 0.7]
        };
        let mut share = || one_of(&mut random, &shares);
        let mix = Mix {
            kinds: share(),
            priorities: share(),
            tenants: share(),
            keys: share(),
            bytes: share(),
            deadlines: share() / 2.0,
            nesting: share(),
            settings: share().sqrt() / 2.0,
            sites: one_of(&mut random, &if is_steady { [1, 1, 2] } else { [1, 3, 30] }),
            runtimes: one_of(&mut random, &[1, 1, RUNTIMES.len()]),
            slowness: if is_steady { 2 } else { random.u32(3..9) },
            is_steady,
        };
        let config = any_config(&mut random, mix.settings);
        let cpus = CPU_COUNTS[seed as usize % CPU_COUNTS.len()];
        let mut machine = one_of(&mut random, &Os::ALL).machine(cpus);
        machine.replaces_tokios_pools = mix.runtimes > 1 && random.bool();
        let borrowers = mix.runtimes * usize::from(machine.replaces_tokios_pools);
        Self {
            random,
            mix,
            sim: Stepper::new(config.clone(), machine),
            contract: Contract::new(config, borrowers),
            waits: BTreeMap::new(),
            ancestors_keys: BTreeMap::new(),
            unwoken: BTreeSet::new(),
            is_traced,
        }
    }

    fn chance(&mut self, share: f64) -> bool {
        self.random.f64() < share
    }

    fn any_call(&mut self, is_wanted: impl Fn(&Call) -> bool) -> Option<TaskRef> {
        let wanted: Vec<_> = self
            .contract
            .calls
            .iter()
            .filter(|it| is_wanted(it))
            .collect();
        Some(self.random.choice(wanted)?.entry.clone())
    }

    fn any_demand(&mut self) -> Demand {
        let mut demand = Demand::default();
        if self.chance(self.mix.priorities) {
            demand.priority = one_of(&mut self.random, &Priority::ALL);
        }
        if self.chance(self.mix.bytes) {
            demand.bytes = one_of(&mut self.random, &[1, 2, 5, 15]);
        }
        demand.tenant = self.chance(self.mix.tenants).then(|| self.random.u64(..3));
        demand.key = self.chance(self.mix.keys).then(|| self.random.u64(..KEYS));
        demand
    }

    /// Tells the contract what the last step did.
    fn check(&mut self) {
        let (contract, now) = (&mut self.contract, self.sim.pool.now);
        let mut started = None;
        for seen in self.sim.seen.drain(..) {
            trace!(self, "    {seen:?}");
            match seen {
                Seen::Started(id) => {
                    contract.admit(id);
                    started = Some(id);
                }
                Seen::Notified(id) => contract.notify(id),
                Seen::HandedBack(id, refusal) => contract.hand_back(id, refusal, now),
                Seen::Discarded(id, error) => contract.discard(id, &error, now),
            }
        }
        let scheduler = self.sim.pool.scheduler();
        scheduler.assert_consistent();
        let waiting: Vec<_> = contract.at(Stage::Waiting).map(|it| it.id).collect();
        let mut has_permit = BTreeMap::new();
        if !waiting.is_empty() {
            has_permit.extend(scheduler.queued_tasks().iter().map(|it| (it.0.id, it.2)));
            has_permit.extend(scheduler.arrivals());
        }
        for id in waiting
            .into_iter()
            .filter(|id| has_permit.get(id) == Some(&true))
        {
            contract.admit(id);
        }
        contract.check_admissions();
        started.inspect(|&id| contract.start(id, now));
        contract.end_step(|id| !has_permit.contains_key(&id));
        if scheduler.state() == State::Terminated {
            contract.state = State::Terminated;
        }
        for id in self.sim.pool.take_woken() {
            assert!(self.unwoken.remove(&id), "{id} is woken before its end");
        }
    }

    fn call(&mut self, kind: Kind, demand: Demand, caller: Caller) -> (TaskRef, Admission) {
        let has_deadline = self.chance(self.mix.deadlines);
        let deadline = Duration::from_nanos(self.random.u64(..10u64.pow(self.mix.slowness + 1)));
        let options = Options {
            demand,
            start_within: has_deadline.then_some(deadline),
            ..Options::default()
        };
        let site = self.random.usize(..self.mix.sites);
        let mut header = self.sim.pool.header(kind, site, options);
        let runtime = &RUNTIMES[self.random.usize(..self.mix.runtimes)];
        header.tracker = kind.is_task().then_some(runtime);
        let (id, entry) = (header.id, self.sim.pool.entry(header));
        // An offer or a permit is this call's to use, and no longer keeps anything from it.
        let claim = caller.claim.map(|claim| self.contract.remove(claim));
        let has_waited = |_: &TaskId| claim.as_ref().is_some_and(|claim| claim.has_waited);
        let caller = Caller {
            claim: caller.claim.filter(has_waited),
            ..caller
        };
        let answer = self.sim.call(&entry, caller);
        trace!(
            self,
            "call {id}: {kind:?}, site {site}, {demand:?}, {caller:?}: {answer:?}"
        );
        if let Some(call) = self.contract.call(&entry, caller, answer) {
            call.may_borrow = claim.is_some_and(|claim| claim.may_borrow);
        }
        self.check();
        (entry, answer)
    }

    fn call_from_outside(&mut self) {
        use Kind::{
            Adapted, Blocking, Bounded, Readiness, Reserve, Submit, TryReserve, TrySubmit, Turn,
        };
        let others = [
            Submit, TrySubmit, Adapted, Reserve, TryReserve, Turn, Readiness,
        ];
        let kind = match self.chance(self.mix.kinds) {
            true => one_of(&mut self.random, &others),
            false => one_of(&mut self.random, &[Bounded, Bounded, Blocking]),
        };
        let demand = self.any_demand();
        if let ((task, Admission::Waiting), Bounded) =
            (self.call(kind, demand, Caller::default()), kind)
        {
            self.poll_first(&task);
        }
    }

    fn poll_first(&mut self, task: &TaskRef) {
        let mut is_refused = false;
        let may_be_refused = self.sim.pool.inject().has_too_many_abandoned();
        if may_be_refused {
            self.sim.change(|_, _| ());
            self.check();
        }
        let call = self.contract.find(task.header.id);
        let is_due = call.is_some_and(|it| self.contract.is_behind_too_many_abandoned(it));
        if may_be_refused {
            is_refused = self
                .sim
                .change(|it, _| it.refuse_for_abandoned(&task.header))
                .is_some();
        }
        assert_eq!(is_refused, is_due, "a refusal for abandoned calls");
        if is_refused {
            self.contract.remove(task.header.id);
        }
        self.check();
    }

    fn abandon(&mut self, task: &TaskRef) {
        trace!(self, "abandon {}", task.header.id);
        self.sim.change(|it, _| it.abandon(&task.header));
        self.contract.get(task.header.id).is_abandoned = true;
        self.check();
    }

    /// Enough callers time out in a row to reach the limit on abandoned calls.
    fn flood(&mut self) {
        for _ in 0..140 {
            let demand = self.any_demand();
            let (task, answer) = self.call(Kind::Bounded, demand, Caller::default());
            if answer == Admission::Waiting {
                self.poll_first(&task);
            }
            if self.contract.find(task.header.id).is_some() {
                self.abandon(&task);
            }
        }
    }

    fn is_awaited(&self, id: TaskId) -> bool {
        self.waits.values().any(|(entry, _)| entry.header.id == id)
    }

    /// Uses a permit or an offer.
    fn use_claim(&mut self, claim: &TaskRef, key: Option<u64>, is_worker: bool) -> TaskRef {
        let kind = match self.contract.get(claim.header.id).stage {
            Stage::Offered => Kind::FirmReadiness,
            _ => Kind::Permitted,
        };
        let (demand, claim) = (claim.header.demand(), Some(claim.header.id));
        self.call(kind, Demand { key, ..demand }, Caller { is_worker, claim })
            .0
    }

    /// Drops a claim, or a `submit` that has no answer yet.
    fn withdraw(&mut self, entry: &TaskRef) {
        let header = &entry.header;
        trace!(self, "withdraw {}", header.id);
        // The drain comes first, since it may admit the entry.
        self.sim.change(|_, _| ());
        self.check();
        match self
            .contract
            .find(header.id)
            .map(|it| (it.stage, it.has_waited))
        {
            Some((Stage::Waiting, _)) => _ = header.raise(Flag::CANCELLED),
            Some((Stage::Reserved | Stage::Offered, true)) => _ = self.contract.remove(header.id),
            Some((Stage::Reserved, false)) => {
                self.contract.remove(header.id);
                self.sim
                    .change(|it, _| it.release_permit(header.demand(), None));
                return self.check();
            }
            _ => return,
        }
        self.sim.change(|it, _| it.withdraw(header));
        self.check();
    }

    fn wait_for(&mut self, worker: WorkerId, parent: TaskId, child: TaskRef, awaited: Awaited) {
        if self.contract.find(child.header.id).is_some() {
            trace!(
                self,
                "{parent} awaits the {awaited:?} of {}", child.header.id
            );
            self.sim.change(|_, _| ());
            self.check();
        }
        if self.contract.find(child.header.id).is_some() {
            self.contract.begin_wait(parent, child.header.id);
            self.sim
                .change(|it, _| it.begin_nested_wait(worker, &child.header, awaited));
            self.waits.insert(parent, (child, awaited));
            self.check();
        }
    }

    /// A key that `parent` may wait for. A wait for its own is refused, and so ends too.
    fn key_for_child(&mut self, parent: TaskId) -> (Option<u64>, Option<u64>) {
        let own = self.contract.get(parent).demand.key;
        let highest = own.max(self.ancestors_keys.get(&parent).copied().flatten());
        let key = self.any_demand().key;
        (key.filter(|_| key > highest || key == own), highest)
    }

    fn call_child(&mut self, worker: WorkerId, parent: TaskId) {
        let kinds = [Kind::Bounded, Kind::Blocking, Kind::Submit, Kind::Reserve];
        let kind = one_of(&mut self.random, &kinds);
        let (key, highest) = self.key_for_child(parent);
        let demand = Demand {
            key,
            ..self.any_demand()
        };
        let caller = Caller {
            is_worker: true,
            claim: None,
        };
        let (child, _) = self.call(kind, demand, caller);
        self.ancestors_keys.insert(child.header.id, highest);
        let awaited = match kind.rules().awaits_admission {
            true => Awaited::Admission,
            false => Awaited::Outcome,
        };
        self.wait_for(worker, parent, child, awaited);
    }

    /// Has a running task take its next step, unless it waits. False if it does.
    fn continue_task(&mut self, worker: WorkerId, id: TaskId) -> bool {
        let Some((child, awaited)) = self.waits.get(&id).cloned() else {
            trace!(self, "worker {worker} finishes {id}");
            self.contract.remove(id);
            self.unwoken.insert(id);
            self.sim.step(worker);
            self.check();
            return true;
        };
        let stage = self.contract.find(child.header.id).map(|it| it.stage);
        if stage.is_some_and(|stage| awaited == Awaited::Outcome || stage == Stage::Waiting) {
            return false;
        }
        self.waits.remove(&id);
        let mut child = child;
        if stage == Some(Stage::Reserved) {
            let (key, highest) = self.key_for_child(id);
            child = self.use_claim(&child, key, true);
            self.ancestors_keys.insert(child.header.id, highest);
        }
        self.wait_for(worker, id, child, Awaited::Outcome);
        true
    }

    fn act_in_task(&mut self) {
        let running: Vec<_> = self.sim.running().collect();
        let Some((worker, id)) = self.random.choice(running) else {
            return;
        };
        let nests = self.chance(self.mix.nesting / 2.0);
        match self.waits.get(&id).cloned() {
            None if nests => self.call_child(worker, id),
            Some((child, Awaited::Outcome)) if self.chance(0.1) => {
                trace!(self, "{id} gives up its wait");
                self.waits.remove(&id);
                self.sim
                    .change(|it, _| it.end_nested_wait(worker, &child.header));
            }
            _ => _ = self.continue_task(worker, id),
        }
    }

    fn act_on_call(&mut self) {
        let Some(entry) = self.any_call(|it| it.stage != Stage::Running) else {
            return;
        };
        let (id, kind) = (entry.header.id, entry.header.kind);
        let is_nested = self.is_awaited(id);
        match (self.contract.get(id).stage, self.random.u8(..4)) {
            _ if is_nested && !kind.is_task() => {}
            (Stage::Reserved | Stage::Offered, 1..) => {
                let key = self.any_demand().key;
                self.use_claim(&entry, key, false);
            }
            (_, 0) if kind.is_task() => {
                trace!(self, "abort {id}");
                self.sim.change(|it, _| it.abort(&entry.header));
                self.check();
                assert!(self.contract.find(id).is_none(), "{id} is aborted");
            }
            (_, 0 | 1) if kind.rules().awaits_admission && !is_nested => self.withdraw(&entry),
            _ if kind == Kind::Bounded && !is_nested => self.abandon(&entry),
            _ => {}
        }
    }

    fn step_worker(&mut self) {
        let ready: Vec<_> = self.sim.ready().collect();
        if let Some(worker) = self.random.choice(ready) {
            if matches!(self.sim.thread(worker).step, Step::Start) && self.chance(0.1) {
                trace!(self, "worker {worker} is refused a thread");
                self.sim.refuse_thread(worker, ErrorKind::WouldBlock);
            } else {
                trace!(self, "worker {worker} steps");
                self.sim.step(worker);
            }
        }
    }

    /// Changes something about the pool as a whole.
    fn control(&mut self) {
        self.sim.change(|_, _| ());
        self.check();
        let choice = self.random.u8(..24);
        trace!(self, "control {choice}");
        match choice {
            0..8 => {
                let config = any_config(&mut self.random, self.mix.settings);
                trace!(self, "{config:?}");
                self.contract.lends_to_runtimes &=
                    config.max_threads == self.contract.config.max_threads;
                self.contract.config = config.clone();
                self.sim.change(|it, _| it.reconfigure(config));
            }
            8..16 => {
                let is_active = |it: &super::Thread| !matches!(it.step, Step::Start);
                let workers: Vec<_> = self.sim.workers(is_active).collect();
                let when = one_of(&mut self.random, &[Retirement::Now, Retirement::WhenIdle]);
                if let Some(worker) = self.random.choice(workers) {
                    trace!(self, "worker {worker} retires {when:?}");
                    self.sim.change(|it, _| it.retire(worker, when));
                }
            }
            16..19 => {
                let cpus = one_of(&mut self.random, &CPU_COUNTS);
                self.sim.machine.cpus = cpus;
                self.sim.change(|it, _| it.set_cpus(cpus));
            }
            19 | 20 if self.contract.state == State::Running => self.shutdown(),
            21 => {
                self.contract.state = self.contract.state.max(State::Stopping);
                for task in self.sim.change(|it, _| it.shutdown_now()) {
                    self.contract.remove(task.header.id);
                }
                self.check();
                assert_eq!(self.contract.at(Stage::Queued).count(), 0);
            }
            22 if self.contract.calls.len() < 50 => self.flood(),
            _ => {}
        }
    }

    fn shutdown(&mut self) {
        self.contract.state = self.contract.state.max(State::Draining);
        self.sim.change(|it, _| it.shutdown());
        self.check();
    }

    /// Takes one step with no new call, no task ending and no watchdog. False once `end` has come.
    fn step_towards(&mut self, end: Instant) -> bool {
        let has_stepped = self.sim.step_towards(end, &ALL_BUT_WATCHDOG);
        self.check();
        has_stepped
    }

    /// Every running task blocks. All that may start must do so all the same.
    fn stand_still(&mut self) {
        trace!(self, "stand still");
        self.sim.tasks_compute = false;
        let start = self.sim.pool.now;
        while self.step_towards(start + 2 * STANDBY_PERIOD) {}
        assert!(
            self.unwoken.is_empty(),
            "the wake-ups of {:?} are held",
            self.unwoken
        );
        let now = self.sim.pool.now;
        let unstarted = self
            .contract
            .calls
            .iter()
            .filter(|it| it.stage != Stage::Running);
        let late: Vec<_> = unstarted
            .filter(|it| self.contract.is_late(it, now))
            .collect();
        assert!(late.is_empty(), "{late:?} have not expired");

        while let Some(id) = self
            .contract
            .task_that_must_start(self.sim.machine.cpus)
            .map(|it| it.id)
        {
            assert!(self.step_towards(start + 30 * SECOND), "{id} is stranded");
        }
        // A search of the queue at the end of each task would cost too much, so this may take the watchdog.
        let end = self.sim.pool.now + SECOND;
        while let Some(id) = self.contract.task_of_unserved_runtime().map(|it| it.id) {
            assert!(
                self.sim.step_towards(end, &Timer::ALL),
                "the runtime of {id} is not served"
            );
            self.check();
        }
    }

    fn operate(&mut self) {
        let is_crowded = self.contract.calls.len() > 30;
        match self.random.u8(..100) {
            0..4 if self.mix.is_steady && !is_crowded => {
                (0..12).for_each(|_| self.call_from_outside())
            }
            0..28 if !is_crowded => self.call_from_outside(),
            0..50 => self.act_in_task(),
            50..72 => self.step_worker(),
            72..80 => self.act_on_call(),
            80..92 => {
                let scale = self.random.u32(2..=self.mix.slowness);
                let span = self.random.u64(..10u64.pow(scale));
                trace!(self, "{span} ns pass");
                self.sim.tasks_compute = self.chance(0.8);
                self.sim.advance(span);
            }
            92..96 => {
                let timer = self.sim.pool.next_timer(&Timer::ALL);
                if let Some((_, timer)) = timer.filter(|&(at, _)| at <= self.sim.pool.now) {
                    trace!(self, "{timer:?} fires");
                    self.sim.fire(timer);
                }
            }
            96 => self.sim.pool.relay_if_wanted(),
            97 => self.stand_still(),
            _ => self.control(),
        }
        self.check();
    }

    /// Lets every call end, nested waits included, and checks that nothing is left of them.
    fn finish(&mut self) {
        trace!(self, "finish");
        let end = self.sim.pool.now + 60 * SECOND;
        while !self.contract.calls.is_empty() {
            let holds = |it: &&Call| matches!(it.stage, Stage::Reserved | Stage::Offered);
            let mut claims = self.contract.calls.iter().filter(holds);
            let unused = claims
                .find(|it| !self.is_awaited(it.id))
                .map(|it| it.entry.clone());
            if let Some(claim) = unused {
                self.withdraw(&claim);
                continue;
            }
            let running: Vec<_> = self.sim.running().collect();
            let has_moved = running
                .into_iter()
                .any(|(worker, id)| self.continue_task(worker, id));
            assert!(has_moved || self.step_towards(end), "the pool is stuck");
        }
        self.stand_still();
        let stats = self.sim.stats();
        assert_eq!(stats.submitted, self.contract.ended);
        assert_eq!(
            stats.submitted,
            stats.completed + stats.cancelled + stats.rejected
        );
        let held = [stats.queued, stats.waiting, stats.reserved, stats.abandoned];
        assert_eq!(
            (held, stats.bytes, stats.tenants, stats.keys),
            ([0; 4], 0, 0, 0)
        );
        assert_eq!(self.sim.released_clocks, 0);

        self.shutdown();
        self.sim.pass(MILLI + MICRO);
        assert_eq!((self.sim.terminations, self.sim.threads.len()), (1, 0));
    }
}

/// Says which seed failed, and in what state.
struct Replay(u64, Run);

impl Drop for Replay {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (Self(seed, run), now) = (&*self, self.1.sim.pool.now);
            eprintln!(
                "SEED={seed} fails on {} CPUs at {now:?}",
                run.sim.machine.cpus
            );
            trace!(run, "{:#?}", run.contract);
        }
    }
}

#[test]
fn random_operations_keep_the_contract() {
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(200), |seed| seed..seed + 1);
    let failures = seeds.filter(|&seed| {
        let run = || {
            let mut replay = Replay(seed, Run::new(seed, setting("SEED").is_some()));
            let run = &mut replay.1;
            trace!(run, "{:?}", run.contract.config);
            if run.chance(0.2) {
                run.sim.change(|it, _| it.prestart());
            }
            (0..OPERATIONS).for_each(|_| run.operate());
            run.finish();
        };
        std::panic::catch_unwind(run).is_err()
    });
    assert_eq!(
        failures.take(20).collect::<Vec<_>>(),
        [0; 0],
        "these seeds fail"
    );
}
