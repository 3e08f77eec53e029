//! A stream whose items come from one blocking task.

mod channel;
mod error;
mod pace;
mod reader;
mod sender;
mod writer;

pub use error::{SendError, StreamError};
pub use reader::TaskStream;
pub use sender::StreamSender;
pub use writer::StreamWriter;

use super::BoxError;
use crate::{AbortHandle, Pool, TaskBuilder};
use bytes::Bytes;

const DEFAULT_CAPACITY: u64 = 256;

impl Pool {
    /// Runs `producer` on the pool, and gives what it sends as a stream with a bounded buffer.
    ///
    /// The task is submitted at this call, as by [`spawn_bounded`](Self::spawn_bounded), so an
    /// overloaded pool sheds it like any other request, by `when_full` or `max_wait`. A send
    /// fails, and so frees the worker, when the stream is dropped, when the task is
    /// [cancelled](crate::is_cancelled), or when the reader [stalls](StreamSender::set_stall_limit).
    /// A stream that is incomplete for any reason ends with a [`StreamError`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), spawn_bounded::StreamError> {
    /// use futures::TryStreamExt;
    ///
    /// let names = spawn_bounded::Pool::global().stream(|names| {
    ///     for entry in std::fs::read_dir(".")? {
    ///         names.send(entry?.file_name())?;
    ///     }
    ///     Ok(())
    /// });
    /// assert!(names.try_any(async |name| name == "Cargo.toml").await?);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn stream<T, F>(&self, producer: F) -> TaskStream<T>
    where
        F: FnOnce(&mut StreamSender<T>) -> Result<(), BoxError> + Send + 'static,
        T: Send + 'static,
    {
        self.task().stream(producer)
    }

    /// Like [`stream`](Self::stream), for a producer that writes to a [`std::io::Write`], such as a
    /// zip, tar or CSV writer. The stream can be an HTTP body, through axum's `Body::from_stream`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), spawn_bounded::StreamError> {
    /// use futures::TryStreamExt;
    /// use std::io::Write;
    ///
    /// let csv = spawn_bounded::Pool::global().stream_bytes(|out| {
    ///     for n in 1..=3 {
    ///         writeln!(out, "{n},{}", n * n)?;
    ///     }
    ///     Ok(())
    /// });
    /// assert_eq!(csv.try_collect::<Vec<_>>().await?.concat(), b"1,1\n2,4\n3,9\n");
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn stream_bytes<F>(&self, producer: F) -> TaskStream<Bytes>
    where
        F: FnOnce(&mut StreamWriter<'_>) -> Result<(), BoxError> + Send + 'static,
    {
        self.task().stream_bytes(producer)
    }
}

impl TaskBuilder<'_> {
    /// [`Pool::stream`] with these options.
    #[track_caller]
    pub fn stream<T, F>(self, producer: F) -> TaskStream<T>
    where
        F: FnOnce(&mut StreamSender<T>) -> Result<(), BoxError> + Send + 'static,
        T: Send + 'static,
    {
        let (source, sink) = ends();
        let task = self
            .wrapping::<F>()
            .abort_on_drop()
            .spawn_bounded(|| source.run(producer));
        let (abort_handle, outcome) = (task.abort_handle(), task.outcome());
        sink.into_stream(abort_handle, async {
            outcome.await.map_err(StreamError::Task)?
        })
    }

    /// [`Pool::stream_bytes`] with these options.
    #[track_caller]
    pub fn stream_bytes<F>(self, producer: F) -> TaskStream<Bytes>
    where
        F: FnOnce(&mut StreamWriter<'_>) -> Result<(), BoxError> + Send + 'static,
    {
        self.wrapping::<F>()
            .stream(|sender| StreamWriter::scope(sender, producer))
    }
}

/// The end of a stream that goes into its task.
pub(super) struct Source<T>(channel::Sender<T>);

/// The end of a stream that stays with the caller.
pub(super) struct Sink<T>(channel::Receiver<T>);

pub(super) fn ends<T>() -> (Source<T>, Sink<T>) {
    let (sender, receiver) = channel::channel(DEFAULT_CAPACITY);
    (Source(sender), Sink(receiver))
}

impl<T: Send + 'static> Source<T> {
    /// Runs `producer` as the current task, and gives the stream's ending.
    pub(super) fn run(
        self,
        producer: impl FnOnce(&mut StreamSender<T>) -> Result<(), BoxError>,
    ) -> Result<(), StreamError> {
        let mut sender = StreamSender::for_current_task(self.0);
        let returned = producer(&mut sender);
        sender.finish(returned)
    }
}

impl<T> Sink<T> {
    /// `ending` waits for the task that runs the source, and aborts that task when it is dropped.
    pub(super) fn into_stream(
        self,
        abort_handle: AbortHandle,
        ending: impl Future<Output = Result<(), StreamError>> + Send + Sync + 'static,
    ) -> TaskStream<T> {
        TaskStream::new(self.0, abort_handle, Box::pin(ending))
    }
}
