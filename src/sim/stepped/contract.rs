//! The reference model: the contract, as rules about a plain list of calls.
//!
//! It is told what the scheduler did, and panics if that was not allowed. Where the contract gives
//! one answer, as for calls without options in exact order, the rules allow only that one.

use crate::config::{Config, Growth, WhenFull};
use crate::error::{RefusalKind, TaskError};
use crate::observe::State;
use crate::runtime::is_same;
use crate::sched::{Admission, Caller};
use crate::sys::time::{Instant, nanos};
use crate::task::{Demand, Flag, Kind, NoRoom, SiteId, TaskId, TaskRef};
use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    /// A tower service that may now ask for its permit.
    Offered,
    /// A claim that holds a `Permit`.
    Reserved,
    Queued,
    Running,
}

use Stage::{Offered, Queued, Reserved, Running, Waiting};

/// A call that has not ended.
pub(super) struct Call {
    pub(super) entry: TaskRef,
    pub(super) id: TaskId,
    pub(super) kind: Kind,
    pub(super) demand: Demand,
    pub(super) stage: Stage,
    pub(super) has_waited: bool,
    pub(super) is_abandoned: bool,
    /// A task of the pool has waited for it, so a loan may take it past the order and the limits.
    pub(super) may_borrow: bool,
    site: SiteId,
    caller: Caller,
    is_awaited: bool,
    has_lent: bool,
    has_passed: bool,
    /// An earlier task of its key was unfinished after the last step.
    is_behind_key: bool,
    /// It is a claim, and `max_wait` may keep it waiting.
    may_be_postponed: bool,
    admitted_in_step: u64,
}

impl Call {
    fn shares_flow(&self, other: &Self) -> bool {
        (self.demand.priority, self.demand.tenant) == (other.demand.priority, other.demand.tenant)
    }

    fn shares_key(&self, other: &Self) -> bool {
        self.demand.key.is_some() && self.demand.key == other.demand.key
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, stage, kind, site, demand) =
            (self.id, self.stage, self.kind, self.site, self.demand);
        let loan = if self.may_borrow { ", may borrow" } else { "" };
        write!(
            f,
            "{id}: {stage:?} {kind:?} of site {site}, {demand:?}{loan}"
        )
    }
}

#[derive(Debug)]
pub(super) struct Contract {
    pub(super) config: Config,
    pub(super) state: State,
    /// It is the default pool, and `max_threads` has not been set.
    pub(super) lends_to_runtimes: bool,
    /// In call order.
    pub(super) calls: Vec<Call>,
    /// Tasks that have ended, whether they ran or not.
    pub(super) ended: u64,
    /// Those admitted in this step, which is judged as a whole.
    admitted: Vec<TaskId>,
    step: u64,
    /// Those that may have borrowed a thread.
    runtimes: usize,
}

impl Contract {
    pub(super) fn new(config: Config, runtimes: usize) -> Self {
        Self {
            config,
            lends_to_runtimes: runtimes > 0,
            runtimes,
            state: State::Running,
            calls: Vec::new(),
            ended: 0,
            admitted: Vec::new(),
            step: 0,
        }
    }

    pub(super) fn find(&self, id: TaskId) -> Option<&Call> {
        self.calls.iter().find(|call| call.id == id)
    }

    fn index(&self, id: TaskId) -> usize {
        let index = self.calls.iter().position(|call| call.id == id);
        index.unwrap_or_else(|| panic!("{id} has ended already"))
    }

    pub(super) fn get(&mut self, id: TaskId) -> &mut Call {
        let index = self.index(id);
        &mut self.calls[index]
    }

    pub(super) fn remove(&mut self, id: TaskId) -> Call {
        let call = self.calls.remove(self.index(id));
        self.ended += u64::from(call.kind.is_task());
        call
    }

