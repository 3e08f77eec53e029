//! Calls: who gets in, who waits, who is refused, and who leaves the queue without running.

use super::Scheduler;
use crate::config::{Growth, WhenFull};
use crate::error::{RefusalKind, TaskError};
use crate::observe::{Ending, Event, Nature, State};
use crate::sched::effect::Effect;
use crate::sched::queue::{Entrance, NodeId, NodeKey};
use crate::sys::time::{Instant, Nanos, nanos};
use crate::task::{Demand, Flag, Header, Kind, NoRoom, Site, SiteId, TaskId, TaskRef};

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Admitted,
    Waiting,
    /// It is counted, but the caller still has its closure to deal with.
    Refused(RefusalKind),
}

/// Where a call comes from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Caller {
    /// A task of this pool made it.
    pub(crate) is_worker: bool,
    /// The claim that was granted the call's `Permit`, or that was offered a permit.
    pub(crate) claim: Option<TaskId>,
}

impl Scheduler {
    /// Decides on a task or a claim. A claim that is admitted has its reservation and is not queued.
    pub(crate) fn call(&mut self, entry: &TaskRef, caller: Caller, now: Instant) -> Admission {
        let header = &entry.header;
        self.watchdog.note_call(now);
        if caller.claim.is_none()
            && let Some(admission) = self.accept_behind_arrivals(entry, now)
        {
            return admission;
        }
        self.enqueue_arrivals();
        if header.kind == Kind::Permitted {
            self.queue.unreserve(header.demand());
        }
        let has_offer = caller
            .claim
            .is_some_and(|claim| header.kind != Kind::Permitted && self.offers.close(claim));
        let decision = match self.check_refusal(header, caller) {
            Err(refusal) => Err(refusal),
            Ok(()) if has_offer && self.queue.has_room_for_offer(header.demand()) => {
                Ok(Entrance::Admitted)
            }
            Ok(()) if !caller.is_worker && self.would_wait_too_long(header, now) => {
                self.note_saturation();
                match header.kind.may_be_shed() {
                    true => Err(RefusalKind::WaitTooLong),
                    false => Ok(Entrance::Postponed),
                }
            }
            Ok(()) => self.find_room(header),
        };
        let admission = match decision {
            Ok(Entrance::Admitted) if !header.kind.is_task() => {
                if header.kind != Kind::Turn {
                    self.queue.reserve(header.demand());
                }
                Admission::Admitted
            }
            Ok(entrance) => self.enqueue(entry.clone(), entrance, !caller.is_worker, now),
            Err(refusal) => {
                self.note_refusals(header.site, header.kind, refusal, 1);
                Admission::Refused(refusal)
            }
        };
        if let Some(claim) = caller.claim {
            self.loans
                .note_permit_gone(claim, decision.is_ok().then(|| NodeKey::of(header)));
        }
        admission
    }

    /// Counts calls that were refused. A claim counts only if it was shed.
    pub(crate) fn note_refusals(
        &mut self,
        site: &'static Site,
        kind: Kind,
        refusal: RefusalKind,
        count: u64,
    ) {
        let ending = match refusal {
            RefusalKind::Closed if !kind.is_task() => return,
            RefusalKind::Closed if !kind.rules().hands_back => Ending::ShutDown,
            _ => Ending::Rejected,
        };
        self.counters.note_submitted(count, 0);
        self.counters.note_unrun(site, ending, count);
    }

    /// The refusals that have nothing to do with the pool's load.
    fn check_refusal(&self, call: &Header, caller: Caller) -> Result<(), RefusalKind> {
        let is_insider = caller.is_worker || call.kind == Kind::Permitted;
        let is_open = self.state == State::Running || (self.state == State::Draining && is_insider);
        if !is_open || call.is_from_closed_runtime() {
            return Err(RefusalKind::Closed);
        }
        let (bytes, may_run_alone) = (
            call.bytes(),
            matches!(call.kind, Kind::Blocking | Kind::Permitted | Kind::Adapted),
        );
        match self.config.max_bytes {
            Some(max_bytes) if bytes > max_bytes && !may_run_alone => {
                Err(RefusalKind::TooLarge { bytes, max_bytes })
            }
            _ => Ok(()),
        }
    }

