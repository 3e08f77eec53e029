//! Waiting for a result that is only microseconds away. Leaving a waker would cost the worker a
//! system call and the async thread a sleep, which together take longer than the wait.
//!
//! A caller that has its thread to itself spins briefly. Where callers take turns, each asks to be
//! polled again after the others, so the thread does useful work in the meantime.

use crate::clock::{self, MICRO, Nanos};
use crate::sched::Forecast;
use crate::sync;
use crate::task::{Flag, Header};
use std::cell::Cell;
use std::task::{Poll, Waker};

/// A result that is due within this time is waited for.
const NEAR: Nanos = 15 * MICRO;
/// How much later than forecast it may come, for a caller that spins and one that takes turns.
const SPIN_SLACK: Nanos = 4 * MICRO;
const TURN_SLACK: Nanos = 8 * MICRO;
/// A worker gets through a burst of tasks this short about as fast as their caller joins them.
const BRIEF: Nanos = 2 * MICRO;
/// After this many spins in vain in a row, only one chance in `RETRY_EVERY` is taken.
const MISSES: u8 = 2;
const RETRY_EVERY: u8 = 8;
/// A caller whose spins keep paying never has to wait, so it yields after this much of them.
const LONGEST_STREAK: Nanos = 200 * MICRO;

#[derive(Clone, Copy)]
pub(super) enum Prompt {
    No,
    /// Due this many nanoseconds after it joined the line.
    Near(u16),
    /// Far back among brief tasks. It may be near by the time that it is awaited.
    InBurst,
    /// Takes turns until a little after it is due.
    TurnsUntil(u16),
}

impl Prompt {
    #[inline]
    pub(super) fn given(Forecast { each, tasks }: Forecast) -> Self {
        match Nanos::from(each) * Nanos::from(tasks) {
            due if due < NEAR => Self::Near(due as u16),
            _ if Nanos::from(each) < BRIEF => Self::InBurst,
            _ => Self::No,
        }
    }

    /// `Pending` if the caller will be polled again by itself. `Ready` if it should now look at
    /// the task, and leave a waker if need be.
    #[inline]
    pub(super) fn poll(&mut self, task: &Header, waker: &Waker) -> Poll<()> {
        // `Some` asks for another poll, in that state. So `Some(No)` is one yield.
        let next = match *self {
            Self::No => return Poll::Ready(()),
            // Wakers' addresses would make the models differ from run to run.
            _ if cfg!(spawn_bounded_loom) || task.has(Flag::DONE) => None,
            Self::Near(due) if is_alone(waker) => {
                spin(task, task.joined, due.into()).then_some(Self::No)
            }
            Self::Near(due) => Some(Self::TurnsUntil(due)),
            Self::InBurst if is_alone(waker) => spin(task, clock::now(), 0).then_some(Self::No),
            Self::InBurst => None,
            Self::TurnsUntil(due) => {
                (clock::now() < task.joined + Nanos::from(due) + TURN_SLACK).then_some(*self)
            }
        };
        *self = next.unwrap_or(Self::No);
        if next.is_none() {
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

/// Spins for the result, unless that has stopped paying. Tells whether the caller should yield.
#[inline]
fn spin(task: &Header, from: Nanos, due: Nanos) -> bool {
    thread_local! {
        static WAITS_SINCE_PAID: Cell<u8> = const { Cell::new(0) };
        static STREAK: Cell<Nanos> = const { Cell::new(0) };
    }
    let waits = WAITS_SINCE_PAID.get();
    let has_paid = (waits < MISSES || waits % RETRY_EVERY == 0)
        && sync::spin_until(
            from + due + due / 2 + SPIN_SLACK,
            |_| (),
            || task.has(Flag::DONE),
        );
    WAITS_SINCE_PAID.set(if has_paid { 0 } else { waits.wrapping_add(1) });
    let streak = if has_paid { STREAK.get() + due } else { 0 };
    STREAK.set(streak % LONGEST_STREAK);
    streak >= LONGEST_STREAK
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;
    use crate::task::Kind;

    fn task_from(joined: Nanos) -> Header {
        Header::bare(Kind::Bounded, std::panic::Location::caller(), joined)
    }

    #[test]
    fn a_caller_stays_awake_only_for_a_near_result_or_a_burst_of_brief_tasks() {
        let given = |each: u32, tasks: u32| Prompt::given(Forecast { each, tasks });
        assert!(matches!(given(5_000, 2), Prompt::Near(10_000)));
        assert!(matches!(given(5_000, 3), Prompt::No));
        assert!(matches!(given(1_000, 1_000), Prompt::InBurst));
        assert!(matches!(Prompt::given(Forecast::default()), Prompt::No));
    }

    #[test]
    fn every_kind_of_wait_gives_up() {
        let task = task_from(clock::now());
        sync::sleep(NEAR + TURN_SLACK);
        for start in [Prompt::Near(100), Prompt::InBurst] {
            let mut prompt = start;
            assert!((0..2).any(|_| prompt.poll(&task, Waker::noop()).is_ready()));
        }
    }

    #[test]
    fn a_streak_of_spins_ends_in_a_yield() {
        let task = task_from(0);
        task.raise(Flag::DONE);
        assert_eq!((0..100).filter(|_| spin(&task, 0, 10 * MICRO)).count(), 5);
    }
}
