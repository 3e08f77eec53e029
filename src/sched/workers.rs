//! The worker set: each worker's state, the counts of those states, and the idle stack.
//!
//! `docs/design.md` has a diagram of the transitions.

use super::queue::Grant;
use crate::runtime::Retirement;
use crate::sys::time::Instant;
use crate::task::Label;
use slab::Slab;
use std::collections::VecDeque;

pub(crate) type WorkerId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkerState {
    /// Its thread is being created.
    Starting,
    /// Awake, with no task. It will ask for its next action before it parks.
    Searching,
    /// Searching, but first watching for new work for a moment, since this instant.
    Spinning(Instant),
    Running,
    /// Parked on a timer, in case the running workers stop serving the queue.
    Standby,
    /// Parked until it is notified.
    Idle,
    /// Told to exit. It no longer counts against `max_threads`.
    Leaving,
}

use WorkerState::{Idle, Leaving, Running, Searching, Spinning, Standby, Starting};

/// The task that a worker runs.
pub(super) struct Work {
    pub(super) task: Label,
    pub(super) started: Instant,
    pub(super) grant: Grant,
}

/// Aligned to a cache line, since mostly its own thread writes to it.
#[repr(align(64))]
struct Worker {
    state: WorkerState,
    work: Option<Work>,
    retirement: Option<Retirement>,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Workers {
    running: usize,
    /// With those that spin.
    searching: usize,
    spinning: usize,
    starting: usize,
    leaving: usize,
    /// The standby, and when its timer ends.
    standby: Option<(WorkerId, Instant)>,
    workers: Slab<Worker>,
    /// Idle workers and since when, oldest first. The newest is notified first, so the oldest expire.
    idle: VecDeque<(WorkerId, Instant)>,
    peak: usize,
}

impl Workers {
    /// The threads that count against `max_threads`.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.workers.len() - self.leaving
    }

    /// The threads that exist, leaving ones included.
    pub(super) fn alive(&self) -> usize {
        self.workers.len() - self.starting
    }

    /// The workers that have a thread and are not leaving.
    pub(super) fn started(&self) -> usize {
        self.size() - self.starting
    }

    pub(super) fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    /// The count to show. A leaving thread is in it until it has gone or another has replaced it.
    pub(super) fn shown(&self) -> usize {
        self.workers.len().min(self.peak).max(self.size())
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.max(self.size())
    }

    #[inline]
    pub(super) fn running(&self) -> usize {
        self.running
    }

    #[inline]
    pub(super) fn searching(&self) -> usize {
        self.searching
    }

    #[inline]
    pub(super) fn spinning(&self) -> usize {
        self.spinning
    }

    /// Workers that will come to the queue without being notified.
    #[inline]
    pub(super) fn on_their_way(&self) -> usize {
        self.searching + self.starting
    }

    #[inline]
    pub(super) fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    #[inline]
    pub(super) fn standby(&self) -> Option<WorkerId> {
        self.standby.map(|(worker, _)| worker)
    }

    pub(super) fn standby_until(&self) -> Option<Instant> {
        self.standby.map(|(_, until)| until)
    }

    /// By when a worker without a task will have asked for its next action.
    #[inline]
    pub(super) fn next_visit(&self, now: Instant) -> Instant {
        match self.standby {
            _ if self.searching > 0 => now,
            Some((_, until)) => until,
            None => Instant::NEVER,
        }
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        self.idle.front().map(|&(_, since)| since)
    }

    #[inline]
    pub(super) fn state(&self, worker: WorkerId) -> WorkerState {
        self.workers[worker].state
    }

    #[inline]
    pub(super) fn retirement(&self, worker: WorkerId) -> Option<Retirement> {
        self.workers[worker].retirement
    }

    pub(super) fn work(&self) -> impl Iterator<Item = (WorkerId, &Work)> {
        let workers = self.workers.iter();
        workers.filter_map(|(id, worker)| Some((id, worker.work.as_ref()?)))
    }

    pub(super) fn work_of(&self, worker: WorkerId) -> Option<&Work> {
        self.workers.get(worker)?.work.as_ref()
    }

    /// Adds a worker whose thread is yet to be created.
    pub(super) fn add(&mut self) -> WorkerId {
        self.starting += 1;
        self.workers.insert(Worker {
            state: Starting,
            work: None,
            retirement: None,
        })
    }

    /// Forgets a worker whose thread has ended, or never came.
    pub(super) fn remove(&mut self, worker: WorkerId) {
        debug_assert!(matches!(self.state(worker), Starting | Leaving));
        self.set_state(worker, Leaving);
        self.leaving -= 1;
        self.workers.remove(worker);
    }

