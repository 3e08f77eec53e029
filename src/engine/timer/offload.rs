//! Runs jobs that may block, in order. If one does block, the rest move to another thread.
//!
//! These helpers are plain threads. On tokio's blocking ones, user code would find the timer
//! thread's runtime, and could spawn onto it.

use crate::sched::tuning::{PATIENCE, STANDBY_PERIOD};
use async_channel::Receiver;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

/// It outlasts the watchdog's period, so that publishing metrics needs no new thread each time.
const KEEP_ALIVE: Duration = Duration::from_nanos(PATIENCE + PATIENCE / 2);
/// The most helpers that one pool's blocked jobs may hold.
const MOST_HELPERS: usize = 512;

/// User code that has been offloaded. It must not unwind.
pub(super) type Job = Box<dyn FnOnce() + Send>;

/// A thread, which ends once this is dropped and its jobs are done.
struct Helper(mpsc::Sender<Job>);

/// Ends once `jobs` is closed and every job has begun.
pub(super) async fn supervise(jobs: Receiver<Job>) {
    // Each helper's thread has a clone.
    let alive = Arc::new(());
    while let Ok(first) = jobs.recv().await {
        let Some(helper) = Helper::spawn(&alive).await else {
            // With no thread to be had, even a job that may block must be done here.
            first();
            continue;
        };
        let mut next = Some(first);
        while let Some(first) = next.take() {
            if helper.drain(first, &jobs).await {
                let received = timeout(KEEP_ALIVE, jobs.recv()).await;
                next = received.ok().and_then(Result::ok);
            }
        }
    }
}

impl Helper {
    /// It waits for a thread as long as another helper exists, which may yet give one up.
    async fn spawn(alive: &Arc<()>) -> Option<Self> {
        loop {
            let others = Arc::strong_count(alive) - 1;
            let (sender, jobs) = mpsc::channel::<Job>();
            let alive = Arc::clone(alive);
            let serve = move || {
                jobs.into_iter().for_each(|job| job());
                drop(alive);
            };
            let thread = std::thread::Builder::new().name("pool-offload".into());
            if others < MOST_HELPERS && thread.spawn(serve).is_ok() {
                return Some(Self(sender));
            } else if others == 0 {
                return None;
            }
            sleep(Duration::from_nanos(PATIENCE)).await;
        }
    }

    /// Has the helper run `first` and the jobs that wait behind it. False if one of them blocks.
    async fn drain(&self, first: Job, jobs: &Receiver<Job>) -> bool {
        let (begun, (done, mut finished)) = (Arc::<AtomicU64>::default(), oneshot::channel::<()>());
        let (count, jobs) = (Arc::clone(&begun), jobs.clone());
        let drain = move || {
            let waiting = std::iter::from_fn(|| jobs.try_recv().ok());
            for job in std::iter::once(first).chain(waiting) {
                count.fetch_add(1, Relaxed);
                job();
            }
            drop(done);
        };
        let sent = self.0.send(Box::new(drain));
        sent.expect("a helper's thread lives as long as its sender");

        let mut seen = 0;
        while timeout(Duration::from_nanos(STANDBY_PERIOD), &mut finished)
            .await
            .is_err()
        {
            let before = std::mem::replace(&mut seen, begun.load(Relaxed));
            // A thread that is slow to start is not blocked.
            if seen == before && seen > 0 {
                return false;
            }
        }
        true
    }
}
