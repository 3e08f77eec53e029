//! Arrivals: calls that have left the inject queue, and are not in the queue yet.
//!
//! None has an option that the queue must know of, so they rank behind everything in it, in call
//! order. One whose turn comes while it is here starts without ever having a node, which saves
//! much of a tiny task's time under the lock.

use crate::sys::time::Instant;
use crate::task::{Header, SiteId, TaskRef};
use std::collections::VecDeque;

pub(super) struct Arrival {
    pub(super) task: TaskRef,
    /// `NEVER` while it waits for a permit.
    pub(super) admitted_at: Instant,
}

#[derive(Default)]
pub(super) struct Arrivals {
    calls: VecDeque<Arrival>,
    /// The newest this many have no permit.
    waiting: usize,
    last_site: SiteId,
    /// How many calls in a row have come from that site.
    from_last_site: usize,
}

impl Arrivals {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.waiting
    }

    #[inline]
    pub(super) fn admitted(&self) -> usize {
        self.len() - self.waiting
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&Header> {
        self.calls.front().map(|arrival| &arrival.task.header)
    }

    /// The site of all of them, if they have one.
    #[inline]
    pub(super) fn only_site(&self) -> Option<SiteId> {
        (self.from_last_site >= self.len()).then_some(self.last_site)
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskRef, is_admitted: bool) {
        debug_assert!(
            !is_admitted || self.waiting == 0,
            "permits go in call order"
        );
        let site = task.header.site.id;
        if site != self.last_site {
            (self.last_site, self.from_last_site) = (site, 0);
        }
        self.from_last_site = self.from_last_site.saturating_add(1);
        self.waiting += usize::from(!is_admitted);
        let admitted_at = if is_admitted {
            task.header.joined
        } else {
            Instant::NEVER
        };
        self.calls.push_back(Arrival { task, admitted_at });
    }

    /// The oldest that waits has been given a permit.
    #[inline]
    pub(super) fn admit_next(&mut self, now: Instant) {
        let next = self.admitted();
        self.calls[next].admitted_at = now;
        self.waiting -= 1;
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Arrival> {
        let first = self.calls.pop_front()?;
        self.waiting = self.waiting.min(self.len());
        Some(first)
    }

    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(super) fn iter(&self) -> impl Iterator<Item = &Arrival> {
        self.calls.iter()
    }

    /// Gives back the memory of a backlog that has gone.
    pub(super) fn trim(&mut self) {
        if self.len() < self.calls.capacity() / 4 {
            self.calls.shrink_to_fit();
        }
    }
}
