//! Options for one task.

use super::{Call, JoinHandle, Permit, Pool, Reserve, Submit};
use crate::error::Refused;
use crate::task::{Kind, Options};
use std::time::Duration;

/// Options for one task, from [`Pool::task`]. End with any of the pool's submitting calls.
///
/// Deadlines count real time from when the task joins the line. A task that has started always
/// gives its real result.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), spawn_bounded::TaskError> {
/// use std::time::Duration;
///
/// let report = spawn_bounded::Pool::global()
///     .task()
///     .name("monthly report")
///     .start_within(Duration::from_secs(60))
///     .abort_on_drop()
///     .spawn_bounded(|| "all is well");
/// assert_eq!(report.outcome().await?, "all is well");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "options do nothing until a task is submitted with them"]
pub struct TaskBuilder<'a> {
    pool: &'a Pool,
    options: Option<Options>,
}

impl<'a> TaskBuilder<'a> {
    #[inline]
    pub(super) fn new(pool: &'a Pool) -> Self {
        Self {
            pool,
            options: None,
        }
    }

    /// Names the task in its span, the hooks, events and [`Pool::running_tasks`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.get_or_insert_default().name = Some(name.into());
        self
    }

    /// If the task has not started by then, it leaves the line and resolves as
    /// [`Expired`](crate::TaskError::Expired), even if every worker is stuck.
    pub fn start_within(mut self, time: Duration) -> Self {
        self.options.get_or_insert_default().start_within = Some(time);
        self
    }

    /// From then on [`is_cancelled`](crate::is_cancelled) is true in the running closure. If the
    /// task has not started by then, it expires.
    pub fn cancel_after(mut self, time: Duration) -> Self {
        self.options.get_or_insert_default().cancel_after = Some(time);
        self
    }

    /// Dropping the handle [aborts](JoinHandle::abort) the task, so that work for a caller who has
    /// gone is not done.
    pub fn abort_on_drop(mut self) -> Self {
        self.options.get_or_insert_default().abort_on_drop = true;
        self
    }

    /// The task does not keep the caller's span open, so background work does not lengthen the
    /// request that started it. Its own span is a root that follows from the caller's.
    ///
    /// Dropping the handle does the same, but only for a task that has not started yet.
    pub fn detach_span(mut self) -> Self {
        self.options.get_or_insert_default().detach_span = true;
        self
    }

    /// [`Pool::spawn_bounded`] with these options.
    #[must_use = "without an await there is no backpressure; to start a task and move on, use `submit(f).await`"]
    #[track_caller]
    #[inline]
    pub fn spawn_bounded<F, R>(self, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        Call::here(Kind::Bounded, self.options).spawn(self.pool.engine_ref(), f)
    }

    /// [`Pool::spawn_blocking`] with these options.
    #[track_caller]
    #[inline]
    pub fn spawn_blocking<F, R>(self, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        Call::here(Kind::Blocking, self.options).spawn(self.pool.engine_ref(), f)
    }

    /// [`Pool::submit`] with these options. A task that expires while it waits for admission gives
    /// a handle that resolves as expired.
    #[track_caller]
    pub fn submit<F, R>(self, f: F) -> Submit<F, R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        Submit::new(self.pool.clone(), Call::here(Kind::Submit, self.options), f)
    }

    /// [`Pool::try_submit`] with these options.
    ///
    /// # Errors
    ///
    /// The pool is full or has shut down. The error holds the closure.
    #[track_caller]
    pub fn try_submit<F, R>(self, f: F) -> Result<JoinHandle<R>, Refused<F>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let call = Call::here(Kind::TrySubmit, self.options);
        call.offer(self.pool.engine_ref(), f).into_result()
    }

    /// [`Pool::reserve`]. The options apply from [`Permit::spawn`].
    pub fn reserve(self) -> Reserve {
        Reserve::new(self.pool.clone(), self.options)
    }

    /// [`Pool::try_reserve`]. The options apply from [`Permit::spawn`].
    ///
    /// # Errors
    ///
    /// The pool is full or has shut down.
    pub fn try_reserve(self) -> Result<Permit, Refused<()>> {
        Permit::try_new(self.pool, self.options)
    }
}
