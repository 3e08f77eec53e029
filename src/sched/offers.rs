//! Permits that are offered to tower services whose `poll_ready` was pending.
//!
//! A load shedder does not poll its service again until its next request, so a permit that was
//! simply granted would be lost to the pool. An offer keeps the permit from other waiters for a
//! moment only, and a new call may take it unless the offer is firm.

use super::tuning::STANDBY_PERIOD;
use crate::sys::time::Instant;
use crate::task::TaskId;
use std::collections::VecDeque;

struct Offer {
    claim: TaskId,
    is_firm: bool,
    lapses_at: Instant,
}

#[derive(Default)]
pub(super) struct Offers {
    /// Oldest first.
    open: VecDeque<Offer>,
    /// Offers that have lapsed in a row.
    lapses: u32,
    /// Services to wake with no offer. After each lapse twice as many are, so that a thousand that
    /// will never answer are passed in ten steps.
    to_skip: usize,
}

impl Offers {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn firm(&self) -> usize {
        self.open.iter().filter(|offer| offer.is_firm).count()
    }

    pub(super) fn make(&mut self, claim: TaskId, is_firm: bool, now: Instant) {
        if self.to_skip > 0 && !is_firm {
            self.to_skip -= 1;
            return;
        }
        self.open.push_back(Offer {
            claim,
            is_firm,
            lapses_at: now + 2 * STANDBY_PERIOD,
        });
    }

    /// The service has answered or gone. Tells whether its offer was still open.
    pub(super) fn close(&mut self, claim: TaskId) -> bool {
        (self.lapses, self.to_skip) = (0, 0);
        let index = self.open.iter().position(|offer| offer.claim == claim);
        index.and_then(|index| self.open.remove(index)).is_some()
    }

    #[inline]
    pub(super) fn next_lapse(&self) -> Instant {
        self.open
            .front()
            .map_or(Instant::NEVER, |offer| offer.lapses_at)
    }

    pub(super) fn lapse(&mut self, now: Instant) {
        if self.next_lapse() <= now {
            self.open.retain(|offer| offer.lapses_at > now);
            self.lapses = (self.lapses + 1).min(20);
            self.to_skip = (1 << self.lapses) - 1;
        }
    }
}
