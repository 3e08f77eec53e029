//! Runs jobs that may block, in order. If one does block, the rest move to another thread.

use crate::runtime::undocumented::spawn_blocking_may_abort;
use crate::sched::tuning::STANDBY_PERIOD;
use crate::sys::sync::Mutex;
use crate::sys::unwind::contain;
use async_channel::Receiver;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::timeout;

/// User code that has been offloaded. It must not unwind.
pub(super) type Job = Box<dyn FnOnce() + Send>;

/// Ends once `jobs` is closed and every job has begun.
pub(super) async fn supervise(jobs: Receiver<Job>) {
    while let Ok(first) = jobs.recv().await {
        let (first, progress) = (
            Arc::new(Mutex::new(Some(first))),
            Arc::new(AtomicU64::new(0)),
        );
        let drain = {
            let (first, progress, jobs) = (Arc::clone(&first), Arc::clone(&progress), jobs.clone());
            move || {
                let first = first.lock().take();
                for job in first
                    .into_iter()
                    .chain(std::iter::from_fn(|| jobs.try_recv().ok()))
                {
                    job();
                    progress.fetch_add(1, Relaxed);
                }
            }
        };
        let spawned = (!spawn_blocking_may_abort())
            .then(|| contain(|| tokio::task::spawn_blocking(drain.clone())));
        let Some(mut drainer) = spawned.flatten() else {
            // With no thread to spare, even a job that may block must be done here.
            drain();
            continue;
        };
        // The next job gets another thread if this one stops making progress.
        let mut seen = None;
        while seen.replace(progress.load(Relaxed)) != seen || first.lock().is_some() {
            if timeout(Duration::from_nanos(STANDBY_PERIOD), &mut drainer)
                .await
                .is_ok()
            {
                break;
            }
        }
    }
}
