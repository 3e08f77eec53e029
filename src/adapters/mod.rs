//! The pool in other shapes.

mod blocking;
mod map;
#[cfg(feature = "os-priority")]
pub(crate) mod os_priority;
mod stateful;
mod task_stream;
#[cfg(feature = "tower")]
mod tower;

#[cfg(feature = "tower")]
pub use self::tower::{BlockingService, ResponseFuture};
pub use map::Map;
pub use stateful::{StateError, StatefulHandle, StatefulPermit, StatefulPool, StatefulTask};
pub use task_stream::{SendError, StreamError, StreamSender, StreamWriter, TaskStream};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Any error, so that `?` works on every kind in a closure whose type is not spelt out.
type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// No user code runs under the adapters' locks, so a panic cannot tear what they guard.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
