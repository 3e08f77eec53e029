//! The ways in which a call, a task or a configuration can fail.

use crate::sys::unwind::Payload;
use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::{Mutex, PoisonError};

/// Why a call did not get in, from [`Refused::kind`] and [`Event::Rejected`](crate::Event::Rejected).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// No permit was free for the call.
    Full,
    /// The pool, or the caller's tokio runtime, has shut down.
    Closed,
    /// The call was forecast to wait longer than [`max_wait`](crate::Config::max_wait).
    WaitTooLong,
    /// Too many calls whose callers have gone are waiting already. See
    /// [`WhenAbandoned::Run`](crate::WhenAbandoned::Run).
    TooManyAbandoned,
    /// The call alone is larger than [`max_bytes`](crate::Config::max_bytes).
    TooLarge {
        /// The size that the call declared.
        bytes: usize,
        /// The pool's limit.
        max_bytes: usize,
    },
    /// The caller is a task that would wait for itself. See [`TaskError::WouldDeadlock`].
    WouldDeadlock,
}

impl fmt::Display for RefusalKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "the pool is full",
            Self::Closed => "the pool or the caller's runtime has shut down",
            Self::WaitTooLong => "the task would wait longer than the pool's max_wait",
            Self::TooManyAbandoned => "too many tasks whose callers have gone wait for the pool",
            Self::TooLarge { bytes, max_bytes } => {
                return write!(
                    f,
                    "the task's {bytes} bytes are above the pool's max_bytes of {max_bytes}"
                );
            }
            Self::WouldDeadlock => {
                "the wait would never end: a task waited for a later task of its own serial key, \
                 or for a worker state beyond the pool's limit"
            }
        })
    }
}

/// A call that the pool did not accept. It holds the closure, which has not run.
///
/// ```
/// use spawn_bounded::Pool;
///
/// let pool = Pool::builder().max_threads(1).queue_capacity(0).build()?;
/// let _only_permit = pool.try_reserve()?;
///
/// let refused = pool.try_submit(|| 6 * 7).unwrap_err();
/// assert!(refused.is_full());
/// assert_eq!(refused.into_inner()(), 42);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
pub struct Refused<F> {
    reason: RefusalKind,
    // Never locked: it makes the error `Sync` for a closure that is only `Send`.
    content: Mutex<F>,
}

impl<F> Refused<F> {
    pub(crate) fn new(reason: RefusalKind, content: F) -> Self {
        let content = Mutex::new(content);
        Self { reason, content }
    }

    /// Why the call did not get in.
    pub fn kind(&self) -> RefusalKind {
        self.reason
    }

    /// The pool is overloaded, and a later call may get in. The [kind](Self::kind) is `Full`,
    /// `WaitTooLong` or `TooManyAbandoned`.
    pub fn is_full(&self) -> bool {
        matches!(self.reason.into(), TaskError::Rejected)
    }

    /// The pool, or the caller's tokio runtime, has shut down.
    pub fn is_closed(&self) -> bool {
        self.reason == RefusalKind::Closed
    }

    /// Gives the closure back.
    pub fn into_inner(self) -> F {
        let content = self.content.into_inner();
        content.unwrap_or_else(PoisonError::into_inner)
    }
}

impl<F> fmt::Debug for Refused<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refused").field(&self.reason).finish()
    }
}

impl<F> fmt::Display for Refused<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.reason, f)
    }
}

impl<F> Error for Refused<F> {}

/// Why a task gave no result, as told by [`JoinHandle::outcome`](crate::JoinHandle::outcome).
///
/// With every variant but `Panicked`, the closure never started.
#[derive(Debug)]
#[non_exhaustive]
pub enum TaskError {
    /// The closure, or the destructor of something it captured, panicked.
    ///
    /// As with tokio, a task for which no thread can ever be created also ends this way, with a
    /// message that gives the cause.
    Panicked(PanicPayload),
    /// It was aborted before it started.
    Aborted,
    /// The pool was overloaded and turned the task away: by its [`WhenFull`](crate::WhenFull)
    /// policy, by [`max_wait`](crate::Config::max_wait), or because too many abandoned calls wait.
    Rejected,
    /// A newer task took its permit under [`WhenFull::DropOldest`](crate::WhenFull::DropOldest).
    Displaced,
    /// Its `start_within` or `cancel_after` time, or the pool's `max_wait`, passed before it started.
    Expired,
    /// The pool, or the submitter's tokio runtime, shut down.
    ShutDown,
    /// It alone is larger than [`max_bytes`](crate::Config::max_bytes).
    TooLarge {
        /// The size that the task declared.
        bytes: usize,
        /// The pool's limit.
        max_bytes: usize,
    },
    /// It could never start: a running task waited for it, and it is a later task of that task's
    /// own `serial` key, or needs a worker state beyond the pool's limit.
    WouldDeadlock,
}

