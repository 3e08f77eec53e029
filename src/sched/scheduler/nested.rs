//! Waits that the queue alone could never end: a task's wait for its own pool, and one runtime's
//! wait for another. Both are ended by a loan.

use super::Scheduler;
use crate::error::TaskError;
use crate::runtime::{RuntimeTracker, is_same};
use crate::sched::loans::{Awaited, Holder};
use crate::sched::queue::{Node, NodeKey};
use crate::sched::workers::WorkerId;
use crate::sys::time::Instant;
use crate::task::Header;

impl Scheduler {
    /// The task of `worker` is waiting for `entry`.
    pub(crate) fn begin_nested_wait(&mut self, worker: WorkerId, entry: &Header, awaited: Awaited) {
        let Some(work) = self.workers.work_of(worker) else {
            return;
        };
        let key = work.grant.key();
        let has_own_key = key.is_some() && entry.demand().key == key;
        self.limit.note_nested_wait(worker);
        match self.queue.find(entry) {
            Some(id) if has_own_key && awaited == Awaited::Outcome => {
                self.end_unrun(id, TaskError::WouldDeadlock)
            }
            Some(id) => {
                self.queue.stop_timing(id);
                self.loans
                    .begin_wait(Holder::Worker(worker), key, NodeKey::of(entry), awaited);
            }
            None => {}
        }
    }

    /// The task of `worker` has given up its wait for `entry`.
    pub(crate) fn end_nested_wait(&mut self, worker: WorkerId, entry: &Header) {
        self.loans
            .end_wait(Holder::Worker(worker), NodeKey::of(entry));
    }

    #[inline(always)]
    pub(super) fn lend(&mut self, now: Instant) {
        if self.runtimes.is_search_due() || !self.loans.is_empty() {
            self.make_loans(now);
        }
    }

    #[cold]
    fn make_loans(&mut self, now: Instant) {
        if self.runtimes.is_search_due() {
            self.find_runtimes_with_nothing_running();
        }
        while !self.loans.is_empty() {
            let has_free_thread = self.workers.size() > self.workers.running() || self.may_grow();
            let borrowers = self
                .loans
                .lend(&self.queue, self.has_free_slot() && has_free_thread);
            if borrowers.is_empty() {
                return;
            }
            for key in borrowers {
                let waiter = self
                    .queue
                    .locate(key)
                    .filter(|&id| !self.queue.node(id).has_permit());
                waiter.inspect(|&id| self.admit(id, true, now));
            }
            self.admit_waiters(now);
        }
    }

    /// Notes the runtime of a new task, which may have to borrow if the limits keep it out.
    #[inline]
    pub(super) fn note_runtime(&mut self, task: &Header, is_admitted: bool) {
        self.runtimes.note_call(task.tracker);
        if self.runtimes.are_several()
            && !(is_admitted && self.has_free_slot())
            && task
                .tracker
                .is_some_and(|runtime| self.has_nothing_running(runtime))
        {
            self.runtimes.request_search();
        }
    }

    fn has_nothing_running(&self, runtime: &'static RuntimeTracker) -> bool {
        !self
            .workers
            .work()
            .any(|(_, work)| is_same(work.task.tracker, Some(runtime)))
            && !self.loans.has_lender(Holder::Runtime(runtime))
    }

    /// Has each such runtime wait for its oldest task, as a worker would.
    #[cold]
    fn find_runtimes_with_nothing_running(&mut self) {
        self.enqueue_arrivals();
        let running = || self.workers.work().map(|(_, work)| work.task.tracker);
        let mut served: Vec<_> = running().collect();
        served.dedup_by(|one, other| is_same(*one, *other));
        let is_unserved = |node: &Node| {
            !served
                .iter()
                .any(|&runtime| is_same(runtime, node.header().tracker))
        };
        for id in self
            .queue
            .select(|node| !node.is_behind_key() && is_unserved(node))
        {
            let header = self.queue.node(id).header();
            let holder = header.tracker.map(Holder::Runtime);
            let may_borrow = self.queue.fits_bytes(id) && self.queue.tenant_has_free_thread(id);
            if let Some(holder) =
                holder.filter(|&holder| may_borrow && !self.loans.has_lender(holder))
            {
                self.loans
                    .begin_wait(holder, None, NodeKey::of(header), Awaited::Outcome);
            }
        }
        let tasks = self
            .queue
            .nodes()
            .map(|(_, node)| node.header())
            .filter(|it| it.kind.is_task());
        self.runtimes
            .note_search(running().chain(tasks.map(|task| task.tracker)));
    }
}
