//! Takes in the calls that credits have covered: as arrivals where it can, or else into the queue.
//!
//! A worker's visit, a call that could be an arrival itself, and `settle` allow for arrivals. Every
//! other change moves them into the queue first.

use super::dispatch::Next;
use super::{Admission, Job, Scheduler};
use crate::config::{Growth, WhenFull};
use crate::observe::State;
use crate::sched::arrivals::Arrival;
use crate::sched::queue::{Entrance, Grant};
use crate::sched::tuning::SHORT_TASK;
use crate::sched::workers::WorkerId;
use crate::sys::time::Instant;
use crate::task::{Demand, Header, Kind, NoRoom, TaskRef};

impl Scheduler {
    /// Takes in the reservations that `Credits` allowed.
    #[inline]
    pub(crate) fn accept_reservations(&mut self, count: u32) {
        (0..count).for_each(|_| self.queue.reserve(Demand::default()));
    }

    /// Takes in the tasks that `Credits` allowed. None of them is refused.
    #[inline]
    pub(crate) fn accept(&mut self, tasks: impl Iterator<Item = TaskRef>, now: Instant) {
        for task in tasks {
            let header = &task.header;
            let is_admitted = header.kind == Kind::Permitted || !self.injected_calls_wait;
            // Later reservations are in already, and may have filled the half that keys may use.
            let demand = || Demand {
                key: None,
                ..header.demand()
            };
            debug_assert!(
                header.kind == Kind::Permitted
                    || !is_admitted
                    || self.queue.has_room_for(demand(), 0),
                "credits are kept"
            );
            if self.may_be_arrival(header) {
                self.runtimes.note_call(header.tracker);
                self.counters.note_submitted(1, self.queue_length() + 1);
                if is_admitted {
                    self.queue.take_plain_permit();
                }
                self.arrivals.push(task, is_admitted);
                continue;
            }
            self.enqueue_arrivals();
            if header.kind == Kind::Permitted {
                self.queue.unreserve(header.demand());
            }
            let entrance = if is_admitted {
                Entrance::Admitted
            } else {
                Entrance::Waiting
            };
            self.enqueue(task, entrance, true, now);
        }
        self.admit_waiters(now);
    }

    #[inline]
    fn may_be_arrival(&self, task: &Header) -> bool {
        !task.has_queue_options()
            && task.kind != Kind::Permitted
            && self.queue.is_plain()
            && self.config.max_wait.is_none()
            && self.released_clocks.is_empty()
    }

    /// Takes in a call that found the inject queue full or unattended, if fresh credits cover it.
    /// It would otherwise move a whole backlog of arrivals into the queue.
    pub(super) fn accept_behind_arrivals(
        &mut self,
        entry: &TaskRef,
        now: Instant,
    ) -> Option<Admission> {
        let header = &entry.header;
        if self.arrivals.is_empty() || !header.kind.is_task() || !self.may_be_arrival(header) {
            return None;
        }
        debug_assert_eq!(self.state, State::Running, "a shutdown leaves no arrival");
        let mut credits = self.credits(now);
        // This change settles, so the call is attended whatever the workers do.
        credits.attended_until = Instant::NEVER;
        // The first call that finds the pool full may wait as the later ones will.
        let is_full = self.queue.free().permits == 0 && self.config.when_full == WhenFull::Wait;
        credits.may_wait |= is_full;
        let (admission, _) = credits.take(header)?;
        if admission == Admission::Waiting {
            self.note_saturation();
            self.injected_calls_wait = true;
        }
        self.accept([entry.clone()].into_iter(), now);
        Some(admission)
    }

    /// Gives the free permits to arrivals. Only while no entry of the queue waits for one.
    #[inline]
    pub(super) fn admit_arrivals(&mut self, now: Instant) {
        while self.arrivals.waiting() > 0 && self.queue.free().permits > self.offers.len() {
            self.queue.take_plain_permit();
            self.arrivals.admit_next(now);
        }
    }

