//! What a pool shows of itself.

mod buckets;
mod events;
mod histogram;
#[cfg(feature = "metrics")]
mod metrics;
mod stats;
mod task_info;

pub(crate) use events::Broadcaster;
pub use events::{Event, Events};
pub use histogram::Histogram;
pub(crate) use histogram::{Recorder, Timings};
#[cfg(feature = "metrics")]
pub(crate) use metrics::Publisher;
pub use stats::{State, Stats};
pub use task_info::{RunningTask, TaskInfo, TaskReport};
