//! One task: a single allocation that holds its closure, then its result. It knows no pool.

mod cell;
mod context;
pub(crate) mod current;
mod header;
mod id;
mod kind;
mod options;
mod site;
mod trace;

pub(crate) use cell::{Cell, Completion, Joinable, Task, TaskRef, wake};
pub(crate) use context::{Capture, Context};
pub(crate) use header::{Flag, Header, Label};
pub use id::TaskId;
pub(crate) use kind::{Kind, NoRoom};
pub use options::Priority;
pub(crate) use options::{Demand, Options, hash_of};
pub(crate) use site::{Site, SiteId};
pub(crate) use trace::{SpanFields, Trace};
