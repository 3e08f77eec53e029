//! The permits and bytes in use, and the limits on them.
//!
//! Permits are not objects. Use may be above a limit, after a shrink or with a loan, and then
//! nothing is free until it is under the limit again.

use crate::config::Config;

/// An amount of the pool: what is in use, or a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) permits: usize,
    /// Wide enough that no sum of users' sizes overflows it.
    pub(crate) bytes: u128,
}

impl Usage {
    #[inline]
    pub(super) fn take(&mut self, bytes: usize) {
        self.permits += 1;
        self.bytes += bytes as u128;
    }

    #[inline]
    pub(super) fn release(&mut self, bytes: usize) {
        debug_assert!(self.permits > 0, "only what was taken is released");
        self.permits -= 1;
        self.bytes -= bytes as u128;
    }

    /// Whether `bytes` more fit under `limit`. A task that is larger than the limit fits alone.
    #[inline]
    pub(super) fn fits_bytes(self, bytes: usize, limit: Self) -> bool {
        bytes == 0 || self.bytes == 0 || self.bytes + bytes as u128 <= limit.bytes
    }

    #[inline]
    pub(super) fn fits(self, bytes: usize, limit: Self) -> bool {
        self.permits < limit.permits && self.fits_bytes(bytes, limit)
    }

    pub(super) fn limit_of(config: &Config) -> Self {
        Self {
            permits: config.permits(),
            bytes: config.max_bytes.map_or(u128::MAX, |bytes| bytes as u128),
        }
    }
}

pub(super) struct Ledger {
    /// Of queued and running tasks.
    tasks: Usage,
    /// Of `Permit`s that are not yet used.
    reserved: Usage,
    limit: Usage,
    /// False once the pool drains, which a permit that is never used must not prevent.
    reserved_counts: bool,
}

impl Ledger {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            tasks: Usage::default(),
            reserved: Usage::default(),
            limit: Usage::limit_of(config),
            reserved_counts: true,
        }
    }

    pub(super) fn reconfigure(&mut self, config: &Config) {
        self.limit = Usage::limit_of(config);
    }

    pub(super) fn ignore_reserved(&mut self) {
        self.reserved_counts = false;
    }

    #[inline]
    pub(super) fn take(&mut self, bytes: usize) {
        self.tasks.take(bytes);
    }

    #[inline]
    pub(super) fn release(&mut self, bytes: usize) {
        self.tasks.release(bytes);
    }

    pub(super) fn reserve(&mut self, bytes: usize) {
        self.reserved.take(bytes);
    }

    pub(super) fn unreserve(&mut self, bytes: usize) {
        self.reserved.release(bytes);
    }

    #[inline]
    pub(super) fn in_use(&self) -> Usage {
        match self.reserved_counts {
            true => Usage {
                permits: self.tasks.permits + self.reserved.permits,
                bytes: self.tasks.bytes + self.reserved.bytes,
            },
            false => self.tasks,
        }
    }

    pub(super) fn inherit_reserved(&mut self, parent: &Self) {
        self.reserved = parent.reserved;
    }

    pub(super) fn reserved(&self) -> Usage {
        self.reserved
    }

    #[inline]
    pub(super) fn limit(&self) -> Usage {
        self.limit
    }

    #[inline]
    pub(super) fn free(&self) -> Usage {
        let used = self.in_use();
        Usage {
            permits: self.limit.permits.saturating_sub(used.permits),
            bytes: self.limit.bytes.saturating_sub(used.bytes),
        }
    }

    #[inline]
    pub(super) fn fits_bytes(&self, bytes: usize) -> bool {
        bytes == 0 || self.in_use().fits_bytes(bytes, self.limit)
    }

    /// Whether half of the permits and bytes would still be free with a task of this size.
    pub(super) fn fits_in_half(&self, bytes: usize) -> bool {
        let used = self.in_use();
        used.permits < self.limit.permits / 2
            && (bytes == 0 || used.bytes + bytes as u128 <= self.limit.bytes / 2)
    }
}
