//! A task-local value that follows each task, beside a wrapper around `spawn_blocking`.

use crate::common::compute;
use crate::{Reading, Table, in_a_task, in_parallel, repeat};
use spawn_bounded::Pool;

const TASKS_IN_A_ROUND: usize = 50;

pub const TABLE: Table = Table {
    name: "context",
    unit: "tasks",
    contenders: &["ours", "tokio, wrapper"],
    rows: &[
        ("1 caller, an empty task, 16 B", |way| {
            measure(way, 1, 0, 16)
        }),
        ("64 callers, empty tasks, 16 B", |way| {
            measure(way, 64, 0, 16)
        }),
        ("1 caller, an empty task, 16 KB", |way| {
            measure(way, 1, 0, 16_000)
        }),
        ("64 callers, empty tasks, 16 KB", |way| {
            measure(way, 64, 0, 16_000)
        }),
        ("8 callers, long tasks, 16 B", |way| {
            measure(way, 8, 200_000, 16)
        }),
    ],
};

tokio::task_local!(static BAGGAGE: Vec<u8>);

fn capture() -> Option<Vec<u8>> {
    BAGGAGE.try_with(Vec::clone).ok()
}

fn restore<R>(baggage: Option<Vec<u8>>, run: impl FnOnce() -> R) -> R {
    match baggage {
        Some(baggage) => BAGGAGE.sync_scope(baggage, run),
        None => run(),
    }
}

/// Each task does `steps` of computation, and reads a value of `size` bytes.
fn measure(way: usize, callers: usize, steps: u64, size: usize) -> Reading {
    let builder = Pool::builder().context(capture, |baggage, run| restore(baggage, run));
    let pool = builder.build().unwrap();
    let task = move || (compute(steps), BAGGAGE.with(Vec::len));
    let caller = move |_| {
        let pool = pool.clone();
        BAGGAGE.scope(vec![7; size], async move {
            for _ in 0..TASKS_IN_A_ROUND {
                let result = if way == 0 {
                    pool.spawn_bounded(task).await
                } else {
                    let baggage = capture();
                    tokio::task::spawn_blocking(move || restore(baggage, task)).await
                };
                assert_eq!(result.unwrap().1, size);
            }
            TASKS_IN_A_ROUND
        })
    };
    in_a_task(async move { repeat(|| in_parallel(callers, &caller)).await })
}
