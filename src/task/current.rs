//! The task that this thread is running.

use super::TaskRef;
use crate::sync::local;
use std::cell::RefCell;

local! {
    static CURRENT: RefCell<Option<TaskRef>> = RefCell::new(None);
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
/// println!("tried {}", guesses.await?);
/// # Ok(()) }
/// ```
pub fn is_cancelled() -> bool {
    let cancelled = |task: &TaskRef| task.header().is_cancelled();
    let checked = CURRENT.try_with(|current| current.borrow().as_ref().is_some_and(cancelled));
    checked.unwrap_or(false)
}

/// Makes `task` the current one while `body`, which must not unwind, runs.
#[inline]
pub(crate) fn run_as<T>(task: &TaskRef, body: impl FnOnce() -> T) -> T {
    let outer = CURRENT.try_with(|current| current.replace(Some(task.clone())));
    let result = body();
    if let Ok(outer) = outer {
        CURRENT.with(|current| current.replace(outer));
    }
    result
}
