//! Waiting for a result that is only microseconds away. Leaving a waker would cost the worker a
//! system call and the async thread a sleep, each several times the task itself.
//!
//! A caller that has its thread to itself spins briefly. Where callers take turns, each asks to be
//! polled again after the others, so the thread does useful work in the meantime.

use crate::clock::{MICRO, Nanos};
use crate::sync;
use crate::task::{Flag, Header};
use std::cell::Cell;
use std::task::{Poll, Waker};

const LONGEST_SPIN: Nanos = 3 * MICRO;
/// After this many spins in vain in a row, only one chance in `RETRY_EVERY` is taken.
const MISSES: u8 = 2;
const RETRY_EVERY: u8 = 8;
const MOST_TURNS: u8 = 12;

thread_local! {
    /// The caller that last began to wait on this thread, and its waits since a spin last paid.
    static LAST: Cell<(usize, u8)> = const { Cell::new((0, 0)) };
}

#[derive(Clone, Copy)]
pub(super) enum Prompt {
    No,
    Expected,
    TurnsLeft(u8),
}

impl Prompt {
    /// `Pending` if the caller will be polled again by itself. `Ready` if it should now look at
    /// the task, and leave a waker if need be.
    #[inline]
    pub(super) fn poll(&mut self, task: &Header, waker: &Waker) -> Poll<()> {
        let turns = match *self {
            Self::No => return Poll::Ready(()),
            // Wakers' addresses would make the models differ from run to run.
            _ if cfg!(spawn_bounded_loom) => 0,
            _ if task.has(Flag::DONE) => 0,
            Self::Expected if spin_if_alone(task, waker) => 0,
            Self::Expected => MOST_TURNS,
            Self::TurnsLeft(turns) => turns,
        };
        if turns == 0 {
            *self = Self::No;
            return Poll::Ready(());
        }
        *self = Self::TurnsLeft(turns - 1);
        waker.wake_by_ref();
        Poll::Pending
    }
}

/// Tells whether the caller is alone on its thread.
#[inline]
fn spin_if_alone(task: &Header, waker: &Waker) -> bool {
    let caller = waker.data().addr();
    let (last_caller, waits) = LAST.get();
    let is_alone = caller == last_caller;
    let has_paid = is_alone
        && (waits < MISSES || waits % RETRY_EVERY == 0)
        && sync::spin_until(LONGEST_SPIN, || (), || task.has(Flag::DONE));
    LAST.set((caller, if has_paid { 0 } else { waits.wrapping_add(1) }));
    is_alone
}
