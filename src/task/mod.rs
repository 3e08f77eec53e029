//! One task: a single allocation that holds its closure, then its result. It knows no pool.

mod cell;
pub(crate) mod current;
mod header;
mod id;
mod trace;

pub(crate) use cell::{Called, Cell, Joinable, Task, TaskRef, wake};
pub(crate) use header::{Flag, Header, Kind, Options};
pub use id::TaskId;
pub(crate) use trace::Trace;
