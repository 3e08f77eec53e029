//! The public face of a pool.

mod builder;
mod busy_wait;
mod claim;
mod control;
mod global;
mod handle;
mod options;
mod permit;
mod spawn;
mod submit;
mod unstarted;

pub use builder::Builder;
pub(crate) use claim::Claim;
pub use global::{spawn_blocking, spawn_bounded};
pub use handle::{AbortHandle, JoinHandle, Outcome};
pub use options::TaskBuilder;
pub use permit::{Permit, Reserve};
pub(crate) use spawn::Call;
pub use submit::Submit;
pub use unstarted::UnstartedTask;

use crate::engine::Engine;
use crate::error::Refused;
use std::borrow::Cow;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// A bounded pool of threads for blocking and CPU-heavy work. Clones share one pool.
///
/// Tasks start in the order of the calls that made them, except that a light task does not wait for
/// the CPUs behind heavy ones. At most `max_threads + queue_capacity` are admitted and unfinished.
/// The calls differ in what they do when no permit is free:
///
/// | call | when no permit is free |
/// |---|---|
/// | [`spawn_bounded`](Self::spawn_bounded) | waits its turn; it runs, or its caller is told |
/// | [`spawn_blocking`](Self::spawn_blocking) | waits its turn, and always runs |
/// | [`submit`](Self::submit) | makes the caller wait until the task is admitted |
/// | [`try_submit`](Self::try_submit) | gives the closure back |
/// | [`reserve`](Self::reserve), [`try_reserve`](Self::try_reserve) | the same two, before the closure is built |
///
/// A task runs in its submitter's tokio runtime context, if there is one, and dropping that runtime
/// waits for the task. Dropping the last clone of a pool is a [`shutdown`](Self::shutdown).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = spawn_bounded::Pool::builder().name("hash").max_threads(4).build()?;
/// let sum = pool.spawn_bounded(|| (1..=100).sum::<u32>()).await?;
/// assert_eq!(sum, 5050);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Pool(Ownership);

#[derive(Clone)]
enum Ownership {
    Shared(Arc<Owner>),
    /// The default pool is never dropped, so its clones and tasks need not be counted.
    Static(&'static Arc<Engine>),
}

/// What a task's handle keeps of its pool.
pub(crate) type EngineRef = Cow<'static, Arc<Engine>>;

/// Handles and threads keep the engine alive; only a `Pool` keeps it open.
struct Owner(Arc<Engine>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

// Panics in user code never leave the pool's state torn.
impl UnwindSafe for Pool {}
impl RefUnwindSafe for Pool {}

impl Pool {
    /// Starts to describe a new pool.
    pub fn builder() -> Builder {
        Builder::default()
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        match &self.0 {
            Ownership::Shared(owner) => &owner.0,
            Ownership::Static(engine) => engine,
        }
    }

    #[inline]
    pub(crate) fn engine_ref(&self) -> EngineRef {
        match &self.0 {
            Ownership::Shared(owner) => Cow::Owned(Arc::clone(&owner.0)),
            Ownership::Static(engine) => Cow::Borrowed(engine),
        }
    }

    /// The name given to the builder.
    pub fn name(&self) -> &str {
        &self.engine().setup.name
    }

    /// Sets options for one task: a name, deadlines, a priority, a tenant, a serial key or its size.
    pub fn task(&self) -> TaskBuilder<'_> {
        TaskBuilder::new(self)
    }

    /// Runs `f` on the pool. One `.await` waits for admission and then for the result.
    ///
    /// The task joins the queue at this call. If the pool is full, the
    /// [`WhenFull`](crate::WhenFull) policy applies.
    ///
    /// # Cancel safety
    ///
    /// The task runs even if its handle is dropped, at any load, as with tokio. The bound holds by
    /// refusal: once as many abandoned calls wait as the pool has permits, the first poll of a new
    /// call that would wait gives [`Rejected`](crate::TaskError::Rejected). To have a cancelled
    /// caller withdraw its task, use `submit(f).await?.await`.
    #[must_use = "without an await there is no backpressure; to start a task and move on, use `submit(f).await`"]
    #[track_caller]
    #[inline]
    pub fn spawn_bounded<F, R>(&self, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.task().spawn_bounded(f)
    }

    /// Runs `f` on the pool under tokio's contract: it joins the queue and runs, however
    /// full the pool is and whatever becomes of the handle. It is never rejected or
    /// displaced, so nothing limits how many such tasks wait. It can be called from `Drop`.
    #[track_caller]
    #[inline]
    pub fn spawn_blocking<F, R>(&self, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.task().spawn_blocking(f)
    }

    /// Waits until `f` is admitted, and gives its handle: the backpressure of a producer loop.
    /// The task joins the queue when the future is first polled.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = spawn_bounded::Pool::builder().max_threads(2).queue_capacity(8).build()?;
    /// for block in 0..1_000 {
    ///     let data = vec![block; 4096];
    ///     // Never more than eleven blocks in memory.
    ///     pool.submit(move || data.iter().sum::<u32>()).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The pool has shut down, or it is full and its [`WhenFull`](crate::WhenFull) policy turns the
    /// task away.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future before admission withdraws the task. Dropped just after admission, the
    /// task still runs. Use [`reserve`](Self::reserve) where that matters.
    #[track_caller]
    pub fn submit<F, R>(&self, f: F) -> Submit<F, R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.task().submit(f)
    }

    /// Admits `f` if a permit is free now.
    ///
    /// # Errors
    ///
    /// The pool is full or has shut down. The error holds the closure.
    #[track_caller]
    pub fn try_submit<F, R>(&self, f: F) -> Result<JoinHandle<R>, Refused<F>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.task().try_submit(f)
    }

    /// Waits its turn for a [`Permit`], so that a costly payload is built only when there is room.
    /// Neither `when_full` nor `max_wait` refuses it; use [`try_reserve`](Self::try_reserve) or a
    /// timeout for that.
    ///
    /// # Errors
    ///
    /// The pool has shut down, or does so during the wait.
    ///
    /// # Cancel safety
    ///
    /// Cancel-safe: dropping the future loses only its turn.
    #[track_caller]
    pub fn reserve(&self) -> Reserve {
        self.task().reserve()
    }

    /// Takes a [`Permit`] if one is free now.
    ///
    /// # Errors
    ///
    /// The pool is full or has shut down.
    #[track_caller]
    pub fn try_reserve(&self) -> Result<Permit, Refused<()>> {
        self.task().try_reserve()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("state", &self.state())
            .field("config", &self.config())
            .finish()
    }
}
