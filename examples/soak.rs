//! Mixes every operation, option and setting at random for as long as asked. It checks that nothing
//! is lost, hangs or grows, that each serial key keeps its order, and that the bytes stay bounded.
//!
//! `cargo run --release --example soak -- --tasks 100000000 --seconds 3600`
//!
//! Each round has a new pool and new runtimes, beside the default pool, which lasts throughout.

use clap::Parser;
use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use spawn_bounded::{Growth, Pool, Priority, State, TaskBuilder, WhenAbandoned, WhenFull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use tower::ServiceExt;

const HANG: Duration = Duration::from_secs(120);
const MICRO: Duration = Duration::from_micros(1);
/// No pool's `max_bytes` is above this.
const MAX_BYTES: usize = 1_000;
const KEYS: usize = 8;
/// A permit or a nested wait can bring a key's oldest task in above the limits, so they use only
/// the keys from this one on. The bytes of those keys' tasks are not checked.
const FIRST_LOOSE_KEY: usize = 4;

#[derive(Parser)]
#[command(about = "Stress-tests the pool. Stops at whichever limit comes first")]
struct Args {
    #[arg(long, default_value_t = 100_000_000)]
    tasks: u64,
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Threads that burn CPU alongside.
    #[arg(long, default_value_t = 0)]
    hogs: usize,
}

static MADE: AtomicU64 = AtomicU64::new(0);
static RAN: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// A panic in a task would pass for a planned one.
fn require(holds: bool, otherwise: &str) {
    if !holds {
        eprintln!("{otherwise}");
        std::process::exit(1);
    }
}

/// What the running tasks of one pool hold.
#[derive(Default)]
struct Held {
    keys: [AtomicBool; KEYS],
    bytes: AtomicUsize,
}

/// One async task that calls a pool. Its calls are numbered in the order that it makes them.
struct Caller {
    pool: Pool,
    held: Arc<Held>,
    /// For each key, the number of this caller's latest call to have started.
    started: [AtomicU64; KEYS],
    /// Some rounds use no options, since those keep a pool off its fastest paths.
    uses_options: bool,
}

/// What a call declares that its task will check.
#[derive(Clone, Copy, Default)]
struct Claim {
    key: Option<usize>,
    bytes: usize,
    has_permit: bool,
}

impl Caller {
    fn options(&self, random: &mut Rng, has_permit: bool) -> (TaskBuilder<'_>, Claim) {
        let (mut options, mut claim) = (
            self.pool.task(),
            Claim {
                has_permit,
                ..Claim::default()
            },
        );
        if !self.uses_options || random.bool() {
            return (options, claim);
        }
        if random.bool() {
            options = options.priority(random.choice([Priority::High, Priority::Low]).unwrap());
        }
        if random.bool() {
            options = options.tenant(random.u8(..5));
        }
        if random.bool() {
            let key = random.usize(if has_permit { FIRST_LOOSE_KEY } else { 0 }..KEYS);
            (options, claim.key) = (options.serial(key), Some(key));
        }
        if random.bool() {
            let most = random.choice([10, 100, 300, MAX_BYTES + 100]).unwrap();
            let bytes = random.usize(..most);
            options = options.bytes(bytes);
            claim.bytes = if claim.key < Some(FIRST_LOOSE_KEY) {
                bytes
            } else {
                0
            };
        }
        let time = MICRO * random.u32(..200);
        let options = match random.u8(..16) {
            0 | 1 => options.name("named").start_within(time),
            2 => options.cancel_after(time),
            3 => options.run_within(time),
            _ => options,
        };
        (options, claim)
    }
}

/// Captured by every closure.
struct Token {
    number: u64,
    value: u64,
    claim: Claim,
    caller: Arc<Caller>,
}

impl Token {
    fn new(caller: &Arc<Caller>, claim: Claim, random: &mut Rng) -> Self {
        Self {
            number: MADE.fetch_add(1, Relaxed) + 1,
            value: random.u64(..),
            claim,
            caller: Arc::clone(caller),
        }
    }

    fn run(self) -> u64 {
        RAN.fetch_add(1, Relaxed);
        let (
            Caller {
                pool,
                held,
                started,
                ..
            },
            claim,
        ) = (&*self.caller, self.claim);
        if let Some(key) = claim.key {
            require(
                !held.keys[key].swap(true, Relaxed),
                "two tasks of one key ran at once",
            );
            require(
                started[key].swap(self.number, Relaxed) < self.number,
                "a key's tasks ran out of order",
            );
        }
        // A draining pool no longer keeps room for unused permits.
        let is_extra = claim.bytes > 0 && claim.has_permit && pool.state() != State::Running;
        let bytes = if is_extra { 0 } else { claim.bytes };
        if bytes > 0 {
            let others = held.bytes.fetch_add(bytes, Relaxed);
            require(
                others == 0 || others + bytes <= MAX_BYTES,
                "the running tasks hold too many bytes",
            );
        }
        match self.value % 2_000 {
            4..12 => std::thread::sleep(100 * MICRO),
            12 => {
                let start = Instant::now();
                while start.elapsed() < 1_000 * MICRO {}
            }
            _ => {}
        }
        held.bytes.fetch_sub(bytes, Relaxed);
        claim
            .key
            .inspect(|&key| held.keys[key].store(false, Relaxed));
        if self.value % 2_000 < 4 {
            std::panic::resume_unwind(Box::new("a planned panic"));
        }
        self.value
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, Relaxed);
    }
}