    /// Whether a new call gets a permit, waits for one, or is refused.
    fn find_room(&mut self, call: &Header) -> Result<Entrance, RefusalKind> {
        let withheld = match self.offers.len() {
            0 => 0,
            all if self.queue.has_firm_waiters() => all,
            _ => self.offers.firm(),
        };
        if call.kind == Kind::Permitted || self.queue.has_room_for(call.demand(), withheld) {
            return Ok(Entrance::Admitted);
        }
        self.note_saturation();
        match (call.kind.rules().no_room, self.config.when_full) {
            (NoRoom::Wait, _) | (NoRoom::Policy, WhenFull::Wait) => Ok(Entrance::Waiting),
            (NoRoom::Policy, WhenFull::DropOldest) if withheld == 0 => {
                let victim = self
                    .queue
                    .victim_for(call.demand())
                    .ok_or(RefusalKind::Full)?;
                self.end_unrun(victim, TaskError::Displaced);
                Ok(Entrance::Admitted)
            }
            _ => Err(RefusalKind::Full),
        }
    }

    #[inline]
    pub(super) fn enqueue(
        &mut self,
        entry: TaskRef,
        entrance: Entrance,
        may_expire: bool,
        now: Instant,
    ) -> Admission {
        let header = &entry.header;
        let is_admitted = entrance == Entrance::Admitted;
        // Under a tiny `max_wait`, a task must not expire while its worker wakes up.
        let is_timed = may_expire
            && header.kind.rules().no_room == NoRoom::Policy
            && !(self.config.max_wait.is_some()
                && is_admitted
                && self.could_start_now(header, now));
        if header.kind.is_task() {
            self.counters
                .note_submitted(1, self.queue.counts().len() + 1);
            self.note_queued(header, is_admitted);
        }
        let cost = self.limit.cost(header.site.id);
        self.queue.push(entry, entrance, cost, is_timed);
        if is_admitted {
            Admission::Admitted
        } else {
            Admission::Waiting
        }
    }

    /// Tells the parts that follow runtimes of a task that joins the queue.
    #[inline]
    pub(super) fn note_queued(&mut self, task: &Header, is_admitted: bool) {
        self.note_runtime(task, is_admitted);
        if !self.released_clocks.is_empty() {
            self.released_clocks.release(task, &mut self.effects);
        }
    }

    /// Emits `Saturated`, unless it has been since the last `Recovered`.
    pub(super) fn note_saturation(&mut self) {
        if !std::mem::replace(&mut self.is_saturated, true) {
            self.emit(Event::Saturated);
        }
    }

    fn would_wait_too_long(&self, call: &Header, now: Instant) -> bool {
        let is_exempt = matches!(call.kind, Kind::Blocking | Kind::Permitted | Kind::Adapted);
        let is_behind_others =
            || !call.kind.may_be_shed() && self.queue.has_postponed_before(call.demand());
        let max_wait = self.config.max_wait.filter(|_| !is_exempt);
        max_wait.is_some_and(|max_wait| {
            is_behind_others() || self.forecast(call, now) > nanos(max_wait)
        })
    }

    /// How long a call would wait for its start.
    fn forecast(&self, call: &Header, now: Instant) -> Nanos {
        if self.could_start_now(call, now) {
            return 0;
        }
        let servers = |site: SiteId| self.limit.servers(site, self.thread_slots(), now);
        let may_pass = self.could_pass(call) && self.limit.nature(call.site.id) == Nature::Light;
        let queued = self.queue.delay_before(call, may_pass, servers) as Nanos;
        let running = if may_pass {
            0
        } else {
            self.limit.time_to_next_end(now)
        };
        // Reserved permits will bring tasks of unknown sites, which other claims must allow for.
        let claims = if call.kind.is_task() {
            0
        } else {
            self.queue.reserved_before(call.demand()) as u64
        };
        let reserved = claims.saturating_mul(self.limit.longest_cost()) / self.limit.cpus() as u64;
        queued.saturating_add(running).saturating_add(reserved)
    }

