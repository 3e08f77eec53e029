//! The task that this thread is running.

use super::{Flag, Header, TaskId, TaskRef, wake};
use crate::sys::sync::local;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Acquire};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Instant;

/// Raised by `shutdown_now`, for whatever a worker is running.
pub(crate) type Halt = Arc<AtomicBool>;

local! {
    /// A worker moves its task in and out, which spares each task two atomic operations.
    static ON_WORKER: RefCell<Option<TaskRef>> = RefCell::new(None);
}
local! {
    /// A task that runs inside another, or on a thread that is no worker.
    static INNER: RefCell<Option<TaskRef>> = RefCell::new(None);
}
local! {
    static HALT: RefCell<Option<Halt>> = RefCell::new(None);
}

/// Tells a running closure whether it has been asked to stop: by `abort`, by the drop of an
/// `abort_on_drop` handle, by its `cancel_after` or `run_within` time, or by `shutdown_now`.
///
/// Nothing interrupts a closure, and whatever it returns still reaches its caller. Outside a task
/// this is always false.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), spawn_bounded::JoinError> {
/// use spawn_bounded::{Pool, is_cancelled};
/// use std::time::Duration;
///
/// let search = Pool::global().task().cancel_after(Duration::from_millis(500));
/// let guesses = search.spawn_bounded(|| (0u64..).take_while(|_| !is_cancelled()).count());
/// println!("tried {} in half a second", guesses.await?);
/// # Ok(()) }
/// ```
pub fn is_cancelled() -> bool {
    let is_halted = || {
        let raised = HALT.try_with(|halt| Some(halt.borrow().as_ref()?.load(Acquire)));
        matches!(raised, Ok(Some(true)))
    };
    let check = |slot: &RefCell<Option<TaskRef>>| {
        Some(slot.borrow().as_ref()?.header.is_cancelled() || is_halted())
    };
    let inner = INNER.try_with(check).ok().flatten();
    inner.or_else(|| ON_WORKER.try_with(check).ok()?) == Some(true)
}

fn running_task() -> Option<TaskRef> {
    let get = |slot: &RefCell<Option<TaskRef>>| slot.borrow().clone();
    let inner = INNER.try_with(get).ok().flatten();
    inner.or_else(|| ON_WORKER.try_with(get).ok()?)
}

/// When the running task's `cancel_after` time comes, if it has one.
pub(crate) fn cancel_deadline() -> Option<Instant> {
    let at = running_task()?.header.cancel_at()?;
    // Our clock is read first, so that the deadline is never early.
    let time_left = at.duration_since(crate::sys::time::Instant::now());
    Instant::now().checked_add(time_left)
}

type CancelWakers = BTreeMap<TaskId, (Waker, Option<Halt>)>;

/// The wakers of [`wake_on_cancel`]. They are kept apart, so that a plain task has no room for one.
fn cancel_wakers() -> MutexGuard<'static, CancelWakers> {
    static WAKERS: Mutex<CancelWakers> = Mutex::new(BTreeMap::new());
    WAKERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `waker` woken, with no pool lock held, when the running task is aborted or its pool halts,
/// and at once if the task is cancelled already. Nothing else wakes it. A task has one such waker.
pub(crate) fn wake_on_cancel(waker: &Waker) {
    let Some(task) = running_task() else {
        return;
    };
    let entry = (waker.clone(), HALT.with(|halt| halt.borrow().clone()));
    let _replaced = cancel_wakers().insert(task.header.id, entry);
    task.header.raise(Flag::HAS_CANCEL_WAKER);
    if is_cancelled() {
        wake(take_cancel_waker(&task.header));
    }
}

/// For whoever has cancelled `task`, and for its end.
#[inline]
pub(crate) fn take_cancel_waker(task: &Header) -> Option<Waker> {
    // The models leave no such waker, and each look would multiply their schedules.
    if cfg!(spawn_bounded_loom) || !task.has(Flag::HAS_CANCEL_WAKER) {
        return None;
    }
    Some(cancel_wakers().remove(&task.id)?.0)
}

/// For whoever has halted a pool.
pub(crate) fn wake_halted() {
    let is_raised = |halt: &Option<Halt>| halt.as_ref().is_some_and(|halt| halt.load(Acquire));
    let halted = |(waker, halt): &(Waker, _)| is_raised(halt).then(|| waker.clone());
    let wakers: Vec<_> = cancel_wakers().values().map(halted).collect();
    wakers.into_iter().for_each(wake);
}

/// Has `halt` speak for the tasks that this thread runs during `body`.
pub(crate) fn with_halt<T>(halt: Option<Halt>, body: impl FnOnce() -> T) -> T {
    let outer = HALT.try_with(|slot| slot.replace(halt));
    let result = body();
    if let Ok(outer) = outer {
        HALT.with(|slot| slot.replace(outer));
    }
    result
}

/// Where a worker keeps the task that it runs.
pub(crate) struct WorkerSlot<'a>(&'a RefCell<Option<TaskRef>>);

impl WorkerSlot<'_> {
    /// Finds this thread's slot once, for a run of tasks.
    pub(crate) fn with<T>(body: impl FnOnce(&WorkerSlot<'_>) -> T) -> T {
        ON_WORKER.with(|slot| body(&WorkerSlot(slot)))
    }

    /// Makes `task` the current one while `body`, which must not unwind, runs. Gives it back after.
    #[inline(always)]
    pub(crate) fn run<T>(&self, task: TaskRef, body: impl FnOnce(&TaskRef) -> T) -> (TaskRef, T) {
        // Taken if a spawn handler runs another pool's worker inside one of our tasks.
        let Ok(mut own) = self.0.try_borrow_mut() else {
            let result = run_inner(&task, || body(&task));
            return (task, result);
        };
        *own = Some(task);
        drop(own);
        let result = body(self.0.borrow().as_ref().expect("it was just filled"));
        (self.0.take().expect("nothing else empties it"), result)
    }
}

/// For a task that belongs to no pool any more.
pub(crate) fn run_by_hand<T>(task: &TaskRef, body: impl FnOnce() -> T) -> T {
    with_halt(None, || run_inner(task, body))
}

#[cold]
fn run_inner<T>(task: &TaskRef, body: impl FnOnce() -> T) -> T {
    let outer = INNER.try_with(|slot| slot.replace(Some(task.clone())));
    let result = body();
    if let Ok(outer) = outer {
        INNER.with(|slot| slot.replace(outer));
    }
    result
}
