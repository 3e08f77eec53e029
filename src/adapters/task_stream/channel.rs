//! A bounded channel from one blocking thread to one async task.
//!
//! Each item goes into the shared queue as it is sent, so the reader can have it whatever the
//! sender does next. The batching is all on the reader's side: it takes the whole queue at once,
//! and it wakes a waiting sender once for each half of the capacity that it reads.

use super::SendError;
use super::pace::{READER_TURN, SenderPace, should_take_turns};
use crate::adapters::lock;
use crossbeam_utils::CachePadded;
use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;

struct Channel<T> {
    queue: CachePadded<Mutex<Queue<T>>>,
    /// How many items the reader has given out. Only the reader writes it.
    read: CachePadded<AtomicU64>,
    /// Why no more can be sent. The first reason stands.
    closed: OnceLock<SendError>,
    sender_may_go_on: Condvar,
    /// Mirrors `Queue::sender_awaits` for the reader's pace, which must leave the lock alone.
    is_sender_asleep: AtomicBool,
}

struct Queue<T> {
    items: VecDeque<T>,
    capacity: u64,
    waiting_reader: Option<Waker>,
    /// The sender is asleep, and has room once `read` has reached this.
    sender_awaits: Option<u64>,
}

pub(super) fn channel<T>(capacity: u64) -> (Sender<T>, Receiver<T>) {
    let channel = Arc::new(Channel {
        queue: CachePadded::new(Mutex::new(Queue {
            items: VecDeque::new(),
            capacity,
            waiting_reader: None,
            sender_awaits: None,
        })),
        read: CachePadded::default(),
        closed: OnceLock::new(),
        sender_may_go_on: Condvar::new(),
        is_sender_asleep: AtomicBool::new(false),
    });
    let sender = Sender {
        channel: Arc::clone(&channel),
        capacity,
        sent: 0,
        known_read: 0,
        pace: SenderPace::default(),
    };
    let receiver = Receiver {
        channel,
        batch: VecDeque::new(),
        read: 0,
        next_report: 0,
        capacity,
    };
    (sender, receiver)
}

impl<T> Channel<T> {
    /// Gives the reason that stands.
    fn close(&self, reason: SendError) -> SendError {
        let reason = *self.closed.get_or_init(|| reason);
        // The sender looks at `closed` under the lock, so it has seen the reason or is asleep.
        if lock(&self.queue).sender_awaits.take().is_some() {
            self.sender_may_go_on.notify_one();
        }
        reason
    }
}

/// The waker of [`Sender::cancel_waker`].
impl<T> Wake for Channel<T> {
    fn wake(self: Arc<Self>) {
        self.close(SendError::Cancelled);
    }
}

pub(super) struct Sender<T> {
    channel: Arc<Channel<T>>,
    capacity: u64,
    sent: u64,
    /// The last look at `read`, which spares most sends the reader's cache line.
    known_read: u64,
    pace: SenderPace,
}

impl<T: Send + 'static> Sender<T> {
    /// A waker that closes the channel as cancelled.
    pub(super) fn cancel_waker(&self) -> Waker {
        Arc::clone(&self.channel).into()
    }
}

impl<T> Sender<T> {
    pub(super) fn set_capacity(&mut self, capacity: u64) {
        self.capacity = capacity;
        lock(&self.channel.queue).capacity = capacity;
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<(), SendError> {
        self.channel.closed.get().copied().map_or(Ok(()), Err)
    }

    /// Gives the reason that stands, which may be an earlier one.
    pub(super) fn close(&self, reason: SendError) -> SendError {
        self.channel.close(reason)
    }

    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        if self.sent - self.known_read >= self.capacity {
            self.known_read = self.channel.read.load(Relaxed);
        }
        self.sent - self.known_read < self.capacity
    }

    /// Returns when there is room, when the channel is closed, or after `limit`.
    pub(super) fn wait_for_room(&mut self, limit: Duration) {
        let is_half_free = || self.sent - self.channel.read.load(Relaxed) <= self.capacity / 2;
        let first_room = self.sent - self.capacity + 1;
        if should_take_turns() {
            self.sleep(self.sent, limit.min(READER_TURN));
            if !self.has_room() {
                self.sleep(first_room, limit.saturating_sub(READER_TURN));
            }
        } else if !self.pace.watch(is_half_free) {
            self.sleep(first_room, limit);
        }
    }

    /// Returns once `needed` items have been read in all, the channel is closed, or `limit` is over.
    fn sleep(&self, needed: u64, limit: Duration) {
        let channel = &self.channel;
        let must_wait = |queue: &mut Queue<T>| {
            let must_wait = channel.read.load(Relaxed) < needed && channel.closed.get().is_none();
            queue.sender_awaits = must_wait.then_some(needed);
            channel.is_sender_asleep.store(must_wait, Relaxed);
            must_wait
        };
        let condvar = &channel.sender_may_go_on;
        let waited = condvar.wait_timeout_while(lock(&channel.queue), limit, must_wait);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.sender_awaits = None;
        channel.is_sender_asleep.store(false, Relaxed);
    }

    /// Adds an item, with or without room for it.
    #[inline]
    pub(super) fn push(&mut self, item: T) {
        let mut queue = lock(&self.channel.queue);
        queue.items.push_back(item);
        let reader = queue.waiting_reader.take();
        drop(queue);
        self.sent += 1;
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

pub(super) struct Receiver<T> {
    channel: Arc<Channel<T>>,
    /// Taken from the queue, but not yet given out, so still counted against the capacity.
    batch: VecDeque<T>,
    read: u64,
    /// The value of `read` at which to look for a sleeping sender.
    next_report: u64,
    /// As of the last refill.
    capacity: u64,
}

impl<T> Receiver<T> {
    /// The next item of the batch.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        let item = self.batch.pop_front()?;
        self.read += 1;
        self.channel.read.store(self.read, Relaxed);
        if self.read >= self.next_report {
            let queue = lock(&self.channel.queue);
            self.next_report = self.read + queue.capacity.div_ceil(2);
            self.report_room(queue);
        }
        Some(item)
    }

    /// Replaces the empty batch with the queue, and gives its length. If that is empty too, the
    /// next item wakes `waker`.
    pub(super) fn refill(&mut self, waker: Option<&Waker>) -> usize {
        debug_assert!(self.batch.is_empty());
        // Cloned and dropped with no lock held, since a waker is user code.
        let mut waker = waker.cloned();
        let mut queue = lock(&self.channel.queue);
        self.capacity = queue.capacity;
        mem::swap(&mut self.batch, &mut queue.items);
        if self.batch.is_empty() {
            mem::swap(&mut waker, &mut queue.waiting_reader);
        }
        self.report_room(queue);
        self.batch.len()
    }

    pub(super) fn is_sender_asleep(&self) -> bool {
        self.channel.is_sender_asleep.load(Relaxed)
    }

    /// Whether the batch is so much of the capacity that the sender may soon be out of room.
    pub(super) fn is_batch_large(&self) -> bool {
        self.batch.len() as u64 > self.capacity / 4
    }

    fn report_room(&self, mut queue: MutexGuard<'_, Queue<T>>) {
        let satisfied = queue.sender_awaits.take_if(|needed| *needed <= self.read);
        drop(queue);
        if satisfied.is_some() {
            self.channel.is_sender_asleep.store(false, Relaxed);
            self.channel.sender_may_go_on.notify_one();
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.channel.close(SendError::ReaderGone);
        let mut queue = lock(&self.channel.queue);
        let unread = (mem::take(&mut queue.items), queue.waiting_reader.take());
        drop(queue);
        drop(unread);
    }
}
