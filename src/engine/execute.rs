//! How a task ends: it is run, it is discarded, or its closure is handed back. None unwinds.

use super::{Engine, Hooks};
use crate::error::{RefusalKind, TaskError};
use crate::observe::{Ending, TaskEnd, TaskInfo, TaskReport};
use crate::sched::{Ended, Measurement};
use crate::sys::cpu_clock::{self, Stopwatch};
use crate::sys::time::Instant;
use crate::sys::unwind::contain;
use crate::task::{Completion, Context, Header, Task, current, wake};
use std::time::Duration;

/// Runs the task inside its span and its context, and between the hooks. It was taken from the
/// queue at `taken`, which is also now. `measure` is as in `Job`.
#[inline(always)]
pub(crate) fn execute(
    task: &Task,
    hooks: &Hooks,
    admitted_at: Instant,
    taken: Instant,
    measure: Option<Instant>,
) -> Ended {
    let header = &task.header;
    match header.has_run_options() || hooks.surround_tasks() || measure.is_some() {
        true => execute_with_extras(task, hooks, admitted_at, taken, measure),
        false => call(task, taken),
    }
}

#[inline(always)]
fn call(task: &Task, started: Instant) -> Ended {
    let panicked = task.body.call(&task.header);
    let at = Instant::now();
    if let Some(waker) = current::take_cancel_waker(&task.header) {
        contain(|| drop(waker));
    }
    Ended {
        panicked,
        ran: at - started,
        at,
        measurement: None,
    }
}

fn execute_with_extras(
    task: &Task,
    hooks: &Hooks,
    admitted_at: Instant,
    taken: Instant,
    measure: Option<Instant>,
) -> Ended {
    let header = &task.header;
    let waited = || taken.duration_since(header.joined);
    let info = || TaskInfo {
        id: header.id,
        name: header.name(),
        location: header.site.location,
        admission_wait: admitted_at.duration_since(header.joined),
        queue_wait: taken.duration_since(admitted_at),
    };
    let trace = header.trace().enter(waited);
    let context = header.take_context();
    // The clock is read again only where something took time, since a reading costs much of a tiny task.
    let takes_time =
        trace.is_some() || context.is_some() || hooks.surround_tasks() || measure.is_some();

    let mut ended = Context::around(context, || {
        hooks
            .before_task
            .as_ref()
            .map(|hook| contain(|| hook(&info())));
        let stopwatch = measure.map(|meter_due| (Stopwatch::start(), meter_due));
        let started = if takes_time { Instant::now() } else { taken };
        header.note_start(started);
        let mut ended = call(task, started);
        ended.measurement = stopwatch.map(|(stopwatch, meter_due)| {
            Box::new(Measurement {
                thread: stopwatch.stop(ended.ran),
                process: (ended.at >= meter_due).then(cpu_clock::process_time),
            })
        });
        if let Some(hook) = &hooks.after_task {
            let (task, run_time, panicked) =
                (info(), Duration::from_nanos(ended.ran), ended.panicked);
            contain(|| {
                hook(&TaskReport {
                    task,
                    run_time,
                    panicked,
                })
            });
        }
        ended
    });

    if takes_time {
        let run_time = Duration::from_nanos(ended.ran);
        let ending = if ended.panicked {
            Ending::Panicked
        } else {
            Ending::Completed
        };
        hooks.report_end(header, ending, waited, Some(run_time));
        if let Some(trace) = trace {
            trace.exit(run_time, ending.as_str());
        }
        // The worker takes this for the start of its next task.
        ended.at = Instant::now();
    }
    ended
}

impl Hooks {
    #[inline]
    fn surround_tasks(&self) -> bool {
        self.before_task.is_some() || self.after_task.is_some() || self.on_task_end.is_some()
    }

    fn report_end(
        &self,
        task: &Header,
        ending: Ending,
        waited: impl FnOnce() -> Duration,
        run_time: Option<Duration>,
    ) {
        if let Some(hook) = &self.on_task_end {
            let end = TaskEnd {
                id: task.id,
                name: task.name(),
                function: task.site.function(),
                location: task.site.location,
                ending,
                waited: waited(),
                run_time,
            };
            contain(|| hook(&end));
        }
    }

    /// Tells `on_task_end` of a task that the pool will not run.
    pub(crate) fn report_unrun(&self, task: &Header, ending: Ending) {
        if task.kind.is_task() {
            self.report_end(
                task,
                ending,
                || Instant::now().duration_since(task.joined),
                None,
            );
        }
    }
}

impl Engine {
    /// Drops the closure, and resolves the handle.
    pub(super) fn discard(&self, task: &Task, error: TaskError) {
        in_callers_runtime(&task.header, || {
            self.setup
                .hooks
                .report_unrun(&task.header, Ending::from(&error));
            fail(task, error);
        });
        complete_unrun(task);
        task.header.close_tracker();
    }

    /// Ends a refused task whose handle tells its caller.
    pub(crate) fn discard_refused(&self, task: &Task, refusal: RefusalKind) {
        self.emit_rejection(&task.header, refusal, false);
        self.discard(task, refusal.into());
    }

    /// Ends a refused call whose caller gets a `Refused`. Its tracker is still to be closed.
    pub(crate) fn close_refused(&self, call: &Header, refusal: RefusalKind) {
        let ending = Ending::from(&refusal.into());
        self.emit_rejection(call, refusal, false);
        self.setup.hooks.report_unrun(call, ending);
        call.close_unrun(ending);
    }
}

/// Runs the user code of a task that will not run in its runtime's context, as tokio would. What
/// that code spawns would otherwise land on this thread's runtime, which may be the timer thread's.
pub(super) fn in_callers_runtime(task: &Header, act: impl FnOnce()) {
    let runtime = task.tracker.and_then(|tracker| tracker.handle());
    // Entering fails only in a thread-local's destructor.
    let context = runtime
        .as_ref()
        .and_then(|runtime| contain(|| runtime.enter()));
    act();
    contain(|| drop(context));
}

/// Drops the closure of a task that will not run, and ends its span.
pub(crate) fn fail(task: &Task, error: TaskError) {
    let ending = Ending::from(&error);
    task.body.fail(error);
    task.header.close_unrun(ending);
}

/// Lets the caller see the outcome of a task that no worker ran.
pub(crate) fn complete_unrun(task: &Task) {
    let Completion {
        waker,
        has_unjoined_output,
    } = task.complete();
    if has_unjoined_output {
        task.body.drop_outcome();
    }
    wake(waker);
}
