//! Getting a thread for a seat, and giving the seat up when the thread ends or never comes.

use super::Engine;
use crate::error::TaskError;
use crate::sched::SeatId;
use crate::unwind::catch;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{fmt, io, thread};

/// A worker that needs a thread, as given to a [`spawn_handler`](crate::Builder::spawn_handler).
///
/// Dropping it instead of running it counts as a refused thread.
#[must_use = "a worker does nothing until a thread calls `run`"]
pub struct Worker {
    launch: Arc<Launch>,
    name: String,
}

/// Shared by the launcher and the worker. Whichever lets go last knows how the launch went.
struct Launch {
    engine: Arc<Engine>,
    seat: SeatId,
    has_run: AtomicBool,
    error: OnceLock<io::Error>,
}

impl Drop for Launch {
    fn drop(&mut self) {
        if !*self.has_run.get_mut() {
            let unexplained = || io::Error::other("the spawn handler dropped the worker unrun");
            let error = self.error.take().unwrap_or_else(unexplained);
            self.engine
                .change(|scheduler, now| scheduler.launch_failed(self.seat, error, now));
        }
    }
}

/// Frees the seat when dropped.
struct Tenancy(Arc<Engine>, SeatId);

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.change(|scheduler, _| scheduler.vacate(self.1));
    }
}

impl Worker {
    /// The name that the pool would give the thread: its own name and a number.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The pool's [`stack_size`](crate::Builder::stack_size), if one was set.
    pub fn stack_size(&self) -> Option<usize> {
        self.launch.engine.setup.stack_size
    }

    /// Serves the pool on the calling thread, and returns when the pool retires this worker.
    pub fn run(self) {
        drop(self.serve());
    }

    fn serve(self) -> Tenancy {
        self.launch.has_run.store(true, Relaxed);
        let tenancy = Tenancy(Arc::clone(&self.launch.engine), self.launch.seat);
        drop(self);
        tenancy.0.work(tenancy.1);
        tenancy
    }

    fn spawn_on_new_thread(self) -> io::Result<()> {
        thread_local!(static TENANCY: Cell<Option<Tenancy>> = const { Cell::new(None) });

        let mut builder = thread::Builder::new().name(self.name.clone());
        if let Some(size) = self.stack_size() {
            builder = builder.stack_size(size);
        }
        // The first thread-local to be touched is destroyed last, so the pool does not count as
        // terminated before the destructors of the tasks' thread-locals have run.
        let spawned = builder.spawn(move || TENANCY.with(|slot| slot.set(Some(self.serve()))));
        spawned.map(drop)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("name", &self.name).finish()
    }
}

impl Engine {
    pub(super) fn launch(self: &Arc<Self>, seat: SeatId) {
        let launch = Arc::new(Launch {
            engine: Arc::clone(self),
            seat,
            has_run: AtomicBool::new(false),
            error: OnceLock::new(),
        });
        let number = self.setup.launches.fetch_add(1, Relaxed);
        let worker = Worker {
            launch: Arc::clone(&launch),
            name: format!("{}-{number}", self.setup.name),
        };
        let spawned = catch(|| match &self.setup.hooks.spawn_handler {
            Some(handler) => handler(worker),
            None => worker.spawn_on_new_thread(),
        });
        let error = match spawned {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error,
            Err(payload) => io::Error::other(TaskError::panicked(payload)),
        };
        let _ = launch.error.set(error);
    }
}