    /// Whether backfill is open to the call. The task that a reservation will bring is not known.
    fn could_pass(&self, call: &Header) -> bool {
        self.allows_backfill()
            && self.is_head_held
            && self.has_free_slot()
            && !matches!(call.kind, Kind::Reserve | Kind::TryReserve)
    }

    fn could_start_now(&self, call: &Header, now: Instant) -> bool {
        let (site, ahead) = (call.site.id, self.queue.counts().runnable);
        let has_cpu = || {
            self.limit
                .tasks_in(self.headroom(call.site, now), site, now)
                > ahead
        };
        let is_in_turn = self.workers.running() + ahead < self.thread_slots()
            && (self.config.growth != Growth::Adaptive || has_cpu());
        let passes = || {
            self.could_pass(call)
                && self.queue.backlog_of(site) == 0
                && self.limit.lets_pass(site, now)
        };
        !self.queue.holds_back(call.demand()) && (is_in_turn || passes())
    }

    #[inline(always)]
    pub(super) fn admit_waiters(&mut self, now: Instant) {
        match self.queue.counts().waiting {
            0 => self.admit_arrivals(now),
            _ => self.admit_queued_waiters(now),
        }
    }

    fn admit_queued_waiters(&mut self, now: Instant) {
        while self.queue.counts().waiting > 0 {
            match self.next_to_admit(now) {
                Some(waiter) => self.admit(waiter, false, now),
                // Only the queue knows whether an arrival may pass a waiter, such as one behind its key.
                None if self.arrivals.waiting() > 0
                    && self.queue.free().permits > self.offers.len() =>
                {
                    self.enqueue_arrivals()
                }
                None => return,
            }
        }
        self.admit_arrivals(now);
    }

    #[inline]
    fn next_to_admit(&mut self, now: Instant) -> Option<NodeId> {
        if let Some(overtaken) = self.queue.pop_overtaken() {
            return Some(overtaken);
        }
        if self.queue.free().permits <= self.offers.len() {
            return None;
        }
        if let Some(passer) = self.waiter_that_would_start(now) {
            return Some(passer);
        }
        if self.queue.has_postponed() {
            self.resume_postponed(now);
        }
        self.queue.next_waiter()
    }

    /// Lets the next claim of each flow wait for a permit, if its forecast is now under `max_wait`.
    fn resume_postponed(&mut self, now: Instant) {
        let max_wait = self.config.max_wait.map_or(Nanos::MAX, nanos);
        for claim in self.queue.next_postponed().collect::<Vec<_>>() {
            if self.forecast(self.queue.node(claim).header(), now) <= max_wait {
                self.queue.resume(claim);
            }
        }
    }

    /// Gives a waiter a permit. A tower service gets only an offer, unless this `is_loan`.
    #[inline]
    pub(super) fn admit(&mut self, waiter: NodeId, is_loan: bool, now: Instant) {
        let kind = self.queue.node(waiter).header().kind;
        if kind.is_task() {
            self.queue.admit(waiter, now);
            if kind.rules().awaits_admission {
                self.answer(self.queue.node(waiter).task.clone(), Flag::ADMITTED);
            }
            return;
        }
        let claim = self.queue.remove(waiter).task;
        let answer = match kind {
            Kind::Turn => Flag::ADMITTED,
            Kind::Readiness | Kind::FirmReadiness if !is_loan => {
                self.offers
                    .make(claim.header.id, kind == Kind::FirmReadiness, now);
                Flag::OFFERED
            }
            _ => {
                self.queue.reserve(claim.header.demand());
                Flag::ADMITTED
            }
        };
        self.answer(claim, answer);
    }

