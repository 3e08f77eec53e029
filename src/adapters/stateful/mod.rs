//! A pool whose workers each keep a state for their tasks.

mod handle;
mod ledger;
mod slot;
mod task;

pub use handle::{StateError, StatefulHandle};
pub use task::{StatefulPermit, StatefulTask};

use super::BoxError;
use crate::{Builder, ConfigError, Pool, Refused, StreamSender, StreamWriter};
use crate::{TaskBuilder, TaskStream};
use bytes::Bytes;
use ledger::Ledger;
use slot::States;
use std::fmt;
use std::sync::Arc;

impl Builder {
    /// Builds a pool whose closures get `&mut S`: a connection, a model or a scratch buffer that
    /// belongs to the worker. A worker calls `init` in the first task that needs its state.
    ///
    /// Set [`max_threads`](Self::max_threads) to the most states that you can afford.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use std::fs::File;
    /// use std::io::{Read, Seek};
    ///
    /// let builder = spawn_bounded::Pool::builder().max_threads(4);
    /// let files = builder.build_stateful(|| Ok(File::open("Cargo.toml")?))?;
    /// let first_byte = files.spawn_bounded(|file| {
    ///     let mut byte = [0];
    ///     file.rewind()?;
    ///     file.read_exact(&mut byte).map(|()| byte)
    /// });
    /// println!("{:?}", first_byte.await??);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`build`](Self::build). An error from `init` goes to the task's caller instead, as
    /// [`StateError::Init`], and the next task tries again.
    pub fn build_stateful<S: 'static>(
        self,
        init: impl Fn() -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Result<StatefulPool<S>, ConfigError> {
        let ledger = Arc::<Ledger>::default();
        let for_workers = Arc::clone(&ledger);
        let open_slot = move || slot::open(Arc::clone(&for_workers));
        let pool = self.add_thread_hooks(open_slot, slot::close).build()?;
        let init = Box::new(init);
        Ok(StatefulPool(Arc::new(States { pool, ledger, init })))
    }
}

/// A [`Pool`] whose closures get their worker's state, from [`Builder::build_stateful`]. Clones
/// share one pool.
///
/// - A state is built, used and dropped on one thread, so `S` need not be `Send`. It is dropped when
///   its worker retires, and before the pool has [terminated](Pool::terminated).
/// - A closure that panics loses its state, and the worker's next task builds a new one.
/// - There are never more than `max_threads` states. After that limit is lowered, the surplus goes
///   as tasks end.
/// - A task keeps its state while it waits for another task of this pool. If that leaves no state
///   for the other task, it fails with [`WouldDeadlock`](crate::TaskError::WouldDeadlock).
///
/// Once every clone is dropped and its tasks have ended, the pool shuts down.
pub struct StatefulPool<S>(Arc<States<S>>);

impl<S: 'static> StatefulPool<S> {
    /// The pool itself, for its statistics, settings and shutdown, and for tasks that need no state.
    pub fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// Sets any of [`TaskBuilder`]'s options for one task.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let buffers = spawn_bounded::Pool::builder().build_stateful(|| Ok([0u8; 4096]))?;
    /// let task = buffers.task(|task| task.name("measure").abort_on_drop());
    /// assert_eq!(task.spawn_bounded(|buffer| buffer.len()).await?, 4096);
    /// # Ok(()) }
    /// ```
    pub fn task(
        &self,
        options: impl FnOnce(TaskBuilder<'_>) -> TaskBuilder<'_>,
    ) -> StatefulTask<'_, S> {
        StatefulTask::new(Arc::clone(&self.0), options(self.pool().task()))
    }

    fn plain_task(&self) -> StatefulTask<'_, S> {
        self.task(|task| task)
    }

    /// [`Pool::spawn_bounded`], for a closure that gets its worker's state.
    #[must_use = "without an await there is no backpressure; to start a task and move on, use `submit(f).await`"]
    #[track_caller]
    pub fn spawn_bounded<F, R>(&self, f: F) -> StatefulHandle<R>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        self.plain_task().spawn_bounded(f)
    }

    /// [`Pool::spawn_blocking`], for a closure that gets its worker's state.
    #[track_caller]
    pub fn spawn_blocking<F, R>(&self, f: F) -> StatefulHandle<R>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        self.plain_task().spawn_blocking(f)
    }

    /// [`Pool::submit`], for a closure that gets its worker's state.
    ///
    /// # Errors
    ///
    /// Those of [`Pool::submit`].
    #[track_caller]
    pub fn submit<F, R>(
        &self,
        f: F,
    ) -> impl Future<Output = Result<StatefulHandle<R>, Refused<F>>> + Send + use<S, F, R>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        self.plain_task().submit(f)
    }

    /// [`Pool::blocking_submit`], for a closure that gets its worker's state.
    ///
    /// # Errors
    ///
    /// Those of [`Pool::submit`].
    ///
    /// # Panics
    ///
    /// In async code.
    #[track_caller]
    pub fn blocking_submit<F, R>(&self, f: F) -> Result<StatefulHandle<R>, Refused<F>>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        self.plain_task().blocking_submit(f)
    }

    /// [`Pool::try_submit`], for a closure that gets its worker's state.
    ///
    /// # Errors
    ///
    /// The pool is full or has shut down. The error holds the closure.
    #[track_caller]
    pub fn try_submit<F, R>(&self, f: F) -> Result<StatefulHandle<R>, Refused<F>>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        self.plain_task().try_submit(f)
    }

    /// [`Pool::reserve`], for a closure that gets its worker's state.
    ///
    /// # Errors
    ///
    /// The pool has shut down, or does so during the wait.
    #[track_caller]
    pub fn reserve(
        &self,
    ) -> impl Future<Output = Result<StatefulPermit<S>, Refused<()>>> + Send + use<S> {
        self.plain_task().reserve()
    }

    /// [`Pool::try_reserve`], for a closure that gets its worker's state.
    ///
    /// # Errors
    ///
    /// The pool is full or has shut down.
    #[track_caller]
    pub fn try_reserve(&self) -> Result<StatefulPermit<S>, Refused<()>> {
        self.plain_task().try_reserve()
    }

    /// [`Pool::stream`], for a producer that gets its worker's state, such as a database cursor.
    #[track_caller]
    pub fn stream<T, F>(&self, producer: F) -> TaskStream<T>
    where
        F: FnOnce(&mut S, &mut StreamSender<T>) -> Result<(), BoxError> + Send + 'static,
        T: Send + 'static,
    {
        self.plain_task().stream(producer)
    }

    /// [`Pool::stream_bytes`], for a producer that gets its worker's state.
    #[track_caller]
    pub fn stream_bytes<F>(&self, producer: F) -> TaskStream<Bytes>
    where
        F: FnOnce(&mut S, &mut StreamWriter<'_>) -> Result<(), BoxError> + Send + 'static,
    {
        self.plain_task().stream_bytes(producer)
    }
}

impl<S> Clone for StatefulPool<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S> fmt::Debug for StatefulPool<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StatefulPool").field(&self.0.pool).finish()
    }
}
