//! The control calls, with a short and with a long line behind a held worker.

use crate::common::percentile;
use crate::{Pairing, Table};
use futures::FutureExt;
use spawn_bounded::{JoinHandle, Pool, WhenFull};
use std::hint::black_box;
use std::sync::mpsc;
use std::time::{Duration, Instant};

const CALLS: &[&str] = &[
    "abort, anywhere in line",
    "abort_on_drop",
    "withdrawal",
    "submit with start_within",
    "expiry, for each of 1,000 at once",
    "rejection",
    "displacement",
    "reconfigure",
    "stats",
    "running_tasks",
    "measured_load",
    "shutdown",
    "shutdown_now",
];

pub const CONTROLS: Table = Table {
    name: "controls",
    title: "median ns a call",
    rows: || CALLS.into(),
    columns: &["10 in line", "100,000 in line"],
    measure: |row, column| measure(CALLS[row], column),
    pairing: Pairing::None,
};

struct Held {
    pool: Pool,
    line: Vec<JoinHandle<()>>,
    _gate: mpsc::Sender<()>,
}

impl Held {
    fn new(length: usize, when_full: WhenFull) -> Self {
        let pool = Pool::builder()
            .max_threads(1)
            .queue_capacity(length)
            .when_full(when_full)
            .build()
            .unwrap();
        let (_gate, closed) = mpsc::channel::<()>();
        pool.spawn_blocking(move || closed.recv());
        while pool.stats().running == 0 {}
        let line = (0..length)
            .map(|_| pool.task().abort_on_drop().spawn_bounded(|| ()))
            .collect();
        pool.stats();
        Self { pool, line, _gate }
    }
}

fn time<T>(call: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let result = black_box(call());
    let spent = start.elapsed();
    drop(result);
    spent.as_nanos() as f64
}

/// Includes the lateness of one timer, spread over the batch.
fn expiry(pool: &Pool) -> f64 {
    let due = Instant::now() + Duration::from_millis(10);
    let expiring = |_| {
        pool.task()
            .start_within(due.saturating_duration_since(Instant::now()))
            .spawn_bounded(|| ())
    };
    let tasks: Vec<_> = (0..1_000).map(expiring).collect();
    tasks
        .into_iter()
        .rev()
        .for_each(|task| drop(futures::executor::block_on(task.outcome())));
    due.elapsed().as_nanos() as f64 / 1_000.0
}

fn measure(call: &str, column: usize) -> f64 {
    let length = [10, 100_000][column];
    let policy = match call {
        "rejection" => WhenFull::Reject,
        "displacement" => WhenFull::DropOldest,
        _ => WhenFull::Wait,
    };
    let repeats = if call.starts_with("shutdown") || call.starts_with("expiry") {
        5
    } else {
        2_000
    };
    let mut held = Held::new(length, policy);
    let once = |_| {
        let (pool, anywhere) = (&held.pool, fastrand::usize(..length));
        let spawn = || pool.task().abort_on_drop().spawn_bounded(|| ());
        match call {
            "abort, anywhere in line" => {
                (
                    time(|| held.line[anywhere].abort()),
                    held.line[anywhere] = spawn(),
                )
                    .0
            }
            "abort_on_drop" => {
                (
                    time(|| drop(held.line.swap_remove(anywhere))),
                    held.line.push(spawn()),
                )
                    .0
            }
            "withdrawal" => {
                let mut waiter = pool.spawn_bounded(|| ());
                assert!((&mut waiter).now_or_never().is_none());
                time(|| drop(waiter))
            }
            "submit with start_within" => {
                let options = pool
                    .task()
                    .abort_on_drop()
                    .start_within(Duration::from_secs(60));
                time(|| options.spawn_bounded(|| ()))
            }
            "rejection" | "displacement" => time(|| pool.spawn_bounded(|| ())),
            "reconfigure" => time(|| pool.reconfigure(|config| config.queue_capacity ^= 1)),
            "stats" => time(|| pool.stats()),
            "running_tasks" => time(|| pool.running_tasks()),
            "measured_load" => time(|| pool.measured_load()),
            "shutdown" => {
                let took = time(|| pool.shutdown());
                held = Held::new(length, policy);
                took
            }
            "shutdown_now" => {
                (
                    time(|| pool.shutdown_now()),
                    held = Held::new(length, policy),
                )
                    .0
            }
            _ => expiry(pool),
        }
    };
    percentile((0..repeats).map(once), 50.0)
}
