//! Finds the tracker of the caller's runtime.

use super::host::{Runtime, RuntimeTracker};
use super::undocumented;
use super::workers::{WorkerHandle, WorkerSet};
use crate::sys::fork::{PerProcess, Process};
use crate::sys::time::Instant;
use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::runtime::{Handle, Id};

/// Ties a tracker to one runtime. It is held by that runtime's sentinel and guards, and by the
/// threads that last submitted to it, and keeps nothing of the runtime alive.
pub(super) struct Registration {
    id: Id,
    process: Process,
    tracker: &'static RuntimeTracker,
    workers: Arc<WorkerSet>,
}

impl Registration {
    pub(super) fn tracker(&self) -> &'static RuntimeTracker {
        self.tracker
    }

    pub(super) fn workers(&self) -> &Arc<WorkerSet> {
        &self.workers
    }

    /// It was made before a fork, so its guard and its workers are in another process.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }
}

/// The caller's runtime has shut down.
pub(crate) struct RuntimeGone;

type Registry = Vec<Arc<Registration>>;

static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::new();

thread_local! {
    /// Saves a visit to the registry.
    static LAST_USED: RefCell<Option<Arc<Registration>>> = const { RefCell::new(None) };
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts a new task against the caller's runtime, if there is one. The task must `close` it.
#[inline]
pub(crate) fn open_task(now: Instant) -> Result<Option<&'static RuntimeTracker>, RuntimeGone> {
    let Ok(handle) = Handle::try_current() else {
        return Ok(None);
    };
    let open = |registration: &Arc<Registration>| {
        let (tracker, runtime) = (registration.tracker, || Runtime::new(&handle, registration));
        tracker.open(runtime, now).then_some(tracker)
    };
    let id = handle.id();
    let is_callers = |last: &&Arc<Registration>| last.id == id && !last.is_inherited();
    let cached = LAST_USED.try_with(|last| last.borrow().as_ref().filter(is_callers).map(open));
    let tracker = cached
        .ok()
        .flatten()
        .unwrap_or_else(|| open(&register(&handle)));
    tracker.map(Some).ok_or(RuntimeGone)
}

/// Ties a worker that the calling thread is about to create to the runtime that this thread works
/// for. Even if it never runs a task of that runtime, it has inherited a test's captured output.
pub(crate) fn adopt_worker(worker: &Arc<WorkerHandle>) {
    let workers = match WorkerHandle::current() {
        Some(creator) => creator.latest_set(),
        None => Handle::try_current().ok().and_then(|handle| {
            find(&registry(), handle.id()).map(|registration| Arc::clone(&registration.workers))
        }),
    };
    if let Some(workers) = workers {
        workers.adopt(worker);
    }
}

#[cold]
fn register(handle: &Handle) -> Arc<Registration> {
    undocumented::check_tokio();
    let id = handle.id();
    let has_it =
        |parents: &Mutex<Registry>| parents.try_lock().is_ok_and(|it| find(&it, id).is_some());
    assert!(
        !REGISTRY.inherited().any(has_it),
        "this tokio runtime ran blocking tasks before the process forked, and a fork copies none of \
         its threads: build a new runtime in the child"
    );
    let (registration, is_new) = claim(&mut registry(), id);
    // The cell is borrowed if a hook of the runtime submits a task while a guard is being spawned.
    let _ = LAST_USED.try_with(|last| {
        last.try_borrow_mut()
            .map(|mut last| last.replace(Arc::clone(&registration)))
    });
    if is_new {
        Runtime::new(handle, &registration).spawn_sentinel();
    }
    registration
}

fn find(registry: &Registry, id: Id) -> Option<&Arc<Registration>> {
    registry.iter().find(|registration| registration.id == id)
}

/// Gives the runtime's registration, and whether it is new.
fn claim(registry: &mut Registry, id: Id) -> (Arc<Registration>, bool) {
    if let Some(own) = find(registry, id) {
        return (Arc::clone(own), false);
    }
    let unused = registry
        .iter_mut()
        .position(|registration| Arc::get_mut(registration).is_some());
    let tracker: &RuntimeTracker = unused.map_or_else(
        || &*Box::leak(Box::default()),
        |at| registry.swap_remove(at).tracker,
    );
    tracker.reset();
    let registration = Arc::new(Registration {
        id,
        process: Process::current(),
        tracker,
        workers: Arc::default(),
    });
    registry.push(Arc::clone(&registration));
    (registration, true)
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_tracker_passes_to_another_runtime_only_once_nothing_holds_it() {
        let runtimes = [(); 3].map(|()| {
            tokio::runtime::Builder::new_current_thread()
                .build()
                .unwrap()
        });
        let [first, second, third] = runtimes.each_ref().map(|runtime| runtime.handle().id());
        let mut registry = Vec::new();
        let (held, is_new) = claim(&mut registry, first);
        let (again, is_new_again) = claim(&mut registry, first);
        assert!(Arc::ptr_eq(&held, &again) && is_new && !is_new_again);
        let let_go = claim(&mut registry, second).0.tracker;
        assert!(!std::ptr::eq(held.tracker, let_go));
        assert!(std::ptr::eq(claim(&mut registry, third).0.tracker, let_go));
        assert_eq!(registry.len(), 2);
    }
}
