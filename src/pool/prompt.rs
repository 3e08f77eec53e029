//! A first poll may spin for a result that is about to come, which costs less than sleeping.

use crate::clock::{MICRO, Nanos};
use crate::sync;
use crate::task::{Flag, Header};
use std::cell::Cell;
use std::task::Waker;

const LONGEST_SPIN: Nanos = 3 * MICRO;
/// After a spin in vain, this many chances to spin are passed up.
const PENALTY: u8 = 8;

thread_local! {
    /// The caller that last got here on this thread, and what is left of the penalty.
    static LAST: Cell<(usize, u8)> = const { Cell::new((0, 0)) };
}

/// Spins only for a caller that has this thread to itself. Where callers take turns, the thread
/// has other work to do, and they do better in batches.
#[inline]
pub(super) fn spin_for(task: &Header, waker: &Waker) {
    let caller = waker.data().addr();
    let (last_caller, penalty) = LAST.get();
    let is_done = || task.has(Flag::DONE);
    let in_vain =
        caller == last_caller && penalty == 0 && !sync::spin_until(LONGEST_SPIN, || (), is_done);
    LAST.set((
        caller,
        if in_vain {
            PENALTY
        } else {
            penalty.saturating_sub(1)
        },
    ));
}
