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
pub(crate) use imp::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering};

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

    /// Also tells whether another thread held the lock.
    #[inline]
    pub(crate) fn lock_noting_wait(&self) -> (MutexGuard<'_, T>, bool) {
        // The first attempt would multiply the models' schedules.
        let uncontended = if cfg!(spawn_bounded_loom) {
            None
        } else {
            self.try_lock()
        };
        uncontended.map_or_else(|| (self.lock(), true), |guard| (guard, false))
    }

    #[inline]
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

pub(crate) use waiting::{Parker, Unparker, sleep, spin_until};

#[cfg(not(spawn_bounded_loom))]
pub(crate) use try_lock::TryLock;

#[cfg(spawn_bounded_loom)]
pub(crate) use crate::models::TryLock;

#[cfg(not(spawn_bounded_loom))]
mod waiting {
    use crate::sys::time::{Instant, MILLI, Nanos};
    use std::thread;
    use std::time::Duration;

    pub(crate) use crossbeam_utils::sync::Unparker;

    /// Puts one worker to sleep. It is not the thread's own park token, which tasks use.
    #[derive(Default)]
    pub(crate) struct Parker(crossbeam_utils::sync::Parker);

    impl Parker {
        pub(crate) fn unparker(&self) -> Unparker {
            self.0.unparker().clone()
        }

        /// Sleeps until it is unparked, or at most for `limit`. It may return early.
        pub(crate) fn park(&self, limit: Option<Nanos>) {
            match limit {
                None => self.0.park(),
                // Windows rounds a timed park up to its 15.6 ms tick, but has a fine timer for a sleep.
                Some(limit) if cfg!(windows) && limit <= 2 * MILLI => {
                    sleep(limit);
                    self.0.park_timeout(Duration::ZERO);
                }
                Some(limit) => self.0.park_timeout(Duration::from_nanos(limit)),
            }
        }
    }

    pub(crate) fn sleep(span: Nanos) {
        thread::sleep(Duration::from_nanos(span));
    }

    /// Watches `ready` until the time `give_up`, calling `pause` now and then. Tells whether it held.
    #[inline]
    pub(crate) fn spin_until(
        give_up: Instant,
        pause: impl Fn(Instant),
        ready: impl Fn() -> bool,
    ) -> bool {
        loop {
            for _ in 0..32 {
                if ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let now = Instant::now();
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
    use crate::sys::time::{self, Instant, Nanos};
    use std::sync::Arc;

    #[derive(Clone, Default)]
    pub(crate) struct Unparker(Arc<(Mutex<bool>, loom::sync::Condvar)>);

    impl Unparker {
        pub(crate) fn unpark(&self) {
            *self.0.0.lock() = true;
            self.0.1.notify_one();
        }
    }

    #[derive(Default)]
    pub(crate) struct Parker(Unparker);

    impl Parker {
        pub(crate) fn unparker(&self) -> Unparker {
            self.0.clone()
        }

        pub(crate) fn park(&self, limit: Option<Nanos>) {
            if let Some(limit) = limit {
                return sleep(limit);
            }
            let (is_unparked, changed) = &*self.0.0;
            let mut is_unparked = is_unparked.lock();
            while !std::mem::take(&mut *is_unparked) {
                is_unparked = changed.wait(is_unparked).unwrap();
            }
        }
    }

    pub(crate) fn sleep(span: Nanos) {
        time::advance(span);
        loom::thread::yield_now();
    }

    pub(crate) fn spin_until(_: Instant, _: impl Fn(Instant), ready: impl Fn() -> bool) -> bool {
        ready()
    }
}
