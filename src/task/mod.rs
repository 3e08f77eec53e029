//! One task: a single allocation that holds its closure, then its result. It knows no pool.

mod cell;
pub(crate) mod current;
mod header;
mod id;
mod trace;

pub(crate) use cell::{Cell, Joinable, Shown, Task, TaskRef, wake};
pub(crate) use header::{Flag, Header, Kind, Label, Options};
pub use id::TaskId;
pub(crate) use trace::{SpanFields, Trace, outcome_of};
