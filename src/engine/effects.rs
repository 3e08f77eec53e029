//! Performs what the scheduler decided, with no lock held.

use super::execute::in_callers_runtime;
use super::{Engine, Locked};
use crate::error::{RefusalKind, TaskError};
use crate::observe::Event;
use crate::sched::{Effect, Effects};
use crate::sys::sync::MutexGuard;
use crate::sys::unwind::contain;
use crate::task::{Flag, Header, wake};
use smallvec::SmallVec;
use std::sync::Arc;

/// Where effects that run user code are performed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UserCode {
    /// On this thread, if its own call or task led to them.
    Inline,
    /// On another, since every pool's timers depend on this one.
    Offloaded,
}

impl Engine {
    /// Releases the lock and performs the effects of what was done under it. True if there were any.
    #[inline]
    pub(super) fn unlock(
        self: &Arc<Self>,
        mut locked: MutexGuard<'_, Locked>,
        user_code: UserCode,
    ) -> bool {
        let Some(effects) = locked.core.take_effects() else {
            return false;
        };
        self.perform(locked, effects, user_code);
        true
    }

    fn perform(
        self: &Arc<Self>,
        locked: MutexGuard<'_, Locked>,
        mut effects: Effects,
        user_code: UserCode,
    ) {
        let parked = effects.iter().filter_map(|effect| match effect {
            Effect::Unpark(worker) => Some(Arc::clone(locked.threads.get(*worker))),
            _ => None,
        });
        let parked: SmallVec<[_; 2]> = parked.collect();
        drop(locked);

        // Threads and timers come first: user code may block, even on a task of this pool.
        parked.iter().for_each(|thread| thread.unparker.unpark());
        // So may a spawn handler. Otherwise a worker is first, in case the OS has one thread left.
        if self.setup.hooks.spawn_handler.is_some() {
            effects.sort_by_key(|effect| matches!(effect, Effect::Spawn(_)));
        }
        let mut with_user_code = Effects::new();
        for effect in effects {
            match effect {
                Effect::Unpark(_) => {}
                Effect::SetTimer(timer, at) => self.set_timer(timer, at),
                Effect::Spawn(worker) if user_code == UserCode::Offloaded => {
                    self.offload(move |engine| engine.launch(worker))
                }
                Effect::Spawn(worker) => self.launch(worker),
                Effect::HoldClock(tracker, true) => tracker.hold_clock(),
                Effect::HoldClock(tracker, false) => tracker.release_clock(),
                other => with_user_code.push(other),
            }
        }
        for effect in with_user_code {
            match user_code == UserCode::Offloaded || is_unprompted(&effect) {
                true => self.offload(|engine| engine.perform_with_user_code(effect)),
                false => _ = contain(|| self.perform_with_user_code(effect)),
            }
        }
    }

    fn perform_with_user_code(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Notify(waiter) => wake(waiter.take_waker()),
            Effect::HandBack(waiter, refusal) => {
                in_callers_runtime(&waiter.header, || {
                    self.close_refused(&waiter.header, refusal)
                });
                if refusal == RefusalKind::WaitTooLong {
                    waiter.header.raise(Flag::WAITED_TOO_LONG);
                }
                waiter.header.raise(Flag::REFUSED);
                wake(waiter.take_waker());
                waiter.header.close_tracker();
            }
            Effect::Discard(task, error) => {
                match error {
                    TaskError::Displaced => {
                        self.emit_rejection(&task.header, RefusalKind::Full, true)
                    }
                    TaskError::WouldDeadlock => {
                        self.emit_rejection(&task.header, RefusalKind::WouldDeadlock, false)
                    }
                    _ => {}
                }
                self.discard(&task, error);
            }
            Effect::Emit(event) => self.emit(&event),
            Effect::Terminate => {
                self.publish_metrics();
                self.events.end();
                self.timer.close();
                self.terminated.cancel();
            }
            Effect::Unpark(_) | Effect::Spawn(_) | Effect::SetTimer(..) | Effect::HoldClock(..) => {
                unreachable!("these run no user code")
            }
        }
    }

    pub(super) fn emit(&self, event: &Event) {
        self.events.emit(&self.setup.name, event);
    }

    /// Reports a call that the pool turned away, unless that is only because it has shut down.
    pub(super) fn emit_rejection(&self, call: &Header, reason: RefusalKind, displaced: bool) {
        if reason != RefusalKind::Closed {
            self.events
                .emit_rejection(&self.setup.name, || Event::Rejected {
                    name: call.name().map(str::to_owned),
                    location: call.site.location,
                    displaced,
                    reason,
                });
        }
    }
}

/// Whether the effect comes from the passing of time or from the OS, and not from a call of the
/// thread that happens to find it.
fn is_unprompted(effect: &Effect) -> bool {
    match effect {
        Effect::Discard(_, TaskError::Expired) | Effect::HandBack(_, RefusalKind::WaitTooLong) => {
            true
        }
        Effect::Emit(event) => matches!(**event, Event::ThreadRefused(_)),
        _ => false,
    }
}
