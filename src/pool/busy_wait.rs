//! Waiting for a result that is only microseconds away. Leaving a waker would cost the worker a
//! system call and the async thread a sleep, which together take longer than the wait.
//!
//! A caller that has its thread to itself spins briefly. Where callers take turns, each asks to be
//! polled again after the others, so the thread does useful work in the meantime.

use crate::sched::Estimate;
use crate::sched::tuning::{LOCK_COST, MEMORY, SHORT_TASK, WAKE_COST};
use crate::sys::sync;
use crate::sys::time::{Instant, Nanos};
use crate::task::{Flag, Header};
use std::cell::Cell;
use std::task::{Poll, Waker};

/// A result that is due within this time is waited for. With its slack, that is about what the
/// sleep would cost.
const NEAR: Nanos = WAKE_COST * 3 / 4;
/// How much later than its estimate a result may come. It is twice this for callers that take turns.
const SLACK: Nanos = WAKE_COST / 5;

#[derive(Clone, Copy)]
pub(super) enum BusyWait {
    No,
    /// Due this many nanoseconds after its call.
    Near(u16),
    /// Takes turns until a little after it is due.
    TurnsUntil(u16),
}

impl BusyWait {
    #[inline]
    pub(super) fn given(Estimate { each, tasks }: Estimate) -> Self {
        match Nanos::from(each) * Nanos::from(tasks) {
            due if due < NEAR => Self::Near(due as u16),
            _ => Self::No,
        }
    }

    /// `Pending` if the caller will be polled again by itself. `Ready` if it should now look at
    /// the task, and leave a waker if need be.
    #[inline]
    pub(super) fn poll(&mut self, task: &Header, waker: &Waker) -> Poll<()> {
        let takes_turns = match *self {
            Self::No => return Poll::Ready(()),
            // Wakers' addresses would make the models differ from run to run.
            _ if cfg!(spawn_bounded_loom) || task.has(Flag::DONE) => None,
            Self::Near(due) if is_alone(waker) => {
                if !is_sleep_due(due.into()) {
                    spin(task, task.joined + Nanos::from(due) * 3 / 2);
                }
                None
            }
            Self::Near(due) => Some(due),
            Self::TurnsUntil(due) => {
                (Instant::now() < task.joined + Nanos::from(due) + 2 * SLACK).then_some(due)
            }
        };
        *self = takes_turns.map_or(Self::No, Self::TurnsUntil);
        if takes_turns.is_none() {
            return Poll::Ready(());
        }
        waker.wake_by_ref();
        Poll::Pending
    }
}

/// Whether the same caller was the last to begin a wait on this thread.
#[inline]
fn is_alone(waker: &Waker) -> bool {
    thread_local!(static LAST_CALLER: Cell<usize> = const { Cell::new(0) });
    let caller = waker.data().addr();
    LAST_CALLER.replace(caller) == caller
}

/// A caller whose spins keep paying never has to wait, so it would keep its runtime from timers and
/// I/O, and other threads from its CPU. For tiny tasks, tokio's coop budget runs out first.
#[inline]
fn is_sleep_due(spin: Nanos) -> bool {
    const STREAK: Nanos = SHORT_TASK / 3;
    thread_local!(static SPUN: Cell<Nanos> = const { Cell::new(0) });
    let spun = SPUN.get() + if spin < LOCK_COST { 0 } else { spin };
    SPUN.set(spun % STREAK);
    spun >= STREAK
}

/// Spins until a little after the result is `due`. After two spins in vain, it only tries now and then.
#[inline]
fn spin(task: &Header, due: Instant) {
    thread_local!(static WAITS_SINCE_PAID: Cell<u64> = const { Cell::new(0) });
    let waits = WAITS_SINCE_PAID.get();
    let has_paid = (waits < 2 || waits.is_multiple_of(MEMORY))
        && sync::spin_until(due + SLACK, |_| (), || task.has(Flag::DONE));
    WAITS_SINCE_PAID.set(if has_paid { 0 } else { waits + 1 });
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;
    use crate::sys::time::MICRO;
    use crate::task::{Kind, Site};

    #[test]
    fn a_caller_stays_awake_only_for_a_near_result() {
        let given = |each: u32, tasks: u32| BusyWait::given(Estimate { each, tasks });
        assert!(matches!(given(5_000, 2), BusyWait::Near(10_000)));
        assert!(matches!(given(5_000, 3), BusyWait::No));
        assert!(matches!(BusyWait::given(Estimate::default()), BusyWait::No));
    }

    #[test]
    fn a_wait_gives_up() {
        let task = Header::bare(Kind::Bounded, Site::numbered(0), Instant::now());
        sync::sleep(NEAR + 2 * SLACK);
        let mut wait = BusyWait::Near(100);
        assert!((0..2).any(|_| wait.poll(&task, Waker::noop()).is_ready()));
    }

    #[test]
    fn a_streak_of_spins_sleeps_six_times_a_millisecond() {
        assert_eq!((0..100).filter(|_| is_sleep_due(10 * MICRO)).count(), 6);
        assert!(!(0..10_000).any(|_| is_sleep_due(LOCK_COST / 2)));
    }
}
