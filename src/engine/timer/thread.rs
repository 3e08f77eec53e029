//! The one timer thread. It starts when a pool first needs it and ends with the last pool.

use crate::sys::fork::PerProcess;
use crate::sys::time::{Backoff, Instant};
use async_channel::{Receiver, Sender};
use futures_util::future::BoxFuture;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub(super) struct TimerThread {
    tasks: Sender<BoxFuture<'static, ()>>,
    /// `None` once the thread runs.
    unstarted: Mutex<Option<Unstarted>>,
}

struct Unstarted {
    tasks: Receiver<BoxFuture<'static, ()>>,
    backoff: Backoff,
}

impl TimerThread {
    pub(super) fn shared() -> Arc<Self> {
        static SHARED: PerProcess<Mutex<Weak<TimerThread>>> = PerProcess::new();
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        shared.upgrade().unwrap_or_else(|| {
            let (sender, tasks) = async_channel::unbounded();
            let backoff = Backoff::default();
            let thread = Arc::new(Self {
                tasks: sender,
                unstarted: Mutex::new(Some(Unstarted { tasks, backoff })),
            });
            *shared = Arc::downgrade(&thread);
            thread
        })
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // This cannot fail: the channel is unbounded, and `unstarted` or the thread keeps it open.
        let _ = self.tasks.try_send(Box::pin(task));
    }

    /// Whether the thread runs. False, with no attempt, while backing off from a refusal.
    pub(super) fn ensure_running(&self) -> io::Result<bool> {
        let mut slot = self
            .unstarted
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let Some(unstarted) = &mut *slot else {
            return Ok(true);
        };
        if !unstarted.backoff.allows(Instant::now()) {
            return Ok(false);
        }
        let tasks = unstarted.tasks.clone();
        let thread = std::thread::Builder::new().name("pool-timers".into());
        thread
            .spawn(move || run(tasks))
            .inspect_err(|_| unstarted.backoff.failed(Instant::now()))?;
        *slot = None;
        Ok(true)
    }
}

fn run(tasks: Receiver<BoxFuture<'static, ()>>) {
    crate::sys::affinity::reset();
    crate::sys::priority::restore();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    let runtime = runtime.expect("a runtime without an I/O driver asks nothing of the OS");
    runtime.block_on(async {
        while let Ok(task) = tasks.recv().await {
            tokio::spawn(task);
        }
    });
}
