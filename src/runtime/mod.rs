//! What ties a task to tokio: its submitter's runtime, and tokio's own error type.

pub(crate) mod join_error;
pub(crate) mod keeper;

use crate::clock::Nanos;
use crate::unwind;
use keeper::{Hiring, Host, Keeper};
use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use tokio::runtime::{Handle, Id};

/// Counts one tokio runtime's unfinished tasks, in all pools.
pub(crate) type Link = keeper::Link<Handle>;

#[inline]
pub(crate) fn is_same(one: &Option<Arc<Link>>, other: &Option<Arc<Link>>) -> bool {
    one.as_ref().map(Arc::as_ptr) == other.as_ref().map(Arc::as_ptr)
}

/// The caller's runtime has shut down.
pub(crate) struct RuntimeGone;

thread_local! {
    /// Saves a visit to the registry. An unused link holds nothing of its runtime.
    static LAST_LINK: RefCell<Option<(Id, Arc<Link>)>> = const { RefCell::new(None) };
    /// Set while this thread hands a keeper to tokio, to whether tokio has dropped it.
    static DROPPED_IN_CALL: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Counts a new task against the caller's runtime, if there is one. The task must `close` it.
#[inline]
pub(crate) fn open_link(now: Nanos) -> Result<Option<Arc<Link>>, RuntimeGone> {
    let Ok(runtime) = Handle::try_current() else {
        return Ok(None);
    };
    let id = runtime.id();
    let cached = LAST_LINK.try_with(|last| match &*last.borrow() {
        Some((last_id, link)) if *last_id == id => Some(Arc::clone(link)),
        _ => None,
    });
    let link = cached.ok().flatten().unwrap_or_else(|| find_link(id));
    match link.open(&runtime, now) {
        true => Ok(Some(link)),
        false => Err(RuntimeGone),
    }
}

#[cold]
fn find_link(id: Id) -> Arc<Link> {
    static REGISTRY: Mutex<Vec<(Id, Weak<Link>)>> = Mutex::new(Vec::new());
    let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
    registry.retain(|(_, link)| link.strong_count() > 0);
    let mut matching = registry.iter().filter(|(known, _)| *known == id);
    let link = matching.find_map(|(_, link)| link.upgrade());
    let link = link.unwrap_or_else(|| {
        let link = Arc::new(Link::default());
        registry.push((id, Arc::downgrade(&link)));
        link
    });
    drop(registry);
    let _ = LAST_LINK.try_with(|last| last.replace(Some((id, Arc::clone(&link)))));
    link
}

/// The blocking job that carries a keeper. At shutdown tokio may drop it instead of running it.
struct KeeperJob(Option<Keeper<Handle>>);

impl KeeperJob {
    fn run(mut self) {
        if let Some(keeper) = self.0.take() {
            keeper.serve();
        }
    }
}

impl Drop for KeeperJob {
    fn drop(&mut self) {
        let Some(keeper) = self.0.take() else { return };
        match DROPPED_IN_CALL.get() {
            // Waiting here would block the submitter, on its own task.
            Some(_) => DROPPED_IN_CALL.set(Some(true)),
            None => keeper.hold_shutdown(),
        }
    }
}

impl Host for Handle {
    fn hire(&self, keeper: Keeper<Self>) -> Hiring {
        let job = KeeperJob(Some(keeper));
        let outer = DROPPED_IN_CALL.replace(Some(false));
        // tokio panics when the OS refuses its first blocking thread.
        let spawned = unwind::contain(|| drop(self.spawn_blocking(move || job.run())));
        match (spawned, DROPPED_IN_CALL.replace(outer)) {
            (None, _) => Hiring::NoThread,
            (_, Some(true)) => Hiring::ShutDown,
            _ => Hiring::Accepted,
        }
    }

    fn clock_is_paused(&self) -> bool {
        let (before, real) = (tokio::time::Instant::now(), std::time::Instant::now());
        while std::time::Instant::now() == real {}
        tokio::time::Instant::now() == before
    }

    fn caller_is_its_task(&self) -> bool {
        tokio::task::try_id().is_some()
    }
}
