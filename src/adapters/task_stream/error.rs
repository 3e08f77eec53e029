//! How a stream from blocking code fails, at each of its ends.

use crate::TaskError;
use crate::adapters::BoxError;
use std::error::Error;
use std::{fmt, io};

/// Why a producer can send no more. Every later send fails in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError {
    /// The stream was dropped.
    ReaderGone,
    /// The task was [cancelled](crate::is_cancelled).
    Cancelled,
    /// The buffer was full, and the reader took nothing for the whole
    /// [stall limit](crate::StreamSender::set_stall_limit).
    Stalled,
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReaderGone => "the stream's reader has gone",
            Self::Cancelled => "the stream's task was cancelled",
            Self::Stalled => "the stream's reader took nothing within the stall limit",
        })
    }
}

impl Error for SendError {}

/// Never of kind `Interrupted`, which `write_all` would try again for ever.
impl From<SendError> for io::Error {
    fn from(error: SendError) -> Self {
        let kind = match error {
            SendError::ReaderGone => io::ErrorKind::BrokenPipe,
            SendError::Cancelled => io::ErrorKind::Other,
            SendError::Stalled => io::ErrorKind::TimedOut,
        };
        Self::new(kind, error)
    }
}

/// Why a [`TaskStream`](crate::TaskStream) is incomplete. It is the stream's last item.
#[derive(Debug)]
#[non_exhaustive]
pub enum StreamError {
    /// The producer returned this error, or the constructor of its worker's state did.
    Failed(BoxError),
    /// The task was [cancelled](crate::is_cancelled) while it ran.
    Cancelled,
    /// The buffer was full, and the reader took nothing for the whole
    /// [stall limit](crate::StreamSender::set_stall_limit).
    Stalled,
    /// The producer panicked or never started.
    Task(TaskError),
}

impl fmt::Display for StreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::Cancelled => SendError::Cancelled.fmt(f),
            Self::Stalled => SendError::Stalled.fmt(f),
            Self::Task(error) => error.fmt(f),
        }
    }
}

impl Error for StreamError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Failed(error) => error.source(),
            _ => None,
        }
    }
}

/// So that `?` works in a function that returns `io::Result`, and for tokio-util's `StreamReader`.
impl From<StreamError> for io::Error {
    fn from(error: StreamError) -> Self {
        Self::other(error)
    }
}
