//! Every tuning constant of the scheduler. They affect speed only: with any values, every task
//! runs. `docs/design.md` says what each rule buys.

use crate::sys::time::{MICRO, MILLI, Nanos, SECOND};

/// A task that needs less CPU time than this is short. One CPU gets through it sooner than the OS
/// would give a second thread its turn.
pub(crate) const SHORT_TASK: Nanos = 500 * MICRO;

/// What a task costs in time under the scheduler's lock, with that lock's cache lines moving
/// between CPUs. Tasks of length `t` keep at most `1 + t / LOCK_COST` workers busy, whatever the
/// CPU count, and more would only contend.
pub(crate) const LOCK_COST: Nanos = 600;

/// About the time from unparking a thread on an idle CPU to its first instruction, with room to
/// spare. It bounds a spin, and nothing shorter is worth a timer.
pub(crate) const WAKE_LATENCY: Nanos = 50 * MICRO;

/// About the CPU time of parking a thread and unparking it. A longer spin did not pay.
pub(crate) const WAKE_COST: Nanos = 20 * MICRO;

/// The longest that light work, or a held wake-up, depends on the standby's timer.
pub(crate) const STANDBY_PERIOD: Nanos = MILLI;

/// The shortest time over which the process's CPU use is measured. The OS adds up the time of
/// running threads only at its tick, which is up to 10 ms.
pub(crate) const METER_PERIOD: Nanos = 20 * MILLI;

/// The longest that a thread is taken to be waiting for a CPU, and not blocked. It is also the
/// watchdog's period while the pool is in use.
pub(crate) const PATIENCE: Nanos = 100 * MILLI;

/// A site's means follow about this many measurements. The same ratio tells "far longer" from
/// "about as long" wherever two times are compared.
pub(crate) const MEMORY: u64 = 8;

/// After this long, what a site's tasks did says little about its next ones.
pub(crate) const STALE: Nanos = SECOND;

/// The CPU time that each running computation uses, with none ending, before they are taken to be
/// spinning for a task that is still queued.
pub(crate) const SPIN_ESCAPE: Nanos = 5 * SECOND;

/// The most wake-ups that are held for one relay.
pub(crate) const WAKE_BATCH: usize = 64;
