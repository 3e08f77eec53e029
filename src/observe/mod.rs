//! What a pool shows of itself.

mod buckets;
mod ending;
mod events;
mod histogram;
#[cfg(feature = "metrics")]
mod metrics;
mod sites;
mod stats;
mod task_info;

pub use ending::{Ending, TaskEnd};
pub(crate) use events::Broadcaster;
pub use events::{Event, Events};
pub use histogram::Histogram;
pub(crate) use histogram::{Recorder, Timings};
#[cfg(feature = "metrics")]
pub(crate) use metrics::{Publisher, has_recorder};
pub use sites::{Nature, SiteStats, SiteTable};
pub use stats::{State, Stats};
pub use task_info::{QueuedTask, RunningTask, TaskInfo, TaskReport};
