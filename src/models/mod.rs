//! loom models of the real engine, with the clock, the threads and housekeeping supplied by each
//! model. A lost wake-up shows as a deadlock.
//!
//! `RUSTFLAGS="--cfg spawn_bounded_loom" cargo test --release --lib --target-dir target/loom`

mod keeper;
mod pool;

/// Explores every schedule with at most `preemptions` forced switches.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5_000;
    builder.check(move || {
        crate::clock::reset();
        model();
    });
}
