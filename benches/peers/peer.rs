//! The contenders, behind one interface that adds no allocation or dynamic call to any of them.

use crate::common::cpus;
use futures::FutureExt;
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

pub trait Peer: 'static {
    /// The first await starts the task, and the second gives its result.
    fn start<R: Send + 'static>(
        f: impl Work<R>,
    ) -> impl Future<Output = impl Future<Output = R> + Send + 'static> + Send;
}

macro_rules! peer {
    ($name:ident, |$f:ident| $start:expr) => {
        pub struct $name;
        impl Peer for $name {
            async fn start<R: Send + 'static>(
                $f: impl Work<R>,
            ) -> impl Future<Output = R> + Send + 'static {
                $start
            }
        }
    };
}

static PERMITS: Semaphore = Semaphore::const_new(64);
static AFFINITY: LazyLock<affinitypool::Threadpool> =
    LazyLock::new(|| affinitypool::Threadpool::new(cpus()));

peer!(Ours, |f| spawn_bounded::spawn_bounded(f)
    .map(Result::unwrap));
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
peer!(Rayon, |f| tokio_rayon::spawn(f));
peer!(Affinity, |f| AFFINITY.spawn(f));
