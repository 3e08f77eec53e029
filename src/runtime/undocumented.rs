//! Everything that leans on behaviour which tokio does not document. Each item says what it assumes,
//! and has a test below. Where a broken assumption could hang a caller, it panics and says so.

use super::tracker::Spawn;
use crate::error::TaskError;
use crate::sys::unwind::{self, Payload};
use std::cell::Cell;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex, Once, PoisonError, RwLock};
use tokio::runtime::{Builder, Handle};
use tokio::task::{Id, JoinHandle};

static DEAD_RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().build();
    let runtime = runtime.expect("a runtime with no drivers asks nothing of the OS");
    let handle = runtime.handle().clone();
    runtime.shutdown_background();
    handle
});

thread_local! {
    /// Set while this thread hands a job to tokio, to whether tokio has dropped it.
    static DROPPED_IN_CALL: Cell<Option<bool>> = const { Cell::new(None) };
    /// The id that `with_task_id` has given to this thread.
    static LENT_ID: Cell<Option<Id>> = const { Cell::new(None) };
}

#[track_caller]
fn require(holds: bool, assumption: &str) {
    assert!(
        holds,
        "spawn-bounded does not work with this version of tokio: it assumes that {assumption}. \
         Update spawn-bounded, or pin an earlier tokio"
    );
}

/// Checks, once, the assumption whose failure would otherwise show only as a hang at shutdown.
pub(super) fn check_tokio() {
    static CHECK: Once = Once::new();
    CHECK.call_once_force(|_| {
        require(
            spawn_job(&DEAD_RUNTIME, (), drop, drop) == Spawn::ShutDown,
            "a runtime which has shut down drops a blocking job inside `spawn_blocking`",
        );
    });
}

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        if let Some(act) = self.0.take() {
            act();
        }
    }
}

/// Calls `act` as the destructor of a tokio task.
///
/// Assumes that a future spawned on a runtime which has shut down is dropped inside `spawn`.
fn as_destructor(act: impl FnOnce() + Send + 'static) -> JoinHandle<Infallible> {
    let on_drop = OnDrop(Some(act));
    DEAD_RUNTIME.spawn(async move {
        let _on_drop = on_drop;
        std::future::pending().await
    })
}

/// A tokio handle that fails with the `JoinError` that stands for `error`. The error has no
/// constructor, and a drop-in must return that very type.
///
/// Assumes that such a task ends as cancelled, or with the panic that its destructor raises.
#[cold]
pub(crate) fn failing_with(error: TaskError) -> JoinHandle<Infallible> {
    let payload: Option<Payload> = match error {
        // Without unwinding no task has panicked: this is a pool that can never have a thread.
        TaskError::Panicked(payload) if cfg!(panic = "unwind") => Some(payload.into_inner()),
        _ => None,
    };
    let task = as_destructor(|| {
        if let Some(payload) = payload {
            std::panic::resume_unwind(payload);
        }
    });
    require(
        task.is_finished(),
        "a runtime which has shut down cancels a task inside `spawn`",
    );
    task
}

/// Calls `work` on this thread so that `tokio::task::id()` answers in it, as it does in tokio's own
/// blocking tasks. There is no way to set that id. One id serves for a worker's whole life, since
/// one for each task would cost more than the rest of a short task.
///
/// Assumes that a task's destructor sees the task's id. If not, `work` runs without one.
pub(crate) fn with_task_id(work: impl FnOnce() + Send + 'static) {
    let slot = Arc::new(Mutex::new(Some(work)));
    let run_once = move || {
        let work = slot.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(work) = work {
            work();
        }
    };
    let run_as_task = run_once.clone();
    as_destructor(move || {
        let outer = LENT_ID.replace(tokio::task::try_id());
        outside_tokios_span(run_as_task);
        LENT_ID.set(outer);
    });
    run_once();
}

/// Whether the caller is one of tokio's own tasks, or the destructor of one.
pub(super) fn caller_is_tokio_task() -> bool {
    tokio::task::try_id().is_some_and(|id| Some(id) != LENT_ID.get())
}

/// Assumes that under `tokio_unstable` a task's destructor runs in a span with the target
/// `tokio::task`. A worker must not spend its life there, or every task would inherit that span.
fn outside_tokios_span(work: impl FnOnce()) {
    let is_tokios = |span: &tracing::Span| {
        span.metadata()
            .is_some_and(|it| it.target() == "tokio::task")
    };
    let Some(span) = cfg!(tokio_unstable)
        .then(tracing::Span::current)
        .filter(is_tokios)
    else {
        return work();
    };
    span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
    work();
    span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
}

/// Assumes that under `tokio_unstable` a blocking job's span is a child of the current one, at this
/// level and target. A job that spawns its successor would otherwise build an endless chain of
/// spans, and keep its first caller's open. This root is enabled wherever tokio's span is.
fn root_span() -> tracing::Span {
    match cfg!(tokio_unstable) {
        true => {
            tracing::trace_span!(target: "tokio::task::blocking", parent: None, "spawn_bounded")
        }
        false => tracing::Span::none(),
    }
}

