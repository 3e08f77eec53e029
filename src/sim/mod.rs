//! Simulations of the scheduler. They drive the real `Core` and `Inject`, with no thread or clock.
//!
//! `stepped` chooses the order of events, and checks the contract after each. `timed` gives events
//! a cost on a machine of any size, and checks what comes of the tuning.

mod harness;
mod stepped;
mod timed;

/// The sizes of machine that are simulated.
const CPU_COUNTS: [usize; 5] = [1, 2, 8, 64, 128];

/// The number in the environment variable `SEED` or `SEEDS`.
fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect("a number"))
}
