//! loom models of the real engine, with the clock, the threads and the timers supplied by each
//! model. A lost wake-up shows as a deadlock.
//!
//! `RUSTFLAGS="--cfg spawn_bounded_loom" cargo test --release --lib --target-dir target/loom`

mod admission;
mod cell;
mod model;
mod nested;
mod tracker;
mod try_lock;
mod workers;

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

/// As `check`, and threads may also meet at a task's waker.
fn check_cell(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    try_lock::CAN_CONTEND.set(true);
    check(preemptions, model);
    try_lock::CAN_CONTEND.set(false);
}
