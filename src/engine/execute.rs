//! The two ends of a task: it is run, or it is discarded. Neither unwinds.

use super::Hooks;
use crate::clock::{self, Nanos};
use crate::error::TaskError;
use crate::observe::{TaskInfo, TaskReport};
use crate::sched::Ended;
use crate::task::{Shown, Task, current, outcome_of, wake};
use crate::unwind::contain;

use std::time::Duration;

/// Runs the task inside its span and between the hooks.
#[inline]
pub(crate) fn execute(task: &Task, hooks: &Hooks, admitted_at: Nanos, mut started: Nanos) -> Ended {
    let header = &task.header;
    let taken = started;
    let info = || TaskInfo {
        id: header.id,
        name: header.name(),
        location: header.location,
        admission_wait: clock::between(header.joined, admitted_at),
        queue_wait: clock::between(admitted_at, taken),
    };
    let trace = header.trace.enter(|| clock::between(header.joined, taken));
    if let Some(hook) = &hooks.before_task {
        contain(|| hook(&info()));
        started = clock::now();
    }

    let panicked = task.body.call(header);
    contain(|| drop(current::take_cancel_waker(header)));
    let mut now = clock::now();
    let ran = now.saturating_sub(started);

    if let Some(hook) = &hooks.after_task {
        let run_time = Duration::from_nanos(ran);
        contain(|| {
            hook(&TaskReport {
                task: info(),
                run_time,
                panicked,
            })
        });
        now = clock::now();
    }
    if let Some(trace) = trace {
        let outcome = if panicked { "panicked" } else { "completed" };
        trace.exit(Duration::from_nanos(ran), outcome);
    }
    Ended {
        panicked,
        ran,
        at: now,
        was_left: header.is_left(),
    }
}

/// Drops the closure, in its runtime's context as tokio would, resolves the handle and closes the link.
pub(crate) fn discard(task: &Task, error: TaskError) {
    let runtime = task.header.link.and_then(|link| link.handle());
    // Entering fails only in a thread-local's destructor.
    let context = runtime
        .as_ref()
        .and_then(|runtime| contain(|| runtime.enter()));
    fail(task, error);
    contain(|| drop(context));
    resolve(task);
    task.header.close_link();
}

/// Drops the closure of a task that will not run, and ends its span.
pub(crate) fn fail(task: &Task, error: TaskError) {
    let outcome = outcome_of(&error);
    task.body.fail(error);
    task.header.close_trace(outcome);
}

/// Shows the outcome of a task that no worker ran, and wakes the caller.
pub(crate) fn resolve(task: &Task) {
    let Shown { waker, is_orphan } = task.show_outcome();
    if is_orphan {
        task.body.drop_outcome();
    }
    wake(waker);
}
