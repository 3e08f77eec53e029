//! Puts the scheduler to work: its locks, its threads, and the effects that it hands out.

mod calls;
mod core;
mod effects;
mod execute;
mod inject;
mod launch;
mod report;
mod setup;
mod threads;
mod timer;
mod wakes;
mod worker;

#[cfg(all(test, not(spawn_bounded_loom)))]
pub(crate) use self::{core::Core, inject::Inject, wakes::WakeBatch};
pub(crate) use execute::{complete_unrun, execute, fail};
pub use launch::Worker;
pub(crate) use setup::{Hooks, Setup};

use crate::config::Config;
use crate::observe::Broadcaster;
use crate::sched::Scheduler;
use crate::sys::fork::{self, PerProcess};
use crate::sys::sync::{Mutex, MutexGuard};
use crate::sys::time::Instant;
use crate::task::current::Halt;
use crossbeam_utils::CachePadded;
use effects::UserCode;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// Everything that a pool's handles and threads share. Lock order: `locked`, then `inject`.
pub(crate) struct Engine {
    locked: CachePadded<Mutex<Locked>>,
    inject: inject::Inject,
    pub(crate) setup: Setup,
    pub(crate) events: Broadcaster,
    pub(crate) terminated: CancellationToken,
    halt: Halt,
    timer: PerProcess<timer::TimerHandle>,
    owner: fork::Owner,
    #[cfg(feature = "metrics")]
    publisher: crate::observe::Publisher,
}

/// What the scheduler's lock protects.
#[repr(C)]
struct Locked {
    core: core::Core,
    threads: threads::Threads,
}

impl Locked {
    fn new(scheduler: Scheduler) -> Self {
        Self {
            core: core::Core::new(scheduler),
            threads: threads::Threads::default(),
        }
    }
}

impl Engine {
    pub(crate) fn new(config: Config, setup: Setup) -> Arc<Self> {
        let scheduler = Scheduler::new(config, setup.machine);
        Arc::new(Self {
            locked: CachePadded::new(Mutex::new(Locked::new(scheduler))),
            inject: inject::Inject::default(),
            setup,
            events: Broadcaster::default(),
            terminated: CancellationToken::new(),
            halt: Halt::default(),
            timer: PerProcess::new(),
            owner: fork::Owner::default(),
            #[cfg(feature = "metrics")]
            publisher: crate::observe::Publisher::default(),
        })
    }

    /// Makes one change to an up-to-date scheduler, then performs the effects that follow from it.
    #[inline]
    pub(crate) fn change<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Scheduler, Instant) -> T,
    ) -> T {
        self.with_lock(UserCode::Inline, |locked, now| {
            locked
                .core
                .change(&self.inject, now, |scheduler| change(scheduler, now))
        })
    }

    #[inline]
    fn with_lock<T>(
        self: &Arc<Self>,
        user_code: UserCode,
        act: impl FnOnce(&mut Locked, Instant) -> T,
    ) -> T {
        let now = Instant::now();
        let mut locked = self.lock();
        let result = act(&mut locked, now);
        self.unlock(locked, user_code);
        result
    }

    /// Reads something that the tasks in the inject queue have no bearing on.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Scheduler) -> T) -> T {
        read(self.lock().core.scheduler())
    }

    fn lock(&self) -> MutexGuard<'_, Locked> {
        self.restart_if_forked();
        self.locked.lock()
    }

    /// It may panic, so it comes before a new task is counted against its runtime.
    #[inline]
    pub(crate) fn restart_if_forked(&self) {
        self.owner.take_over(|| {
            let mut locked = fork::lock_inherited(&self.locked);
            let mut scheduler = locked.core.scheduler().for_forked_child(self.setup.machine);
            scheduler.accept_reservations(self.inject.restart());
            // The parent's tasks are its own to run, and their destructors too.
            std::mem::forget(std::mem::replace(&mut *locked, Locked::new(scheduler)));
        });
    }
}