impl TaskError {
    pub(crate) fn panicked(payload: Payload) -> Self {
        Self::Panicked(PanicPayload(Box::new(Mutex::new(payload))))
    }
}

impl From<RefusalKind> for TaskError {
    fn from(reason: RefusalKind) -> Self {
        match reason {
            RefusalKind::Full | RefusalKind::WaitTooLong | RefusalKind::TooManyAbandoned => {
                Self::Rejected
            }
            RefusalKind::TooLarge { bytes, max_bytes } => Self::TooLarge { bytes, max_bytes },
            RefusalKind::WouldDeadlock => Self::WouldDeadlock,
            RefusalKind::Closed => Self::ShutDown,
        }
    }
}

/// Drops the closure.
impl<F> From<Refused<F>> for TaskError {
    fn from(refused: Refused<F>) -> Self {
        refused.reason.into()
    }
}

/// As for tokio's `JoinError`, so that `?` works in a function that returns `io::Result`.
impl From<TaskError> for std::io::Error {
    fn from(error: TaskError) -> Self {
        Self::other(error)
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Panicked(payload) => match payload.message() {
                Some(message) => return write!(f, "the task panicked with message {message:?}"),
                None => "the task panicked",
            },
            Self::Aborted => "the task was aborted before it started",
            Self::Rejected => {
                "the task was rejected because the pool is full or its wait would be too long"
            }
            Self::Displaced => "the task was displaced by a newer one",
            Self::Expired => "the task's deadline passed before it started",
            Self::ShutDown => "the pool or the runtime shut down before the task started",
            &Self::TooLarge { bytes, max_bytes } => {
                return fmt::Display::fmt(&RefusalKind::TooLarge { bytes, max_bytes }, f);
            }
            Self::WouldDeadlock => return fmt::Display::fmt(&RefusalKind::WouldDeadlock, f),
        })
    }
}

impl Error for TaskError {}

/// The value that a task panicked with. Unlike a bare `Box<dyn Any + Send>`, it is `Sync`.
pub struct PanicPayload(Box<Mutex<Payload>>);

impl PanicPayload {
    /// The panic's message, if the payload is a string, as it is from `panic!`.
    pub fn message(&self) -> Option<String> {
        let payload = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
        literal.or_else(|| payload.downcast_ref::<String>().cloned())
    }

    /// The payload itself, for downcasting or for [`std::panic::resume_unwind`].
    pub fn into_inner(self) -> Box<dyn Any + Send> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for PanicPayload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.message();
        f.debug_tuple("PanicPayload").field(&message).finish()
    }
}

/// A setting that cannot be used. The message names the setting, its value and what is wrong.
///
/// ```
/// let error = spawn_bounded::Pool::builder().max_threads(0).build().unwrap_err();
/// assert_eq!(error.to_string(), "invalid max_threads = 0: must be at least 1");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    message: String,
}

impl ConfigError {
    pub(crate) fn invalid(setting: &str, value: impl fmt::Debug, why: impl fmt::Display) -> Self {
        Self::new(format!("invalid {setting} = {value:?}: {why}"))
    }

    pub(crate) fn new(message: String) -> Self {
        Self { message }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ConfigError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_overload_counts_as_full() {
        use RefusalKind::*;
        let too_large = TooLarge {
            bytes: 11,
            max_bytes: 7,
        };
        let kinds = [
            Full,
            WaitTooLong,
            TooManyAbandoned,
            Closed,
            too_large,
            WouldDeadlock,
        ];
        let is_full = kinds.map(|kind| Refused::new(kind, ()).is_full());
        assert_eq!(is_full, [true, true, true, false, false, false]);

        let message = TaskError::from(Refused::new(too_large, ())).to_string();
        assert_eq!(
            message,
            "the task's 11 bytes are above the pool's max_bytes of 7"
        );
    }
}
