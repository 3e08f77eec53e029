//! The ways to run a request's task under overload.

use crate::common::cpus;
use crate::common::peer::Work;
use serde::{Deserialize, Serialize};
use spawn_bounded::{Pool, WhenFull};
use std::sync::LazyLock;
use std::time::Duration;
use tokio::sync::Semaphore;

pub const MAX_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Contender {
    MaxWait,
    Defaults,
    ShortQueue,
    Tokio,
    TokioSemaphore,
}

impl Contender {
    pub const ALL: [Self; 5] = [
        Self::MaxWait,
        Self::Defaults,
        Self::ShortQueue,
        Self::Tokio,
        Self::TokioSemaphore,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::MaxWait => "max_wait of 100 ms",
            Self::Defaults => "default settings",
            Self::ShortQueue => "rejecting above a queue of 100",
            Self::Tokio => "tokio",
            Self::TokioSemaphore => "tokio behind a semaphore",
        }
    }

    pub fn set_up(self) {
        let builder = match self {
            Self::MaxWait => Pool::builder().max_wait(MAX_WAIT),
            Self::ShortQueue => Pool::builder()
                .max_threads(cpus())
                .queue_capacity(100)
                .when_full(WhenFull::Reject),
            Self::Defaults | Self::Tokio | Self::TokioSemaphore => return,
        };
        builder.build_global().unwrap();
    }

    /// Whether the work was done, and not refused.
    pub async fn serve(self, work: impl Work<()>) -> bool {
        static PERMITS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cpus()));
        let permit = match self {
            Self::Tokio => None,
            Self::TokioSemaphore => Some(PERMITS.acquire().await.unwrap()),
            _ => return spawn_bounded::spawn_bounded(work).await.is_ok(),
        };
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work();
        });
        task.await.is_ok()
    }
}
