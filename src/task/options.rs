//! What a caller can say about one task.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

/// Which tasks go first, from [`TaskBuilder::priority`](crate::TaskBuilder::priority).
///
/// A higher level is admitted and starts before a lower one. A lower level that waits still gets
/// about a sixteenth of the pool's time, so it is never starved. `Low < Normal < High`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Priority {
    /// For background work.
    Low,
    /// The level of a task that has no other.
    #[default]
    Normal,
    /// For work that somebody is waiting for.
    High,
}

impl Priority {
    /// From the highest.
    pub(crate) const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    /// Its index in `ALL`.
    #[inline]
    pub(crate) fn rank(self) -> usize {
        Self::High as usize - self as usize
    }

    pub(crate) fn as_str(self) -> &'static str {
        ["high", "normal", "low"][self.rank()]
    }
}

/// The options that decide a call's turn and the room that it needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(crate) priority: Priority,
    pub(crate) tenant: Option<u64>,
    /// The serial key.
    pub(crate) key: Option<u64>,
    pub(crate) bytes: usize,
}

impl Demand {
    #[inline]
    pub(crate) fn is_in_plain_flow(self) -> bool {
        self.priority == Priority::Normal && self.tenant.is_none()
    }

    /// Whether any free permit will do for it.
    #[inline]
    pub(crate) fn needs_only_a_permit(self) -> bool {
        self.tenant.is_none() && self.bytes == 0
    }
}

/// The hash of a tenant or a serial key. It has a secret seed, since clients often choose those.
#[inline]
pub(crate) fn hash_of(value: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(value)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) start_within: Option<Duration>,
    pub(crate) cancel_after: Option<Duration>,
    pub(crate) run_within: Option<Duration>,
    pub(crate) demand: Demand,
    pub(crate) abort_on_drop: bool,
    pub(crate) detach_span: bool,
}
