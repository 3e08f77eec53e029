//! Getting a thread for a worker, and telling the scheduler when it ends or never comes.

use super::Engine;
use crate::error::TaskError;
use crate::runtime::{self, Retire, Retirement, WorkerHandle, undocumented};
use crate::sched::{WorkerId, is_final_refusal};
use crate::sys::unwind::{catch, contain};
use crate::sys::{affinity, priority};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::{fmt, io, thread};

/// A closure may count on a large stack that its runtime was given, and tokio does not tell the size.
/// Where address space is plenty, the untouched part costs nothing. `RUST_MIN_STACK` can raise it.
static DEFAULT_STACK_SIZE: LazyLock<Option<usize>> = LazyLock::new(|| {
    let asked = std::env::var("RUST_MIN_STACK").ok();
    let asked: usize = asked.and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
    cfg!(target_pointer_width = "64").then_some(asked.max(8 << 20))
});

/// A worker that needs a thread, as given to a [`spawn_handler`](crate::Builder::spawn_handler).
///
/// Dropping it instead of running it counts as a refused thread.
#[must_use = "a worker does nothing until a thread calls `run`"]
pub struct Worker {
    launch: Arc<Launch>,
    name: String,
}

/// A worker as a member of its pool: its id there, and its handle.
#[derive(Clone)]
struct Member {
    engine: Arc<Engine>,
    id: WorkerId,
    /// Raised before the scheduler may give `id` to another worker.
    is_removed: Arc<AtomicBool>,
    handle: Arc<WorkerHandle>,
}

/// The way by which a runtime retires a worker. It does not keep the pool alive.
struct Remote {
    engine: Weak<Engine>,
    id: WorkerId,
    is_removed: Arc<AtomicBool>,
}

impl Retire for Remote {
    fn retire(&self, when: Retirement) {
        let is_present = || !self.is_removed.load(Relaxed);
        if let Some(engine) = self.engine.upgrade().filter(|_| is_present()) {
            // The scheduler's lock orders this second look with the removal.
            engine.change(|scheduler, _| is_present().then(|| scheduler.retire(self.id, when)));
        }
    }
}

impl Member {
    fn new(engine: &Arc<Engine>, id: WorkerId) -> Self {
        let is_removed = Arc::<AtomicBool>::default();
        let handle = WorkerHandle::new(Remote {
            engine: Arc::downgrade(engine),
            id,
            is_removed: Arc::clone(&is_removed),
        });
        Self {
            engine: Arc::clone(engine),
            id,
            is_removed,
            handle,
        }
    }

    fn work(self) {
        let work = move || self.handle.bind(|| self.engine.work(self.id));
        match cfg!(spawn_bounded_loom) {
            true => work(),
            false => undocumented::with_task_id(work),
        }
    }

    fn remove(&self) {
        self.is_removed.store(true, Relaxed);
        self.engine
            .change(|scheduler, _| scheduler.note_thread_ended(self.id));
    }
}

/// Shared by the launcher and the worker. Whichever lets go last knows how the launch went.
struct Launch {
    member: Member,
    has_run: AtomicBool,
    error: OnceLock<io::Error>,
}

impl Drop for Launch {
    fn drop(&mut self) {
        if !*self.has_run.get_mut() {
            let unexplained = || io::Error::other("the spawn handler dropped the worker unrun");
            let (error, member) = (self.error.take().unwrap_or_else(unexplained), &self.member);
            member.is_removed.store(true, Relaxed);
            member.handle.note_exit();
            member
                .engine
                .change(|scheduler, now| scheduler.note_spawn_failed(member.id, error, now));
        }
    }
}

/// Calls `act` once the thread-locals that this thread first uses from now on have been destroyed,
/// since they go in reverse order. A later call on the same thread brings that forward.
fn at_thread_exit(act: impl FnOnce() + 'static) {
    struct AtExit(Option<Box<dyn FnOnce()>>);

    impl Drop for AtExit {
        fn drop(&mut self) {
            if let Some(act) = self.0.take() {
                act();
            }
        }
    }

    thread_local!(static AT_EXIT: Cell<AtExit> = const { Cell::new(AtExit(None)) });
    AT_EXIT.with(|slot| slot.set(AtExit(Some(Box::new(act)))));
}

impl Worker {
    /// The name that the pool would give the thread: its own name and a number.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The pool's [`stack_size`](crate::Builder::stack_size), if one was set.
    pub fn stack_size(&self) -> Option<usize> {
        self.launch.member.engine.setup.stack_size
    }

    /// Serves the pool on the calling thread, and returns when the pool retires this worker.
    pub fn run(self) {
        let member = self.accept();
        // A worker that runs inside another's task leaves the thread's end to that one.
        let is_outermost = !cfg!(spawn_bounded_loom) && WorkerHandle::current().is_none();
        if is_outermost {
            let handle = Arc::clone(&member.handle);
            at_thread_exit(move || handle.note_exit());
        }
        member.clone().work();
        member.remove();
        match is_outermost {
            true => member.handle.note_return(),
            false => member.handle.note_exit(),
        }
    }

    fn accept(self) -> Member {
        self.launch.has_run.store(true, Relaxed);
        self.launch.member.clone()
    }

    fn run_on_own_thread(self) {
        let member = self.accept();
        let ended = member.clone();
        // The pool does not count as terminated before the tasks' thread-locals have been destroyed.
        at_thread_exit(move || {
            ended.remove();
            ended.handle.note_exit();
        });
        affinity::reset();
        if !member.engine.setup.low_os_priority && !priority::restore() {
            member.handle.note_low_priority();
        }
        member.work();
    }

    fn spawn_thread(self) -> io::Result<()> {
        let mut builder = thread::Builder::new().name(self.name.clone());
        if let Some(size) = self.stack_size().or(*DEFAULT_STACK_SIZE) {
            builder = builder.stack_size(size);
        }
        let handle = Arc::clone(&self.launch.member.handle);
        handle.set_thread(builder.spawn(move || self.run_on_own_thread())?);
        Ok(())
    }

    /// Hands the worker to `spawn`, and notes why if that fails.
    fn start_with(self, spawn: impl FnOnce(Self) -> io::Result<()>) {
        let launch = Arc::clone(&self.launch);
        let error = match catch(|| spawn(self)) {
            Ok(Ok(())) => return,
            // The scheduler may show the error under its lock, where a user's `Display` must not run.
            Ok(Err(error)) if error.get_ref().is_some() && is_final_refusal(&error) => {
                io::Error::new(
                    error.kind(),
                    contain(|| error.to_string()).unwrap_or_default(),
                )
            }
            Ok(Err(error)) => error,
            Err(payload) => io::Error::other(TaskError::panicked(payload)),
        };
        let _ = launch.error.set(error);
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("name", &self.name).finish()
    }
}

impl Engine {
    pub(super) fn launch(self: &Arc<Self>, id: WorkerId) {
        let member = Member::new(self, id);
        runtime::adopt_worker(&member.handle);
        let number = self.setup.launches.fetch_add(1, Relaxed);
        let worker = Worker {
            launch: Arc::new(Launch {
                member,
                has_run: AtomicBool::new(false),
                error: OnceLock::new(),
            }),
            name: format!("{}-{number}", self.setup.name),
        };
        match &self.setup.hooks.spawn_handler {
            Some(handler) => worker.start_with(handler),
            None => priority::at_normal_priority(|| worker.start_with(Worker::spawn_thread)),
        }
    }
}
