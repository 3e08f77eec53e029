//! Keeps the number of a pool's states within its `max_threads`.
//!
//! A pool can have more threads than that: one that is retiring, one above a limit that was just
//! lowered, and one that runs the child of a nested wait. So a thread takes a [`Lease`] before it
//! builds a state. When none is free, it waits in turn, and a worker that ends a task gives up its
//! state if the retiring ones are too few. The child of a nested wait fails instead, since the
//! states may all belong to tasks that wait for it.

use crate::adapters::lock;
use crate::{Pool, TaskError};
use crossbeam_utils::CachePadded;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

/// How long a nested wait may leave every state unused before the tasks that need one fail. This
/// ends the waits that [`Ledger::lease`] cannot tell at once to be hopeless, such as that of a task
/// which runs on the extra thread because the awaited child has to follow it.
const STANDSTILL: Duration = Duration::from_secs(1);

/// Tells one call from every other. Unlike a task's id, it exists before the closure is built.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CallId(u64);

impl CallId {
    pub(super) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: Mutex<Accounts>,
    changed: Condvar,
    /// Mirrors `Accounts::waiting`, for the end of each task.
    has_waiters: AtomicBool,
    /// The states that a constructor or a closure is working on.
    in_use: CachePadded<AtomicUsize>,
}

#[derive(Default)]
struct Accounts {
    /// The pool's `max_threads`, as last read.
    limit: usize,
    leases: usize,
    /// Those of the leases whose state is being dropped.
    ending: usize,
    waiting: VecDeque<CallId>,
    /// The calls that a worker of this pool waits for, and that worker.
    awaited: HashMap<CallId, ThreadId>,
}

/// The right to have one state. It must be dropped after that state.
pub(super) struct Lease {
    ledger: Arc<Ledger>,
    is_ending: bool,
}

/// Says, until it is dropped, that a state is being worked on.
pub(super) struct InUse<'a>(&'a Ledger);

/// Says, until it is dropped, that a worker waits for a call.
pub(super) struct NestedWait(Arc<Ledger>, CallId);

impl Ledger {
    /// Waits for the right to build a state for `call`. `is_worker` is false for a thread that runs
    /// the task by hand, for which no worker would ever retire.
    pub(super) fn lease(
        self: &Arc<Self>,
        pool: &Pool,
        call: CallId,
        is_worker: bool,
    ) -> Result<Lease, TaskError> {
        let mut has_stood_still = false;
        let (mut accounts, is_granted) = loop {
            // Read with our lock free, since asking the pool can run user code.
            let (limit, running) = (pool.config().max_threads, pool.stats().running);
            let mut accounts = lock(&self.accounts);
            accounts.limit = limit;
            let turn = accounts.waiting.iter().take_while(|&&it| it != call);
            if accounts.leases + turn.count() < limit {
                break (accounts, true);
            }
            let is_beyond_limit = running > limit && accounts.awaited.contains_key(&call);
            let may_be_stuck = !is_worker || !accounts.awaited.is_empty();
            if is_beyond_limit || (has_stood_still && may_be_stuck && self.is_still(&accounts)) {
                break (accounts, false);
            }
            if !accounts.waiting.contains(&call) {
                accounts.waiting.push_back(call);
                self.has_waiters.store(true, Relaxed);
            }
            let was_still = self.is_still(&accounts);
            let waited = self.changed.wait_timeout(accounts, STANDSTILL);
            let (_accounts, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
            has_stood_still = was_still && timeout.timed_out();
        };
        accounts.waiting.retain(|&it| it != call);
        accounts.leases += usize::from(is_granted);
        self.has_waiters
            .store(!accounts.waiting.is_empty(), Relaxed);
        self.tell_waiters(&accounts);
        let lease = is_granted.then(|| Lease {
            ledger: Arc::clone(self),
            is_ending: false,
        });
        lease.ok_or(TaskError::WouldDeadlock)
    }

    /// No state is on its way out, and each one in use belongs to a worker in a nested wait.
    fn is_still(&self, accounts: &Accounts) -> bool {
        let parents: HashSet<_> = accounts.awaited.values().collect();
        accounts.ending == 0 && self.in_use.load(Relaxed) <= parents.len()
    }

    fn tell_waiters(&self, accounts: &Accounts) {
        if !accounts.waiting.is_empty() {
            self.changed.notify_all();
        }
    }

    #[inline]
    pub(super) fn begin_use(&self) -> InUse<'_> {
        self.in_use.fetch_add(1, Relaxed);
        InUse(self)
    }

    /// The calling thread, a worker of this pool, waits for `call`.
    pub(super) fn begin_nested_wait(self: &Arc<Self>, call: CallId) -> NestedWait {
        let mut accounts = lock(&self.accounts);
        accounts.awaited.insert(call, thread::current().id());
        if accounts.waiting.contains(&call) {
            self.changed.notify_all();
        }
        NestedWait(Arc::clone(self), call)
    }
}

impl Lease {
    /// Whether a waiting task needs this lease. If so, the caller must drop its state.
    #[inline]
    pub(super) fn end_if_wanted(&mut self) -> bool {
        if self.ledger.has_waiters.load(Relaxed) {
            let mut accounts = lock(&self.ledger.accounts);
            let wanted = accounts.leases - accounts.ending + accounts.waiting.len();
            self.is_ending = wanted > accounts.limit;
            accounts.ending += usize::from(self.is_ending);
        }
        self.is_ending
    }

    /// The state is about to be dropped.
    pub(super) fn end(&mut self) {
        if !std::mem::replace(&mut self.is_ending, true) {
            lock(&self.ledger.accounts).ending += 1;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut accounts = lock(&self.ledger.accounts);
        accounts.leases -= 1;
        accounts.ending -= usize::from(self.is_ending);
        self.ledger.tell_waiters(&accounts);
    }
}

impl Drop for InUse<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.in_use.fetch_sub(1, Relaxed);
    }
}

impl Drop for NestedWait {
    fn drop(&mut self) {
        lock(&self.0.accounts).awaited.remove(&self.1);
    }
}
