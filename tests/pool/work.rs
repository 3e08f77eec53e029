//! Work of a known nature, from sites that a test can name.

use crate::support::*;
use cpu_time::{ProcessTime, ThreadTime};
use futures::executor::block_on;
use spawn_bounded::{JoinHandle, Nature, Pool, TaskBuilder};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Uses this much CPU time, however long that takes.
pub fn compute(time: Duration) {
    let start = ThreadTime::now();
    while start.elapsed() < time {
        std::hint::black_box((0..1_000u64).map(std::hint::black_box).sum::<u64>());
    }
}

/// Submits `f` from the site with this number, whatever the type of `f`.
pub fn from_site<const SITE: usize>(
    options: TaskBuilder<'_>,
    f: impl FnOnce() + Send + 'static,
) -> JoinHandle<()> {
    fn submit<const SITE: usize>(
        options: TaskBuilder<'_>,
        f: Box<dyn FnOnce() + Send>,
    ) -> JoinHandle<()> {
        #[allow(clippy::redundant_closure, reason = "its type depends on SITE")]
        options.spawn_bounded(move || f())
    }
    submit::<SITE>(options, Box::new(f))
}

/// Repeats a call, one at a time, until the pool takes its site to be of this nature.
pub fn teach(pool: &Pool, nature: Nature, mut call: impl FnMut() -> JoinHandle<()>) {
    let count = || pool.sites().iter().filter(|it| it.nature == nature).count();
    let before = count();
    for _ in 0..4 {
        block_on(call()).unwrap();
    }
    while count() == before {
        block_on(call()).unwrap();
    }
}

/// Like `passed_alone`, with several tries. On a busy machine a thread that waits for a CPU can look
/// blocked, which spoils a scene now and then. A pool that breaks the rule fails every try.
pub fn passed_some_try() -> bool {
    // With only its process's clock to go by, a pool is misled by any other process that computes.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = (!cfg!(target_os = "linux")).then(|| TURN.lock());
    let mut complaints = String::new();
    for _ in 0..6 {
        let Some(output) = rerun_alone(&[("RUST_BACKTRACE", "0")]) else {
            return false;
        };
        if String::from_utf8_lossy(&output.stdout).contains("1 passed") {
            return true;
        }
        complaints += &String::from_utf8_lossy(&output.stderr);
    }
    panic!("{complaints}");
}

/// Tells whether other processes left the CPUs to this one, while it had work for all of them.
pub struct CpuWatch(Instant, ProcessTime);

impl CpuWatch {
    pub fn start() -> Self {
        Self(Instant::now(), ProcessTime::now())
    }

    /// For the bounds that the pool can keep only if its own process shows that the CPUs are full.
    pub fn assert_at_most(&self, at_once: usize, bound: usize) {
        let had_the_cpus = self.1.elapsed() > self.0.elapsed().mul_f64(0.8 * cpus() as f64);
        assert!(at_once <= bound || !had_the_cpus, "{at_once} at once");
    }
}

/// Heavy work that a pool can learn. After `turn_endless`, it computes until its gate opens.
#[derive(Default)]
pub struct Heavy {
    pub gate: BusyGate,
    is_endless: Counter,
}

impl Heavy {
    pub fn task(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let (endless, is_endless) = (self.gate.task(), self.is_endless.clone());
        move || match is_endless.get() {
            0 => compute(15 * MS),
            _ => endless(),
        }
    }

    pub fn turn_endless(&self) {
        self.is_endless.add();
    }
}

/// The site of `HeldHead`'s tasks.
pub const HEAVY: usize = 0;

/// A backlog of endless computations, whose head waits only for a CPU.
pub struct HeldHead {
    pub gate: BusyGate,
    pub tasks: Vec<JoinHandle<()>>,
}

impl HeldHead {
    pub fn len() -> usize {
        4 * cpus() + 8
    }

    pub fn on(pool: &Pool) -> Self {
        teach(pool, Nature::Heavy, || {
            from_site::<HEAVY>(pool.task(), || compute(15 * MS))
        });
        let gate = BusyGate::default();
        let call = |_| from_site::<HEAVY>(pool.task(), gate.task());
        let tasks = (0..Self::len()).map(call).collect();
        gate.arrived.reaches(cpus().min(pool.config().max_threads));
        Self { gate, tasks }
    }

    pub fn is_held(&self) -> bool {
        self.gate.arrived.get() < Self::len()
    }

    pub async fn finish(self) {
        self.gate.open();
        join_all(self.tasks).await;
    }
}
