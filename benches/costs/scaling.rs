//! Cost a task as the input, the line and the number of submitters grow.

use crate::{Pairing, Table, common, time_batches, time_slice};
use futures::{StreamExt, stream};
use spawn_bounded::{Pool, spawn_bounded};
use std::sync::mpsc;
use tokio::runtime::Runtime;

const ADAPTER_ROWS: [&str; 3] = ["spawn_bounded and `buffered(256)`", "map", "map_unordered"];
const POOLS: [&str; 2] = ["spawn-bounded", "tokio"];

pub const ADAPTERS: Table = Table {
    name: "adapters",
    title: "times the first row (ns an item)",
    rows: || ADAPTER_ROWS.into(),
    columns: &["10 items", "5,000 items"],
    measure: |row, column| adapter(ADAPTER_ROWS[row], column),
    pairing: Pairing::InOneProcess,
};

pub const LINE: Table = Table {
    name: "line",
    title: "ns a task: fill the line behind a held worker, then drain it",
    rows: || POOLS.into(),
    columns: &["100 in line", "10,000", "1,000,000"],
    measure: |row, column| line(POOLS[row], column),
    pairing: Pairing::None,
};

pub const SUBMITTERS: Table = Table {
    name: "submitters",
    title: "ns a task, in bursts of 256 from each thread",
    rows: || POOLS.into(),
    columns: &["1 thread", "4", "16", "64"],
    measure: |row, column| submitters(POOLS[row], column),
    pairing: Pairing::None,
};

fn adapter(row: &str, column: usize) -> f64 {
    let (items, runtime, pool) = ([10, 5_000][column], common::runtime(), Pool::global());
    let source = || stream::iter(0..items);
    time_slice(|| match row {
        "map" => runtime.block_on(pool.map(source(), drop).count()),
        "map_unordered" => runtime.block_on(pool.map_unordered(source(), drop).count()),
        _ => runtime.block_on(source().map(|_| spawn_bounded(|| ())).buffered(256).count()),
    })
}

/// Starts `tasks` tasks, calls `then`, and joins them.
async fn burst<H: Future>(tasks: usize, spawn: impl Fn() -> H, then: impl FnOnce()) -> usize {
    let handles: Vec<H> = (0..tasks).map(|_| spawn()).collect();
    then();
    for handle in handles {
        handle.await;
    }
    tasks
}

fn line(row: &str, column: usize) -> f64 {
    let tasks = [100, 10_000, 1_000_000][column];
    let pool = Pool::builder().max_threads(1).build().unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(1)
        .build()
        .unwrap();
    time_batches(|| {
        let (gate, closed) = mpsc::channel::<()>();
        let _context = runtime.enter();
        if row == "tokio" {
            runtime.spawn_blocking(move || closed.recv());
            runtime.block_on(burst(
                tasks,
                || tokio::task::spawn_blocking(|| ()),
                || drop(gate),
            ))
        } else {
            pool.spawn_blocking(move || closed.recv());
            runtime.block_on(burst(tasks, || pool.spawn_bounded(|| ()), || drop(gate)))
        }
    })
}

fn submitters(row: &str, column: usize) -> f64 {
    const BURSTS: usize = 256;
    let (threads, runtime) = ([1, 4, 16, 64][column], Runtime::new().unwrap());
    let submit = || {
        for _ in 0..BURSTS / threads {
            match row {
                "tokio" => {
                    runtime.block_on(burst(256, || tokio::task::spawn_blocking(|| ()), || ()))
                }
                _ => runtime.block_on(burst(256, || spawn_bounded(|| ()), || ())),
            };
        }
    };
    time_batches(|| {
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(submit))));
        BURSTS * 256
    })
}
