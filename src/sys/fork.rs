//! Telling a forked child from its parent.
//!
//! A child has a copy of the parent's memory, but only the thread that forked. Whatever counts on
//! another thread must start afresh there, and a lock that another thread held stays locked.

use crate::sys::sync::{Mutex, MutexGuard};
use std::ops::Deref;
use std::sync::OnceLock;

/// The process that made this value.
pub(crate) struct Process(forkguard::Guard);

impl Process {
    pub(crate) fn current() -> Self {
        Self(forkguard::new())
    }

    /// False in a forked child. A fork handler keeps a count, so this is two loads.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        !self.0.clone().detected_fork()
    }
}

/// A value that a forked child does not share with its parent: it gets a default one of its own.
pub(crate) struct PerProcess<T> {
    value: OnceLock<(Process, T)>,
    child: OnceLock<Box<Self>>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: OnceLock::new(),
            child: OnceLock::new(),
        }
    }

    /// The values of this process's ancestors, as they were at each fork.
    pub(crate) fn inherited(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(Some(self), |process| process.child.get().map(Box::as_ref))
            .filter_map(|process| process.value.get())
            .filter_map(|(owner, value)| (!owner.is_current()).then_some(value))
    }
}

impl<T: Default> Deref for PerProcess<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        let mut process = self;
        loop {
            match process
                .value
                .get_or_init(|| (Process::current(), T::default()))
            {
                (owner, value) if owner.is_current() => return value,
                _ => process = process.child.get_or_init(|| Box::new(Self::new())),
            }
        }
    }
}

/// Remembers which process a pool's threads are in.
pub(crate) struct Owner {
    creator: Process,
    restarted: PerProcess<OnceLock<()>>,
}

impl Default for Owner {
    fn default() -> Self {
        Self {
            creator: Process::current(),
            restarted: PerProcess::new(),
        }
    }
}

impl Owner {
    /// Calls `restart` once in each forked child, and keeps its other threads waiting meanwhile.
    #[inline]
    pub(crate) fn take_over(&self, restart: impl FnOnce()) {
        if !self.creator.is_current() {
            self.take_over_in_child(restart);
        }
    }

    #[cold]
    fn take_over_in_child(&self, restart: impl FnOnce()) {
        self.restarted.get_or_init(restart);
    }
}

/// Takes a lock that no thread of this process has used yet.
pub(crate) fn lock_inherited<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().expect(
        "this pool was in use on another thread when the process forked, so the child cannot use \
         it: fork while the pool is idle, or build a new pool in the child",
    )
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "when the process forked")]
    fn a_lock_that_was_held_at_the_fork_is_a_panic_and_not_a_hang() {
        let mutex = Mutex::new(());
        let _held = mutex.lock();
        drop(lock_inherited(&mutex));
    }
}
