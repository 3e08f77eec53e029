//! Real time, which a paused tokio clock does not touch.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A span of time. It is a plain number because tiny tasks would feel `Duration`'s arithmetic.
pub(crate) type Nanos = u64;

pub(crate) const MICRO: Nanos = 1_000;
pub(crate) const MILLI: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000_000_000;

#[inline]
pub(crate) fn nanos(span: Duration) -> Nanos {
    Nanos::try_from(span.as_nanos()).unwrap_or(Nanos::MAX)
}

/// A reading of the monotonic clock. The default is long ago.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(Nanos);

impl Instant {
    pub(crate) const LONG_AGO: Self = Self(0);
    /// An instant that never comes. Sums saturate to it.
    pub(crate) const NEVER: Self = Self(Nanos::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        Self(read_clock())
    }

    /// For keeping an instant in an atomic.
    #[inline]
    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self - earlier)
    }
}

impl Add<Nanos> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Nanos) -> Self {
        Self(self.0.saturating_add(span))
    }
}

impl Sub for Instant {
    type Output = Nanos;

    /// Zero if two threads read the clock out of order.
    #[inline]
    fn sub(self, earlier: Self) -> Nanos {
        self.0.saturating_sub(earlier.0)
    }
}

/// It goes through libc, since a direct call of the vDSO crashes under valgrind.
#[cfg(all(not(spawn_bounded_loom), target_os = "linux"))]
#[inline]
fn read_clock() -> Nanos {
    let time = nix::time::ClockId::CLOCK_MONOTONIC
        .now()
        .expect("Linux has a monotonic clock");
    time.tv_sec() as Nanos * SECOND + time.tv_nsec() as Nanos
}

#[cfg(all(not(spawn_bounded_loom), not(target_os = "linux")))]
#[inline]
fn read_clock() -> Nanos {
    static EPOCH: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    // The first reading must still be long after `Instant::LONG_AGO`.
    3_600 * SECOND + nanos(EPOCH.elapsed())
}

#[cfg(spawn_bounded_loom)]
use model::read_clock;
#[cfg(spawn_bounded_loom)]
pub(crate) use model::{advance, reset};

/// All of a model's threads share one OS thread, and so this clock.
#[cfg(spawn_bounded_loom)]
mod model {
    use super::{Nanos, SECOND};

    thread_local!(static NOW: std::cell::Cell<Nanos> = const { std::cell::Cell::new(0) });

    pub(super) fn read_clock() -> Nanos {
        3_600 * SECOND + NOW.get()
    }

    pub(crate) fn advance(span: Nanos) {
        NOW.set(NOW.get() + span);
    }

    pub(crate) fn reset() {
        NOW.set(0);
    }
}

/// Spaces out attempts at something that keeps failing: 1 ms at first, doubling to half a second.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    pause: Nanos,
    retry_at: Instant,
}

impl Backoff {
    pub(crate) fn failed(&mut self, now: Instant) {
        self.pause = (self.pause * 2).clamp(MILLI, 500 * MILLI);
        self.retry_at = now + self.pause;
    }

    pub(crate) fn retry_at(&self) -> Instant {
        self.retry_at
    }

    pub(crate) fn allows(&self, now: Instant) -> bool {
        now >= self.retry_at
    }
}
