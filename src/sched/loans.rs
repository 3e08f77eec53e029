//! Loans: the one way in which a task starts out of turn and above the limits.
//!
//! A worker that waits for an entry of its own pool lends it what the pool cannot spare: its permit
//! while it waits for admission, and its thread's slot while it waits for a result. On the default
//! pool, a runtime that has nothing running borrows in the same way, from nobody.
//!
//! A lent permit needs no account of its own. The borrower is admitted above the limit, and nobody
//! else is admitted until use is under the limit again.

use super::queue::{NodeId, NodeKey, Queue};
use super::workers::WorkerId;
use crate::runtime::{RuntimeTracker, is_same};
use crate::task::{Kind, TaskId};
use std::collections::BTreeMap;
use std::ops::Bound;

/// What a lender waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    Admission,
    Outcome,
}

#[derive(Clone, Copy)]
pub(super) enum Holder {
    Worker(WorkerId),
    Runtime(&'static RuntimeTracker),
}

struct Lender {
    holder: Holder,
    /// The serial key of the task that waits.
    key: Option<u64>,
    /// A combinator may not poll these again, so all are kept.
    awaited: BTreeMap<NodeKey, Awaited>,
    slot: Option<LentSlot>,
    permit: Option<LentPermit>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LentSlot {
    Queued(NodeKey),
    Running(TaskId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LentPermit {
    /// To the `Permit` of this claim.
    Unused(TaskId),
    Task(NodeKey),
}

#[derive(Default)]
pub(super) struct Loans {
    lenders: Vec<Lender>,
}

impl Holder {
    fn is(self, other: Self) -> bool {
        match (self, other) {
            (Self::Worker(one), Self::Worker(other)) => one == other,
            (Self::Runtime(one), Self::Runtime(other)) => is_same(Some(one), Some(other)),
            _ => false,
        }
    }
}

impl Loans {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lenders.is_empty()
    }

    #[inline]
    fn count(&self, is_counted: impl Fn(LentSlot) -> bool) -> usize {
        let slots = self.lenders.iter().filter_map(|lender| lender.slot);
        slots.filter(|&slot| is_counted(slot)).count()
    }

    /// Borrowers that have a slot and wait for a thread.
    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.count(|slot| matches!(slot, LentSlot::Queued(_)))
    }

    #[inline]
    pub(super) fn running(&self) -> usize {
        self.count(|slot| matches!(slot, LentSlot::Running(_)))
    }

    pub(super) fn has_lender(&self, holder: Holder) -> bool {
        self.lenders.iter().any(|lender| lender.holder.is(holder))
    }

    /// `key` is the serial key of the task that waits.
    pub(super) fn begin_wait(
        &mut self,
        holder: Holder,
        key: Option<u64>,
        entry: NodeKey,
        awaited: Awaited,
    ) {
        match self
            .lenders
            .iter_mut()
            .find(|lender| lender.holder.is(holder))
        {
            Some(lender) => drop(lender.awaited.insert(entry, awaited)),
            None => self.lenders.push(Lender {
                holder,
                key,
                awaited: [(entry, awaited)].into(),
                slot: None,
                permit: None,
            }),
        }
    }

    /// A borrower that has started keeps its loan until it ends.
    pub(super) fn end_wait(&mut self, holder: Holder, entry: NodeKey) {
        for lender in self
            .lenders
            .iter_mut()
            .filter(|lender| lender.holder.is(holder))
        {
            lender.awaited.remove(&entry);
            lender.slot.take_if(|slot| *slot == LentSlot::Queued(entry));
        }
    }

    /// A task has ended, and returns what it borrowed. If it ran on `worker`, it lends no more.
    /// Tells whether a runtime's loan has ended.
    #[inline]
    pub(super) fn note_end(&mut self, task: TaskId, worker: Option<WorkerId>) -> bool {
        let mut was_runtimes = false;
        self.lenders.retain_mut(|lender| {
            let slot = lender.slot.take_if(|slot| *slot == LentSlot::Running(task));
            was_runtimes |= slot.is_some() && matches!(lender.holder, Holder::Runtime(_));
            lender
                .permit
                .take_if(|permit| matches!(permit, LentPermit::Task(key) if key.task == task));
            !worker.is_some_and(|worker| lender.holder.is(Holder::Worker(worker)))
                && lender.is_active()
        });
        was_runtimes
    }

    /// The `Permit` that was granted to `claim` is gone: dropped, or used for the task `user`.
    pub(super) fn note_permit_gone(&mut self, claim: TaskId, user: Option<NodeKey>) {
        for lender in &mut self.lenders {
            if lender.permit == Some(LentPermit::Unused(claim)) {
                lender.permit = user.map(LentPermit::Task);
            }
        }
    }

    /// Lends what is needed now, and gives the entries to admit above the limit. With a thread to
    /// spare, an admitted task waits for its turn like any other.
    pub(super) fn lend(&mut self, queue: &Queue, has_spare_thread: bool) -> Vec<NodeKey> {
        let mut to_admit = Vec::new();
        self.lenders.retain_mut(|lender| {
            let borrower = lender
                .lend(queue, has_spare_thread)
                .map(|id| queue.node(id));
            to_admit.extend(
                borrower
                    .filter(|node| !node.has_permit())
                    .map(|node| NodeKey::of(node.header())),
            );
            lender.is_active()
        });
        to_admit
    }

    /// A task that has borrowed a slot and is still in the queue.
    #[inline]
    pub(super) fn next_borrower(&self, queue: &Queue) -> Option<NodeId> {
        self.lenders.iter().find_map(|lender| match lender.slot? {
            LentSlot::Queued(key) => queue.locate(key),
            LentSlot::Running(_) => None,
        })
    }

    pub(super) fn note_start(&mut self, borrower: NodeKey) {
        let has_lent = |lender: &&mut Lender| lender.slot == Some(LentSlot::Queued(borrower));
        if let Some(lender) = self.lenders.iter_mut().find(has_lent) {
            lender.slot = Some(LentSlot::Running(borrower.task));
        }
    }
}

impl Lender {
    fn is_active(&self) -> bool {
        self.slot.is_some() || self.permit.is_some() || !self.awaited.is_empty()
    }

