//! The one place that chooses between `std` and loom, so that the models check the real code.

use std::sync::{PoisonError, TryLockError};

#[cfg(spawn_bounded_loom)]
use loom::sync as imp;
#[cfg(not(spawn_bounded_loom))]
use std::sync as imp;

#[cfg(spawn_bounded_loom)]
pub(crate) use loom::hint::spin_loop as relax;
#[cfg(not(spawn_bounded_loom))]
pub(crate) use std::hint::spin_loop as relax;

pub(crate) use imp::MutexGuard;
pub(crate) use imp::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

/// A mutex without poisoning: no user code runs under our locks, so a panic cannot tear them.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// Declares a thread-local that loom keeps apart for each of its threads.
macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(not(spawn_bounded_loom))]
        std::thread_local!($(#[$doc])* static $name: $type = const { $value });
        #[cfg(spawn_bounded_loom)]
        loom::thread_local!(static $name: $type = $value);
    };
}
pub(crate) use local;

pub(crate) use waiting::{Parker, sleep, spin_until};

#[cfg(not(spawn_bounded_loom))]
pub(crate) use try_lock::TryLock;

#[cfg(spawn_bounded_loom)]
pub(crate) use crate::models::TryLock;

#[cfg(not(spawn_bounded_loom))]
mod waiting {
    use super::{AtomicBool, Ordering};
    use crate::clock::{self, Nanos};
    use std::sync::OnceLock;
    use std::thread::{self, Thread};
    use std::time::Duration;

    /// Puts one worker to sleep. It has a flag of its own, because tasks use the thread's park
    /// token too.
    #[derive(Default)]
    pub(crate) struct Parker {
        signalled: AtomicBool,
        thread: OnceLock<Thread>,
    }

    impl Parker {
        /// Ties the parker to the calling thread. Must come before the first `unpark`.
        pub(crate) fn bind(&self) {
            self.thread.get_or_init(thread::current);
        }

        /// Sleeps until `unpark`, or at most for `limit`. May return early.
        pub(crate) fn park(&self, limit: Option<Nanos>) {
            while !self.signalled.swap(false, Ordering::Acquire) {
                match limit {
                    None => thread::park(),
                    Some(limit) => {
                        thread::park_timeout(Duration::from_nanos(limit));
                        self.signalled.store(false, Ordering::Relaxed);
                        return;
                    }
                }
            }
        }

        pub(crate) fn unpark(&self) {
            // Pairs with the swap in `park`.
            self.signalled.store(true, Ordering::Release);
            if let Some(thread) = self.thread.get() {
                thread.unpark();
            }
        }
    }

    pub(crate) fn sleep(span: Nanos) {
        thread::sleep(Duration::from_nanos(span));
    }

    /// Watches `ready` until the time `give_up`, calling `pause` now and then. Tells whether it held.
    #[inline]
    pub(crate) fn spin_until(
        give_up: Nanos,
        pause: impl Fn(Nanos),
        ready: impl Fn() -> bool,
    ) -> bool {
        loop {
            for _ in 0..32 {
                if ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let now = clock::now();
            if now >= give_up {
                return false;
            }
            pause(now);
        }
    }
}

#[cfg(spawn_bounded_loom)]
mod waiting {
    use super::Mutex;
    use crate::clock::{self, Nanos};

    #[derive(Default)]
    pub(crate) struct Parker {
        signalled: Mutex<bool>,
        changed: loom::sync::Condvar,
    }

    impl Parker {
        pub(crate) fn bind(&self) {}

        pub(crate) fn park(&self, limit: Option<Nanos>) {
            if let Some(limit) = limit {
                return sleep(limit);
            }
            let mut signalled = self.signalled.lock();
            while !std::mem::take(&mut *signalled) {
                signalled = self.changed.wait(signalled).unwrap();
            }
        }

        pub(crate) fn unpark(&self) {
            *self.signalled.lock() = true;
            self.changed.notify_one();
        }
    }

    pub(crate) fn sleep(span: Nanos) {
        clock::advance(span);
        loom::thread::yield_now();
    }

    pub(crate) fn spin_until(_: Nanos, _: impl Fn(Nanos), ready: impl Fn() -> bool) -> bool {
        ready()
    }
}
