//! Options for one task.

use super::{Call, JoinHandle, Permit, Pool, Reserve, Submit};
use crate::error::Refused;
use crate::task::{Kind, Options, Priority, Site, hash_of};
use std::hash::Hash;
use std::panic::Location;
use std::time::Duration;

/// Options for one task, from [`Pool::task`]. End with any of the pool's submitting calls.
///
/// Deadlines count real time from the call. A task that has started always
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
    /// Set by an adapter, whose own closure would name no function of the user's.
    site: Option<&'static Site>,
}

impl<'a> TaskBuilder<'a> {
    #[inline]
    pub(super) fn new(pool: &'a Pool) -> Self {
        Self {
            pool,
            options: None,
            site: None,
        }
    }

    /// Counts the task under the site of the user's closure `F`, which an adapter is about to wrap.
    /// Where adapters nest, the first of them to say so has the user's closure.
    #[track_caller]
    #[inline]
    pub(crate) fn wrapping<F: 'static>(mut self) -> Self {
        self.site = Some(self.site_of::<F>());
        self
    }

    #[track_caller]
    #[inline]
    fn site_of<F: 'static>(&self) -> &'static Site {
        match self.site {
            Some(site) => site,
            None => Site::of::<F>(Location::caller()),
        }
    }

    /// For the adapters, whose tasks are aborted with them.
    pub(crate) fn into_adapter_parts(self) -> (Pool, Options) {
        let TaskBuilder { pool, options, .. } = self.abort_on_drop();
        (pool.clone(), options.unwrap_or_default())
    }

    /// Names the task in its span, the hooks, events and [`Pool::running_tasks`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.get_or_insert_default().name = Some(name.into());
        self
    }

    /// If the task has not started by then, it leaves the queue and resolves as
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

    /// Once the task has run for this long, [`is_cancelled`](crate::is_cancelled) is true in its
    /// closure. Unlike [`cancel_after`](Self::cancel_after), this does not count the wait for its start.
    pub fn run_within(mut self, time: Duration) -> Self {
        self.options.get_or_insert_default().run_within = Some(time);
        self
    }

    /// A higher priority is admitted and starts first. A lower one that waits still gets about a
    /// sixteenth of the pool's time. A task that is running is never interrupted.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.get_or_insert_default().demand.priority = priority;
        self
    }

    /// Says whom the task is for. Within a priority, tenants share the pool's time and its permits
    /// equally, so one tenant's flood delays mostly itself. Calls with no tenant count as one.
    /// [`Config::tenant_share`](crate::Config::tenant_share) can also limit what each may hold.
    ///
    /// Tenants are told apart by their hash, so `7u32` and `7u64` differ. One with no task costs
    /// no memory.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), spawn_bounded::JoinError> {
    /// let account = "acme";
    /// let report = spawn_bounded::Pool::global().task().tenant(account).spawn_bounded(|| 6 * 7);
    /// assert_eq!(report.await?, 42);
    /// # Ok(()) }
    /// ```
    pub fn tenant(mut self, tenant: impl Hash) -> Self {
        self.options.get_or_insert_default().demand.tenant = Some(hash_of(tenant));
        self
    }

    /// Tasks of one key run one at a time, in call order, whatever their priority. Each ends before
    /// the next starts, and those behind take no thread.
    ///
    /// Keys are told apart by their hash, so `7u32` and `7u64` differ. A task that waits for a later
    /// task of its own key gets [`WouldDeadlock`](crate::TaskError::WouldDeadlock).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), spawn_bounded::JoinError> {
    /// let pool = spawn_bounded::Pool::global();
    /// let (sender, journal) = std::sync::mpsc::channel();
    /// let writes = [1, 2, 3].map(|entry| {
    ///     let sender = sender.clone();
    ///     pool.task().serial("journal").spawn_blocking(move || sender.send(entry))
    /// });
    /// futures::future::try_join_all(writes).await?;
    /// assert!(journal.try_iter().eq([1, 2, 3]));
    /// # Ok(()) }
    /// ```
    pub fn serial(mut self, key: impl Hash) -> Self {
        self.options.get_or_insert_default().demand.key = Some(hash_of(key));
        self
    }

    /// The memory that the task holds. It counts against [`Config::max_bytes`](crate::Config::max_bytes)
    /// from admission to the task's end. A call above that limit is refused at once, but one from
    /// `spawn_blocking` runs with no other task that has bytes.
    pub fn bytes(mut self, bytes: usize) -> Self {
        self.options.get_or_insert_default().demand.bytes = bytes;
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
        Call::new(Kind::Bounded, self.site_of::<F>(), self.options).spawn(self.pool.engine_ref(), f)
    }

    /// [`Pool::spawn_blocking`] with these options.
    #[track_caller]
    #[inline]
    pub fn spawn_blocking<F, R>(self, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        Call::new(Kind::Blocking, self.site_of::<F>(), self.options)
            .spawn(self.pool.engine_ref(), f)
    }

    /// [`Pool::submit`] with these options. A task that expires while it waits for admission gives
    /// a handle that resolves as expired.
    #[track_caller]
    pub fn submit<F, R>(self, f: F) -> Submit<F, R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        Submit::new(
            self.pool.clone(),
            Call::new(Kind::Submit, self.site_of::<F>(), self.options),
            f,
        )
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
        let call = Call::new(Kind::TrySubmit, self.site_of::<F>(), self.options);
        call.issue(self.pool.engine_ref(), f).into_result()
    }

    /// [`Pool::reserve`]. The priority, tenant and bytes apply to the wait, and every option to the
    /// task of [`Permit::spawn`].
    #[track_caller]
    pub fn reserve(self) -> Reserve {
        Reserve::new(self.pool.clone(), self.options)
    }

    /// [`Pool::try_reserve`], with the options as for [`reserve`](Self::reserve).
    ///
    /// # Errors
    ///
    /// The pool is full or has shut down.
    #[track_caller]
    pub fn try_reserve(self) -> Result<Permit, Refused<()>> {
        Permit::try_new(self.pool, self.options)
    }
}
