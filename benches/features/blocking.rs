//! Plain threads that submit tasks and wait for them, beside tokio's pool behind a semaphore.

use crate::common::compute;
use crate::{Reading, Table, repeat};
use spawn_bounded::Pool;
use std::sync::Arc;
use tokio::sync::Semaphore;

pub const TABLE: Table = Table {
    name: "blocking_submit",
    unit: "tasks",
    contenders: &["ours", "tokio, semaphore"],
    rows: &[
        ("1 thread, 1 empty task at a time", |way| {
            measure(way, 1, 1, 0)
        }),
        ("1 thread, 5,000 empty tasks at a time", |way| {
            measure(way, 1, 5_000, 0)
        }),
        ("8 threads, 1 empty task at a time", |way| {
            measure(way, 8, 1, 0)
        }),
        ("1 thread, 1 short task at a time", |way| {
            measure(way, 1, 1, 5_000)
        }),
        ("1 thread, 100 long tasks at a time", |way| {
            measure(way, 1, 100, 200_000)
        }),
    ],
};

/// Each thread submits `batch` tasks of `steps` of computation, waits for them all, and repeats.
fn measure(way: usize, threads: usize, batch: usize, steps: u64) -> Reading {
    let (pool, runtime) = (Pool::global(), tokio::runtime::Runtime::new().unwrap());
    let permits = pool.config().max_threads + pool.config().queue_capacity;
    let semaphore = Arc::new(Semaphore::new(permits));
    let ours = || {
        let submit = |_| pool.blocking_submit(move || compute(steps)).unwrap();
        for task in (0..batch).map(submit).collect::<Vec<_>>() {
            task.blocking_join().unwrap();
        }
    };
    let tokios = || {
        let submit = |_| {
            let permit = runtime.block_on(Arc::clone(&semaphore).acquire_owned());
            runtime.spawn_blocking(move || (compute(steps), drop(permit.unwrap())))
        };
        for task in (0..batch).map(submit).collect::<Vec<_>>() {
            runtime.block_on(task).unwrap();
        }
    };
    // Enough batches in a round that the start of its threads does not count.
    let batches = if batch == 1 { 500 } else { 1 };
    let caller = || (0..batches).for_each(|_| if way == 0 { ours() } else { tokios() });
    let round = || {
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| drop(scope.spawn(caller)));
            caller();
        });
        std::future::ready(threads * batches * batch)
    };
    futures::executor::block_on(repeat(round))
}
