//! The timers that the timer thread keeps for a pool.

use super::effect::{Effect, Effects};
use crate::sys::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timer {
    /// Retire workers that have idled for `keep_alive`.
    Reap,
    /// Remove tasks whose time to start has passed.
    Expire,
    /// Look for stalls and long tasks.
    Watchdog,
    /// Try again for a thread that the OS refused.
    RetrySpawn,
    /// Take back permits that were offered to tower services and not used.
    Offers,
}

impl Timer {
    pub(crate) const ALL: [Self; 5] = [
        Self::Reap,
        Self::Expire,
        Self::Watchdog,
        Self::RetrySpawn,
        Self::Offers,
    ];
}

/// When each timer will next fire. One that fires too early is simply set again.
pub(super) struct Timers([Instant; Timer::ALL.len()]);

impl Default for Timers {
    fn default() -> Self {
        Self([Instant::NEVER; Timer::ALL.len()])
    }
}

impl Timers {
    #[inline]
    pub(super) fn due_at(&self, timer: Timer) -> Instant {
        self.0[timer as usize]
    }

    /// Makes `timer` fire no later than `at`.
    #[inline]
    pub(super) fn set(&mut self, timer: Timer, at: Instant, effects: &mut Effects) {
        if at < self.due_at(timer) {
            self.0[timer as usize] = at;
            effects.push(Effect::SetTimer(timer, at));
        }
    }

    pub(super) fn note_fired(&mut self, timer: Timer) {
        self.0[timer as usize] = Instant::NEVER;
    }
}
