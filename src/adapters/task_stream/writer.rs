//! The producer's end of a stream of bytes.

use super::StreamSender;
use crate::adapters::BoxError;
use bytes::Bytes;
use std::collections::VecDeque;
use std::time::Duration;
use std::{fmt, io, mem};

const CHUNK_BYTES: usize = 64 * 1024;
const UNREAD_CHUNKS: usize = 4;

/// What the closure of [`Pool::stream_bytes`](crate::Pool::stream_bytes) writes to.
///
/// Like a `BufWriter`, it gathers writes into chunks, here of up to 64 KiB. `flush` sends a chunk
/// early, and the last one is sent when the closure ends. A write blocks while four chunks are
/// unread. Its errors hold a [`SendError`](crate::SendError).
pub struct StreamWriter<'a> {
    sender: &'a mut StreamSender<Bytes>,
    chunk: Vec<u8>,
    /// The latest full chunks, oldest first. Each is filled again once the reader has dropped it.
    sent: VecDeque<Bytes>,
}

impl StreamWriter<'_> {
    /// Runs `producer` with a writer on top of `sender`.
    pub(in crate::adapters) fn scope(
        sender: &mut StreamSender<Bytes>,
        producer: impl FnOnce(&mut StreamWriter<'_>) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        sender.set_capacity(UNREAD_CHUNKS);
        let (chunk, sent) = Default::default();
        producer(&mut StreamWriter {
            sender,
            chunk,
            sent,
        })
    }

    /// See [`StreamSender::set_stall_limit`].
    pub fn set_stall_limit(&mut self, limit: Duration) {
        self.sender.set_stall_limit(limit);
    }

    #[cold]
    fn write_beyond_allocation(&mut self, mut data: &[u8]) -> io::Result<()> {
        while let Some((head, rest)) = data.split_at_checked(CHUNK_BYTES - self.chunk.len()) {
            self.append(head);
            self.send_full_chunk()?;
            data = rest;
        }
        self.append(data);
        Ok(())
    }

    /// Grows the chunk by doubling, so that a short stream allocates little, but never past its size.
    fn append(&mut self, data: &[u8]) {
        let capacity = (self.chunk.len() + data.len()).next_power_of_two();
        self.chunk.reserve_exact(capacity - self.chunk.len());
        self.chunk.extend_from_slice(data);
    }

    fn send_full_chunk(&mut self) -> io::Result<()> {
        let full = Bytes::from(mem::take(&mut self.chunk));
        self.sender.send(full.clone())?;
        self.sent.push_back(full);
        // A reader may keep its chunks, so the oldest is given up in any case before long.
        let is_due = self.sent[0].is_unique() || self.sent.len() > 2 * UNREAD_CHUNKS;
        let oldest = is_due.then(|| self.sent.pop_front()).flatten();
        self.chunk = oldest
            .filter(Bytes::is_unique)
            .map(Vec::from)
            .unwrap_or_default();
        self.chunk.clear();
        self.chunk.reserve_exact(CHUNK_BYTES);
        Ok(())
    }
}

impl io::Write for StreamWriter<'_> {
    #[inline]
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let data = &data[..data.len().min(CHUNK_BYTES - self.chunk.len())];
        self.write_all(data).map(|()| data.len())
    }

    #[inline]
    fn write_all(&mut self, data: &[u8]) -> io::Result<()> {
        self.sender.check_open()?;
        if self.chunk.len() + data.len() < self.chunk.capacity().min(CHUNK_BYTES) {
            self.chunk.extend_from_slice(data);
            return Ok(());
        }
        self.write_beyond_allocation(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.chunk.is_empty() {
            return Ok(self.sender.check_open()?);
        }
        Ok(self.sender.send(mem::take(&mut self.chunk).into())?)
    }
}

impl Drop for StreamWriter<'_> {
    fn drop(&mut self) {
        if !self.chunk.is_empty() {
            // The tail is in memory either way, so waiting for room would only hold the worker.
            // The sender remembers a failure, and ends the stream with it.
            let tail = mem::take(&mut self.chunk).into();
            let _ = self.sender.send_past_capacity(tail);
        }
    }
}

impl fmt::Debug for StreamWriter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamWriter")
            .field("unsent_bytes", &self.chunk.len())
            .finish_non_exhaustive()
    }
}
