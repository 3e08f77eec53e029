//! Timed work: the reaper, deadlines, the stall watch and retries.
//!
//! Each pool has one task for these, on a runtime of the crate's own. A user's runtime would not
//! do: it may end, have no timer, or have a paused clock.

mod office;
mod tend;

use crate::clock::Nanos;
use crate::engine::Engine;
use crate::observe::Event;
use crate::sched::Chore;
use async_channel::{Receiver, Sender};
use office::Office;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use tokio_util::sync::CancellationToken;

enum Command {
    Alarm(Chore, Nanos),
    ShutDownOn(CancellationToken),
}

/// A pool's line to housekeeping. Commands wait in it for as long as there is no thread.
pub(crate) struct Desk {
    commands: Sender<Command>,
    tie: Mutex<Tie>,
    unstaffed: AtomicBool,
}

enum Tie {
    NotYet(Receiver<Command>),
    /// The pool's task owns the office, so the thread ends with the last pool.
    Enrolled(Weak<Office>),
}

impl Default for Desk {
    fn default() -> Self {
        let (commands, receiver) = async_channel::unbounded();
        Self {
            commands,
            tie: Mutex::new(Tie::NotYet(receiver)),
            unstaffed: AtomicBool::new(false),
        }
    }
}

impl Desk {
    /// The OS refused the housekeeping thread when this pool last asked.
    #[inline]
    pub(crate) fn is_unstaffed(&self) -> bool {
        self.unstaffed.load(Relaxed)
    }

    pub(crate) fn close(&self) {
        self.commands.close();
    }
}

impl Engine {
    pub(crate) fn set_alarm(self: &Arc<Self>, chore: Chore, at: Nanos) {
        self.command(Command::Alarm(chore, at));
    }

    pub(crate) fn shutdown_on(self: &Arc<Self>, token: CancellationToken) {
        self.command(Command::ShutDownOn(token));
    }

    fn command(self: &Arc<Self>, command: Command) {
        // The models do the chores themselves. Sending fails only after termination.
        if !cfg!(spawn_bounded_loom) && self.desk.commands.try_send(command).is_ok() {
            self.staff_desk();
        }
    }

    /// Makes sure that the pool's task exists, and tries to get a thread for it.
    pub(crate) fn staff_desk(self: &Arc<Self>) {
        let mut tie = self.desk.tie.lock().unwrap_or_else(PoisonError::into_inner);
        let office = match &*tie {
            Tie::Enrolled(office) => office.upgrade(),
            Tie::NotYet(commands) => {
                let office = Office::shared();
                office.enrol(tend::tend(
                    Arc::clone(self),
                    commands.clone(),
                    Arc::clone(&office),
                ));
                *tie = Tie::Enrolled(Arc::downgrade(&office));
                Some(office)
            }
        };
        drop(tie);
        let staffed = office.map_or(Ok(true), |office| office.staff());
        self.desk
            .unstaffed
            .store(!matches!(staffed, Ok(true)), Relaxed);
        if let Err(error) = staffed {
            self.emit(&Event::ThreadRefused(Arc::new(error)));
        }
    }
}
