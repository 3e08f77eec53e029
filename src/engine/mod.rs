//! Puts the scheduler to work: its locks, its threads, and the duties that it hands out.

mod duties;
mod entry;
mod execute;
mod launch;
mod setup;
mod worker;

pub(crate) use execute::{discard, execute, fail, resolve};
pub use launch::Worker;
pub(crate) use setup::{Hooks, Setup};

use crate::clock::{self, Nanos};
use crate::config::Config;
use crate::housekeeping::Desk;
use crate::observe::{Broadcaster, Stats};
use crate::sched::{Chore, Inbox, Scheduler};
use crate::sync::Mutex;
use crate::sys::fork::{self, PerProcess};
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// Everything that a pool's handles and threads share. Lock order: `scheduler`, then `inbox`.
pub(crate) struct Engine {
    scheduler: CachePadded<Mutex<Scheduler>>,
    pub(crate) inbox: Inbox,
    pub(crate) setup: Setup,
    pub(crate) events: Broadcaster,
    pub(crate) terminated: CancellationToken,
    pub(crate) desk: PerProcess<Desk>,
    owner: fork::Owner,
    #[cfg(feature = "metrics")]
    publisher: crate::observe::Publisher,
}

impl Engine {
    pub(crate) fn new(config: Config, setup: Setup) -> Arc<Self> {
        let scheduler = Scheduler::new(config, setup.cpus, setup.patience);
        Arc::new(Self {
            scheduler: CachePadded::new(Mutex::new(scheduler)),
            inbox: Inbox::default(),
            setup,
            events: Broadcaster::default(),
            terminated: CancellationToken::new(),
            desk: PerProcess::new(),
            owner: fork::Owner::default(),
            #[cfg(feature = "metrics")]
            publisher: crate::observe::Publisher::default(),
        })
    }

    /// Makes one change to an up-to-date scheduler, then does the duties that follow from it.
    #[inline]
    pub(crate) fn change<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Scheduler, Nanos) -> T,
    ) -> T {
        self.restart_if_forked();
        let now = clock::now();
        let mut scheduler = self.scheduler.lock();
        let result = scheduler.change(&self.inbox, now, change);
        let duties = scheduler.take_duties();
        drop(scheduler);
        if let Some(duties) = duties {
            self.perform(duties);
        }
        result
    }

    /// Reads something that the tasks in the inbox have no bearing on.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Scheduler) -> T) -> T {
        self.restart_if_forked();
        read(&self.scheduler.lock())
    }

    /// It may panic, so it comes before a new task is counted against its runtime.
    #[inline]
    pub(crate) fn restart_if_forked(&self) {
        self.owner.take_over(|| {
            let mut scheduler = fork::lock_inherited(&self.scheduler);
            scheduler.restart(self.setup.cpus, self.setup.patience);
            self.inbox.restart();
        });
    }

    pub(crate) fn stats(self: &Arc<Self>) -> Stats {
        self.change(|scheduler, _| scheduler.snapshot())
            .into_stats()
    }

    pub(crate) fn shutdown(self: &Arc<Self>) {
        self.change(|scheduler, _| scheduler.shutdown());
    }

    pub(crate) fn do_chore(self: &Arc<Self>, chore: Chore) {
        self.change(|scheduler, now| scheduler.do_chore(chore, now));
        if chore == Chore::Watch {
            self.publish_metrics();
        }
    }

    pub(crate) fn publish_metrics(self: &Arc<Self>) {
        #[cfg(feature = "metrics")]
        self.publisher.publish(&self.setup.name, || {
            (
                self.read(|scheduler| scheduler.config().clone()),
                self.stats(),
            )
        });
    }
}