    /// Starts the first arrival on a searching worker, if it is the head and nothing holds it.
    #[inline]
    pub(super) fn start_arrival(&mut self, worker: WorkerId, now: Instant) -> Option<Job> {
        let site = self.arrivals.first()?.site.id;
        let may_start = self.queue.is_empty()
            && self.arrivals.admitted() > 0
            && self.has_free_slot()
            && self.loans.is_empty()
            && self.workers.retirement(worker).is_none()
            && !(self.config.growth == Growth::Adaptive
                && self.limit.headroom(site, now).is_none());
        let Arrival { task, admitted_at } = may_start.then(|| self.arrivals.pop())??;
        self.is_head_held = false;
        Some(self.run(worker, task, admitted_at, Grant::PLAIN, false, now))
    }

    /// Whether a worker will come for the arrivals in a moment, or the standby if that one is stuck.
    #[inline]
    fn arrivals_are_attended(&self, now: Instant) -> bool {
        // Among light tasks that move this fast, none may pass a head that is so young.
        let is_young = |first: &Header| now - first.joined < SHORT_TASK;
        self.idle.is_brisk(now)
            && (self.workers.searching() > 0 || self.limit.is_full_of_light())
            && self.standby_is_due_soon(now)
            && !self.arrivals_may_need_loan()
            && (self.arrivals_cannot_pass() || self.arrivals.first().is_some_and(is_young))
    }

    /// Whether the arrivals and the queue are all of one site.
    #[inline]
    fn arrivals_cannot_pass(&self) -> bool {
        let head = || {
            self.queue
                .head()
                .map(|head| self.queue.node(head).header().site.id)
        };
        self.arrivals.only_site().is_some_and(|site| {
            self.queue.is_empty() || (!self.queue.has_several_sites() && head() == Some(site))
        })
    }

    #[inline]
    fn arrivals_may_need_loan(&self) -> bool {
        self.runtimes.are_several() && (self.arrivals.waiting() > 0 || !self.has_free_slot())
    }

    /// Whether the queue's head is held, and so stands for all the arrivals.
    #[inline]
    fn arrivals_are_held(&mut self, now: Instant) -> bool {
        self.idle.tasks_are_short()
            && self.arrivals_cannot_pass()
            && !self.arrivals_may_need_loan()
            && matches!(self.find_next(now), Next::Held)
    }

    #[inline]
    pub(super) fn arrivals_may_stay(&mut self, now: Instant) -> bool {
        self.arrivals.is_empty() || self.arrivals_are_attended(now) || self.arrivals_are_held(now)
    }

    /// Moves arrivals into the queue, until that alone can say which task starts next.
    #[inline]
    pub(super) fn enqueue_needed_arrivals(&mut self, now: Instant) {
        if self.queue.is_empty() {
            self.enqueue_first_arrival();
        }
        if !(self.arrivals.is_empty() || self.arrivals_are_held(now)) {
            self.enqueue_arrivals();
        }
    }

    #[inline]
    pub(crate) fn enqueue_arrivals(&mut self) {
        while !self.arrivals.is_empty() {
            self.enqueue_first_arrival();
        }
    }

    /// Each arrival, and whether it has a permit.
    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(crate) fn arrivals(&self) -> impl Iterator<Item = (crate::task::TaskId, bool)> {
        self.arrivals
            .iter()
            .map(|it| (it.task.header.id, it.admitted_at != Instant::NEVER))
    }

    fn enqueue_first_arrival(&mut self) {
        let Some(Arrival { task, admitted_at }) = self.arrivals.pop() else {
            return;
        };
        self.note_queued(&task.header, admitted_at != Instant::NEVER);
        let is_timed = task.header.kind.rules().no_room == NoRoom::Policy;
        let cost = self.limit.cost(task.header.site.id);
        self.queue.push_arrival(task, admitted_at, cost, is_timed);
    }
}
