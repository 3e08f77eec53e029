//! The handles through which a caller awaits or aborts a task.

use super::EngineRef;
use super::busy_wait::BusyWait;
use crate::error::TaskError;
use crate::runtime::undocumented;
use crate::sched::Awaited;
use crate::task::{Flag, Joinable, Task, TaskId, TaskRef};

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use tokio::task::{JoinError, coop};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Unpolled,
    /// Called while too many abandoned calls waited, so its first poll may refuse it.
    MayBeRefused,
    Polled,
    /// The outcome has been taken.
    Joined,
}

/// Waits for a task's result. It behaves as tokio's `JoinHandle` does for a blocking task, and
/// fails with tokio's own [`JoinError`].
///
/// Dropping it detaches the task, which still runs. The exceptions are ones that a program asks for:
/// [`abort_on_drop`](crate::TaskBuilder::abort_on_drop), and a polled `spawn_bounded` under
/// [`WhenAbandoned::Abort`](crate::WhenAbandoned::Abort).
///
/// # Cancel safety
///
/// Awaiting `&mut handle` is cancel-safe.
pub struct JoinHandle<R> {
    task: Arc<Task<dyn Joinable<R>>>,
    engine: EngineRef,
    /// Where the `JoinError` comes from, once the task has failed.
    failure: Option<tokio::task::JoinHandle<Infallible>>,
    phase: Phase,
    abort_on_drop: bool,
    busy_wait: BusyWait,
    /// `Send` and `Sync` exactly when `R` is `Send`.
    _result: PhantomData<Mutex<R>>,
}

impl<R> Unpin for JoinHandle<R> {}
impl<R> UnwindSafe for JoinHandle<R> {}
impl<R> RefUnwindSafe for JoinHandle<R> {}

impl<R> JoinHandle<R> {
    #[inline]
    pub(super) fn new(
        task: Arc<Task<dyn Joinable<R>>>,
        engine: EngineRef,
        busy_wait: BusyWait,
        abort_on_drop: bool,
        may_be_refused: bool,
    ) -> Self {
        Self {
            task,
            engine,
            failure: None,
            phase: if may_be_refused {
                Phase::MayBeRefused
            } else {
                Phase::Unpolled
            },
            abort_on_drop,
            busy_wait,
            _result: PhantomData,
        }
    }

    /// If the task has not started, it leaves the queue, and its permit and captures are released
    /// before this returns. If it is running, [`is_cancelled`](crate::is_cancelled) turns true, and
    /// the handle still gives whatever the closure returns.
    pub fn abort(&self) {
        self.engine.abort(&self.task.header);
    }

    /// A handle that can abort the task but not wait for it.
    #[must_use = "abort handles do nothing unless `abort` is called"]
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle {
            task: self.task.clone(),
            engine: self.engine.clone(),
        }
    }

    /// Whether the task has ended. By then its captures are dropped and its permit is free.
    pub fn is_finished(&self) -> bool {
        self.task.header.has(Flag::DONE)
    }

    /// The task's id, which is also on its span.
    pub fn id(&self) -> TaskId {
        self.task.header.id
    }

    /// Waits like the handle itself, but tells the endings apart that a `JoinError` calls cancelled.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), spawn_bounded::ConfigError> {
    /// use spawn_bounded::{Pool, TaskError};
    ///
    /// let pool = Pool::builder().build()?;
    /// pool.shutdown();
    /// let outcome = pool.spawn_bounded(|| ()).outcome().await;
    /// assert!(matches!(outcome, Err(TaskError::ShutDown)));
    /// # Ok(()) }
    /// ```
    pub fn outcome(self) -> Outcome<R> {
        Outcome(self)
    }

    #[inline]
    pub(crate) fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Result<R, TaskError>> {
        ready!(self.poll_done(cx)).inspect(coop::RestoreOnPending::made_progress);
        Poll::Ready(self.take_outcome().map_err(|error| *error))
    }

    /// Gives the unit of the coop budget that it took, unless it has just refused the task.
    #[inline]
    fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<Option<coop::RestoreOnPending>> {
        if self.phase == Phase::MayBeRefused && self.engine.refuse_for_abandoned(&self.task.header)
        {
            return Poll::Ready(None);
        }
        assert!(
            self.phase != Phase::Joined,
            "JoinHandle polled after completion"
        );
        self.phase = Phase::Polled;
        let budget = ready!(coop::poll_proceed(cx));
        ready!(self.busy_wait.poll(&self.task.header, cx.waker()));
        ready!(
            self.engine
                .poll_entry(&*self.task, Awaited::Outcome, cx.waker())
        );
        self.engine.relay_if_wanted();
        Poll::Ready(Some(budget))
    }

    #[inline]
    fn take_outcome(&mut self) -> Result<R, Box<TaskError>> {
        self.phase = Phase::Joined;
        self.task
            .body
            .take_outcome()
            .expect("a task that is done has its outcome")
    }
}

impl<R> Future for JoinHandle<R> {
    type Output = Result<R, JoinError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.failure.is_none() {
            let budget = ready!(self.poll_done(cx));
            let outcome = self.take_outcome();
            budget.inspect(coop::RestoreOnPending::made_progress);
            match outcome {
                Ok(result) => return Poll::Ready(Ok(result)),
                Err(error) => self.failure = Some(undocumented::failing_with(*error)),
            }
        }
        // The budget has been charged. A yield now could keep a refusal from its caller for good.
        let failure = self.failure.as_mut().expect("the task has failed");
        Pin::new(&mut coop::unconstrained(failure))
            .poll(cx)
            .map(|Err(error)| Err(error))
    }
}

impl<R> Drop for JoinHandle<R> {
    #[inline]
    fn drop(&mut self) {
        if self.phase == Phase::Joined {
            return;
        }
        let task = &self.task.header;
        if self.abort_on_drop {
            self.abort();
        } else if self.phase == Phase::Polled && !self.is_finished() {
            self.engine.abandon(task);
        }
        task.detach_trace(&self.engine.setup.name);
        if self.task.detach() {
            self.task.body.drop_outcome();
        }
    }
}

impl<R> fmt::Debug for JoinHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("id", &self.id())
            .finish()
    }
}

/// The future of [`JoinHandle::outcome`]. Dropping it is dropping the handle.
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Outcome<R>(JoinHandle<R>);

impl<R> Future for Outcome<R> {
    type Output = Result<R, TaskError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_outcome(cx)
    }
}

/// Aborts a task without owning its result. Dropping it does nothing.
#[derive(Clone)]
pub struct AbortHandle {
    task: TaskRef,
    engine: EngineRef,
}

impl UnwindSafe for AbortHandle {}
impl RefUnwindSafe for AbortHandle {}

impl AbortHandle {
    /// See [`JoinHandle::abort`].
    pub fn abort(&self) {
        self.engine.abort(&self.task.header);
    }

    /// See [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.task.header.has(Flag::DONE)
    }

    /// See [`JoinHandle::id`].
    pub fn id(&self) -> TaskId {
        self.task.header.id
    }
}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AbortHandle")
            .field("id", &self.id())
            .finish()
    }
}
