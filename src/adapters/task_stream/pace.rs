//! When each end of a stream watches for the other, and when it sleeps.
//!
//! A sleep and its wake-up cost both ends a system call. Watching for a moment is cheaper, but only
//! while the other end is brisk and has a CPU of its own.

use std::time::{Duration, Instant};

/// How long the reader leaves the queue alone after a small batch, so that the next is larger.
const GATHER: Duration = Duration::from_micros(8);
/// How long after a batch the reader watches for the next.
const READER_WATCH: Duration = Duration::from_micros(20);
/// How long the sender watches for room.
const SENDER_WATCH: Duration = Duration::from_micros(10);
/// Spins between the sender's looks, each of which takes a cache line from the reader.
const SPINS_PER_LOOK: usize = 16;
const MOST_WAITS_SKIPPED: u8 = 64;

/// Learns whether watching pays. Each failure doubles the number of waits that go straight to sleep.
#[derive(Default)]
struct Backoff {
    penalty: u8,
    waits_to_skip: u8,
}

impl Backoff {
    /// Asked once for each wait.
    fn allows_watch(&mut self) -> bool {
        let is_allowed = self.waits_to_skip == 0;
        self.waits_to_skip = self.waits_to_skip.saturating_sub(1);
        is_allowed
    }

    fn note_watch(&mut self, has_paid: bool) {
        if has_paid {
            self.penalty /= 2;
        } else {
            self.penalty = (self.penalty * 2).clamp(1, MOST_WAITS_SKIPPED);
            self.waits_to_skip = self.penalty;
        }
    }
}

#[derive(Default)]
pub(super) struct SenderPace(Backoff);

impl SenderPace {
    /// Spins for a moment, unless that has failed lately. Tells whether `is_ready` came true.
    pub(super) fn watch(&mut self, is_ready: impl Fn() -> bool) -> bool {
        if !self.0.allows_watch() {
            return false;
        }
        let start = Instant::now();
        while !is_ready() && start.elapsed() < SENDER_WATCH {
            (0..SPINS_PER_LOOK).for_each(|_| std::hint::spin_loop());
        }
        let has_paid = is_ready();
        self.0.note_watch(has_paid);
        has_paid
    }
}

/// What the reader does when it has no item at hand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Yield to other tasks, and leave the queue to the sender.
    Gather,
    /// Take the queue, and yield if it is empty.
    Look,
    /// Take the queue, and ask to be woken if it is empty.
    Sleep,
}

#[derive(Default)]
pub(super) struct ReaderPace {
    /// When the last batch was taken, if the reader is watching for the next.
    watching_since: Option<Instant>,
    was_batch_large: bool,
    backoff: Backoff,
}

impl ReaderPace {
    pub(super) fn next_step(&self) -> Step {
        match self.watching_since.map(|since| since.elapsed()) {
            None => Step::Sleep,
            Some(time) if time < GATHER && !self.was_batch_large => Step::Gather,
            Some(time) if time < READER_WATCH => Step::Look,
            Some(_) => Step::Sleep,
        }
    }

    pub(super) fn note_sleep(&mut self) {
        if self.watching_since.take().is_some() {
            self.backoff.note_watch(false);
        }
    }

    pub(super) fn note_batch(&mut self, is_large: bool) {
        if self.watching_since.is_some() {
            self.backoff.note_watch(true);
        }
        self.watching_since = self.backoff.allows_watch().then(Instant::now);
        self.was_batch_large = is_large;
    }
}
