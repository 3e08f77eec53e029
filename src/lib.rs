//! A bounded, ordered, observable thread pool for the blocking and CPU-heavy work of tokio programs.
//!
//! tokio's `spawn_blocking` queues without limit, grows to 512 threads under CPU work, and shows
//! nothing of what it does. [`spawn_bounded`] takes its place:
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), spawn_bounded::JoinError> {
//! use spawn_bounded::spawn_bounded;
//!
//! let sum = spawn_bounded(|| (1..=1_000_000u64).sum::<u64>()).await?;
//! assert_eq!(sum, 500_000_500_000);
//! # Ok(()) }
//! ```
//!
//! - When the pool is full, callers wait their turn without blocking a thread.
//! - Tasks start in call order, but a light task does not wait for the CPUs behind heavy ones.
//! - The pool adds threads when its workers are blocked, and not when the CPUs are full.
//! - Each task runs in its caller's runtime context and tracing span.
//!
//! A task runs even if its caller is cancelled, as with tokio. When too many such tasks wait, new
//! callers of [`spawn_bounded`] get an error instead. [`spawn_blocking`] is never refused.
//!
//! Both functions use the [default pool](Pool::global). [`Pool`] has the other ways to submit work
//! and to reconfigure, watch and stop a pool; [`Config`] has the limits; [`guide`] is the manual.
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `serde` | `Serialize` and `Deserialize` for [`Config`] and [`ConfigPatch`]; `Serialize` for [`Stats`] |
//! | `metrics` | `spawn_bounded_*` series on the `metrics` facade |
//! | `os-priority` | `Builder::low_os_priority`, for a pool of background work |
//! | `tower` | `Pool::service`, a tower `Service` around a blocking function |

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations, missing_docs, unreachable_pub)]

mod adapters;
mod config;
mod engine;
mod error;
pub mod guide;
#[cfg(all(test, spawn_bounded_loom))]
mod models;
mod observe;
mod pool;
mod runtime;
mod sched;
#[cfg(all(test, not(spawn_bounded_loom)))]
mod sim;
mod sys;
mod task;

#[cfg(feature = "tower")]
pub use adapters::{BlockingService, ResponseFuture};
pub use adapters::{
    Map, SendError, StateError, StatefulHandle, StatefulPermit, StatefulPool, StatefulTask,
    StreamError, StreamSender, StreamWriter, TaskStream,
};
pub use config::{Config, ConfigPatch, Growth, Load, WhenAbandoned, WhenFull};
pub use engine::Worker;
pub use error::{ConfigError, PanicPayload, RefusalKind, Refused, TaskError};
pub use observe::{
    Ending, Event, Events, Histogram, Nature, QueuedTask, RunningTask, SiteStats, SiteTable, State,
    Stats, TaskEnd, TaskInfo, TaskReport,
};
pub use pool::{
    AbortHandle, Builder, JoinHandle, Outcome, Permit, Pool, Reserve, Submit, TaskBuilder,
    UnstartedTask, spawn_blocking, spawn_bounded,
};
pub use task::current::is_cancelled;
pub use task::{Priority, TaskId};
#[doc(no_inline)]
pub use tokio::task::JoinError;
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
