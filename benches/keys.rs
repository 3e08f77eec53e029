//! Whether a task's cost stays flat as the number of distinct keys grows, and whether their memory
//! comes back. This is a program of its own because it counts every allocation.

mod common;

use common::{Args, median, print_header, print_row, short};
use spawn_bounded::{JoinHandle, Pool};
use std::alloc::System;
use std::time::{Duration, Instant};

#[global_allocator]
static HEAP: cap::Cap<System> = cap::Cap::new(System, usize::MAX);

const TASKS: u64 = 1_000_000;
const KEYS: [u64; 3] = [1, 1_000, TASKS];

/// Starts an empty task with a key.
type Spawn = fn(&Pool, u64) -> JoinHandle<()>;

const ROWS: &[(&str, Spawn)] = &[
    ("no option", |pool, _| pool.spawn_bounded(|| ())),
    ("name", |pool, key| {
        pool.task().name(key.to_string()).spawn_bounded(|| ())
    }),
    ("tenant", |pool, key| {
        pool.task().tenant(key).spawn_bounded(|| ())
    }),
    ("serial", |pool, key| {
        pool.task().serial(key).spawn_bounded(|| ())
    }),
];

/// Gives the nanoseconds a task, the bytes a queued task, and the KiB that stay in use afterwards.
fn measure((row, keys): (usize, u64)) -> [f64; 3] {
    let pool = Pool::builder()
        .max_threads(1)
        .queue_capacity(usize::MAX)
        .build()
        .unwrap();
    let added_since = |before: usize| HEAP.allocated() as f64 - before as f64;
    common::runtime().block_on(async {
        let (gate, closed) = std::sync::mpsc::channel::<()>();
        pool.spawn_blocking(move || closed.recv());
        let (before, start) = (HEAP.allocated(), Instant::now());
        let tasks: Vec<_> = (0..TASKS)
            .map(|task| ROWS[row].1(&pool, task % keys))
            .collect();
        let queued = added_since(before) - size_of_val(&tasks[..]) as f64;
        drop(gate);
        for task in tasks {
            task.await.unwrap();
        }
        let nanos = start.elapsed().as_nanos() as f64;
        // The pool gives memory back at its watchdog's next look.
        tokio::time::sleep(Duration::from_millis(500)).await;
        [
            nanos / TASKS as f64,
            queued / TASKS as f64,
            added_since(before) / 1024.0,
        ]
    })
}

fn main() {
    common::serve_child(measure);
    let args: Args = common::parse_with_rounds("3");
    let rows = ROWS
        .iter()
        .enumerate()
        .filter(|(_, (name, _))| args.wants(&format!("keys:{name}")));
    for (index, (row, (name, _))) in rows.enumerate() {
        if index == 0 {
            print_header(
                "keys: 1,000,000 empty tasks queue behind a held worker, and then run",
                &[
                    "option",
                    "distinct keys",
                    "ns a task",
                    "bytes a queued task",
                    "KiB kept afterwards",
                ],
            );
        }
        let mut commands = KEYS.map(|keys| common::child(&(row, keys), false));
        let readings = common::interleave::<[f64; 3]>(&mut commands, args.rounds);
        for (keys, runs) in KEYS.into_iter().zip(readings) {
            let figures = [0, 1, 2].map(|figure| short(median(&runs, |run| run[figure])));
            print_row(&[&[name.to_string(), keys.to_string()][..], &figures].concat());
        }
    }
}