fn reconfigure(pool: &Pool, random: &mut Rng) {
    let changed = pool.reconfigure(|config| {
        config.max_threads = random.usize(1..12);
        config.core_threads = random.bool().then(|| random.usize(..=config.max_threads));
        config.queue_capacity = random.choice([0, 4, 64, 1_000]).unwrap();
        config.keep_alive = MICRO * random.u32(..5_000);
        config.core_timeout = random.bool();
        config.growth = if random.bool() {
            Growth::Adaptive
        } else {
            Growth::Threshold(random.f64())
        };
        config.when_full = [
            WhenFull::Wait,
            WhenFull::Wait,
            WhenFull::Reject,
            WhenFull::DropOldest,
        ][random.usize(..4)];
        config.when_abandoned = match random.u8(..4) {
            0 => WhenAbandoned::Abort,
            _ => WhenAbandoned::Run,
        };
        config.strict_order = random.u8(..4) == 0;
        config.max_wait = (random.u8(..3) == 0).then(|| MICRO * random.u32(..2_000));
        config.max_bytes = random.choice([MAX_BYTES / 4, MAX_BYTES]);
        config.tenant_share = random.choice([0.0, 0.3, 1.0, 1.0]).unwrap();
    });
    changed.unwrap();
}

async fn one_operation(caller: &Arc<Caller>, random: &mut Rng) {
    let (pool, operation) = (&caller.pool, random.u16(..1_000));
    let (options, claim) = caller.options(random, (840..960).contains(&operation));
    let token = Token::new(caller, claim, random);
    let expected = token.value;
    let task = move || token.run();
    let handle = match operation {
        0..430 => options.spawn_bounded(task),
        430..530 => return drop(options.spawn_blocking(task)),
        530..580 => return drop(options.spawn_bounded(task).now_or_never()),
        580..610 => return drop(options.submit(task).now_or_never()),
        610..640 => return drop(options.abort_on_drop().spawn_bounded(task)),
        640..670 => return drop(options.reserve().now_or_never()),
        670..680 => {
            let items = options.stream(|items| Ok(items.send(task())?));
            return items.for_each(async |_| ()).await;
        }
        680..760 => match options.submit(task).await {
            Ok(handle) => handle,
            Err(_) => return,
        },
        760..840 => (options.clone().try_submit(task))
            .unwrap_or_else(|refused| options.spawn_blocking(refused.into_inner())),
        840..860 => match options.try_reserve() {
            Ok(permit) => permit.spawn(task),
            Err(_) => return,
        },
        860..940 => match options.reserve().await {
            Ok(permit) => permit.spawn(task),
            Err(_) => return,
        },
        940..960 => {
            let request = Token::new(caller, claim, random);
            return drop(options.service(Token::run).oneshot(request).await);
        }
        960..980 => {
            let tokens: Vec<Token> = (0..40).map(|_| Token::new(caller, claim, random)).collect();
            let results = options.map_unordered(futures::stream::iter(tokens), Token::run);
            return results
                .take(random.usize(30..50))
                .for_each(async |_| ())
                .await;
        }
        980..984 => {
            let (inner, child) = (pool.clone(), Token::new(caller, Claim::default(), random));
            // If both had keys, two such tasks could wait for each other.
            let has_key = caller.uses_options && claim.key.is_none();
            let key = has_key.then(|| random.usize(FIRST_LOOSE_KEY..KEYS));
            let demand = caller
                .uses_options
                .then(|| (random.u8(..5), random.usize(..MAX_BYTES)));
            options.spawn_bounded(move || {
                let options = key.into_iter().fold(inner.task(), TaskBuilder::serial);
                let options = match demand {
                    Some((tenant, bytes)) => options.tenant(tenant).bytes(bytes),
                    None => options,
                };
                let _ = futures::executor::block_on(options.spawn_bounded(|| child.run()));
                task()
            })
        }
        984 => return reconfigure(pool, random),
        985 => {
            let tasks = (pool.running_tasks(), pool.queued_tasks());
            return drop((pool.stats(), pool.sites(), tasks, pool.events()));
        }
        986..990 => {
            for _ in 0..100 {
                let token = Token::new(caller, claim, random);
                options.clone().spawn_bounded(|| token.run()).now_or_never();
            }
            return;
        }
        _ => {
            for _ in 0..100 {
                let (options, claim) = caller.options(random, false);
                let token = Token::new(caller, claim, random);
                options.spawn_blocking(|| token.run());
            }
            return;
        }
    };
    if let Ok(result) = handle.await {
        assert_eq!(result, expected, "a caller got another task's result");
    }
}

