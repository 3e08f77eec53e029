//! When each end of a stream watches for the other, and when it sleeps.
//!
//! A sleep and its wake-up cost both ends a system call. Watching for a moment is cheaper, but only
//! while the other end is brisk and has a CPU of its own.
//!
//! When there is a producer for every CPU, the two ends take turns with whole buffers instead.
//! Running at once would gain nothing, and a reader that frees items while their producer allocates
//! more contends with it in the allocator.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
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
/// How long a reader that takes turns leaves the queue alone, unless the sender fills it sooner.
const SENDER_TURN: Duration = Duration::from_micros(100);
/// How long a sender that takes turns waits for an empty buffer, before any room will do.
pub(super) const READER_TURN: Duration = Duration::from_millis(10);

static PRODUCERS: AtomicUsize = AtomicUsize::new(0);

/// Counts a producer of this process as running, until it is dropped.
pub(super) struct Producing(());

impl Producing {
    pub(super) fn begin() -> Self {
        PRODUCERS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Producing {
    fn drop(&mut self) {
        PRODUCERS.fetch_sub(1, Relaxed);
    }
}

pub(super) fn should_take_turns() -> bool {
    static CPUS: LazyLock<usize> = LazyLock::new(crate::sys::cpus_or_estimate);
    let producers = PRODUCERS.load(Relaxed);
    producers > 1 && producers >= *CPUS
}

/// Each watch that fails doubles the number of waits that go straight to sleep.
#[derive(Default)]
pub(super) struct SenderPace {
    penalty: u8,
    waits_to_skip: u8,
}

impl SenderPace {
    /// Spins for a moment, unless that has failed lately. Tells whether `is_ready` came true.
    pub(super) fn watch(&mut self, is_ready: impl Fn() -> bool) -> bool {
        if self.waits_to_skip > 0 {
            self.waits_to_skip -= 1;
            return false;
        }
        let start = Instant::now();
        while start.elapsed() < SENDER_WATCH {
            if is_ready() {
                self.penalty /= 2;
                return true;
            }
            (0..SPINS_PER_LOOK).for_each(|_| std::hint::spin_loop());
        }
        self.penalty = (self.penalty * 2).clamp(1, MOST_WAITS_SKIPPED);
        self.waits_to_skip = self.penalty;
        false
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
    last_batch_at: Option<Instant>,
    is_sender_brisk: bool,
    was_batch_large: bool,
}

impl ReaderPace {
    pub(super) fn next_step(&self, is_sender_asleep: bool) -> Step {
        let watching_since = self.last_batch_at.filter(|_| self.is_sender_brisk);
        match watching_since.map(|since| since.elapsed()) {
            Some(time) if should_take_turns() => match time < SENDER_TURN && !is_sender_asleep {
                true => Step::Gather,
                false => Step::Sleep,
            },
            Some(time) if time < GATHER && !self.was_batch_large => Step::Gather,
            Some(time) if time < READER_WATCH => Step::Look,
            _ => Step::Sleep,
        }
    }

    pub(super) fn note_batch(&mut self, items: usize, is_large: bool) {
        let now = Instant::now();
        let previous = self.last_batch_at.replace(now);
        // A gap includes the reader's wake-up, if it slept, and so is allowed twice the watch.
        self.is_sender_brisk = items > 1 || previous.is_some_and(|at| now - at < 2 * READER_WATCH);
        self.was_batch_large = is_large;
    }
}
