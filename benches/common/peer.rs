//! The contenders, behind one interface that adds no allocation or dynamic call to any of them.

use crate::common::cpus;
use futures::{FutureExt, StreamExt, stream};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;
use tokio::sync::Semaphore;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Name {
    Ours,
    Tokio,
    TokioSharded,
    TokioCpus,
    TokioSemaphore,
    Blocking,
    Rayon,
    Affinity,
}

impl Name {
    pub const ALL: [Self; 8] = [
        Self::Ours,
        Self::Tokio,
        Self::TokioSharded,
        Self::TokioCpus,
        Self::TokioSemaphore,
        Self::Blocking,
        Self::Rayon,
        Self::Affinity,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Ours => "spawn-bounded",
            Self::Tokio => "tokio default",
            Self::TokioSharded => "tokio sharded",
            Self::TokioCpus => "tokio max=CPUs",
            Self::TokioSemaphore => "tokio semaphore",
            Self::Blocking => "blocking",
            Self::Rayon => "rayon",
            Self::Affinity => "affinitypool",
        }
    }
}

pub trait Work<R>: FnOnce() -> R + Send + 'static {}
impl<R, F: FnOnce() -> R + Send + 'static> Work<R> for F {}

/// Work that is done many times, each with a number of its own.
pub trait Job<R>: Fn(u64) -> R + Copy + Send + Sync + 'static {}
impl<R, F: Fn(u64) -> R + Copy + Send + Sync + 'static> Job<R> for F {}

pub trait Peer: 'static {
    /// The first await starts the task, and the second gives its result.
    fn start<R: Send + 'static>(
        f: impl Work<R>,
    ) -> impl Future<Output = impl Future<Output = R> + Send + 'static> + Send;

    /// Applies `f` to each number below `items`, in this contender's usual way for a batch.
    fn map<R: Send + 'static>(items: u64, f: impl Job<R>) -> impl Future<Output = Vec<R>> + Send {
        let tasks = stream::iter(0..items).then(move |item| Self::start(move || f(item)));
        tasks.buffered(64).collect().boxed()
    }
}

pub async fn run<P: Peer, R: Send + 'static>(f: impl Work<R>) -> R {
    P::start(f).await.await
}

/// Carries the caller's span into the task, as users of the other pools do by hand.
pub struct WithSpan<P>(P);

impl<P: Peer> Peer for WithSpan<P> {
    fn start<R: Send + 'static>(
        f: impl Work<R>,
    ) -> impl Future<Output = impl Future<Output = R> + Send + 'static> + Send {
        let span = tracing::Span::current();
        P::start(move || span.in_scope(f))
    }
}

macro_rules! peer {
    ($name:ident, |$f:ident| $start:expr $(, $map:item)?) => {
        pub struct $name;
        impl Peer for $name {
            async fn start<R: Send + 'static>(
                $f: impl Work<R>,
            ) -> impl Future<Output = R> + Send + 'static {
                $start
            }
            $($map)?
        }
    };
}

static PERMITS: Semaphore = Semaphore::const_new(64);
static AFFINITY: LazyLock<affinitypool::Threadpool> =
    LazyLock::new(|| affinitypool::Threadpool::new(cpus()));

peer!(
    Ours,
    |f| spawn_bounded::spawn_bounded(f).map(Result::unwrap),
    fn map<R: Send + 'static>(items: u64, f: impl Job<R>) -> impl Future<Output = Vec<R>> + Send {
        let results = spawn_bounded::Pool::global().map(stream::iter(0..items), f);
        results.map(Result::unwrap).collect().boxed()
    }
);
peer!(Tokio, |f| tokio::task::spawn_blocking(f)
    .map(Result::unwrap));
peer!(TokioSemaphore, |f| {
    let permit = PERMITS.acquire().await.unwrap();
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        f()
    });
    task.map(Result::unwrap)
});
peer!(Blocking, |f| blocking::unblock(f));
peer!(
    Rayon,
    |f| tokio_rayon::spawn(f),
    fn map<R: Send + 'static>(items: u64, f: impl Job<R>) -> impl Future<Output = Vec<R>> + Send {
        tokio_rayon::spawn(move || (0..items).into_par_iter().map(f).collect())
    }
);
peer!(Affinity, |f| AFFINITY.spawn(f));
