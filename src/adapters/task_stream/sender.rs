//! The producer's end of a stream of items.

use super::pace::Producing;
use super::{SendError, StreamError, channel};
use crate::adapters::BoxError;
use crate::task::current;
use std::fmt;
use std::time::{Duration, Instant};

const DEFAULT_STALL_LIMIT: Duration = Duration::from_secs(60);

/// What the closure of [`Pool::stream`](crate::Pool::stream) sends its items to.
pub struct StreamSender<T> {
    channel: channel::Sender<T>,
    stall_limit: Duration,
    /// The task's own, kept here so that a thread which the producer starts can send too.
    cancel_deadline: Option<Instant>,
    _producing: Producing,
}

impl<T: Send + 'static> StreamSender<T> {
    /// Ties the channel to the task that this thread is running.
    pub(super) fn for_current_task(channel: channel::Sender<T>) -> Self {
        current::wake_on_cancel(&channel.cancel_waker());
        Self {
            channel,
            stall_limit: DEFAULT_STALL_LIMIT,
            cancel_deadline: current::cancel_deadline(),
            _producing: Producing::begin(),
        }
    }
}

impl<T> StreamSender<T> {
    /// Hands `item` to the reader, who can have it at once. If the buffer is full, this blocks until
    /// the reader has made room, and at most until a moment after half of the buffer is free.
    ///
    /// # Errors
    ///
    /// The reader has gone or stalled, or the task is cancelled. `item` is dropped, and the stream
    /// ends with an error whatever the producer returns.
    #[inline]
    pub fn send(&mut self, item: T) -> Result<(), SendError> {
        if !self.channel.has_room() {
            self.wait_for_room()?;
        }
        self.send_past_capacity(item)
    }

    /// The most items that are sent and unread; 0 counts as 1. Default: 256.
    pub fn set_capacity(&mut self, items: usize) {
        self.channel.set_capacity(items.max(1) as u64);
    }

    /// How long a send waits on a reader that takes nothing, before it gives up and frees the
    /// worker. `Duration::MAX` is for ever. Default: 60 s.
    pub fn set_stall_limit(&mut self, limit: Duration) {
        self.stall_limit = limit;
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<(), SendError> {
        if let Some(deadline) = self.cancel_deadline {
            self.close_if_past(deadline);
        }
        self.channel.check_open()
    }

    #[cold]
    fn close_if_past(&self, deadline: Instant) {
        if Instant::now() >= deadline {
            self.channel.close(SendError::Cancelled);
        }
    }

    #[inline]
    pub(super) fn send_past_capacity(&mut self, item: T) -> Result<(), SendError> {
        self.check_open()?;
        self.channel.push(item);
        Ok(())
    }

    fn wait_for_room(&mut self) -> Result<(), SendError> {
        let time_left = |at: Instant| at.saturating_duration_since(Instant::now());
        let until_cancelled = self.cancel_deadline.map_or(Duration::MAX, time_left);
        self.channel
            .wait_for_room(self.stall_limit.min(until_cancelled));
        self.check_open()?;
        if self.channel.has_room() {
            Ok(())
        } else {
            Err(self.channel.close(SendError::Stalled))
        }
    }

    /// How the stream ends, given what the producer returned.
    ///
    /// `Ok` proves nothing after a failed send, or from a producer that may have seen
    /// `is_cancelled` and stopped early.
    pub(super) fn finish(&self, returned: Result<(), BoxError>) -> Result<(), StreamError> {
        match self.check_open() {
            Ok(()) => returned.map_err(StreamError::Failed)?,
            Err(SendError::Stalled) => return Err(StreamError::Stalled),
            Err(SendError::Cancelled | SendError::ReaderGone) => {
                return Err(StreamError::Cancelled);
            }
        }
        if current::is_cancelled() {
            return Err(StreamError::Cancelled);
        }
        Ok(())
    }
}

impl<T> fmt::Debug for StreamSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamSender")
            .field("stall_limit", &self.stall_limit)
            .finish_non_exhaustive()
    }
}
