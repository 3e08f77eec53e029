//! Gates instead of sleeps, and a limit that turns a hang into a failure.

use spawn_bounded::{Builder, JoinHandle, Pool};
use std::pin::Pin;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use tokio::runtime::Runtime;

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(120);
pub const MS: Duration = Duration::from_millis(1);
/// A time that no test waits for.
pub const HOUR: Duration = Duration::from_secs(3600);

/// `#[apply(guarded)]` makes a test that fails if it hangs. An `async` one gets a runtime of its own.
macro_rules! guarded {
    ($(#[$meta:meta])* async fn $name:ident() $body:block) => {
        guarded! { $(#[$meta])* fn $name() { crate::support::runtime().block_on(async $body) } }
    };
    ($(#[$meta:meta])* fn $name:ident() $body:block) => {
        #[test]
        $(#[$meta])*
        fn $name() {
            crate::support::unless_it_hangs(|| $body);
        }
    };
}
pub(crate) use guarded;
pub use macro_rules_attribute::apply;

pub fn unless_it_hangs(test: fn()) {
    let (alive, ended) = mpsc::channel::<()>();
    let name = std::thread::current().name().unwrap().to_owned();
    let thread = std::thread::Builder::new().name(name).spawn(move || {
        let _alive = alive;
        test();
    });
    assert_ne!(
        ended.recv_timeout(HANG),
        Err(mpsc::RecvTimeoutError::Timeout),
        "the test hangs"
    );
    if let Err(panic) = thread.unwrap().join() {
        std::panic::resume_unwind(panic);
    }
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap()
}

pub fn current_thread() -> tokio::runtime::Builder {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all();
    builder
}

/// Starts this test binary, through the emulator in `TEST_RUNNER` if it is for another processor.
pub fn this_program() -> Command {
    let program = std::env::current_exe().unwrap();
    let Some(runner) = std::env::var_os("TEST_RUNNER") else {
        return Command::new(program);
    };
    let mut command = Command::new(runner);
    command.arg(program);
    command
}

/// Runs the calling test again, alone in a process with these variables. `None` in that process.
pub fn rerun_alone(variables: &[(&str, &str)]) -> Option<Output> {
    if is_alone() {
        return None;
    }
    let mut command = this_program();
    command.args([
        "--exact",
        "--nocapture",
        "--include-ignored",
        std::thread::current().name().unwrap(),
    ]);
    Some(
        command
            .env("TEST_IS_ALONE", "1")
            .envs(variables.iter().copied())
            .output()
            .unwrap(),
    )
}

pub fn is_alone() -> bool {
    std::env::var_os("TEST_IS_ALONE").is_some()
}

/// For tests of process-wide state: true in the parent, once the test has passed alone.
pub fn passed_alone(variables: &[(&str, &str)]) -> bool {
    let output = rerun_alone(variables);
    if let Some(output) = &output {
        let passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
        assert!(passed, "{}", String::from_utf8_lossy(&output.stderr));
    }
    output.is_some()
}

pub fn limits(max_threads: usize, queue_capacity: usize) -> Builder {
    Pool::builder()
        .max_threads(max_threads)
        .queue_capacity(queue_capacity)
}

pub fn pool(max_threads: usize, queue_capacity: usize) -> Pool {
    limits(max_threads, queue_capacity).build().unwrap()
}

/// Blocks until `condition` holds.
pub fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        std::thread::sleep(MS / 2);
    }
}

/// Gives something that must not happen the time to.
pub fn linger() {
    std::thread::sleep(30 * MS);
}

pub fn poll_with<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    let mut future = tokio::task::unconstrained(future);
    Pin::new(&mut future).poll(&mut Context::from_waker(waker))
}

/// Polls a future that must not be ready, and gives it back.
pub fn pending<F: Future + Unpin>(mut future: F) -> F {
    assert!(poll_with(&mut future, Waker::noop()).is_pending());
    future
}

pub fn waker_from(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct OnWake<F>(F);
    impl<F: Fn()> Wake for OnWake<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    Arc::new(OnWake(on_wake)).into()
}

/// `running`, `queued`, `waiting` and `reserved`.
pub fn gauges(pool: &Pool) -> [usize; 4] {
    let stats = pool.stats();
    [stats.running, stats.queued, stats.waiting, stats.reserved]
}

/// `completed`, `panicked`, `cancelled` and `rejected`, of a pool at rest.
pub fn outcomes(pool: &Pool) -> [u64; 4] {
    until(|| gauges(pool) == [0; 4]);
    let stats = pool.stats();
    let outcomes = [
        stats.completed,
        stats.panicked,
        stats.cancelled,
        stats.rejected,
    ];
    assert_eq!(stats.submitted, outcomes.iter().sum::<u64>());
    outcomes
}

/// Blocks tasks until it is opened or dropped, so that a failed test does not hang as well.
#[derive(Default)]
pub struct Gate {
    state: Arc<(Mutex<bool>, Condvar)>,
    pub arrived: Counter,
}

impl Gate {
    pub fn task(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let (state, arrived) = (Arc::clone(&self.state), self.arrived.clone());
        move || {
            arrived.add();
            drop(state.1.wait_while(state.0.lock().unwrap(), |open| !*open));
        }
    }

    /// A gate with `workers` of the pool's threads stuck at it.
    pub fn holding(pool: &Pool, workers: usize) -> Self {
        let gate = Self::default();
        (0..workers).for_each(|_| drop(pool.spawn_blocking(gate.task())));
        gate.arrived.reaches(workers);
        gate
    }

    pub fn open(&self) {
        *self.state.0.lock().unwrap() = true;
        self.state.1.notify_all();
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Gives the count before.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn reaches(&self, count: usize) {
        until(|| self.get() >= count);
    }

    pub fn task(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let counter = self.clone();
        move || {
            counter.add();
        }
    }
}

/// What ran, in order.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<usize>>>);

impl Log {
    pub fn task(&self, number: usize) -> impl FnOnce() + Send + use<> {
        let log = self.clone();
        move || log.0.lock().unwrap().push(number)
    }

    pub fn get(&self) -> Vec<usize> {
        self.0.lock().unwrap().clone()
    }
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A closure that counts its run and the drop of its captures.
pub fn tracked(ran: &Counter, dropped: &Counter) -> impl FnOnce() + Send + use<> {
    let (run, capture) = (ran.task(), OnDrop(dropped.task()));
    move || {
        let _capture = capture;
        run();
    }
}

/// Unwinds without the noise of the panic hook.
pub fn explode() {
    std::panic::resume_unwind(Box::new("boom"));
}

pub async fn join_all<R>(handles: impl IntoIterator<Item = JoinHandle<R>>) -> Vec<R> {
    futures::future::try_join_all(handles).await.unwrap()
}

/// Brings the pool into the state in which it batches, spins and uses its inbox.
pub async fn warm_up(pool: &Pool) {
    for _ in 0..20 {
        join_all((0..100).map(|_| pool.spawn_blocking(|| ()))).await;
    }
}

pub const SECOND: Duration = Duration::from_secs(1);

/// The CPUs that a pool counts.
pub fn cpus() -> usize {
    let unlimited = spawn_bounded::Config::default();
    unlimited.effective_core_threads()
}

/// Gives a call's first poll an empty coop budget.
pub async fn poll_without_budget<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    let poll = std::future::poll_fn(|cx| {
        while let Poll::Ready(unit) = tokio::task::coop::poll_proceed(cx) {
            unit.made_progress();
        }
        Poll::Ready(Pin::new(&mut *future).poll(cx))
    });
    let polled = poll.await;
    tokio::task::yield_now().await;
    polled
}

/// Counts what is in progress, and keeps the highest count.
#[derive(Clone, Default)]
pub struct Peak(Arc<[AtomicUsize; 2]>);

impl Peak {
    /// Adds `amount` until the guard is dropped.
    pub fn enter(&self, amount: usize) -> OnDrop<impl FnMut() + use<>> {
        let counts = Arc::clone(&self.0);
        counts[1].fetch_max(counts[0].fetch_add(amount, SeqCst) + amount, SeqCst);
        OnDrop(move || {
            counts[0].fetch_sub(amount, SeqCst);
        })
    }

    pub fn highest(&self) -> usize {
        self.0[1].load(SeqCst)
    }
}

/// A gate at which tasks compute instead of sleeping. It opens when it is dropped.
#[derive(Default)]
pub struct BusyGate {
    opened: Counter,
    pub arrived: Counter,
}

impl BusyGate {
    pub fn task(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let (opened, arrived) = (self.opened.clone(), self.arrived.clone());
        move || {
            arrived.add();
            while opened.get() == 0 {
                std::hint::spin_loop();
            }
        }
    }

    pub fn open(&self) {
        self.opened.add();
    }
}

impl Drop for BusyGate {
    fn drop(&mut self) {
        self.open();
    }
}
