//! The allocation itself. Its lock guards moves only: user code never runs under it.

use super::{Flag, Header};
use crate::error::TaskError;
use crate::sync::Mutex;
use crate::unwind;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

/// A task as the pool sees it.
pub(crate) type TaskRef = Arc<dyn Task>;

pub(crate) trait Task: Send + Sync {
    fn header(&self) -> &Header;

    /// Calls the closure and keeps its outcome, unseen until `DONE`.
    fn call(&self) -> Called;

    /// Drops the closure and keeps `error` as the outcome, unseen until `DONE`. Gives the waker.
    fn fail(&self, error: TaskError) -> Option<Waker>;

    fn store_waker(&self, waker: &Waker);

    fn take_waker(&self) -> Option<Waker>;
}

pub(crate) struct Called {
    pub(crate) panicked: bool,
    /// Taken while the outcome was stored, which saves a visit to the cell after `DONE`.
    pub(crate) waker: Option<Waker>,
}

/// A task as its handle sees it.
pub(crate) trait Joinable<R>: Task {
    /// Takes the outcome if it is there. If not, whoever produces it will drop it.
    fn leave(&self) -> Option<Result<R, TaskError>>;

    fn into_task(self: Arc<Self>) -> TaskRef;
}

pub(crate) fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        unwind::contain(|| waker.wake());
    }
}

pub(crate) struct Cell<F, R> {
    pub(crate) header: Header,
    body: Mutex<Body<F, R>>,
}

struct Body<F, R> {
    stage: Stage<F, R>,
    waker: Option<Waker>,
    has_joiner: bool,
}

enum Stage<F, R> {
    Unstarted(F),
    Ended(Result<R, TaskError>),
    Empty,
}

impl<F, R> Cell<F, R> {
    #[inline]
    pub(crate) fn new(header: Header, closure: F) -> Arc<Self> {
        let body = Mutex::new(Body {
            stage: Stage::Unstarted(closure),
            waker: None,
            has_joiner: true,
        });
        Arc::new(Self { header, body })
    }

    /// Only whoever took the task out of the line, or never put it in, may call this.
    #[inline]
    pub(crate) fn take_closure(&self) -> F {
        let stage = mem::replace(&mut self.body.lock().stage, Stage::Empty);
        match stage {
            Stage::Unstarted(closure) => closure,
            _ => unreachable!("a closure leaves its cell once"),
        }
    }

    #[inline]
    fn keep(&self, outcome: Result<R, TaskError>) -> Option<Waker> {
        let mut body = self.body.lock();
        if body.has_joiner {
            // The stage is `Empty`; forgetting it spares each task a destructor call.
            mem::forget(mem::replace(&mut body.stage, Stage::Ended(outcome)));
            return body.waker.take();
        }
        drop(body);
        unwind::contain(|| drop(outcome));
        None
    }

    /// See [`Joinable::leave`].
    #[inline]
    pub(crate) fn take_outcome(&self) -> Option<Result<R, TaskError>> {
        let mut body = self.body.lock();
        body.has_joiner = false;
        let waker = body.waker.take();
        let has_ended = matches!(body.stage, Stage::Ended(_));
        let stage = has_ended.then(|| mem::replace(&mut body.stage, Stage::Empty));
        drop(body);
        unwind::contain(|| drop(waker));
        match stage {
            Some(Stage::Ended(outcome)) => Some(outcome),
            _ => None,
        }
    }
}

impl<F, R> Task for Cell<F, R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    #[inline]
    fn header(&self) -> &Header {
        &self.header
    }

    fn call(&self) -> Called {
        let outcome = unwind::catch(|| self.take_closure()()).map_err(TaskError::panicked);
        let panicked = outcome.is_err();
        let waker = self.keep(outcome);
        Called { panicked, waker }
    }

    fn fail(&self, error: TaskError) -> Option<Waker> {
        let dropped = unwind::catch(|| drop(self.take_closure()));
        self.keep(Err(dropped.map_or_else(TaskError::panicked, |()| error)))
    }

    fn store_waker(&self, waker: &Waker) {
        let mut spare = Some(waker.clone());
        let mut body = self.body.lock();
        mem::swap(&mut body.waker, &mut spare);
        let is_late = matches!(body.stage, Stage::Ended(_));
        drop(body);
        if is_late {
            self.header.raise(Flag::LATE_WAKER);
        }
    }

    fn take_waker(&self) -> Option<Waker> {
        self.body.lock().waker.take()
    }
}

impl<F, R> Joinable<R> for Cell<F, R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    fn leave(&self) -> Option<Result<R, TaskError>> {
        self.take_outcome()
    }

    fn into_task(self: Arc<Self>) -> TaskRef {
        self
    }
}
