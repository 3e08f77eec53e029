//! Mixes every operation at random for as long as asked, and checks that nothing is lost, nothing
//! hangs and nothing grows.
//!
//! `cargo run --release --example soak -- --tasks 100000000 --seconds 3600`
//!
//! Each round has a new pool and new runtimes, beside the default pool, which lasts throughout.

use clap::Parser;
use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use spawn_bounded::{Growth, Pool, WhenFull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use tower::ServiceExt;

const HANG: Duration = Duration::from_secs(120);
const MICRO: Duration = Duration::from_micros(1);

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

/// Captured by every closure.
struct Token(u64);

impl Token {
    fn new(random: &mut Rng) -> Self {
        MADE.fetch_add(1, Relaxed);
        Self(random.u64(..))
    }

    fn run(self) -> u64 {
        RAN.fetch_add(1, Relaxed);
        match self.0 % 2_000 {
            0..4 => std::panic::resume_unwind(Box::new("a planned panic")),
            4 => std::thread::sleep(100 * MICRO),
            _ => {}
        }
        self.0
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
    });
    changed.unwrap();
}

async fn one_operation(pool: &Pool, random: &mut Rng) {
    let token = Token::new(random);
    let expected = token.0;
    let task = move || token.run();
    let handle = match random.u16(..1_000) {
        0..400 => pool.spawn_bounded(task),
        400..500 => return drop(pool.spawn_blocking(task)),
        500..550 => return drop(pool.spawn_bounded(task).now_or_never()),
        550..580 => return drop(pool.submit(task).now_or_never()),
        580..610 => return drop(pool.task().abort_on_drop().spawn_bounded(task)),
        610..640 => return drop(pool.reserve().now_or_never()),
        640..700 => pool
            .task()
            .name("named")
            .start_within(MICRO * random.u32(..200))
            .spawn_bounded(task),
        700..780 => match pool.submit(task).await {
            Ok(handle) => handle,
            Err(_) => return,
        },
        780..860 => pool
            .try_submit(task)
            .unwrap_or_else(|refused| pool.spawn_blocking(refused.into_inner())),
        860..940 => match pool.reserve().await {
            Ok(permit) => permit.spawn(task),
            Err(_) => return,
        },
        940..960 => return drop(pool.service(Token::run).oneshot(Token::new(random)).await),
        960..980 => {
            let tokens: Vec<Token> = (0..40).map(|_| Token::new(random)).collect();
            let results = pool.map_unordered(futures::stream::iter(tokens), Token::run);
            return results
                .take(random.usize(30..50))
                .for_each(async |_| ())
                .await;
        }
        980..982 => {
            let (inner, child) = (pool.clone(), Token::new(random));
            pool.spawn_bounded(move || {
                let _ = futures::executor::block_on(inner.spawn_bounded(|| child.run()));
                task()
            })
        }
        982 => return reconfigure(pool, random),
        983 => return drop((pool.stats(), pool.running_tasks(), pool.events())),
        _ => {
            return (0..100)
                .map(|_| Token::new(random))
                .for_each(|it| drop(pool.spawn_blocking(|| it.run())));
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
    std::thread::scope(|scope| {
        for mut builder in [
            tokio::runtime::Builder::new_multi_thread(),
            tokio::runtime::Builder::new_current_thread(),
        ] {
            let (pool, mut random) = (&pool, random.fork());
            scope.spawn(move || {
                let runtime = builder.worker_threads(2).build().unwrap();
                let caller = |index: usize| {
                    let pool = if index % 4 == 3 { Pool::global() } else { pool }.clone();
                    let mut random = random.fork();
                    runtime.spawn(async move {
                        for _ in 0..random.usize(..2_000) {
                            one_operation(&pool, &mut random).await;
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
