//! What ties a task to the tokio runtime that submitted it. `docs/runtime.md` gives the protocol.

mod host;
mod lease;
mod registry;
mod signal;
pub(crate) mod tracker;
pub(crate) mod undocumented;
mod workers;

pub(crate) use host::{RuntimeTracker, in_context, is_same};
pub(crate) use registry::{RuntimeGone, adopt_worker, open_task};
pub(crate) use workers::{Retire, Retirement, WorkerHandle};