    /// A worker that is awake asks for its next action. Gives its state until now.
    #[inline]
    pub(super) fn search(&mut self, worker: WorkerId) -> WorkerState {
        let before = self.set_state(worker, Searching);
        debug_assert!(matches!(
            before,
            Starting | Searching | Spinning(_) | Standby
        ));
        if before == Starting {
            self.peak = self.peak.max(self.started());
        }
        before
    }

    #[inline(always)]
    pub(super) fn run(&mut self, worker: WorkerId, work: Work) {
        self.leave_search(worker, Running);
        self.workers[worker].work = Some(work);
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, worker: WorkerId) -> Work {
        self.set_state(worker, Searching);
        let work = self.workers[worker].work.take();
        work.expect("only a running worker finishes a task")
    }

    pub(super) fn spin(&mut self, worker: WorkerId, now: Instant) {
        self.leave_search(worker, Spinning(now));
    }

    /// There is one standby at most. One that is replaced finds itself idle when its timer ends.
    pub(super) fn stand_by(&mut self, worker: WorkerId, until: Instant, now: Instant) {
        if let Some(replaced) = self.standby() {
            self.set_state(replaced, Idle);
            self.idle.push_back((replaced, now));
        }
        self.leave_search(worker, Standby);
        self.standby = Some((worker, until));
    }

    pub(super) fn park(&mut self, worker: WorkerId, now: Instant) {
        self.leave_search(worker, Idle);
        self.idle.push_back((worker, now));
    }

    pub(super) fn leave(&mut self, worker: WorkerId) {
        self.leave_search(worker, Leaving);
    }

    /// Makes the newest idle worker a searching one. Gives it, and since when it was parked.
    pub(super) fn notify_idle(&mut self) -> Option<(WorkerId, Instant)> {
        let (worker, since) = self.idle.pop_back()?;
        self.set_state(worker, Searching);
        Some((worker, since))
    }

    pub(super) fn notify_standby(&mut self) -> Option<WorkerId> {
        let worker = self.standby()?;
        self.set_state(worker, Searching);
        Some(worker)
    }

    /// Tells the worker that has been idle for longest to leave.
    pub(super) fn dismiss_coldest(&mut self) -> Option<WorkerId> {
        let (worker, _) = self.idle.pop_front()?;
        self.set_state(worker, Leaving);
        Some(worker)
    }

    /// Marks the worker to leave. True if it was parked, and so must be unparked to learn of that.
    pub(super) fn retire(&mut self, worker: WorkerId, when: Retirement) -> bool {
        let retirement = &mut self.workers[worker].retirement;
        *retirement = Some(when).max(*retirement);
        let is_parked = matches!(self.state(worker), Idle | Standby);
        if is_parked {
            self.idle.retain(|&(idle, _)| idle != worker);
            self.set_state(worker, Searching);
        }
        is_parked
    }

    #[inline(always)]
    fn leave_search(&mut self, worker: WorkerId, state: WorkerState) {
        let before = self.set_state(worker, state);
        debug_assert_eq!(before, Searching, "only a searching worker chooses a state");
    }

    #[inline(always)]
    fn set_state(&mut self, worker: WorkerId, state: WorkerState) -> WorkerState {
        let before = std::mem::replace(&mut self.workers[worker].state, state);
        self.count(before, -1);
        self.count(state, 1);
        before
    }

    #[inline(always)]
    fn count(&mut self, state: WorkerState, change: isize) {
        let add = |count: &mut usize| *count = count.wrapping_add_signed(change);
        match state {
            Starting => add(&mut self.starting),
            Searching => add(&mut self.searching),
            Spinning(_) => [&mut self.searching, &mut self.spinning]
                .into_iter()
                .for_each(add),
            Running => add(&mut self.running),
            Leaving => add(&mut self.leaving),
            Standby => self.standby = None,
            Idle => {}
        }
    }

    /// Checks the counts against the states.
    #[cfg(test)]
    pub(super) fn assert_consistent(&self) {
        let count = |is_it: fn(WorkerState) -> bool| {
            self.workers
                .iter()
                .filter(|(_, it)| is_it(it.state))
                .count()
        };
        assert_eq!(count(|state| state == Idle), self.idle.len());
        assert_eq!(count(|state| state == Standby), self.standby.iter().count());
        assert_eq!(
            count(|state| matches!(state, Searching | Spinning(_))),
            self.searching
        );
        assert_eq!(count(|state| state == Running), self.work().count());
    }
}
