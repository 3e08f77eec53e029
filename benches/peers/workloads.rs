//! Synthetic workloads: the eight main ones, and tiny tasks from a few callers or in a batch.

use crate::common::compute;
use crate::common::peer::Peer;
use crate::harness::{Reading, bursts, closed_loop, requests, with_timer_probe};
use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

/// The row that a mean is also given without, since its ratio is far above the others.
pub const LONE_CALLER: &str = "1 caller, empty task";

pub const MAIN: [&str; 8] = [
    LONE_CALLER,
    "64 callers, empty task",
    "1,024 callers, empty task",
    "bursts of 10,000, then join",
    "64 callers, fs::metadata",
    "64 callers, 8 µs of CPU",
    "256 callers, 1 ms sleep",
    "256 callers, 0.8 ms of CPU",
];

pub async fn main_row<P: Peer>(row: usize, steps_per_micro: f64) -> Reading {
    let steps = |micros: f64| (micros * steps_per_micro) as u64;
    let (short, long) = (steps(8.0), steps(800.0));
    match row {
        0 => closed_loop::<P, _>(1, |_| ()).await,
        1 => closed_loop::<P, _>(64, |_| ()).await,
        2 => closed_loop::<P, _>(1024, |_| ()).await,
        3 => bursts::<P, _>(1, 10_000, |_| ()).await,
        4 => closed_loop::<P, _>(64, |_| std::fs::metadata("Cargo.toml").unwrap().len()).await,
        5 => closed_loop::<P, _>(64, move |_| compute(short)).await,
        6 => closed_loop::<P, _>(256, |_| sleep(Duration::from_millis(1))).await,
        _ => with_timer_probe(closed_loop::<P, _>(256, move |_| compute(long))).await,
    }
}

/// The rows of `MAIN` whose tasks are short enough for a span's cost to show.
pub const IN_A_SPAN: &[&str] = MAIN.split_at(6).0;

pub const TINY: [&str; 4] = [
    "8 callers, empty task",
    "32 callers, empty task",
    "8 callers, 1 µs of CPU",
    "32 callers, 1 µs of CPU",
];

pub async fn tiny_row<P: Peer>(row: usize, steps_per_micro: f64) -> Reading {
    let (callers, micros) = [(8, 0.0), (32, 0.0), (8, 1.0), (32, 1.0)][row];
    let steps = (micros * steps_per_micro) as u64;
    closed_loop::<P, _>(callers, move |_| compute(steps)).await
}

pub const MAP: [&str; 4] = [
    "10,000 items of 0.1 µs (rayon: par_iter)",
    "10,000 items of 1 µs",
    "10,000 items of 10 µs",
    "100 items of 1 µs",
];

pub async fn map_row<P: Peer>(row: usize, steps_per_micro: f64) -> Reading {
    let (items, micros) = [(10_000, 0.1), (10_000, 1.0), (10_000, 10.0), (100, 1.0)][row];
    let steps = (micros * steps_per_micro) as u64;
    let batch =
        move || async move { black_box(P::map(items, move |_| compute(steps)).await).len() as u64 };
    requests(1, batch).await
}
