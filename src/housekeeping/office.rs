//! The one housekeeping thread. It starts when a pool first needs it and ends with the last pool.

use crate::clock::{self, Backoff};
use crate::sys::fork::PerProcess;
use async_channel::{Receiver, Sender};
use futures_util::future::BoxFuture;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

pub(super) struct Office {
    tasks: Sender<BoxFuture<'static, ()>>,
    /// `None` once the thread runs.
    vacancy: Mutex<Option<Vacancy>>,
}

struct Vacancy {
    tasks: Receiver<BoxFuture<'static, ()>>,
    backoff: Backoff,
}

impl Office {
    pub(super) fn shared() -> Arc<Self> {
        static SHARED: PerProcess<Mutex<Weak<Office>>> = PerProcess::new();
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        shared.upgrade().unwrap_or_else(|| {
            let (sender, tasks) = async_channel::unbounded();
            let backoff = Backoff::default();
            let office = Arc::new(Self {
                tasks: sender,
                vacancy: Mutex::new(Some(Vacancy { tasks, backoff })),
            });
            *shared = Arc::downgrade(&office);
            office
        })
    }

    pub(super) fn enrol(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Cannot fail: the channel is unbounded, and the vacancy or the thread keeps it open.
        let _ = self.tasks.try_send(Box::pin(task));
    }

    /// Whether the thread runs. False, with no attempt, while backing off from a refusal.
    pub(super) fn staff(&self) -> io::Result<bool> {
        let mut slot = self.vacancy.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(vacancy) = &mut *slot else {
            return Ok(true);
        };
        if !vacancy.backoff.allows(clock::now()) {
            return Ok(false);
        }
        let tasks = vacancy.tasks.clone();
        let thread = std::thread::Builder::new().name("housekeeping".into());
        thread
            .spawn(move || run(tasks))
            .inspect_err(|_| vacancy.backoff.failed(clock::now()))?;
        *slot = None;
        Ok(true)
    }
}

fn run(tasks: Receiver<BoxFuture<'static, ()>>) {
    crate::sys::affinity::reset();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .thread_name("expiry")
        .thread_keep_alive(Duration::from_millis(50))
        .enable_time()
        .build();
    let runtime = runtime.expect("a runtime without an I/O driver asks nothing of the OS");
    runtime.block_on(async {
        while let Ok(task) = tasks.recv().await {
            tokio::spawn(task);
        }
    });
}
