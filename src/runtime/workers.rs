//! Ends workers with the runtimes that they have served, as tokio ends its own threads.
//!
//! That is what flushes a thread-local buffer before `main` returns, and what gives the next test
//! threads whose output is captured for it.

use crate::sys::priority;
use crate::sys::sync::local;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tokio::runtime::Handle;

/// How long a spawn handler's thread is given to end once its worker has. It may have other work.
const BORROWED_THREAD_WAIT: Duration = Duration::from_millis(250);

/// When a worker is to exit. A running task is always finished first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Retirement {
    /// As soon as no task waits for it. Its priority is too low for it to be kept.
    WhenIdle,
    /// Before it takes another task. The pool replaces it if need be.
    Now,
}

/// A worker's pool, as far as this module needs one.
pub(crate) trait Retire: Send + Sync {
    /// Tells the worker to exit, without waiting. It may have exited already.
    fn retire(&self, when: Retirement);
}

/// What other threads know of a worker's thread.
pub(crate) struct WorkerHandle {
    pool: Box<dyn Retire>,
    status: Mutex<Status>,
    changed: Condvar,
}

#[derive(Default)]
struct Status {
    phase: Phase,
    /// The set that it joined last, which spares it a visit there for each run of tasks.
    latest_set: Weak<WorkerSet>,
    has_low_priority: bool,
    is_awaited: bool,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// It has run no task, so it has nothing to flush.
    #[default]
    Unused,
    /// It runs tasks of the runtime that owns `latest_set`.
    Serving,
    ServingNoRuntime,
    Resting,
    /// `Worker::run` returned at this time, on a spawn handler's thread.
    Returned(Instant),
    /// Its thread-local destructors have run.
    Exited,
}

