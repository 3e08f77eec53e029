//! What callers may do without asking the scheduler.
//!
//! The scheduler publishes credits to the inject queue after each change. A call that they
//! cover is only appended there. They decide nothing: they promise what `Queue::has_room_for` would
//! say, and a debug build checks that when the call is drained.

use super::idle::Estimate;
use super::scheduler::Admission;
use crate::runtime::{RuntimeTracker, is_same};
use crate::sys::time::{Instant, Nanos};
use crate::task::{Header, Kind};

/// The fields that every call reads come first.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Credits {
    /// Until then, some worker is sure to come for what is appended.
    pub(super) attended_until: Instant,
    /// For the queue, with what has been appended.
    pub(super) estimate: Estimate,
    /// Calls that are sure to be admitted.
    pub(super) permits: u32,
    /// A call that needs no answer may join the waiters, since it cannot be refused.
    pub(super) may_wait: bool,
    /// No call has a priority or a tenant, so a worker that takes the head has passed none here.
    pub(super) is_plain: bool,
    pub(super) has_waiters: bool,
    /// Any of the conditions below applies to a call that has no options.
    pub(super) is_restricted: bool,

    /// Half of the permits that were published.
    pub(super) renew_below: u32,

    pub(super) max_wait: Option<Nanos>,
    /// The timer fires by then, so a later deadline needs none of its own.
    pub(super) expiry_timer: Instant,
    /// Only calls from this runtime are attended.
    pub(super) only_runtime: Option<Option<&'static RuntimeTracker>>,
    pub(super) free_bytes: usize,
    pub(super) max_bytes: Option<usize>,
    /// A call with a serial key is sure of a permit while more than this many are left.
    pub(super) permits_kept_from_keys: u32,
    pub(super) has_shares: bool,
}

impl Credits {
    /// Spends credits on a task, if they cover it.
    #[inline]
    pub(crate) fn take(&mut self, task: &Header) -> Option<(Admission, Estimate)> {
        if task.joined >= self.attended_until || task.is_from_closed_runtime() {
            return None;
        }
        let is_sure = match self.is_restricted || task.has_queue_options() {
            true => self.check_conditions(task)?,
            false => true,
        };
        let admission = match task.kind {
            // A worker could admit a waiter ahead of it without draining the inject queue.
            Kind::Permitted if self.has_waiters => return None,
            Kind::Permitted => Admission::Admitted,
            _ if is_sure && self.permits > 0 => {
                self.permits -= 1;
                if task.has_queue_options() && self.max_bytes.is_some() {
                    self.free_bytes -= task.bytes();
                }
                Admission::Admitted
            }
            Kind::Bounded | Kind::Blocking | Kind::Adapted if self.may_wait => Admission::Waiting,
            _ => return None,
        };
        self.is_plain &= !task.has_queue_options() || task.demand().is_in_plain_flow();
        self.estimate.tasks = self.estimate.tasks.saturating_add(1);
        Some((admission, self.estimate))
    }

    /// `None` if the scheduler must see the call now. Otherwise, whether a permit is all it needs.
    fn check_conditions(&self, task: &Header) -> Option<bool> {
        let demand = task.demand();
        let bytes = demand.bytes;
        let deadline = task
            .start_by()
            .min(task.joined + self.max_wait.unwrap_or(Nanos::MAX));
        let needs_scheduler = deadline < self.expiry_timer
            || self.max_bytes.is_some_and(|max_bytes| bytes > max_bytes)
            || self.only_runtime.is_some_and(|runtime| !is_same(runtime, task.tracker))
            // The forecast behind `permits` is that of the plain flow.
            || (self.max_wait.is_some() && (demand.key.is_some() || !demand.is_in_plain_flow()));
        let key_fits =
            self.permits > self.permits_kept_from_keys && (bytes == 0 || self.max_bytes.is_none());
        (!needs_scheduler).then_some(
            bytes <= self.free_bytes
                && (demand.key.is_none() || key_fits)
                && (demand.tenant.is_none() || !self.has_shares),
        )
    }

    /// Whether a permit is sure to be free, for a claim with no tenant and no bytes.
    #[inline]
    pub(crate) fn has_permit(&self) -> bool {
        self.permits > 0
    }

    /// Spends a credit on such a claim.
    #[inline]
    pub(crate) fn take_permit(&mut self) {
        self.permits -= 1;
    }

    /// Whether callers will soon have to ask the scheduler, unless these are renewed.
    #[inline]
    pub(crate) fn are_low(&self) -> bool {
        self.permits < self.renew_below
    }

    #[inline]
    pub(crate) fn has_max_wait(&self) -> bool {
        self.is_restricted && self.max_wait.is_some()
    }

    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// The inject queue has been drained into a queue that now has this many entries.
    #[inline]
    pub(crate) fn note_queue_length(&mut self, length: usize) {
        self.estimate.tasks = length as u32;
    }
}
