//! Maps a stream through a pool.
//!
//! The adapter never holds a permit. It waits until one is free, pulls an item, and queues its
//! task. Holding one would deadlock a small pool as soon as the source, or the loop that reads
//! the results, needed a permit too.

use crate::error::{RefusalKind, TaskError};
use crate::pool::{Call, Claim, Outcome, Pool, TaskBuilder};
use crate::task::{Kind, Options, Site};
use futures_util::stream::{FusedStream, FuturesUnordered, Stream, StreamExt};
use pin_project_lite::pin_project;
use std::collections::VecDeque;
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

const DEFAULT_WINDOW: usize = 256;

pin_project! {
    /// The stream of [`Pool::map`] and [`Pool::map_unordered`].
    #[must_use = "streams do nothing unless polled"]
    pub struct Map<S, F, R> {
        #[pin]
        source: Option<S>,
        function: Arc<F>,
        turn: Claim,
        in_flight: InFlight<R>,
        window: usize,
        options: Options,
        // Why the pool took no more of an unfinished source, if the reader has yet to be told.
        cut_short: Option<RefusalKind>,
    }
}

enum InFlight<R> {
    Ordered(VecDeque<Outcome<R>>),
    Unordered(FuturesUnordered<Outcome<R>>),
}

impl<R> InFlight<R> {
    fn len(&self) -> usize {
        match self {
            Self::Ordered(tasks) => tasks.len(),
            Self::Unordered(tasks) => tasks.len(),
        }
    }

    fn push(&mut self, task: Outcome<R>) {
        match self {
            Self::Ordered(tasks) => tasks.push_back(task),
            Self::Unordered(tasks) => tasks.push(task),
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<R, TaskError>>> {
        match self {
            Self::Unordered(tasks) => tasks.poll_next_unpin(cx),
            Self::Ordered(tasks) => {
                let Some(first) = tasks.front_mut() else {
                    return Poll::Ready(None);
                };
                let outcome = ready!(Pin::new(first).poll(cx));
                tasks.pop_front();
                Poll::Ready(Some(outcome))
            }
        }
    }
}

impl Pool {
    /// Applies `f` to each item of `source` on the pool, and gives the results in the source's order.
    ///
    /// An item is pulled only when the pool has a free permit and fewer than
    /// [`window`](Map::window) results are unread. Dropping the stream aborts its tasks. If the pool
    /// shuts down first, the stream gives an outcome for each item that it has pulled, then a
    /// [`ShutDown`](TaskError::ShutDown) that stands for the rest, and ends.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), spawn_bounded::TaskError> {
    /// use futures::{TryStreamExt, stream};
    ///
    /// let squares = spawn_bounded::Pool::global().map(stream::iter(1..=4), |n| n * n);
    /// assert_eq!(squares.try_collect::<Vec<u32>>().await?, [1, 4, 9, 16]);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn map<S, F, R>(&self, source: S, f: F) -> Map<S, F, R>
    where
        S: Stream<Item: Send + 'static>,
        F: Fn(S::Item) -> R + Send + Sync + 'static,
        R: Send + 'static,
    {
        self.task().map(source, f)
    }

    /// Like [`map`](Self::map), but gives each result as soon as it is ready.
    #[track_caller]
    pub fn map_unordered<S, F, R>(&self, source: S, f: F) -> Map<S, F, R>
    where
        S: Stream<Item: Send + 'static>,
        F: Fn(S::Item) -> R + Send + Sync + 'static,
        R: Send + 'static,
    {
        self.task().map_unordered(source, f)
    }
}

impl TaskBuilder<'_> {
    /// [`Pool::map`], with these options for each item's task. If the items' [`bytes`](Self::bytes)
    /// are above the pool's limit, the stream gives that error and ends.
    #[track_caller]
    pub fn map<S, F, R>(self, source: S, f: F) -> Map<S, F, R>
    where
        S: Stream<Item: Send + 'static>,
        F: Fn(S::Item) -> R + Send + Sync + 'static,
        R: Send + 'static,
    {
        let (pool, options) = self.into_adapter_parts();
        Map {
            source: Some(source),
            function: Arc::new(f),
            in_flight: InFlight::Ordered(VecDeque::new()),
            window: pool.config().permits().min(DEFAULT_WINDOW),
            turn: Claim::new(pool, Site::of::<F>(Location::caller()), options.demand),
            options,
            cut_short: None,
        }
    }

    /// [`Pool::map_unordered`], with these options for each item's task.
    #[track_caller]
    pub fn map_unordered<S, F, R>(self, source: S, f: F) -> Map<S, F, R>
    where
        S: Stream<Item: Send + 'static>,
        F: Fn(S::Item) -> R + Send + Sync + 'static,
        R: Send + 'static,
    {
        let in_flight = InFlight::Unordered(FuturesUnordered::new());
        Map {
            in_flight,
            ..self.map(source, f)
        }
    }
}

impl<S, F, R> Map<S, F, R> {
    /// The most items that are pulled and not yet given out as results; 0 counts as 1.
    /// Default: the pool's `max_threads + queue_capacity`, at most 256.
    pub fn window(mut self, items: usize) -> Self {
        self.window = items.max(1);
        self
    }
}

impl<S, F, R> Stream for Map<S, F, R>
where
    S: Stream<Item: Send + 'static>,
    F: Fn(S::Item) -> R + Send + Sync + 'static,
    R: Send + 'static,
{
    type Item = Result<R, TaskError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        while this.in_flight.len() < *this.window {
            let Some(source) = this.source.as_mut().as_pin_mut() else {
                break;
            };
            let Poll::Ready(room) = this.turn.poll(Kind::Turn, cx.waker()) else {
                break;
            };
            *this.cut_short = room.err().filter(|_| source.size_hint().1 != Some(0));
            let next = room.map_or(Poll::Ready(None), |_| source.poll_next(cx));
            match next {
                Poll::Pending => break,
                Poll::Ready(None) => this.source.set(None),
                Poll::Ready(Some(item)) => {
                    let call = Call {
                        kind: Kind::Adapted,
                        site: this.turn.site,
                        options: Some(this.options.clone()),
                        claim: None,
                    };
                    let (engine, function) =
                        (this.turn.pool.engine_ref(), Arc::clone(this.function));
                    this.in_flight
                        .push(call.spawn(engine, move || function(item)).outcome());
                }
            }
        }
        match ready!(this.in_flight.poll_next(cx)) {
            None if this.source.is_some() => Poll::Pending,
            None => Poll::Ready(this.cut_short.take().map(|refusal| Err(refusal.into()))),
            outcome => Poll::Ready(outcome),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let pulled = self.in_flight.len() + usize::from(self.cut_short.is_some());
        let unpulled = self
            .source
            .as_ref()
            .map_or(Some(0), |source| source.size_hint().1);
        (
            pulled,
            unpulled.and_then(|unpulled| unpulled.checked_add(pulled)),
        )
    }
}

impl<S, F, R> FusedStream for Map<S, F, R>
where
    Self: Stream,
{
    fn is_terminated(&self) -> bool {
        self.source.is_none() && self.in_flight.len() == 0 && self.cut_short.is_none()
    }
}

impl<S, F, R> fmt::Debug for Map<S, F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map")
            .field("in_flight", &self.in_flight.len())
            .field("window", &self.window)
            .finish_non_exhaustive()
    }
}
