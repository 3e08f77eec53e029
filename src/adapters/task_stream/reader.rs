//! The async end of a stream from blocking code.

use super::StreamError;
use super::channel::Receiver;
use super::pace::{ReaderPace, Step};
use crate::AbortHandle;
use futures_util::stream::{FusedStream, Stream};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};
use tokio::task::coop;

type Ending = Pin<Box<dyn Future<Output = Result<(), StreamError>> + Send + Sync>>;

/// The stream of [`Pool::stream`](crate::Pool::stream) and
/// [`Pool::stream_bytes`](crate::Pool::stream_bytes).
///
/// It gives every item that was sent, in order. Then it ends, after one [`StreamError`] unless the
/// producer ran to its end and returned `Ok`. Dropping it aborts the task.
///
/// # Cancel safety
///
/// Dropping a `next()` loses no item.
#[must_use = "dropping the stream aborts its task"]
pub struct TaskStream<T> {
    /// Dropped before the task is aborted, so that the producer hears that its reader has gone.
    receiver: Receiver<T>,
    task: Progress,
    abort_handle: AbortHandle,
    pace: ReaderPace,
}

enum Progress {
    Unfinished(Ending),
    /// The task has ended, but items may be left to read.
    Ended(Result<(), StreamError>),
    Reported,
}

// The items are never pinned.
impl<T> Unpin for TaskStream<T> {}

impl<T> TaskStream<T> {
    pub(super) fn new(receiver: Receiver<T>, abort_handle: AbortHandle, ending: Ending) -> Self {
        Self {
            receiver,
            task: Progress::Unfinished(ending),
            abort_handle,
            pace: ReaderPace::default(),
        }
    }

    /// Cancels the task. Unless it has ended, the stream gives what was sent and then an error.
    pub fn abort(&self) {
        self.abort_handle.abort();
    }

    /// A handle that can abort the task after the stream has been given away.
    #[must_use = "abort handles do nothing unless `abort` is called"]
    pub fn abort_handle(&self) -> AbortHandle {
        self.abort_handle.clone()
    }

    /// Ready with a new batch, or with none once the task has ended and everything has been read.
    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Progress::Unfinished(ending) = &mut self.task else {
            self.receiver.refill(None);
            return Poll::Ready(());
        };
        let step = self.pace.next_step(self.receiver.is_sender_asleep());
        let batch = match step {
            Step::Gather => 0,
            Step::Look => self.receiver.refill(None),
            Step::Sleep => self.receiver.refill(Some(cx.waker())),
        };
        if batch > 0 {
            self.pace.note_batch(batch, self.receiver.is_batch_large());
            return Poll::Ready(());
        }
        // Polling the task is also what makes this a nested wait, if the reader is a worker.
        if let Poll::Ready(ending) = ending.as_mut().poll(cx) {
            self.task = Progress::Ended(ending);
            return self.poll_batch(cx);
        }
        if step != Step::Sleep {
            // Its first poll has the task woken after the runtime's other work.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
        }
        Poll::Pending
    }
}

impl<T> Stream for TaskStream<T> {
    type Item = Result<T, StreamError>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let budget = ready!(coop::poll_proceed(cx));
        let mut item = self.receiver.pop();
        if item.is_none() {
            ready!(self.poll_batch(cx));
            item = self.receiver.pop();
        }
        budget.made_progress();
        Poll::Ready(match item {
            Some(item) => Some(Ok(item)),
            None => match mem::replace(&mut self.task, Progress::Reported) {
                Progress::Ended(Err(error)) => Some(Err(error)),
                _ => None,
            },
        })
    }
}

impl<T> FusedStream for TaskStream<T> {
    fn is_terminated(&self) -> bool {
        matches!(self.task, Progress::Reported)
    }
}

impl<T> fmt::Debug for TaskStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskStream")
            .field("id", &self.abort_handle.id())
            .finish_non_exhaustive()
    }
}
