//! The event stream, and the warnings that mirror its serious events.

use super::RunningTask;
use crate::config::Config;
use crate::error::RefusalKind;
use crate::sys::time::{Instant, Nanos, SECOND};
use crate::sys::unwind::contain;
use async_channel::{Receiver, Sender, TryRecvError};
use futures_util::Stream;
use futures_util::task::AtomicWaker;
use std::collections::BTreeMap;
use std::io;
use std::panic::Location;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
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
        /// Whether it had been queued, and was displaced by a newer task.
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
    /// This reader fell behind, and lost its oldest events.
    #[non_exhaustive]
    Lagged {
        /// The number of events lost since the last `Lagged`.
        missed: u64,
    },
}

/// The [`Stream`] of a pool's events, from [`Pool::events`](crate::Pool::events).
///
/// It keeps the latest 256 unread events, and yields [`Event::Lagged`] in place of older ones. It
/// ends when the pool has terminated.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Events {
    queue: Box<Receiver<Event>>,
    signals: Arc<Signals>,
    /// The event that follows a `Lagged`. Without it, a flood could make every item a `Lagged`.
    after_gap: Option<Event>,
    live_readers: Arc<AtomicUsize>,
}

#[derive(Debug, Default)]
struct Signals {
    /// The channel would call a reader's waker under its own lock, so the waker is kept beside it.
    waker: AtomicWaker,
    missed: AtomicU64,
}

#[derive(Clone)]
struct Reader {
    queue: Sender<Event>,
    signals: Arc<Signals>,
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(event) = self.after_gap.take() {
            return Poll::Ready(Some(event));
        }
        self.signals.waker.register(cx.waker());
        match (self.queue.try_recv(), self.signals.missed.swap(0, Relaxed)) {
            (Err(TryRecvError::Empty), 0) => Poll::Pending,
            (received, 0) => Poll::Ready(received.ok()),
            (received, missed) => {
                self.after_gap = received.ok();
                Poll::Ready(Some(Event::Lagged { missed }))
            }
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.live_readers.fetch_sub(1, Relaxed);
        // Otherwise the pool would keep the reader's task alive, and drop it under a lock.
        self.signals.waker.take();
    }
}

/// Sends a pool's events to its readers, and its warnings to the log.
#[derive(Default)]
pub(crate) struct Broadcaster {
    audience: Mutex<Audience>,
    /// The number of `Events` that exist. While it is 0, sending takes no lock.
    live_readers: Arc<AtomicUsize>,
    rejections: Throttle,
    refused_threads: Throttle,
    long_tasks: Throttle,
    stalls: Throttle,
}

#[derive(Default)]
struct Audience {
    /// Replaced, not changed, so that sending, which wakes readers, needs no lock.
    readers: Arc<[Reader]>,
    ended: bool,
}

#[derive(Default)]
struct Throttle {
    quiet_until: AtomicU64,
    suppressed: AtomicU64,
}

impl Throttle {
    /// If a warning is due, the number held back since the last one.
    fn pass(&self, now: Instant) -> Option<u64> {
        let restart = |until: u64| {
            (now >= Instant::from_bits(until)).then_some((now + WARNING_PAUSE).to_bits())
        };
        if self
            .quiet_until
            .try_update(Relaxed, Relaxed, restart)
            .is_ok()
        {
            return Some(self.suppressed.swap(0, Relaxed));
        }
        self.suppressed.fetch_add(1, Relaxed);
        None
    }
}

impl Broadcaster {
    fn audience(&self) -> MutexGuard<'_, Audience> {
        self.audience.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_readers(&self) -> bool {
        self.live_readers.load(Relaxed) > 0
    }

    pub(crate) fn subscribe(&self) -> Events {
        let (sender, receiver) = async_channel::bounded(BACKLOG);
        let signals = Arc::<Signals>::default();
        let reader = Reader {
            queue: sender,
            signals: Arc::clone(&signals),
        };
        self.live_readers.fetch_add(1, Relaxed);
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
            signals,
            after_gap: None,
            live_readers: Arc::clone(&self.live_readers),
        }
    }

    pub(crate) fn emit(&self, pool: &str, event: &Event) {
        let throttle = match event {
            Event::Rejected { .. } => Some(&self.rejections),
            Event::ThreadRefused(_) => Some(&self.refused_threads),
            Event::LongRunning(_) => Some(&self.long_tasks),
            Event::Stalled { .. } => Some(&self.stalls),
            _ => None,
        };
        self.send(pool, event, throttle.and_then(|it| it.pass(Instant::now())));
    }

    /// Emits an `Event::Rejected`, which is built only if a reader or a warning needs it.
    /// Otherwise a refusal costs a reading of the clock and one atomic addition.
    pub(crate) fn emit_rejection(&self, pool: &str, event: impl FnOnce() -> Event) {
        let warning = self.rejections.pass(Instant::now());
        if warning.is_some() || self.has_readers() {
            self.send(pool, &event(), warning);
        }
    }

    fn send(&self, pool: &str, event: &Event, warning: Option<u64>) {
        if self.has_readers() {
            let readers = Arc::clone(&self.audience().readers);
            for reader in readers.iter() {
                if let Ok(Some(_oldest)) = reader.queue.force_send(event.clone()) {
                    reader.signals.missed.fetch_add(1, Relaxed);
                }
                contain(|| reader.signals.waker.wake());
            }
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
            contain(|| reader.signals.waker.wake());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_counts_those_held_back_before_it() {
        let throttle = Throttle::default();
        let times = [0, 1, WARNING_PAUSE - 1, WARNING_PAUSE, 3 * WARNING_PAUSE];
        let passed = times.map(|now| throttle.pass(Instant::LONG_AGO + now));
        assert_eq!(passed, [Some(0), None, None, Some(2), Some(0)]);
    }

    #[test]
    fn a_rejection_that_nobody_hears_is_not_built_and_takes_no_lock() {
        let events = Broadcaster::default();
        events.rejections.quiet_until.store(Nanos::MAX, Relaxed);
        let reader = events.subscribe();
        events.emit_rejection("pool", || Event::Saturated);
        assert_eq!(reader.queue.len(), 1);
        drop(reader);

        let _locked = events.audience();
        events.emit_rejection("pool", || unreachable!("nobody needs the event"));
        assert_eq!(events.rejections.suppressed.load(Relaxed), 2);
    }
}
