//! The calls for threads that are not async.

use crate::{JoinHandle, Pool, Refused, TaskBuilder, TaskError};
use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

impl Pool {
    /// [`submit`](Self::submit) for a thread that is not async: blocks until `f` is admitted.
    ///
    /// It needs no runtime. In a task of the same pool it is a nested wait, so it finishes however
    /// full the pool is.
    ///
    /// ```
    /// let pool = spawn_bounded::Pool::builder().max_threads(2).queue_capacity(8).build()?;
    /// let task = pool.blocking_submit(|| 6 * 7)?;
    /// assert_eq!(task.blocking_join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`submit`](Self::submit).
    ///
    /// # Panics
    ///
    /// In async code, as tokio's `blocking_send` does. The task is then not submitted.
    #[track_caller]
    pub fn blocking_submit<F, R>(&self, f: F) -> Result<JoinHandle<R>, Refused<F>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.task().blocking_submit(f)
    }
}

impl TaskBuilder<'_> {
    /// [`Pool::blocking_submit`] with these options.
    ///
    /// # Errors
    ///
    /// Those of [`Pool::submit`].
    ///
    /// # Panics
    ///
    /// In async code.
    #[track_caller]
    pub fn blocking_submit<F, R>(self, f: F) -> Result<JoinHandle<R>, Refused<F>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        block_on(self.submit(f))
    }
}

impl<R> JoinHandle<R> {
    /// [`outcome`](Self::outcome) for a thread that is not async: blocks until the task has ended.
    ///
    /// # Errors
    ///
    /// The task panicked or never started.
    ///
    /// # Panics
    ///
    /// In async code, as tokio's `blocking_recv` does.
    #[track_caller]
    pub fn blocking_join(self) -> Result<R, TaskError> {
        block_on(self.outcome())
    }
}

/// Wakes a parked thread. The flag is needed because any code may use up the thread's park token.
struct Unparker {
    thread: Thread,
    is_woken: AtomicBool,
}

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

/// Runs `future` on this thread. tokio's own `block_on` needs a runtime, and would make it the
/// runtime of every task that the future submits.
#[track_caller]
pub(super) fn block_on<F: Future>(future: F) -> F::Output {
    thread_local!(static SPARE: Cell<Option<Arc<Unparker>>> = const { Cell::new(None) });

    panic_in_async_code();
    let unparker = SPARE.try_with(Cell::take).ok().flatten();
    let unparker = unparker.unwrap_or_else(|| {
        Arc::new(Unparker {
            thread: thread::current(),
            is_woken: AtomicBool::new(false),
        })
    });
    let waker = Waker::from(Arc::clone(&unparker));
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            let _ = SPARE.try_with(|spare| spare.set(Some(unparker)));
            return output;
        }
        while !unparker.is_woken.swap(false, Ordering::Acquire) {
            thread::park();
        }
    }
}

/// tokio has no call that tells whether this thread drives async tasks, but each of its blocking
/// calls panics if so, even when it need not wait.
#[track_caller]
fn panic_in_async_code() {
    if tokio::runtime::Handle::try_current().is_ok() {
        drop(tokio::sync::Mutex::new(()).blocking_lock());
    }
}
