//! How long a shutdown guard keeps its thread. This decides only timing, never safety.
//!
//! A guard that stays spares the next task the cost of a new one. But it keeps other jobs waiting if
//! its thread is the runtime's only one, and it keeps a paused clock from moving.

use crate::sys::time::{Backoff, Instant, MICRO, MILLI, Nanos, SECOND};

/// How long a guard waits to see whether its successor gets a thread of its own.
pub(super) const PROBE_TIME: Nanos = 300 * MICRO;
/// Wake-ups this far apart cost nothing that matters.
const SLOW_POLL: Nanos = 250 * MILLI;

#[derive(Clone, Copy)]
struct Timing {
    /// The lease while tasks come and go.
    lease: Nanos,
    /// How long after the latest call a guard stays, with no task open.
    linger: Nanos,
}

const WITH_SPARE_THREAD: Timing = Timing {
    lease: 64 * MILLI,
    linger: 16 * MILLI,
};
const ON_ONLY_THREAD: Timing = Timing {
    lease: 2 * MILLI,
    linger: 100 * MICRO,
};

/// What the guards of one runtime have learned about it.
#[derive(Default)]
pub(super) struct LeasePolicy {
    /// Two guards have run at once, so the runtime has more than one blocking thread.
    has_spare_thread: bool,
    is_probing: bool,
    probe_backoff: Backoff,
    last_guard_left: Option<Instant>,
}

impl LeasePolicy {
    fn timing(&self) -> Timing {
        match self.has_spare_thread {
            true => WITH_SPARE_THREAD,
            false => ON_ONLY_THREAD,
        }
    }

    pub(super) fn shortest_lease(&self) -> Nanos {
        self.timing().lease
    }

    /// The lease that follows one of length `last` in which no task came or went. A clock that may
    /// be paused later must be looked at now and then, if no open task is to hold it.
    pub(super) fn lengthen(&self, last: Nanos, must_poll_clock: bool) -> Nanos {
        match self.has_spare_thread && !must_poll_clock {
            true => last.saturating_mul(8),
            false => last.saturating_add(last / 4).min(SLOW_POLL),
        }
    }

    /// On what may be the only thread, a guard lingers only once it has served a second call.
    pub(super) fn linger(&self, clock_is_paused: bool, has_seen_calls: bool) -> Nanos {
        match !clock_is_paused && (self.has_spare_thread || has_seen_calls) {
            true => self.timing().linger,
            false => 0,
        }
    }

    pub(super) fn has_spare_thread(&self) -> bool {
        self.has_spare_thread
    }

    fn may_probe(&self, now: Instant) -> bool {
        !self.has_spare_thread && self.probe_backoff.allows(now)
    }

    fn guard_left_within(&self, span: Nanos, now: Instant) -> bool {
        self.last_guard_left.is_some_and(|left| now < left + span)
    }

    /// Whether the longer linger would have spared the guard that starts now.
    pub(super) fn should_probe_at_once(&self, now: Instant) -> bool {
        self.may_probe(now) && self.guard_left_within(WITH_SPARE_THREAD.linger, now)
    }

    /// Whether tokio is all but sure to have kept the last guard's thread.
    pub(super) fn has_warm_thread(&self, now: Instant) -> bool {
        self.guard_left_within(SECOND, now)
    }

    /// Called before a successor is spawned. If true, `end_probe` must follow.
    pub(super) fn begin_probe(&mut self, now: Instant) -> bool {
        let may_probe = self.may_probe(now);
        self.is_probing |= may_probe;
        may_probe
    }

    pub(super) fn is_probing(&self) -> bool {
        self.is_probing
    }

    pub(super) fn end_probe(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_probing) {
            self.probe_backoff.failed(now);
        }
    }

    /// True if that answers a probe.
    pub(super) fn guard_started(&mut self) -> bool {
        let was_probing = std::mem::take(&mut self.is_probing);
        self.has_spare_thread |= was_probing;
        was_probing
    }

    pub(super) fn guard_left(&mut self, now: Instant) {
        self.last_guard_left = Some(now);
    }
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;

    fn leases_in_a_quiet_minute(policy: &LeasePolicy) -> Vec<Nanos> {
        let mut leases = vec![policy.shortest_lease()];
        while leases.iter().sum::<Nanos>() < 60 * SECOND {
            leases.push(policy.lengthen(leases[leases.len() - 1], false));
        }
        leases
    }

    #[test]
    fn a_guard_stays_long_only_once_another_has_run_beside_it() {
        let mut policy = LeasePolicy::default();
        assert!(policy.begin_probe(Instant::LONG_AGO + SECOND));
        policy.end_probe(Instant::LONG_AGO + SECOND);
        assert!(!policy.guard_started() && !policy.begin_probe(Instant::LONG_AGO + SECOND));
        assert_eq!(leases_in_a_quiet_minute(&policy).pop(), Some(SLOW_POLL));
        assert!(policy.linger(false, true) < MILLI && policy.linger(false, false) == 0);

        assert!(policy.begin_probe(Instant::LONG_AGO + 2 * SECOND) && policy.guard_started());
        assert_eq!(leases_in_a_quiet_minute(&policy).len(), 5);
        assert!(policy.linger(false, false) > 2 * MILLI && policy.linger(true, true) == 0);
    }

    #[test]
    fn a_trickle_is_probed_and_a_lone_task_is_not() {
        let mut policy = LeasePolicy::default();
        assert!(!policy.should_probe_at_once(Instant::LONG_AGO + SECOND));
        policy.guard_left(Instant::LONG_AGO + SECOND);
        assert!(policy.should_probe_at_once(Instant::LONG_AGO + SECOND + 2 * MILLI));
        assert!(!policy.should_probe_at_once(Instant::LONG_AGO + 2 * SECOND));
    }
}