local! {
    static CURRENT: RefCell<Option<Arc<WorkerHandle>>> = RefCell::new(None);
}
local! {
    /// This has no destructor, so it still answers during those of other thread-locals.
    static HAS_BEEN_WORKER: Cell<bool> = Cell::new(false);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl WorkerHandle {
    pub(crate) fn new(pool: impl Retire + 'static) -> Arc<Self> {
        Arc::new(Self {
            pool: Box::new(pool),
            status: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Makes this the calling thread's worker while `work` runs.
    pub(crate) fn bind(self: &Arc<Self>, work: impl FnOnce()) {
        HAS_BEEN_WORKER.with(|flag| flag.set(true));
        let outer = CURRENT.with(|current| current.replace(Some(Arc::clone(self))));
        work();
        CURRENT.with(|current| current.replace(outer));
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok()?
    }

    pub(super) fn is_on_worker_thread() -> bool {
        HAS_BEEN_WORKER.with(Cell::get)
    }

    /// Keeps the thread to be joined, which also covers the destructors of C libraries.
    pub(crate) fn set_thread(&self, thread: JoinHandle<()>) {
        let mut status = lock(&self.status);
        if status.phase != Phase::Exited {
            status.thread = Some(thread);
        }
    }

    /// The worker has inherited a low priority and may not raise it.
    pub(crate) fn note_low_priority(&self) {
        lock(&self.status).has_low_priority = true;
        self.pool.retire(Retirement::WhenIdle);
    }

    pub(crate) fn note_return(&self) {
        self.enter_phase(lock(&self.status), Phase::Returned(Instant::now()));
    }

    pub(crate) fn note_exit(&self) {
        let mut status = lock(&self.status);
        if !status.is_awaited {
            // An unjoined thread would keep its stack.
            status.thread = None;
        }
        self.enter_phase(status, Phase::Exited);
    }

    pub(super) fn latest_set(&self) -> Option<Arc<WorkerSet>> {
        lock(&self.status).latest_set.upgrade()
    }

    pub(super) fn begin_serving(self: &Arc<Self>, runtime: Option<(&Handle, &Arc<WorkerSet>)>) {
        let mut status = lock(&self.status);
        let Some((handle, set)) = runtime else {
            return self.enter_phase(status, Phase::ServingNoRuntime);
        };
        let is_new = status.phase == Phase::Unused || !status.joined_last(set);
        let has_low_priority = status.has_low_priority;
        if is_new {
            status.latest_set = Arc::downgrade(set);
        }
        self.enter_phase(status, Phase::Serving);
        if is_new {
            lock(&set.members).insert(self);
        }
        if is_new && has_low_priority {
            // The runtime's own threads are the likeliest to have a priority worth inheriting.
            let worker = Arc::clone(self);
            handle.spawn(async move {
                if priority::ensure_spawner() {
                    worker.pool.retire(Retirement::Now);
                }
            });
        }
    }

    pub(super) fn end_serving(&self) {
        self.enter_phase(lock(&self.status), Phase::Resting);
    }

    fn enter_phase(&self, mut status: MutexGuard<'_, Status>, phase: Phase) {
        status.phase = phase;
        if status.is_awaited {
            self.changed.notify_all();
        }
    }

    /// Waits until the thread has ended, unless it runs a task that is not from the runtime of `set`.
    /// False if `deadline` came first.
    fn wait_for_exit(&self, set: &WorkerSet, deadline: Instant) -> bool {
        let mut status = lock(&self.status);
        status.is_awaited = true;
        while status.phase != Phase::Exited {
            let until = match status.phase {
                Phase::Unused | Phase::ServingNoRuntime => return true,
                Phase::Serving if !status.joined_last(set) => return true,
                Phase::Returned(at) => deadline.min(at + BORROWED_THREAD_WAIT),
                _ => deadline,
            };
            let Some(span) = until.checked_duration_since(Instant::now()) else {
                return until < deadline;
            };
            let woken = self.changed.wait_timeout(status, span);
            status = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        let thread = status.thread.take();
        drop(status);
        // A worker does not unwind, and the panic hook would have reported it.
        let _ = thread.map(JoinHandle::join);
        true
    }
}

impl Status {
    fn joined_last(&self, set: &WorkerSet) -> bool {
        std::ptr::eq(self.latest_set.as_ptr(), set)
    }
}

/// The workers, of any pool, that have served one runtime or were created for it.
#[derive(Default)]
pub(super) struct WorkerSet {
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    by_address: HashMap<usize, Arc<WorkerHandle>>,
    is_retired: bool,
    never_waits: bool,
}

impl Members {
    fn insert(&mut self, worker: &Arc<WorkerHandle>) {
        let members = &mut self.by_address;
        if members.len() == members.capacity() {
            members.retain(|_, member| lock(&member.status).phase != Phase::Exited);
        }
        members.insert(Arc::as_ptr(worker).addr(), Arc::clone(worker));
    }
}

impl WorkerSet {
    /// Adds a worker that has yet to start, unless it replaces one of this set's own.
    pub(super) fn adopt(self: &Arc<Self>, worker: &Arc<WorkerHandle>) {
        let mut members = lock(&self.members);
        if !members.is_retired {
            members.insert(worker);
            lock(&worker.status).latest_set = Arc::downgrade(self);
        }
    }

    pub(super) fn never_wait(&self) {
        lock(&self.members).never_waits = true;
    }

    /// Tells every member to exit, and waits at most `limit` for them to.
    pub(super) fn retire(&self, limit: Duration) {
        let mut members = lock(&self.members);
        members.is_retired = true;
        let workers = std::mem::take(&mut members.by_address);
        let should_wait = !(members.never_waits || limit.is_zero());
        drop(members);

        for worker in workers.values() {
            worker.pool.retire(Retirement::Now);
        }
        if should_wait {
            let deadline = Instant::now() + limit;
            let is_late = |worker: &&Arc<WorkerHandle>| !worker.wait_for_exit(self, deadline);
            let late = workers.values().filter(is_late).count();
            if late > 0 {
                crate::sys::unwind::contain(|| {
                    tracing::warn!(
                        target: "spawn_bounded",
                        workers = late,
                        ?limit,
                        "a runtime's drop stopped waiting for stop hooks and thread-local destructors"
                    );
                });
            }
        }
    }
}
