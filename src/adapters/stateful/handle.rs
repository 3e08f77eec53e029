//! The caller's end of a task that uses a worker's state.

use super::ledger::{CallId, NestedWait};
use super::slot::{self, PoolKey};
use crate::adapters::BoxError;
use crate::adapters::blocking::block_on;
use crate::{AbortHandle, JoinHandle, StreamError, TaskError, TaskId};
use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

/// Waits for the result of a [`StatefulPool`](crate::StatefulPool)'s task. Dropping it does what
/// dropping a [`JoinHandle`] does.
///
/// # Cancel safety
///
/// Awaiting `&mut handle` is cancel-safe.
pub struct StatefulHandle<R> {
    task: JoinHandle<Result<R, StateError>>,
    pool: PoolKey,
    call: CallId,
    /// Set if the last poll was by a worker of the same pool.
    nested_wait: Option<NestedWait>,
}

impl<R> StatefulHandle<R> {
    pub(super) fn new(
        task: JoinHandle<Result<R, StateError>>,
        pool: PoolKey,
        call: CallId,
    ) -> Self {
        Self {
            task,
            pool,
            call,
            nested_wait: None,
        }
    }

    /// See [`JoinHandle::abort`].
    pub fn abort(&self) {
        self.task.abort();
    }

    /// See [`JoinHandle::abort_handle`].
    #[must_use = "abort handles do nothing unless `abort` is called"]
    pub fn abort_handle(&self) -> AbortHandle {
        self.task.abort_handle()
    }

    /// See [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// See [`JoinHandle::id`].
    pub fn id(&self) -> TaskId {
        self.task.id()
    }

    /// See [`JoinHandle::blocking_join`].
    ///
    /// # Errors
    ///
    /// The closure panicked or never started.
    ///
    /// # Panics
    ///
    /// In async code.
    #[track_caller]
    pub fn blocking_join(self) -> Result<R, StateError> {
        block_on(self)
    }
}

impl<R> Future for StatefulHandle<R> {
    type Output = Result<R, StateError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // The old record goes first, since its drop would erase the new one.
        self.nested_wait = None;
        self.nested_wait = slot::begin_nested_wait(self.pool, self.call);
        let outcome = ready!(self.task.poll_outcome(cx));
        self.nested_wait = None;
        Poll::Ready(outcome?)
    }
}

impl<R> fmt::Debug for StatefulHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatefulHandle")
            .field("id", &self.id())
            .finish()
    }
}

/// Why a [`StatefulPool`](crate::StatefulPool)'s task gave no result.
#[derive(Debug)]
#[non_exhaustive]
pub enum StateError {
    /// The state's constructor returned this error, so the closure did not run.
    Init(BoxError),
    /// The closure or the constructor panicked, or the closure never started.
    Task(TaskError),
}

impl From<TaskError> for StateError {
    fn from(error: TaskError) -> Self {
        Self::Task(error)
    }
}

impl From<StateError> for StreamError {
    fn from(error: StateError) -> Self {
        match error {
            StateError::Init(error) => Self::Failed(error),
            StateError::Task(error) => Self::Task(error),
        }
    }
}

/// So that `?` works in a function that returns `io::Result`.
impl From<StateError> for io::Error {
    fn from(error: StateError) -> Self {
        Self::other(error)
    }
}

impl fmt::Display for StateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Init(error) => write!(f, "the worker's state could not be built: {error}"),
            Self::Task(error) => error.fmt(f),
        }
    }
}

impl Error for StateError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Init(error) => error.source(),
            Self::Task(_) => None,
        }
    }
}