/// Gives the number of tasks that the round's pool was offered and the number that it started.
fn round(random: &mut Rng) -> (u64, u64) {
    let pool = Pool::builder().spawn_handler(|worker| match fastrand::u8(..20) {
        0 => Err(std::io::ErrorKind::WouldBlock.into()),
        _ => std::thread::Builder::new().spawn(|| worker.run()).map(drop),
    });
    let pool = pool.build().unwrap();
    reconfigure(&pool, random);
    let pools = [pool.clone(), Pool::global().clone()].map(|pool| (pool, Arc::<Held>::default()));
    let uses_options = random.u8(..4) > 0;
    std::thread::scope(|scope| {
        for mut builder in [
            tokio::runtime::Builder::new_multi_thread(),
            tokio::runtime::Builder::new_current_thread(),
        ] {
            let (pool, pools, mut random) = (&pool, &pools, random.fork());
            scope.spawn(move || {
                let runtime = builder.worker_threads(2).build().unwrap();
                let caller = |index: usize| {
                    let (pool, held) = pools[usize::from(index % 4 == 3)].clone();
                    let started = Default::default();
                    let caller = Arc::new(Caller {
                        pool,
                        held,
                        started,
                        uses_options,
                    });
                    let mut random = random.fork();
                    runtime.spawn(async move {
                        for _ in 0..random.usize(..2_000) {
                            one_operation(&caller, &mut random).await;
                        }
                    })
                };
                let mut callers: Vec<_> = (0..16).map(caller).collect();
                // The last few are cut off by the runtime's drop, and perhaps by the pool's end.
                callers.truncate(12);
                runtime
                    .block_on(futures::future::try_join_all(callers))
                    .unwrap();
                match random.u8(..4) {
                    0 => pool.shutdown(),
                    1 => drop(pool.shutdown_now()),
                    _ => {}
                }
            });
        }
    });
    assert_eq!(
        DROPPED.load(Relaxed),
        MADE.load(Relaxed),
        "a closure outlived its runtime"
    );
    pool.shutdown();
    futures::executor::block_on(pool.terminated());
    settled_counts(&pool)
}

fn settled_counts(pool: &Pool) -> (u64, u64) {
    let stats = pool.stats();
    assert_eq!(
        [stats.running, stats.queued, stats.waiting, stats.reserved],
        [0; 4]
    );
    assert_eq!(
        [stats.abandoned, stats.bytes, stats.tenants, stats.keys],
        [0; 4]
    );
    let by_site = pool.sites().into_iter();
    let by_site =
        by_site.map(|site| site.completed + site.panicked + site.cancelled + site.rejected);
    assert_eq!(stats.submitted, by_site.sum::<u64>());
    assert_eq!(
        stats.submitted,
        stats.completed + stats.panicked + stats.cancelled + stats.rejected
    );
    (stats.submitted, stats.completed + stats.panicked)
}

/// Resident KiB, threads and open files. Zeros without a Linux `/proc`.
fn footprint() -> [usize; 3] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    let entries = |folder: &str| std::fs::read_dir(folder).map_or(0, Iterator::count);
    [
        resident.unwrap_or(0),
        entries("/proc/self/task"),
        entries("/proc/self/fd"),
    ]
}

fn main() {
    let args = Args::parse();
    for _ in 0..args.hogs {
        std::thread::spawn(|| (0..u64::MAX).map(std::hint::black_box).max());
    }
    let (progress, watched) = mpsc::channel();
    std::thread::spawn(move || {
        while watched.recv_timeout(HANG) != Err(RecvTimeoutError::Timeout) {}
        eprintln!(
            "a round hangs; the default pool: {:?}",
            Pool::global().stats()
        );
        std::process::exit(1);
    });

    let (start, mut random) = (Instant::now(), Rng::with_seed(args.seed));
    let (mut offered, mut started, mut rounds) = (0, 0, 0u64);
    let mut baseline = None;
    let bounded = Pool::builder().max_bytes(MAX_BYTES).build_global();
    bounded.expect("nothing has used the default pool");
    loop {
        let (round, lasting) = (round(&mut random), settled_counts(Pool::global()));
        (offered, started, rounds) = (offered + round.0, started + round.1, rounds + 1);
        assert_eq!(
            RAN.load(Relaxed),
            started + lasting.1,
            "the counters disagree with what ran"
        );
        progress.send(()).unwrap();

        let (tasks, now) = (offered + lasting.0, footprint());
        let is_over = tasks >= args.tasks || start.elapsed().as_secs() >= args.seconds;
        if is_over || rounds.is_power_of_two() {
            let [resident, threads, files] = now;
            let (seconds, ran) = (start.elapsed().as_secs(), RAN.load(Relaxed));
            println!(
                "{seconds} s, {rounds} rounds, {tasks} tasks, {ran} ran: {resident} KiB, {threads} threads, {files} files"
            );
        }
        // The slack covers the allocator's arenas, and threads that are still on their way out.
        let first = baseline.get_or_insert(now);
        for (index, slack) in [64 << 10, 64, 8].into_iter().enumerate() {
            assert!(
                now[index] <= first[index] + slack,
                "grew from {first:?} to {now:?}"
            );
        }
        if is_over {
            break;
        }
    }
    std::mem::forget(progress);
}
