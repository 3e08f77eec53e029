//! The scheduler: every decision about whom to admit, start, wake, create or retire.
//!
//! It is a plain state machine, with no lock, waker or thread. Methods take the time as an argument,
//! and anything that involves a thread or user code is left as an [`Effect`] for the engine.
//! Each part below owns its state, and `scheduler` has the order in which they are asked.
//! `docs/design.md` gives the protocol.

mod arrivals;
mod clock_holds;
mod counters;
mod credits;
mod effect;
mod idle;
mod limit;
mod loans;
mod offers;
mod queue;
mod scheduler;
mod timers;
pub(crate) mod tuning;
mod watchdog;
mod workers;

pub(crate) use credits::Credits;
pub(crate) use effect::{Effect, Effects};
pub(crate) use idle::Estimate;
pub(crate) use limit::{Measurement, Sample};
pub(crate) use loans::Awaited;
pub(crate) use scheduler::{
    Action, Admission, Caller, Ended, Job, Machine, Scheduler, is_final_refusal,
};
pub(crate) use timers::Timer;
pub(crate) use watchdog::{TaskSnapshot, Thresholds, WatchdogReport};
pub(crate) use workers::WorkerId;