    pub(super) fn at(&self, stage: Stage) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.stage == stage)
    }

    fn has_tasks(&self) -> bool {
        self.at(Queued).chain(self.at(Running)).next().is_some()
    }

    fn is_order_exact(&self) -> bool {
        let config = &self.config;
        config.strict_order || config.max_threads == 1 || config.growth != Growth::Adaptive
    }

    fn max_bytes(&self) -> usize {
        self.config.max_bytes.unwrap_or(usize::MAX)
    }

    fn share_of(&self, whole: usize) -> usize {
        ((whole as f64 * self.config.tenant_share) as usize).max(1)
    }

    fn has_share(&self, demand: Demand) -> bool {
        demand.tenant.is_some() && self.config.tenant_share < 1.0
    }

    /// The permits and bytes that some calls hold. A closed pool disregards unused permits.
    fn usage(&self, is_counted: impl Fn(&Call) -> bool) -> (usize, usize) {
        let holds = |call: &&Call| match call.stage {
            Queued | Running => true,
            Reserved => self.state == State::Running && call.kind != Kind::Turn,
            Waiting | Offered => false,
        };
        let holders = self.calls.iter().filter(holds).filter(|it| is_counted(it));
        holders.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.demand.bytes))
    }

    /// Whether `demand` fits in the pool, and in its tenant's share, beside some calls. One task
    /// that is too large fits alone.
    fn fits_beside(&self, demand: Demand, is_counted: impl Fn(&Call) -> bool) -> bool {
        let fits = |(permits, bytes): (usize, usize), max_permits: usize, max_bytes: usize| {
            permits < max_permits
                && (demand.bytes == 0 || bytes == 0 || bytes + demand.bytes <= max_bytes)
        };
        let (permits, bytes) = (self.config.permits(), self.max_bytes());
        let fits_share = || {
            let own = self.usage(|it| it.demand.tenant == demand.tenant && is_counted(it));
            fits(own, self.share_of(permits), self.share_of(bytes))
        };
        fits(self.usage(&is_counted), permits, bytes)
            && (!self.has_share(demand) || self.state != State::Running || fits_share())
    }

    fn fits_in_half(&self, demand: Demand, is_counted: impl Fn(&Call) -> bool) -> bool {
        let (permits, bytes) = self.usage(is_counted);
        permits < self.config.permits() / 2
            && (demand.bytes == 0 || bytes + demand.bytes <= self.max_bytes() / 2)
    }

    fn is_busy(&self, key: Option<u64>) -> bool {
        key.is_some() && self.calls.iter().any(|call| call.demand.key == key)
    }

    /// Checks the answer to a new call. Gives the call, unless it is over already.
    pub(super) fn call(
        &mut self,
        entry: &TaskRef,
        caller: Caller,
        answer: Admission,
    ) -> Option<&mut Call> {
        let (header, config) = (&entry.header, &self.config);
        let (id, kind, demand) = (header.id, header.kind, header.demand());
        let is_insider = caller.is_worker || kind == Kind::Permitted;
        let is_open = self.state == State::Running || (self.state == State::Draining && is_insider);
        let (bytes, max_bytes) = (demand.bytes, self.max_bytes());
        let is_too_large =
            bytes > max_bytes && !matches!(kind, Kind::Blocking | Kind::Permitted | Kind::Adapted);
        let waits = match kind.rules().no_room {
            NoRoom::Policy => config.when_full == WhenFull::Wait,
            no_room => no_room == NoRoom::Wait,
        };
        let has_room = self.at(Waiting).chain(self.at(Offered)).next().is_none()
            && self.fits_beside(demand, |_| true)
            && (!self.is_busy(demand.key) || self.fits_in_half(demand, |_| true));
        let may_wait_too_long = config.max_wait.is_some()
            && !caller.is_worker
            && (self.has_tasks() || self.at(Waiting).next().is_some());

        let is_allowed = match answer {
            _ if !is_open => answer == Admission::Refused(RefusalKind::Closed),
            _ if is_too_large => {
                answer == Admission::Refused(RefusalKind::TooLarge { bytes, max_bytes })
            }
            Admission::Admitted => true,
            _ if kind == Kind::Permitted => false,
            Admission::Waiting => waits && (!has_room || (may_wait_too_long && !kind.is_task())),
            Admission::Refused(RefusalKind::Full) => !waits && !has_room,
            Admission::Refused(RefusalKind::WaitTooLong) => kind.may_be_shed() && may_wait_too_long,
            Admission::Refused(_) => false,
        };
        assert!(is_allowed, "{id}: {kind:?} of {demand:?} is {answer:?}");
        if let Admission::Refused(refusal) = answer {
            self.ended += u64::from(kind.is_task() || refusal != RefusalKind::Closed);
            return None;
        }
        self.calls.push(Call {
            entry: entry.clone(),
            id,
            kind,
            demand,
            stage: Waiting,
            has_waited: answer == Admission::Waiting,
            is_abandoned: false,
            may_borrow: false,
            site: header.site.id,
            caller,
            is_awaited: false,
            has_lent: false,
            has_passed: false,
            is_behind_key: self.is_busy(demand.key),
            may_be_postponed: may_wait_too_long && !kind.is_task(),
            admitted_in_step: 0,
        });
        if answer == Admission::Admitted {
            self.admit(id);
        }
        self.calls.last_mut()
    }

    /// A running task waits for a call. The loan goes to the oldest task of that call's key.
    pub(super) fn begin_wait(&mut self, parent: TaskId, child: TaskId) {
        self.get(parent).has_lent = true;
        self.get(child).is_awaited = true;
        let key = self.get(child).demand.key;
        for call in &mut self.calls {
            call.may_borrow |= call.id == child || (key.is_some() && call.demand.key == key);
        }
    }

    pub(super) fn admit(&mut self, id: TaskId) {
        let step = self.step;
        let call = self.get(id);
        if call.stage == Waiting {
            call.admitted_in_step = step;
            call.stage = if call.kind.is_task() {
                Queued
            } else {
                Reserved
            };
            self.admitted.push(id);
        }
    }

    /// A caller that awaits admission has been woken.
    pub(super) fn notify(&mut self, id: TaskId) {
        let entry = self.get(id).entry.clone();
        if entry.header.has(Flag::ADMITTED) {
            self.admit(id);
        } else if entry.header.has(Flag::OFFERED) {
            self.get(id).stage = Offered;
        } else {
            assert!(entry.header.has(Flag::REFUSED) && self.state != State::Running);
            assert!(!self.remove(id).kind.is_task());
        }
    }

    fn may_borrow_for_runtime(&self, call: &Call) -> bool {
        let is_sibling = |it: &Call| is_same(it.entry.header.tracker, call.entry.header.tracker);
        self.lends_to_runtimes && call.kind.is_task() && !self.at(Running).any(is_sibling)
    }

    /// Checks the admissions of this step against the bounds and the order.
    pub(super) fn check_admissions(&mut self) {
        let admitted = std::mem::take(&mut self.admitted);
        for index in 0..self.calls.len() {
            self.calls[index].may_borrow |= self.may_borrow_for_runtime(&self.calls[index]);
        }
        // A key's oldest task goes above the limit when a later one holds a permit.
        let is_exempt = |call: &Call| {
            let is_overtaken = || {
                let later = &self.calls[self.index(call.id) + 1..];
                let holds = |it: &Call| it.stage == Queued && it.shares_key(call);
                later.iter().any(holds)
            };
            call.may_borrow || call.kind == Kind::Permitted || is_overtaken()
        };
        let new = admitted.iter().filter_map(|&id| self.find(id));
        for call in new.filter(|call| !is_exempt(call)) {
            let is_counted =
                |it: &Call| it.id != call.id && !(admitted.contains(&it.id) && is_exempt(it));
            let is_older = |it: &Call| !admitted.contains(&it.id);
            assert!(
                self.fits_beside(call.demand, is_older)
                    && (call.kind == Kind::Turn
                        || self.usage(is_counted).0 < self.config.permits()),
                "{call:?} is admitted above a limit"
            );
            let earlier = &self.calls[..self.index(call.id)];
            assert!(
                !earlier.iter().any(|it| it.shares_key(call))
                    || self.fits_in_half(call.demand, is_older),
                "{call:?} is behind its key, and takes from the second half of the pool"
            );
            let keeps_out = |it: &&Call| {
                let waits_for_bytes = self.usage(is_older).1 + it.demand.bytes > self.max_bytes();
                let is_firm =
                    !(it.is_behind_key || it.may_be_postponed || it.kind == Kind::Readiness);
                let is_same_site = it.site == call.site && it.kind.is_task();
                it.stage == Waiting
                    && (it.shares_key(call)
                        || (is_firm
                            && it.shares_flow(call)
                            && (self.is_order_exact()
                                || is_same_site
                                || (it.demand.bytes > 0 && waits_for_bytes))))
            };
            // A tower service that brings an offer has had its turn.
            if let (Some(passed), None) = (earlier.iter().find(keeps_out), call.caller.claim) {
                panic!("{call:?} is admitted before {passed:?}");
            }
        }
        self.calls
            .retain(|call| !(call.kind == Kind::Turn && call.stage == Reserved));
    }

    fn has_outwaited(&self, call: &Call, now: Instant) -> bool {
        let max_wait = self.config.max_wait.filter(|_| !call.is_awaited);
        max_wait.is_some_and(|max_wait| now >= call.entry.header.joined + nanos(max_wait))
    }

    /// Whether a task may no longer start. One that was admitted at once may be spared `max_wait`.
    pub(super) fn is_late(&self, call: &Call, now: Instant) -> bool {
        let is_timed = call.kind == Kind::Bounded && call.has_waited && !call.caller.is_worker;
        now >= call.entry.header.start_by() || (is_timed && self.has_outwaited(call, now))
    }

    fn tenant_has_thread(&self, call: &Call) -> bool {
        let own = |it: &&Call| it.demand.tenant == call.demand.tenant;
        !self.has_share(call.demand)
            || self.at(Running).filter(own).count() < self.share_of(self.config.max_threads)
    }

    pub(super) fn start(&mut self, id: TaskId, now: Instant) {
        let (earlier, rest) = self.calls.split_at(self.index(id));
        let call = &rest[0];
        assert_eq!(call.stage, Queued, "{call:?} starts");
        assert!(!self.is_late(call, now), "{call:?} starts late");
        assert!(
            !earlier.iter().any(|it| it.shares_key(call)),
            "{call:?} starts before an earlier task of its key has ended"
        );
        let mut has_passed = false;
        if !call.may_borrow {
            let lenders = self.at(Running).filter(|it| it.has_lent).count() + self.runtimes;
            let borrowers = self.at(Running).filter(|it| it.may_borrow).count();
            assert!(
                self.at(Running).count() - lenders.min(borrowers) < self.config.max_threads
                    && self.tenant_has_thread(call),
                "{call:?} starts above a limit"
            );
            let is_ahead = |it: &&Call| {
                (it.stage, it.is_behind_key) == (Queued, false)
                    && it.shares_flow(call)
                    && it.admitted_in_step < call.admitted_in_step
            };
            for passed in earlier.iter().filter(is_ahead) {
                assert!(
                    !self.is_order_exact() && passed.site != call.site,
                    "{call:?} starts before {passed:?}"
                );
                has_passed = true;
            }
            let passers = self.at(Running).filter(|it| it.has_passed).count();
            assert!(
                !has_passed || passers < self.config.max_threads / 2,
                "{call:?} is one passer too many"
            );
        }
        let call = self.get(id);
        (call.stage, call.has_passed) = (Running, has_passed);
    }

    /// Checks that there is a reason for a task not to run.
    pub(super) fn discard(&mut self, id: TaskId, error: &TaskError, now: Instant) {
        let call = self.remove(id);
        let header = &call.entry.header;
        let is_allowed = match error {
            TaskError::Aborted => header.has(Flag::CANCELLED),
            TaskError::Expired => {
                now >= header.start_by()
                    || (call.kind == Kind::Bounded && self.has_outwaited(&call, now))
            }
            TaskError::Displaced => {
                self.config.when_full == WhenFull::DropOldest
                    && (call.stage == Queued && call.kind.may_be_shed())
            }
            TaskError::WouldDeadlock => {
                call.is_awaited && self.at(Running).any(|it| it.shares_key(&call))
            }
            _ => false,
        };
        assert!(is_allowed && call.stage != Running, "{call:?} is {error:?}");
    }

    pub(super) fn hand_back(&mut self, id: TaskId, refusal: RefusalKind, now: Instant) {
        let call = self.remove(id);
        let is_allowed = match refusal {
            RefusalKind::Closed => self.state == State::Stopping,
            RefusalKind::WaitTooLong => self.has_outwaited(&call, now),
            _ => false,
        };
        assert!(
            is_allowed && (call.kind, call.stage) == (Kind::Submit, Waiting),
            "{call:?} is handed back as {refusal:?}"
        );
    }

    /// Whether the first poll of a `spawn_bounded` is to be refused.
    pub(super) fn is_behind_too_many_abandoned(&self, call: &Call) -> bool {
        let abandoned = || self.at(Waiting).filter(|it| it.is_abandoned);
        let bytes: usize = abandoned().map(|it| it.demand.bytes).sum();
        let times =
            (abandoned().count() / self.config.permits().max(64)).max(bytes / self.max_bytes());
        let is_alike = |it: &Call| (it.site, it.demand.tenant) == (call.site, call.demand.tenant);
        call.stage == Waiting && (times >= 2 || (times == 1 && abandoned().any(is_alike)))
    }

    /// Checks what holds between steps. A call may be left in the inject queue as a waiter, as long
    /// as that does not keep it from starting.
    pub(super) fn end_step(&mut self, is_injected: impl Fn(TaskId) -> bool) {
        self.step += 1;
        let mut keys = BTreeSet::new();
        for call in &mut self.calls {
            call.is_behind_key = call.demand.key.is_some_and(|key| !keys.insert(key));
        }
        if let Some(waiter) = self
            .waiter_that_could_be_admitted()
            .filter(|it| !(it.kind.is_task() && is_injected(it.id)))
        {
            panic!("{waiter:?} could be admitted");
        }
    }

    fn waiter_that_could_be_admitted(&self) -> Option<&Call> {
        self.at(Waiting).next()?;
        if self.usage(|_| true).0 + self.at(Offered).count() >= self.config.permits() {
            return None;
        }
        let sized = self.at(Waiting).filter(|it| it.demand.bytes > 0).count();
        let mut flows = BTreeSet::new();
        self.at(Waiting)
            .filter(|it| !it.is_behind_key && flows.insert((it.demand.priority, it.demand.tenant)))
            .filter(|it| {
                !(it.may_be_postponed && self.config.max_wait.is_some() && self.has_tasks())
            })
            // The bytes may be kept for another waiter.
            .filter(|it| it.demand.bytes == 0 || sized == 1)
            .find(|it| self.fits_beside(it.demand, |_| true))
    }

    /// A task that the pool must start, even if no running task ever ends.
    pub(super) fn task_that_must_start(&self, cpus: usize) -> Option<&Call> {
        let waiter = self.waiter_that_could_be_admitted();
        let may_start = || {
            let queued = self.at(Queued).filter(|it| !it.is_behind_key);
            queued.chain(waiter).filter(|it| self.tenant_has_thread(it))
        };
        let threads = match self.config.growth {
            Growth::Threshold(share)
                if may_start().count() as f64 <= share * self.config.queue_capacity as f64 =>
            {
                self.config.core_threads_given(cpus).max(1)
            }
            _ => self.config.max_threads,
        };
        may_start()
            .next()
            .filter(|_| self.at(Running).count() < threads)
    }

    /// A task that other runtimes' tasks keep out, although its own has nothing running.
    pub(super) fn task_of_unserved_runtime(&self) -> Option<&Call> {
        self.at(Running).next()?;
        let mut unstarted = self.at(Queued).chain(self.at(Waiting));
        unstarted.find(|it| it.demand == Demand::default() && self.may_borrow_for_runtime(it))
    }
}
