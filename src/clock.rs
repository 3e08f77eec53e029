//! Real time as a plain number, which a paused tokio clock does not touch.

use std::time::Duration;

/// A span of time, or a moment counted from some fixed one.
pub(crate) type Nanos = u64;

pub(crate) const MICRO: Nanos = 1_000;
pub(crate) const MILLI: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000_000_000;
/// A moment that never comes. Sums of times saturate to it.
pub(crate) const NEVER: Nanos = Nanos::MAX;

#[inline]
pub(crate) fn nanos(span: Duration) -> Nanos {
    Nanos::try_from(span.as_nanos()).unwrap_or(NEVER)
}

/// The time from `start` to `end`; zero if two threads read the clock out of order.
pub(crate) fn between(start: Nanos, end: Nanos) -> Duration {
    Duration::from_nanos(end.saturating_sub(start))
}

/// The clock behind `Instant`, without its arithmetic, which a tiny task would feel.
#[cfg(all(not(spawn_bounded_loom), target_os = "linux"))]
#[inline]
pub(crate) fn now() -> Nanos {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}

#[cfg(all(not(spawn_bounded_loom), not(target_os = "linux")))]
#[inline]
pub(crate) fn now() -> Nanos {
    static EPOCH: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    nanos(EPOCH.elapsed())
}

#[cfg(spawn_bounded_loom)]
pub(crate) use model::{advance, now, reset};

/// All of a model's threads share one OS thread, and so this clock.
#[cfg(spawn_bounded_loom)]
mod model {
    use super::{Nanos, SECOND};

    thread_local!(static NOW: std::cell::Cell<Nanos> = const { std::cell::Cell::new(SECOND) });

    pub(crate) fn now() -> Nanos {
        NOW.get()
    }

    pub(crate) fn advance(span: Nanos) {
        NOW.set(NOW.get() + span);
    }

    pub(crate) fn reset() {
        NOW.set(SECOND);
    }
}

/// Spaces out attempts at something that keeps failing: 1 ms at first, doubling to half a second.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    pause: Nanos,
    retry_at: Nanos,
}

impl Backoff {
    pub(crate) fn failed(&mut self, now: Nanos) {
        self.pause = (self.pause * 2).clamp(MILLI, 500 * MILLI);
        self.retry_at = now + self.pause;
    }

    pub(crate) fn retry_at(&self) -> Nanos {
        self.retry_at
    }

    pub(crate) fn allows(&self, now: Nanos) -> bool {
        now >= self.retry_at
    }
}
