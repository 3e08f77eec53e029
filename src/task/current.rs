//! The task that this thread is running.

use super::TaskRef;
use crate::sync::local;
use std::cell::RefCell;

local! {
    /// A worker moves its task in and out, which spares each task two atomic operations.
    static ON_WORKER: RefCell<Option<TaskRef>> = RefCell::new(None);
}
local! {
    /// A task that is run by hand, perhaps inside another.
    static BY_HAND: RefCell<Option<TaskRef>> = RefCell::new(None);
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
    let check =
        |slot: &RefCell<Option<TaskRef>>| Some(slot.borrow().as_ref()?.header().is_cancelled());
    let by_hand = BY_HAND.try_with(check).ok().flatten();
    by_hand.or_else(|| ON_WORKER.try_with(check).ok()?) == Some(true)
}

/// Makes `task` the current one while `body`, which must not unwind, runs. Gives it back after.
#[inline]
pub(crate) fn run_on_worker<T>(task: TaskRef, body: impl FnOnce(&TaskRef) -> T) -> (TaskRef, T) {
    ON_WORKER.with(|slot| {
        // Taken if a spawn handler runs another pool's worker inside one of our tasks.
        let Ok(mut own) = slot.try_borrow_mut() else {
            let result = run_by_hand(&task, || body(&task));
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

pub(crate) fn run_by_hand<T>(task: &TaskRef, body: impl FnOnce() -> T) -> T {
    let outer = BY_HAND.try_with(|slot| slot.replace(Some(task.clone())));
    let result = body();
    if let Ok(outer) = outer {
        BY_HAND.with(|slot| slot.replace(outer));
    }
    result
}