    /// Makes at most one loan, and gives its borrower.
    fn lend(&mut self, queue: &Queue, has_spare_thread: bool) -> Option<NodeId> {
        self.slot
            .take_if(|slot| matches!(*slot, LentSlot::Queued(key) if queue.locate(key).is_none()));
        let mut after = Bound::Unbounded;
        while self.slot.is_none() {
            let (&key, &awaited) = self.awaited.range((after, Bound::Unbounded)).next()?;
            after = Bound::Excluded(key);
            let is_pending =
                |&id: &NodeId| awaited == Awaited::Outcome || !queue.node(id).has_permit();
            let Some(id) = queue.locate(key).filter(is_pending) else {
                self.awaited.remove(&key);
                continue;
            };
            let must_end = match (awaited, self.permit) {
                (Awaited::Outcome, _) => Some(id),
                (Awaited::Admission, None) => return Some(self.lend_permit(queue, id)),
                // That task cannot start before the lender ends, so its permit never comes back.
                (Awaited::Admission, Some(LentPermit::Task(earlier)))
                    if self.shares_key(queue, earlier) =>
                {
                    return Some(self.lend_permit(queue, id));
                }
                // Its permit comes back when the task that has it ends.
                (Awaited::Admission, Some(LentPermit::Task(earlier))) => queue.locate(earlier),
                (Awaited::Admission, Some(LentPermit::Unused(_))) => None,
            };
            if let Some(id) = must_end.and_then(|id| queue.first_of_its_key(id)) {
                let node = queue.node(id);
                if node.has_permit() && has_spare_thread && queue.tenant_has_free_thread(id) {
                    return None;
                }
                self.slot = Some(LentSlot::Queued(NodeKey::of(node.header())));
                return Some(id);
            }
        }
        None
    }

    fn shares_key(&self, queue: &Queue, task: NodeKey) -> bool {
        let key = queue
            .locate(task)
            .and_then(|id| queue.node(id).header().demand().key);
        key.is_some() && key == self.key
    }

    fn lend_permit(&mut self, queue: &Queue, id: NodeId) -> NodeId {
        let header = queue.node(id).header();
        self.permit = match header.kind {
            Kind::Turn => None,
            kind if kind.is_task() => Some(LentPermit::Task(NodeKey::of(header))),
            _ => Some(LentPermit::Unused(header.id)),
        };
        id
    }
}

/// Whether tasks of several runtimes meet in the default pool, where one could block the others.
#[derive(Default)]
pub(super) struct Runtimes {
    is_enabled: bool,
    latest: Option<&'static RuntimeTracker>,
    are_several: bool,
    /// The queue should be searched for a runtime that has nothing running.
    is_search_due: bool,
}

impl Runtimes {
    pub(super) fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            ..Self::default()
        }
    }

    /// For a pool whose user has now set `max_threads`.
    pub(super) fn disable(&mut self) {
        *self = Self::default();
    }

    #[inline]
    pub(super) fn note_call(&mut self, runtime: Option<&'static RuntimeTracker>) {
        if self.is_enabled && !is_same(self.latest, runtime) {
            (self.latest, self.are_several) = (runtime, true);
        }
    }

    #[inline]
    pub(super) fn are_several(&self) -> bool {
        self.are_several
    }

    /// The only runtime whose calls a saturated pool need not see at once, if that matters.
    pub(super) fn only(&self) -> Option<Option<&'static RuntimeTracker>> {
        self.is_enabled.then_some(self.latest)
    }

    pub(super) fn request_search(&mut self) {
        self.is_search_due = self.are_several;
    }

    #[inline]
    pub(super) fn is_search_due(&self) -> bool {
        self.is_search_due
    }

    /// `present` has the runtime of every queued and running task.
    pub(super) fn note_search(
        &mut self,
        mut present: impl Iterator<Item = Option<&'static RuntimeTracker>>,
    ) {
        self.is_search_due = false;
        self.are_several = present.any(|runtime| !is_same(runtime, self.latest));
    }
}
