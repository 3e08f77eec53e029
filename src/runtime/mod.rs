//! What ties a task to tokio: its submitter's runtime, and tokio's own error type.

pub(crate) mod join_error;
pub(crate) mod keeper;

use crate::clock::Nanos;
use crate::unwind;
use keeper::{Hiring, Host, Keeper};
use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, PoisonError};
use tokio::runtime::{Handle, Id};

/// Counts one tokio runtime's unfinished tasks, in all pools.
///
/// A link is never freed, so that a task need not count a reference to it. It passes to another
/// runtime once nothing holds its [`Tenancy`].
pub(crate) type Link = keeper::Link<Runtime>;

/// Held by the threads that last submitted to a runtime, by its keepers, and by its link for as
/// long as a task is open. It keeps nothing of the runtime alive.
type Tenancy = Arc<(Id, &'static Link)>;

#[derive(Clone)]
pub(crate) struct Runtime {
    pub(crate) handle: Handle,
    _tenancy: Tenancy,
}

#[inline]
pub(crate) fn is_same(one: Option<&Link>, other: Option<&Link>) -> bool {
    one.map(std::ptr::from_ref) == other.map(std::ptr::from_ref)
}

/// The caller's runtime has shut down.
pub(crate) struct RuntimeGone;

thread_local! {
    /// Saves a visit to the registry.
    static LAST_USED: RefCell<Option<Tenancy>> = const { RefCell::new(None) };
    /// Set while this thread hands a keeper to tokio, to whether tokio has dropped it.
    static DROPPED_IN_CALL: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Counts a new task against the caller's runtime, if there is one. The task must `close` it.
#[inline]
pub(crate) fn open_link(now: Nanos) -> Result<Option<&'static Link>, RuntimeGone> {
    let Ok(handle) = Handle::try_current() else {
        return Ok(None);
    };
    let open = |tenancy: &Tenancy| {
        let runtime = || Runtime {
            handle: handle.clone(),
            _tenancy: Arc::clone(tenancy),
        };
        tenancy.1.open(runtime, now).then_some(tenancy.1)
    };
    let id = handle.id();
    let cached =
        LAST_USED.try_with(|last| last.borrow().as_ref().filter(|it| it.0 == id).map(open));
    let link = cached
        .ok()
        .flatten()
        .unwrap_or_else(|| open(&find_tenancy(id)));
    link.map(Some).ok_or(RuntimeGone)
}

#[cold]
fn find_tenancy(id: Id) -> Tenancy {
    static REGISTRY: Mutex<Vec<Tenancy>> = Mutex::new(Vec::new());
    let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
    let tenancy = claim_link(&mut registry, id);
    drop(registry);
    // Borrowed if a hook of the runtime submits a task while a keeper is being hired.
    let _ = LAST_USED.try_with(|last| {
        last.try_borrow_mut()
            .map(|mut last| last.replace(Arc::clone(&tenancy)))
    });
    tenancy
}

fn claim_link(registry: &mut Vec<Tenancy>, id: Id) -> Tenancy {
    if let Some(own) = registry.iter().find(|tenancy| tenancy.0 == id) {
        return Arc::clone(own);
    }
    let vacant = registry
        .iter_mut()
        .position(|tenancy| Arc::get_mut(tenancy).is_some());
    let link: &Link = vacant.map_or_else(
        || &*Box::leak(Box::default()),
        |at| registry.swap_remove(at).1,
    );
    link.forget_failures();
    let tenancy = Arc::new((id, link));
    registry.push(Arc::clone(&tenancy));
    tenancy
}

/// The blocking job that carries a keeper. At shutdown tokio may drop it instead of running it.
struct KeeperJob(Option<Keeper<Runtime>>);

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

impl Host for Runtime {
    fn hire(&self, keeper: Keeper<Self>) -> Hiring {
        let job = KeeperJob(Some(keeper));
        let outer = DROPPED_IN_CALL.replace(Some(false));
        // tokio panics when the OS refuses its first blocking thread.
        let spawned = unwind::contain(|| drop(self.handle.spawn_blocking(move || job.run())));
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

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_link_passes_to_another_runtime_only_once_nothing_holds_it() {
        let runtimes = [(); 3].map(|()| {
            tokio::runtime::Builder::new_current_thread()
                .build()
                .unwrap()
        });
        let [first, second, third] = runtimes.each_ref().map(|runtime| runtime.handle().id());
        let mut registry = Vec::new();
        let held = claim_link(&mut registry, first);
        assert!(Arc::ptr_eq(&held, &claim_link(&mut registry, first)));
        let let_go = claim_link(&mut registry, second).1;
        assert!(!std::ptr::eq(held.1, let_go));
        assert!(std::ptr::eq(claim_link(&mut registry, third).1, let_go));
        assert_eq!(registry.len(), 2);
    }
}
