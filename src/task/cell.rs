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

    /// Calls the closure and keeps its outcome, unseen until `DONE`. True if it panicked.
    fn call(&self) -> bool;

    /// Drops the closure and keeps `error` as the outcome, unseen until `DONE`.
    fn fail(&self, error: TaskError);

    /// Leaves a waker, unless an equal one is there. True if it did.
    fn store_waker(&self, waker: &Waker) -> bool;

    fn wake(&self);
}

/// A task as its handle sees it.
pub(crate) trait Joinable<R>: Task {
    fn take_outcome(&self) -> Option<Result<R, TaskError>>;

    /// Gives up the outcome: drops it if it is there, or else leaves that to the worker.
    fn detach(&self);

    fn into_task(self: Arc<Self>) -> TaskRef;
}

pub(crate) struct Cell<F, R> {
    header: Header,
    body: Mutex<Body<F, R>>,
}

struct Body<F, R> {
    stage: Stage<F, R>,
    joiner: Joiner,
}

enum Stage<F, R> {
    Unstarted(F),
    Ended(Result<R, TaskError>),
    Empty,
}

enum Joiner {
    Present(Option<Waker>),
    Gone,
}

impl<F, R> Cell<F, R> {
    #[inline]
    pub(crate) fn new(header: Header, closure: F) -> Arc<Self> {
        let body = Mutex::new(Body {
            stage: Stage::Unstarted(closure),
            joiner: Joiner::Present(None),
        });
        Arc::new(Self { header, body })
    }

    /// The header, where the closure's type is not known to be callable.
    pub(crate) fn own_header(&self) -> &Header {
        &self.header
    }

    #[inline]
    fn claim_outcome(&self) -> Option<Result<R, TaskError>> {
        let mut body = self.body.lock();
        let outcome = body.take_outcome();
        let joiner = mem::replace(&mut body.joiner, Joiner::Gone);
        drop(body);
        unwind::contain(|| drop(joiner));
        outcome
    }

    pub(crate) fn give_up_outcome(&self) {
        let outcome = self.claim_outcome();
        unwind::contain(|| drop(outcome));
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
    fn keep(&self, outcome: Result<R, TaskError>) {
        let mut body = self.body.lock();
        if let Joiner::Gone = body.joiner {
            drop(body);
            unwind::contain(|| drop(outcome));
        } else {
            body.stage = Stage::Ended(outcome);
        }
    }
}

impl<F, R> Body<F, R> {
    #[inline]
    fn take_outcome(&mut self) -> Option<Result<R, TaskError>> {
        if !matches!(self.stage, Stage::Ended(_)) {
            return None;
        }
        match mem::replace(&mut self.stage, Stage::Empty) {
            Stage::Ended(outcome) => Some(outcome),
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

    fn call(&self) -> bool {
        let outcome = unwind::catch(|| self.take_closure()()).map_err(TaskError::panicked);
        let panicked = outcome.is_err();
        self.keep(outcome);
        panicked
    }

    fn fail(&self, error: TaskError) {
        let dropped = unwind::catch(|| drop(self.take_closure()));
        self.keep(Err(dropped.map_or_else(TaskError::panicked, |()| error)));
    }

    fn store_waker(&self, waker: &Waker) -> bool {
        if self.header.has(Flag::AWAITED)
            && matches!(&self.body.lock().joiner, Joiner::Present(Some(old)) if old.will_wake(waker))
        {
            return false;
        }
        let joiner = Joiner::Present(Some(waker.clone()));
        let old = mem::replace(&mut self.body.lock().joiner, joiner);
        drop(old);
        true
    }

    fn wake(&self) {
        let waker = match &mut self.body.lock().joiner {
            Joiner::Present(waker) => waker.take(),
            Joiner::Gone => None,
        };
        if let Some(waker) = waker {
            unwind::contain(|| waker.wake());
        }
    }
}

impl<F, R> Joinable<R> for Cell<F, R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    fn take_outcome(&self) -> Option<Result<R, TaskError>> {
        self.claim_outcome()
    }

    fn detach(&self) {
        self.give_up_outcome();
    }

    fn into_task(self: Arc<Self>) -> TaskRef {
        self
    }
}
