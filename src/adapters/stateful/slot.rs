//! Where a worker keeps its state between tasks. A state never leaves the thread that built it.

use super::StateError;
use super::ledger::{CallId, Lease, Ledger, NestedWait};
use crate::Pool;
use crate::adapters::BoxError;
use crate::sys::unwind::{catch, contain};
use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

thread_local! {
    /// A slot for each pool that this thread serves. There are several only if a spawn handler runs
    /// one pool's worker inside another's task.
    static SLOTS: RefCell<Vec<Slot>> = const { RefCell::new(Vec::new()) };
}

struct Slot {
    ledger: Arc<Ledger>,
    content: Content,
}

enum Content {
    /// `None` until a task needs a state.
    Free(Option<Held>),
    /// A task has taken the state out.
    Taken,
}

struct Held {
    /// `None` only while this is dropped.
    state: Option<Box<dyn Any>>,
    lease: Lease,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.lease.end();
        contain(|| drop(self.state.take()));
    }
}

/// Stands for a pool in a handle, and keeps nothing of it alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PoolKey(usize);

impl PoolKey {
    pub(super) fn of(ledger: &Arc<Ledger>) -> Self {
        Self(Arc::as_ptr(ledger).addr())
    }
}

/// `None` if this thread is no worker of that pool. `act` must run no user code.
#[inline]
fn with_slot<T>(pool: PoolKey, act: impl FnOnce(&mut Slot) -> Option<T>) -> Option<T> {
    let find = |slots: &RefCell<Vec<Slot>>| {
        let mut slots = slots.borrow_mut();
        let slot = slots.last_mut()?;
        (PoolKey::of(&slot.ledger) == pool).then(|| act(slot))?
    };
    SLOTS.try_with(find).ok()?
}

/// For the start of a worker.
pub(super) fn open(ledger: Arc<Ledger>) {
    let content = Content::Free(None);
    SLOTS.with_borrow_mut(|slots| slots.push(Slot { ledger, content }));
}

/// For the end of a worker. Drops its state.
pub(super) fn close() {
    drop(SLOTS.with_borrow_mut(Vec::pop));
}

/// Records that this thread waits for `call`, if it is a worker of that pool.
#[inline]
pub(super) fn begin_nested_wait(pool: PoolKey, call: CallId) -> Option<NestedWait> {
    with_slot(pool, |slot| Some(slot.ledger.begin_nested_wait(call)))
}

/// A pool, and what its workers need to get their states.
pub(super) struct States<S> {
    pub(super) pool: Pool,
    pub(super) ledger: Arc<Ledger>,
    pub(super) init: Box<dyn Fn() -> Result<S, BoxError> + Send + Sync>,
}

impl<S: 'static> States<S> {
    /// Calls `f` with this thread's state, which is built first if there is none. A thread that is
    /// no worker gets a state for this call only.
    pub(super) fn with<R>(
        &self,
        call: CallId,
        f: impl FnOnce(&mut S) -> R,
    ) -> Result<R, StateError> {
        let key = PoolKey::of(&self.ledger);
        let taken = with_slot(key, |slot| {
            match std::mem::replace(&mut slot.content, Content::Taken) {
                Content::Free(held) => Some(held),
                Content::Taken => None,
            }
        });
        let (is_worker, mut held) = (taken.is_some(), taken.flatten());

        // The panic is caught first, because a destructor that panicked during it would abort.
        let outcome = catch(|| {
            let held = match &mut held {
                Some(held) => held,
                empty => empty.insert(self.build(call, is_worker)?),
            };
            let state = held.state.as_mut().and_then(|state| state.downcast_mut());
            let _in_use = self.ledger.begin_use();
            Ok(f(state.expect("a pool's slots hold its type of state")))
        });
        drop(held.take_if(|held| outcome.is_err() || !is_worker || held.lease.end_if_wanted()));
        if is_worker {
            with_slot(key, |slot| {
                slot.content = Content::Free(held);
                Some(())
            });
        }
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    #[cold]
    fn build(&self, call: CallId, is_worker: bool) -> Result<Held, StateError> {
        let lease = self.ledger.lease(&self.pool, call, is_worker)?;
        let _in_use = self.ledger.begin_use();
        let state = (self.init)().map_err(StateError::Init)?;
        Ok(Held {
            state: Some(Box::new(state)),
            lease,
        })
    }
}
