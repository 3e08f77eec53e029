//! The task that this thread is running.

use super::TaskRef;
use crate::sync::local;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire};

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
/// `abort_on_drop` handle, by its `cancel_after` time, or by `shutdown_now`.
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

/// Has `halt` speak for the tasks that this thread runs during `body`.
pub(crate) fn with_halt<T>(halt: Option<Halt>, body: impl FnOnce() -> T) -> T {
    let outer = HALT.try_with(|slot| slot.replace(halt));
    let result = body();
    if let Ok(outer) = outer {
        HALT.with(|slot| slot.replace(outer));
    }
    result
}

/// Makes `task` the current one while `body`, which must not unwind, runs. Gives it back after.
#[inline]
pub(crate) fn run_on_worker<T>(task: TaskRef, body: impl FnOnce(&TaskRef) -> T) -> (TaskRef, T) {
    ON_WORKER.with(|slot| {
        // Taken if a spawn handler runs another pool's worker inside one of our tasks.
        let Ok(mut own) = slot.try_borrow_mut() else {
            let result = run_inner(&task, || body(&task));
            return (task, result);
        };
        *own = Some(task);
        drop(own);
        let result = slot.borrow().as_ref().map(body);
        slot.take()
            .zip(result)
            .expect("nothing else empties the slot")
    })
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
