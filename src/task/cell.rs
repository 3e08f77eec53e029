//! The allocation itself: a header, the caller's waker, and the closure or its outcome.
//!
//! No thread ever blocks on a cell. The flags say who may use its stage: first whoever took the
//! task out of the queue, and from `DONE` on the handle.

use super::{Flag, Header};
use crate::error::TaskError;
use crate::sys::sync;
use crate::sys::unwind;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use try_lock::TryLock;

/// A task as the pool sees it.
pub(crate) type TaskRef = Arc<Task>;
/// A task while its closure's type is known.
pub(crate) type Cell<F, R> = Task<TryLock<Stage<F, R>>>;

pub(crate) struct Task<B: ?Sized = dyn Body> {
    pub(crate) header: Header,
    waker: sync::TryLock<Option<Waker>>,
    pub(crate) body: B,
}

pub(crate) enum Stage<F, R> {
    Unstarted(F),
    Returned(R),
    /// Boxed, so that the cell of a small task stays in the allocator's quickest size classes.
    Failed(Box<TaskError>),
    Empty,
}

pub(crate) trait Body: Send + Sync {
    /// Calls the closure and keeps its outcome, unseen until `DONE`. True if it panicked.
    fn call(&self, header: &Header) -> bool;

    /// Drops the closure and keeps `error` as the outcome, unseen until `DONE`.
    fn fail(&self, error: TaskError);

    /// For whichever of `DONE` and `DETACHED` was raised second. False if there was none to drop.
    fn drop_outcome(&self) -> bool;
}

/// A body as its handle sees it.
pub(crate) trait Joinable<R>: Body {
    /// Only after `DONE`. The error stays boxed, so that a small outcome is returned in registers.
    fn take_outcome(&self) -> Option<Result<R, Box<TaskError>>>;
}

/// What is left to do, with no lock held, for a task that has been completed.
#[must_use]
pub(crate) struct Completion {
    pub(crate) waker: Option<Waker>,
    /// Its handle has gone, so the outcome is the pool's to drop.
    pub(crate) has_unjoined_output: bool,
}

#[inline]
pub(crate) fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        unwind::contain(|| waker.wake());
    }
}

impl<F, R> Cell<F, R> {
    #[inline]
    pub(crate) fn new(header: Header, closure: F) -> Arc<Self> {
        Arc::new(Self {
            header,
            waker: sync::TryLock::new(None),
            body: TryLock::new(Stage::Unstarted(closure)),
        })
    }

    /// For the caller of a task that was refused.
    pub(crate) fn take_closure(&self) -> F {
        with_stage(&self.body, Stage::take_closure)
    }

    /// As [`Body::drop_outcome`], where `F` is not known to be a closure.
    pub(crate) fn drop_outcome(&self) {
        drop_outcome(&self.body);
    }
}

impl<B: ?Sized> Task<B> {
    /// Leaves a waker for whoever raises a flag of `awaited`. False if one is raised already.
    ///
    /// The caller fills the slot and then raises `HAS_WAKER`; the pool raises its flag and then
    /// empties the slot. Both change one atomic, so whichever comes second sees the first. If the
    /// pool finds the slot in use, the caller is about to look at the flags.
    #[inline]
    pub(crate) fn wait_for(&self, awaited: Flag, waker: &Waker) -> bool {
        let new = waker.clone();
        let old = self.waker.try_lock().map(|mut slot| slot.replace(new));
        if self.header.raise(Flag::HAS_WAKER).has(awaited) {
            drop(self.take_waker());
            return false;
        }
        if old.is_none() {
            // The slot is being emptied for an earlier flag, so come back.
            sync::relax();
            waker.wake_by_ref();
        }
        true
    }

    /// Only after raising a flag.
    #[inline]
    pub(crate) fn take_waker(&self) -> Option<Waker> {
        self.waker.try_lock()?.take()
    }

    /// Raises `DONE`. Runs no user code.
    #[inline]
    pub(crate) fn complete(&self) -> Completion {
        let before = self.header.raise_done();
        Completion {
            waker: before
                .has(Flag::HAS_WAKER)
                .then(|| self.take_waker())
                .flatten(),
            has_unjoined_output: before.has(Flag::DETACHED),
        }
    }

    /// Nobody will take the outcome. True if it is there already, and so the caller's to drop.
    #[must_use]
    pub(crate) fn detach(&self) -> bool {
        let before = self.header.raise(Flag::DETACHED);
        if before.has(Flag::HAS_WAKER) {
            unwind::contain(|| drop(self.take_waker()));
        }
        before.has(Flag::DONE)
    }
}

#[inline]
fn with_stage<F, R, T>(body: &TryLock<Stage<F, R>>, act: impl FnOnce(&mut Stage<F, R>) -> T) -> T {
    act(&mut body.try_lock().expect("the stage has one user at a time"))
}

#[inline]
fn take_outcome<F, R>(body: &TryLock<Stage<F, R>>) -> Option<Result<R, Box<TaskError>>> {
    match with_stage(body, |stage| mem::replace(stage, Stage::Empty)) {
        Stage::Returned(result) => Some(Ok(result)),
        Stage::Failed(error) => Some(Err(error)),
        _ => None,
    }
}

fn drop_outcome<F, R>(body: &TryLock<Stage<F, R>>) -> bool {
    unwind::contain(|| take_outcome(body).is_some()) != Some(false)
}

impl<F, R> Stage<F, R> {
    #[inline]
    fn take_closure(&mut self) -> F {
        match mem::replace(self, Self::Empty) {
            Self::Unstarted(closure) => closure,
            _ => unreachable!("a closure leaves its cell once"),
        }
    }
}

impl<F, R> Body for TryLock<Stage<F, R>>
where
    F: FnOnce() -> R + Send,
    R: Send,
{
    fn call(&self, header: &Header) -> bool {
        with_stage(self, |stage| {
            let (outcome, panicked) = match unwind::catch(|| stage.take_closure()()) {
                Ok(result) => (Stage::Returned(result), false),
                Err(payload) => (Stage::Failed(Box::new(TaskError::panicked(payload))), true),
            };
            if header.is_detached() {
                // As a part of the task, with its permit and in its span.
                unwind::contain(|| drop(outcome));
            } else {
                // The stage is `Empty`; forgetting it spares each task a destructor call.
                mem::forget(mem::replace(stage, outcome));
            }
            panicked
        })
    }

    fn fail(&self, error: TaskError) {
        with_stage(self, |stage| {
            let dropped = unwind::catch(|| drop(stage.take_closure()));
            *stage = Stage::Failed(Box::new(
                dropped.map_or_else(TaskError::panicked, |()| error),
            ));
        });
    }

    fn drop_outcome(&self) -> bool {
        drop_outcome(self)
    }
}

impl<F, R> Joinable<R> for TryLock<Stage<F, R>>
where
    F: FnOnce() -> R + Send,
    R: Send,
{
    fn take_outcome(&self) -> Option<Result<R, Box<TaskError>>> {
        take_outcome(self)
    }
}
