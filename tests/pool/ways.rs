//! Every way into a pool behind one call, so that a test can try an option through each.

use crate::support::*;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use spawn_bounded::{StreamError, TaskBuilder, TaskError};
use std::task::{Poll, Waker};
use tower::ServiceExt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    SpawnBounded,
    SpawnBlocking,
    Submit,
    Stream,
    Reserve,
    Map,
    MapUnordered,
    Service,
    TrySubmit,
    TryReserve,
}

use Way::*;

/// A call that has been made. It must be polled for a claim to become a task.
pub type Call = BoxFuture<'static, Result<(), TaskError>>;

impl Way {
    pub const ALL: [Self; 10] = [
        SpawnBounded,
        SpawnBlocking,
        Submit,
        Stream,
        Reserve,
        Map,
        MapUnordered,
        Service,
        TrySubmit,
        TryReserve,
    ];

    /// Those that wait for a permit under `WhenFull::Wait`.
    pub fn waiting() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|way| !way.is_try())
    }

    pub fn is_try(self) -> bool {
        matches!(self, TrySubmit | TryReserve)
    }

    /// Whether `when_full` and `max_wait` may turn it away.
    pub fn may_be_shed(self) -> bool {
        self.is_try() || matches!(self, SpawnBounded | Submit | Stream)
    }

    /// Makes the call and polls it once.
    pub fn call(self, options: TaskBuilder<'_>, f: impl FnOnce() + Send + 'static) -> Call {
        let run = |f: Box<dyn FnOnce() + Send>| f();
        let f: Box<dyn FnOnce() + Send> = Box::new(f);
        let mut call: Call = match self {
            SpawnBounded => options.spawn_bounded(f).outcome().boxed(),
            SpawnBlocking => options.spawn_blocking(f).outcome().boxed(),
            Submit => {
                let admission = options.submit(f);
                async { admission.await?.outcome().await }.boxed()
            }
            TrySubmit => {
                let task = options.try_submit(f);
                async { task?.outcome().await }.boxed()
            }
            Reserve => {
                let permit = options.reserve();
                async { permit.await?.spawn(f).outcome().await }.boxed()
            }
            TryReserve => {
                let permit = options.try_reserve();
                async { permit?.spawn(f).outcome().await }.boxed()
            }
            Map => only(options.map(stream::iter([f]), run).window(1)),
            MapUnordered => only(options.map_unordered(stream::iter([f]), run).window(1)),
            Service => options.service(run).oneshot(f).boxed(),
            Stream => {
                let items = options.stream(|sender| Ok(sender.send(f())?));
                only(items.map(|item| match item {
                    Err(StreamError::Task(error)) => Err(error),
                    // A cancelled producer has run, and only its send has failed.
                    _ => Ok(()),
                }))
            }
        };
        match poll_with(&mut call, Waker::noop()) {
            Poll::Ready(outcome) => std::future::ready(outcome).boxed(),
            Poll::Pending => call,
        }
    }
}

/// Reads a stream of one item to its end.
fn only(items: impl futures::Stream<Item = Result<(), TaskError>> + Send + 'static) -> Call {
    let first = |mut items: Vec<Result<(), TaskError>>| items.remove(0);
    items.collect().map(first).boxed()
}

pub async fn all_run(calls: impl IntoIterator<Item = Call>) {
    futures::future::try_join_all(calls).await.unwrap();
}

/// How a call ended, as the name of its error or `Ok`.
pub async fn ending<R>(call: impl Future<Output = Result<R, TaskError>>) -> String {
    call.await
        .map_or_else(|error| format!("{error:?}"), |_| "Ok".to_owned())
}
