//! Tasks that `shutdown_now` took out of the queue.

use crate::engine::{Hooks, complete_unrun, execute, fail};
use crate::error::TaskError;
use crate::observe::Ending;
use crate::sys::time::Instant;
use crate::sys::unwind::contain;
use crate::task::{Flag, TaskId, TaskRef, current};
use std::fmt;
use std::panic::Location;
use tokio::runtime::Handle;

/// A task that had not started, from [`Pool::shutdown_now`](crate::Pool::shutdown_now).
///
/// Its handle resolves when it is run, or as [`ShutDown`](TaskError::ShutDown) when it is dropped.
/// Either way the pool has counted it as cancelled, and its runtime's drop does not wait for it.
pub struct UnstartedTask {
    task: TaskRef,
    runtime: Option<Handle>,
    should_run: bool,
}

impl UnstartedTask {
    pub(super) fn new(task: TaskRef, hooks: &Hooks) -> Self {
        hooks.report_unrun(&task.header, Ending::ShutDown);
        let runtime = task.header.tracker.and_then(|tracker| tracker.handle());
        task.header.close_tracker();
        Self {
            task,
            runtime,
            should_run: false,
        }
    }

    /// The id that its handle shows.
    pub fn id(&self) -> TaskId {
        self.task.header.id
    }

    /// The name from [`TaskBuilder::name`](crate::TaskBuilder::name).
    pub fn name(&self) -> Option<&str> {
        self.task.header.name()
    }

    /// The call that submitted it.
    pub fn location(&self) -> &'static Location<'static> {
        self.task.header.site.location
    }

    /// Runs the closure on this thread, in its submitter's runtime context and span, and without
    /// the pool's hooks. The result or the panic goes to its handle. A task that has been aborted
    /// or has expired in the meantime resolves as such instead.
    pub fn run(mut self) {
        self.should_run = true;
    }
}

impl Drop for UnstartedTask {
    fn drop(&mut self) {
        let _context = self
            .runtime
            .as_ref()
            .and_then(|runtime| contain(|| runtime.enter()));
        let (task, header, now) = (&self.task, &self.task.header, Instant::now());
        if !self.should_run {
            fail(task, TaskError::ShutDown);
        } else if header.has(Flag::CANCELLED) {
            fail(task, TaskError::Aborted);
        } else if now >= header.start_by() {
            fail(task, TaskError::Expired);
        } else {
            current::run_by_hand(task, || execute(task, &Hooks::default(), now, now, None));
        }
        complete_unrun(task);
    }
}

impl fmt::Debug for UnstartedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnstartedTask")
            .field("id", &self.id())
            .field("name", &self.name())
            .field("location", self.location())
            .finish()
    }
}
