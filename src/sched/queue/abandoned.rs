//! Calls whose callers have gone while they wait for a permit. They still run, so the bound holds
//! by refusing new callers, who are there to hear it.

use super::ledger::Usage;
use crate::task::{Header, SiteId};
use rustc_hash::FxHashMap;

/// A small pool still absorbs a burst of timeouts.
const LEAST_LIMIT: usize = 64;

#[derive(Default)]
pub(super) struct Abandoned {
    total: Usage,
    by_source: FxHashMap<(SiteId, Option<u64>), usize>,
}

fn source_of(call: &Header) -> (SiteId, Option<u64>) {
    (call.site.id, call.demand().tenant)
}

impl Abandoned {
    pub(super) fn len(&self) -> usize {
        self.total.permits
    }

    pub(super) fn add(&mut self, call: &Header) {
        self.total.take(call.bytes());
        *self.by_source.entry(source_of(call)).or_default() += 1;
    }

    pub(super) fn remove(&mut self, call: &Header) {
        self.total.release(call.bytes());
        let source = source_of(call);
        match self.by_source.get_mut(&source) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.by_source.remove(&source)),
        }
    }

    /// Whether they have reached `times` the limit of a pool of this size.
    #[inline]
    pub(super) fn reach(&self, times: u8, pool: Usage) -> bool {
        self.total.permits / usize::from(times) >= pool.permits.max(LEAST_LIMIT)
            || self.total.bytes / u128::from(times) >= pool.bytes
    }

    pub(super) fn refuse(&self, call: &Header, pool: Usage) -> bool {
        self.reach(2, pool)
            || (self.reach(1, pool) && self.by_source.contains_key(&source_of(call)))
    }

    pub(super) fn trim(&mut self) {
        self.by_source.shrink_to(2 * self.by_source.len());
    }
}