    /// Ends a caller's wait for admission.
    pub(super) fn answer(&mut self, waiter: TaskRef, answer: Flag) {
        waiter.header.raise(answer);
        self.effects.push(Effect::Notify(waiter));
    }

    /// Returns an unused permit. `claim` names the waiter that it was granted to, if it waited.
    pub(crate) fn release_permit(&mut self, demand: Demand, claim: Option<TaskId>) {
        self.queue.unreserve(demand);
        claim.inspect(|&claim| self.loans.note_permit_gone(claim, None));
    }

    /// Removes the task if it has not started, and asks it to stop if it has.
    pub(crate) fn abort(&mut self, task: &Header) {
        task.raise(Flag::CANCELLED);
        if let Some(id) = self.queue.find(task) {
            self.end_unrun(id, TaskError::Aborted);
        }
    }

    /// The caller of `submit`, or of a claim, has stopped waiting for its answer.
    pub(crate) fn withdraw(&mut self, entry: &Header) {
        match self.queue.find(entry) {
            Some(id) if !self.queue.node(id).has_permit() => self.end_unrun(id, TaskError::Aborted),
            Some(_) => {}
            None if entry.kind.is_task() || entry.kind == Kind::Turn => {}
            None if entry.has(Flag::ADMITTED) => {
                self.release_permit(entry.demand(), Some(entry.id))
            }
            None => drop(self.offers.close(entry.id)),
        }
    }

    /// The caller of `spawn_bounded` has gone, and the task still runs.
    pub(crate) fn abandon(&mut self, task: &Header) {
        self.queue.find(task).inspect(|&id| self.queue.abandon(id));
    }

    /// Whether the first polls of new `spawn_bounded` calls must ask `refuse_for_abandoned`.
    #[inline]
    pub(crate) fn has_too_many_abandoned(&self) -> bool {
        self.queue.has_too_many_abandoned()
    }

    /// Removes a task that still waits behind too many abandoned calls. Its caller must discard it.
    pub(crate) fn refuse_for_abandoned(&mut self, task: &Header) -> Option<TaskRef> {
        let id = self
            .queue
            .find(task)
            .filter(|&id| !self.queue.node(id).has_permit())?;
        self.queue
            .abandoned_calls_refuse(task)
            .then(|| self.remove_unrun(id, Ending::Rejected))
    }

    /// Ends a task whose deadline has passed. A `submit` that `max_wait` ends gets its closure back.
    pub(super) fn expire(&mut self, id: NodeId, now: Instant) {
        let node = self.queue.node(id);
        let (header, admitted_at) = (node.header(), node.admitted_at().min(now));
        let queue_wait = node.has_permit().then_some(now - admitted_at);
        self.counters
            .note_expired_wait(header.site, admitted_at - header.joined, queue_wait);
        match header.kind == Kind::Submit && now < header.start_by() {
            true => self.hand_back(id, RefusalKind::WaitTooLong),
            false => self.end_unrun(id, TaskError::Expired),
        }
    }

    pub(super) fn hand_back(&mut self, id: NodeId, refusal: RefusalKind) {
        let waiter = self.remove_unrun(id, Ending::Rejected);
        self.effects.push(Effect::HandBack(waiter, refusal));
    }

    pub(super) fn end_unrun(&mut self, id: NodeId, error: TaskError) {
        // A task that fails for want of any thread never ran, although its error is a panic.
        let ending = Some(Ending::from(&error)).filter(|&it| it != Ending::Panicked);
        let task = self.remove_unrun(id, ending.unwrap_or(Ending::ShutDown));
        self.effects.push(Effect::Discard(task, error));
    }

    /// The one way in which a task leaves the queue without running.
    pub(super) fn remove_unrun(&mut self, id: NodeId, ending: Ending) -> TaskRef {
        let entry = self.queue.remove(id).task;
        let header = &entry.header;
        if header.kind.is_task() {
            self.counters.note_unrun(header.site, ending, 1);
            self.released_clocks.hold(header.id, &mut self.effects);
            self.loans.note_end(header.id, None);
        }
        entry
    }
}
