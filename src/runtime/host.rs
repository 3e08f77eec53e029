//! A real tokio runtime, as the tracker and the workers use it.

use super::registry::Registration;
use super::tracker::{Guard, Host, Spawn, Tracker, Waiter};
use super::undocumented;
use super::workers::WorkerHandle;
use crate::sys::unwind::contain;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::{Handle, RuntimeFlavor};

/// The longest wait for retired workers. One of them may be waiting for this very drop, if it keeps
/// the runtime in a thread-local.
const LONGEST_EXIT_WAIT: Duration = Duration::from_secs(30);
/// The same on the thread of a caller that may have asked not to wait, with `shutdown_background`.
const BRIEF_EXIT_WAIT: Duration = Duration::from_millis(250);

/// Counts one tokio runtime's open tasks, in all pools.
///
/// A tracker is never freed, so that a task need not count a reference to it. It passes to another
/// runtime once nothing holds its [`Registration`].
pub(crate) type RuntimeTracker = Tracker<Runtime>;

#[derive(Clone)]
pub(crate) struct Runtime {
    handle: Handle,
    registration: Arc<Registration>,
}

#[inline]
pub(crate) fn is_same(one: Option<&RuntimeTracker>, other: Option<&RuntimeTracker>) -> bool {
    one.map(std::ptr::from_ref) == other.map(std::ptr::from_ref)
}

impl RuntimeTracker {
    /// The runtime's handle. There is one for as long as a task is open.
    pub(crate) fn handle(&self) -> Option<Handle> {
        self.host().map(|runtime| runtime.handle)
    }
}

/// Has a worker run tasks of one runtime, or of none, in that runtime's context. The first of them
/// must be open. The runtime's drop will retire this worker.
pub(crate) fn in_context<T>(
    tracker: Option<&'static RuntimeTracker>,
    run_tasks: impl FnOnce() -> T,
) -> T {
    let runtime = tracker.and_then(|tracker| {
        tracker.retry_guard();
        tracker.host()
    });
    let worker = WorkerHandle::current();
    if let Some(worker) = &worker {
        let served = runtime.as_ref();
        worker.begin_serving(served.map(|it| (&it.handle, it.registration.workers())));
    }
    let context = runtime.as_ref().map(|runtime| runtime.handle.enter());
    let result = run_tasks();
    // This panics if a task leaked an `EnterGuard` of its own.
    contain(|| drop(context));
    contain(|| drop(runtime));
    if let Some(worker) = worker {
        worker.end_serving();
    }
    result
}

impl Runtime {
    pub(super) fn new(handle: &Handle, registration: &Arc<Registration>) -> Self {
        Self {
            handle: handle.clone(),
            registration: Arc::clone(registration),
        }
    }

    /// Leaves a task on the runtime that never ends, so that its destructor tells of the shutdown.
    pub(super) fn spawn_sentinel(self) {
        let (handle, sentinel) = (self.handle.clone(), Sentinel(self));
        handle.spawn(async move {
            let (_sentinel, mut waker) = (sentinel, None);
            // tokio-console warns of a task that has dropped its waker.
            std::future::poll_fn(|cx| {
                waker.replace(cx.waker().clone());
                std::task::Poll::<()>::Pending
            })
            .await;
        });
    }
}

struct Sentinel(Runtime);

impl Drop for Sentinel {
    fn drop(&mut self) {
        let registration = &self.0.registration;
        if registration.is_inherited() {
            return;
        }
        if WorkerHandle::is_on_worker_thread() {
            // Two workers that each drop a runtime could otherwise wait for each other.
            registration.workers().never_wait();
        }
        registration.tracker().shut_down(&self.0);
    }
}

impl Host for Runtime {
    fn spawn_guard(&self, guard: Guard<Self>) -> Spawn {
        if !guard.has_warm_thread() && undocumented::spawn_blocking_may_abort() {
            return Spawn::NoThread;
        }
        undocumented::spawn_job(&self.handle, guard, Guard::run, Guard::hold_shutdown)
    }

    fn clock_is_paused(&self) -> bool {
        undocumented::clock_is_paused()
    }

    fn caller_is_its_task(&self) -> bool {
        undocumented::caller_is_tokio_task()
    }

    fn retire_workers(&self, waiter: Waiter) {
        let is_callers_thread = self.handle.runtime_flavor() == RuntimeFlavor::CurrentThread;
        self.registration.workers().retire(match waiter {
            Waiter::Nobody => Duration::ZERO,
            Waiter::Sentinel if is_callers_thread => BRIEF_EXIT_WAIT,
            Waiter::Sentinel | Waiter::Guard => LONGEST_EXIT_WAIT,
        });
    }
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use crate::runtime::{RuntimeTracker, open_task};
    use std::sync::mpsc;
    use std::time::Duration;
    use tokio::runtime::{Builder, Runtime};

    const HOUR: Duration = Duration::from_secs(3600);
    /// Long enough for something that must not happen.
    const A_WHILE: Duration = Duration::from_millis(50);
    const HANG: Duration = Duration::from_secs(120);

    fn paused_runtime_with_a_task() -> (Runtime, &'static RuntimeTracker) {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let opened = runtime.block_on(async { open_task(crate::sys::time::Instant::now()) });
        (runtime, opened.ok().flatten().unwrap())
    }

    fn in_background<T: Send + 'static>(
        act: impl FnOnce() -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (sender, done) = mpsc::channel();
        std::thread::spawn(move || sender.send(act()));
        done
    }

    fn sleep_an_hour(runtime: Runtime) -> mpsc::Receiver<Runtime> {
        in_background(|| {
            runtime.block_on(async { tokio::time::sleep(HOUR).await });
            runtime
        })
    }

    #[test]
    fn a_task_that_releases_the_clock_still_holds_the_drop() {
        let (runtime, tracker) = paused_runtime_with_a_task();
        let slept = sleep_an_hour(runtime);
        assert!(slept.recv_timeout(A_WHILE).is_err());
        tracker.release_clock();
        let runtime = slept.recv_timeout(HANG).unwrap();

        tracker.hold_clock();
        let slept = sleep_an_hour(runtime);
        assert!(slept.recv_timeout(A_WHILE).is_err());
        tracker.release_clock();
        let runtime = slept.recv_timeout(HANG).unwrap();

        let dropped = in_background(|| drop(runtime));
        assert!(dropped.recv_timeout(A_WHILE).is_err());
        tracker.hold_clock();
        tracker.close(1);
        dropped.recv_timeout(HANG).unwrap();
    }

    #[test]
    fn a_hold_that_overtakes_its_release_leaves_the_clock_held() {
        let (runtime, tracker) = paused_runtime_with_a_task();
        tracker.hold_clock();
        tracker.release_clock();
        let slept = sleep_an_hour(runtime);
        assert!(slept.recv_timeout(A_WHILE).is_err());
        tracker.close(1);
        slept.recv_timeout(HANG).unwrap();
    }
}
