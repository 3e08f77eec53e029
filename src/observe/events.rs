//! The event stream, and the warnings that mirror its serious events.

use super::RunningTask;
use crate::clock::{self, Nanos, SECOND};
use crate::config::Config;
use crate::error::RefusalKind;
use crate::unwind::contain;
use async_channel::{Receiver, Sender, TryRecvError};
use futures_util::Stream;
use futures_util::task::AtomicWaker;
use std::collections::BTreeMap;
use std::io;
use std::panic::Location;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

/// Events kept for each reader.
const BACKLOG: usize = 256;
/// The least time between two warnings of one kind from one pool.
const WARNING_PAUSE: Nanos = 10 * SECOND;

/// Something that happened to a pool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A call found no permit free.
    Saturated,
    /// After `Saturated`: nobody waits, and at least half of the permits are free again.
    Recovered,
    /// A task was turned away or displaced. Also a warning.
    #[non_exhaustive]
    Rejected {
        /// The task's name.
        name: Option<String>,
        /// The call that submitted it.
        location: &'static Location<'static>,
        /// Whether it had been queued, and lost its place to a newer task.
        displaced: bool,
        /// Why. For a displaced task it is `Full`.
        reason: RefusalKind,
    },
    /// A thread started.
    #[non_exhaustive]
    Grown {
        /// The number of threads now.
        threads: usize,
    },
    /// A thread was retired.
    #[non_exhaustive]
    Shrunk {
        /// The number of threads now.
        threads: usize,
    },
    /// The settings changed to these.
    Reconfigured(Config),
    /// A thread could not be created, for this reason. Also a warning.
    ThreadRefused(Arc<io::Error>),
    /// A task has run for longer than [`long_task_after`](crate::Builder::long_task_after), as
    /// one in an endless loop would. Once for each task. Also a warning.
    LongRunning(RunningTask),
    /// Work has waited for [`stall_after`](crate::Builder::stall_after) with every worker blocked
    /// and no task starting or ending. Once for each stall. Also a warning.
    #[non_exhaustive]
    Stalled {
        /// The calls that are queued or waiting.
        in_line: usize,
        /// The tasks that hold the workers, oldest first. Empty if unused permits, or a lack of
        /// threads, are the cause.
        holders: Vec<RunningTask>,
    },
}

/// The [`Stream`] of a pool's events, from [`Pool::events`](crate::Pool::events).
///
/// It keeps the latest 256 unread events, and ends when the pool has terminated.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Events {
    queue: Box<Receiver<Event>>,
    waker: Arc<AtomicWaker>,
}

/// The channel would call a reader's waker under its own lock, so the waker is kept beside it.
#[derive(Clone)]
struct Reader {
    queue: Sender<Event>,
    waker: Arc<AtomicWaker>,
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.waker.register(cx.waker());
        match self.queue.try_recv() {
            Err(TryRecvError::Empty) => Poll::Pending,
            received => Poll::Ready(received.ok()),
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        // Otherwise the pool would keep the reader's task alive, and drop it under a lock.
        self.waker.take();
    }
}

#[derive(Default)]
pub(crate) struct Broadcaster(Mutex<Audience>);

#[derive(Default)]
struct Audience {
    /// Replaced, not changed, so that sending, which wakes readers, needs no lock.
    readers: Arc<[Reader]>,
    ended: bool,
    throttles: [Throttle; 4],
}

#[derive(Default)]
struct Throttle {
    quiet_until: Nanos,
    suppressed: u64,
}

impl Throttle {
    /// If a warning is due, the number held back since the last one.
    fn pass(&mut self) -> Option<u64> {
        let now = clock::now();
        if now < self.quiet_until {
            self.suppressed += 1;
            return None;
        }
        self.quiet_until = now + WARNING_PAUSE;
        Some(std::mem::take(&mut self.suppressed))
    }
}

impl Broadcaster {
    fn audience(&self) -> MutexGuard<'_, Audience> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn subscribe(&self) -> Events {
        let (sender, receiver) = async_channel::bounded(BACKLOG);
        let waker = Arc::<AtomicWaker>::default();
        let reader = Reader {
            queue: sender,
            waker: Arc::clone(&waker),
        };
        let mut audience = self.audience();
        if !audience.ended {
            let open = audience
                .readers
                .iter()
                .filter(|reader| !reader.queue.is_closed());
            audience.readers = open.cloned().chain([reader]).collect();
        }
        Events {
            queue: Box::new(receiver),
            waker,
        }
    }

    pub(crate) fn emit(&self, pool: &str, event: &Event) {
        let throttle = match event {
            Event::Rejected { .. } => Some(0),
            Event::ThreadRefused(_) => Some(1),
            Event::LongRunning(_) => Some(2),
            Event::Stalled { .. } => Some(3),
            _ => None,
        };
        let mut audience = self.audience();
        let warning = throttle.and_then(|kind| audience.throttles[kind].pass());
        let readers = Arc::clone(&audience.readers);
        drop(audience);

        for reader in readers.iter() {
            let _ = reader.queue.force_send(event.clone());
            contain(|| reader.waker.wake());
        }
        if let Some(suppressed) = warning {
            contain(|| warn(pool, event, suppressed));
        }
    }

    pub(crate) fn end(&self) {
        let mut audience = self.audience();
        audience.ended = true;
        let readers = std::mem::take(&mut audience.readers);
        drop(audience);
        for reader in readers.iter() {
            reader.queue.close();
            contain(|| reader.waker.wake());
        }
    }
}

fn warn(pool: &str, event: &Event, suppressed: u64) {
    macro_rules! warn {
        ($($fields:tt)+) => { tracing::warn!(target: "spawn_bounded", pool, suppressed, $($fields)+) };
    }
    match event {
        Event::Rejected {
            name,
            location,
            displaced,
            reason,
        } => warn!(
            task.name = name.as_deref(),
            %location,
            displaced,
            ?reason,
            "a task was turned away: {reason}"
        ),
        Event::ThreadRefused(error) => warn!(%error, "could not create a thread"),
        Event::LongRunning(task) => warn!(%task, "a task is running for a long time"),
        Event::Stalled { in_line, holders } => {
            let mut call_sites = BTreeMap::<String, usize>::new();
            for holder in holders {
                *call_sites.entry(holder.location.to_string()).or_default() += 1;
            }
            warn!(in_line, holders = ?call_sites, "the pool has stalled: work waits and nothing moves");
        }
        _ => {}
    }
}
