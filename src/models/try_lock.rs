//! `try_lock::TryLock` for the models.
//!
//! Letting loom switch threads inside it multiplies the schedules several times, so only the models
//! of the cell ask for that. In the others each use of the lock is one step.

use loom::sync::atomic::{AtomicBool, Ordering};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard};

thread_local! {
    /// All of a model's threads share one OS thread, and so this setting.
    pub(super) static CAN_CONTEND: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct TryLock<T> {
    is_locked: Option<AtomicBool>,
    value: Mutex<T>,
}

/// The fields are dropped in order, so the value is free before the flag says so.
pub(crate) struct Locked<'a, T> {
    value: MutexGuard<'a, T>,
    _release: Option<Release<'a>>,
}

struct Release<'a>(&'a AtomicBool);

impl<T> TryLock<T> {
    pub(crate) fn new(value: T) -> Self {
        let is_locked = CAN_CONTEND.get().then(AtomicBool::default);
        Self {
            is_locked,
            value: value.into(),
        }
    }

    pub(crate) fn try_lock(&self) -> Option<Locked<'_, T>> {
        let flag = self.is_locked.as_ref();
        let was_locked = flag.is_some_and(|flag| flag.swap(true, Ordering::Acquire));
        (!was_locked).then(|| Locked {
            value: self.value.try_lock().unwrap(),
            _release: flag.map(Release),
        })
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        // Not a store: loom could order that before a failed exchange which came earlier.
        self.0.swap(false, Ordering::Release);
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
