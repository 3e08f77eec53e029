//! loom models of the real engine, with the clock, the threads and the timers supplied by each
//! model. A lost wake-up shows as a deadlock.
//!
//! `RUSTFLAGS="--cfg spawn_bounded_loom" cargo test --release --lib --target-dir target/loom`

mod admission;
mod backfill;
mod cell;
mod model;
mod nested;
mod options;
mod tracker;
mod try_lock;
mod workers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use try_lock::TryLock;

/// Explores every schedule with at most `preemptions` forced switches.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5_000;
    builder.check(move || {
        crate::sys::time::reset();
        model();
    });
}

/// As `check`, for a model that tells whether it met the case that it is about. Some schedule must.
fn check_reaching(preemptions: usize, model: impl Fn() -> bool + Send + Sync + 'static) {
    let was_reached = Arc::<AtomicBool>::default();
    let reached = Arc::clone(&was_reached);
    check(preemptions, move || _ = reached.fetch_or(model(), Relaxed));
    assert!(was_reached.load(Relaxed), "no schedule met the case");
}

/// As `check`, and threads may also meet at a task's waker.
fn check_cell(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    try_lock::CAN_CONTEND.set(true);
    check(preemptions, model);
    try_lock::CAN_CONTEND.set(false);
}
