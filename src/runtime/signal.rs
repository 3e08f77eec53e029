//! A condition variable whose timed waits the models can tell apart.

use crate::sys::sync::{Mutex, MutexGuard};
use crate::sys::time::Nanos;

#[derive(Default)]
pub(super) struct Signal(
    #[cfg(not(spawn_bounded_loom))] std::sync::Condvar,
    #[cfg(spawn_bounded_loom)] loom::sync::Condvar,
);

impl Signal {
    pub(super) fn notify(&self) {
        self.0.notify_all();
    }

    /// Waits for a notification that must come. `limit` is only a backstop, so the models have
    /// none, and a lost notification shows there as a deadlock.
    pub(super) fn wait<'a, T>(&self, held: MutexGuard<'a, T>, limit: Nanos) -> MutexGuard<'a, T> {
        let woken = self
            .0
            .wait_timeout(held, std::time::Duration::from_nanos(limit));
        woken.unwrap_or_else(std::sync::PoisonError::into_inner).0
    }

    /// Waits for `span` to pass. A notification may end that early.
    pub(super) fn sleep<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        held: MutexGuard<'a, T>,
        span: Nanos,
    ) -> MutexGuard<'a, T> {
        if cfg!(spawn_bounded_loom) {
            drop(held);
            crate::sys::sync::sleep(span);
            return mutex.lock();
        }
        self.wait(held, span)
    }
}