/// Has a blocking thread of the runtime call `run` on `job`, or `cancelled` if the runtime shuts
/// down first. Neither is called for a job that is not accepted, and no other sign says so.
///
/// Assumes that tokio drops a job inside the call if it has shut down, panics if it can get no
/// thread, and drops a queued job on a thread that the shutdown waits for.
pub(crate) fn spawn_job<T: Send + 'static>(
    runtime: &Handle,
    job: T,
    run: fn(T),
    cancelled: fn(T),
) -> Spawn {
    struct Queued<T>(Option<T>, fn(T));

    impl<T> Queued<T> {
        fn run(mut self, run: fn(T)) {
            self.0.take().map(run);
        }
    }

    impl<T> Drop for Queued<T> {
        fn drop(&mut self) {
            match (self.0.take(), DROPPED_IN_CALL.get()) {
                (None, _) => {}
                (Some(_), Some(_)) => DROPPED_IN_CALL.set(Some(true)),
                (Some(job), None) => self.1(job),
            }
        }
    }

    let queued = Queued(Some(job), cancelled);
    let outer = DROPPED_IN_CALL.replace(Some(false));
    let spawn = || drop(runtime.spawn_blocking(move || queued.run(run)));
    let spawned = unwind::contain(|| root_span().in_scope(spawn));
    match (spawned, DROPPED_IN_CALL.replace(outer)) {
        (None, _) => Spawn::NoThread,
        (_, Some(true)) => Spawn::ShutDown,
        _ => Spawn::Accepted,
    }
}

/// Whether tokio's panic for want of a thread would come now, and could not be caught. tokio has no
/// fallible `spawn_blocking`, so under `panic = "abort"` this asks the OS for threads first.
pub(super) fn spawn_blocking_may_abort() -> bool {
    /// More than tokio needs, since a joined thread counts against the OS's limits a moment longer.
    const TRIAL_THREADS: usize = 3;
    if cfg!(panic = "unwind") {
        return false;
    }
    let gate = RwLock::new(());
    std::thread::scope(|scope| {
        let closed = gate.write();
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, || drop(gate.read()));
        let threads: Vec<_> = (0..TRIAL_THREADS)
            .map(spawn)
            .map_while(Result::ok)
            .collect();
        drop(closed);
        threads.into_iter().filter_map(|it| it.join().ok()).count() < TRIAL_THREADS
    })
}

/// Whether the clock of the current runtime is paused, which tokio has no call to ask.
///
/// Assumes that its `Instant` reads that clock on a blocking thread too. If not, a guard lingers
/// for some milliseconds after each task.
pub(super) fn clock_is_paused() -> bool {
    let (before, real) = (tokio::time::Instant::now(), std::time::Instant::now());
    while std::time::Instant::now() == real {}
    tokio::time::Instant::now() == before
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;
    use futures::FutureExt;
    use std::sync::mpsc;
    use std::time::Duration;

    #[test]
    fn a_dead_runtime_gives_both_kinds_of_join_error_at_once() {
        let error_for = |error: TaskError| failing_with(error).now_or_never().unwrap().unwrap_err();
        assert!(error_for(TaskError::Aborted).is_cancelled());
        let payload = error_for(TaskError::panicked(Box::new(7u8))).into_panic();
        assert_eq!(payload.downcast_ref(), Some(&7u8));
    }

    #[test]
    fn a_lent_id_answers_on_this_thread_and_is_not_taken_for_a_tasks() {
        let (sender, seen) = mpsc::channel();
        with_task_id(move || {
            let runtime = Builder::new_current_thread().build().unwrap();
            let in_task = runtime.block_on(runtime.spawn(async { caller_is_tokio_task() }));
            let has_id = tokio::task::try_id().is_some();
            let facts = [has_id, !caller_is_tokio_task(), in_task.unwrap()];
            sender.send((std::thread::current().id(), facts)).unwrap();
        });
        assert_eq!(
            seen.try_recv(),
            Ok((std::thread::current().id(), [true; 3]))
        );
        assert_eq!(tokio::task::try_id(), None);
    }

    #[test]
    fn a_job_for_a_dead_runtime_is_refused_and_never_called() {
        let (sender, calls) = mpsc::channel();
        let call = |sender: mpsc::Sender<()>| sender.send(()).unwrap();
        assert_eq!(
            spawn_job(&DEAD_RUNTIME, sender, call, call),
            Spawn::ShutDown
        );
        assert_eq!(calls.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        check_tokio();
    }

    #[test]
    fn a_shutdown_waits_for_a_queued_job_whether_it_runs_or_is_cancelled() {
        let finish = |sender: mpsc::Sender<()>| {
            std::thread::sleep(Duration::from_millis(2));
            sender.send(()).unwrap();
        };
        for _ in 0..50 {
            let runtime = Builder::new_current_thread().build().unwrap();
            // An idle thread that is woken by the shutdown cancels what it finds queued.
            runtime.block_on(runtime.spawn_blocking(|| ())).unwrap();
            let (sender, finished) = mpsc::channel();
            assert_eq!(
                spawn_job(runtime.handle(), sender, finish, finish),
                Spawn::Accepted
            );
            drop(runtime);
            assert_eq!(finished.try_recv(), Ok(()));
        }
    }

    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    #[test]
    fn a_runtime_that_can_get_no_thread_says_so() {
        let runtime = Builder::new_current_thread()
            .thread_stack_size(1 << 60)
            .build();
        let runtime = runtime.unwrap();
        assert_eq!(spawn_job(runtime.handle(), (), drop, drop), Spawn::NoThread);
    }

    #[test]
    fn a_blocking_thread_can_tell_that_the_clock_is_paused() {
        for is_paused in [false, true] {
            let mut builder = Builder::new_current_thread();
            let runtime = builder
                .enable_time()
                .start_paused(is_paused)
                .build()
                .unwrap();
            let seen = runtime.block_on(runtime.spawn_blocking(clock_is_paused));
            assert_eq!(seen.unwrap(), is_paused);
        }
    }

    #[test]
    #[should_panic(expected = "does not work with this version of tokio: it assumes that pigs fly")]
    fn a_broken_assumption_is_named() {
        require(false, "pigs fly");
    }
}
