//! A worker's visits: it reports the task that it ran, and is told its next action.

use super::Scheduler;
use super::dispatch::Next;
use crate::runtime::Retirement;
use crate::sched::limit::{Measurement, Sample};
use crate::sched::queue::{Grant, NodeId, NodeKey};
use crate::sched::tuning::WAKE_LATENCY;
use crate::sched::workers::{Work, WorkerId, WorkerState};
use crate::sys::time::{Instant, Nanos};
use crate::task::TaskRef;

pub(crate) struct Job {
    pub(crate) task: TaskRef,
    pub(crate) admitted_at: Instant,
    /// Measure its CPU time, and the process's too if it ends after this instant.
    pub(crate) measure: Option<Instant>,
}

pub(crate) struct Ended {
    pub(crate) panicked: bool,
    pub(crate) ran: Nanos,
    pub(crate) at: Instant,
    /// Boxed, since few tasks have one and all move this.
    pub(crate) measurement: Option<Box<Measurement>>,
}

/// The worker delivers its wake-ups first. After any of these but `Exit`, it visits again.
pub(crate) enum Action {
    Run(Job),
    /// Visit again at once.
    Search,
    /// Watch for new work, and begin to yield the CPU after this long.
    Spin(Nanos),
    Sample(Box<Sample>),
    ParkFor(Nanos),
    Park,
    Exit,
}

impl Scheduler {
    /// Frees what the worker's task held. The worker is now searching.
    #[inline]
    pub(crate) fn finish(&mut self, worker: WorkerId, ended: &Ended) {
        let Work { task, grant, .. } = self.workers.finish(worker);
        self.counters.note_end(task.site, ended.ran, ended.panicked);
        self.limit
            .finish(worker, ended.ran, ended.measurement.as_deref(), ended.at);
        if task.site.is_type_erased {
            self.limit.note_mixed_end(task.site.id, ended.ran);
        }
        self.queue.finish(&grant, ended.ran);
        if !self.loans.is_empty() && self.loans.note_end(task.id, Some(worker)) {
            self.runtimes.request_search();
        }
        self.admit_waiters(ended.at);
    }

    /// Starts the next task on a searching worker, if any may start.
    #[inline]
    pub(crate) fn take_job(&mut self, worker: WorkerId, now: Instant) -> Option<Job> {
        if self.queue.is_empty() {
            self.is_head_held = false;
            return self.start_arrival(worker, now);
        }
        if self.workers.retirement(worker) == Some(Retirement::Now) {
            return None;
        }
        loop {
            self.lend(now);
            let borrower = self.loans.next_borrower(&self.queue);
            let (id, has_passed) =
                match borrower.map_or_else(|| self.find_next(now), |id| Next::Head(id, None)) {
                    Next::Head(id, _) => (id, false),
                    Next::Backfill(id) => (id, true),
                    Next::Held | Next::Nothing => return None,
                };
            // The timer may be a little late, but a late task must not start.
            if now < self.queue.deadline(id) {
                if borrower.is_some() {
                    self.loans
                        .note_start(NodeKey::of(self.queue.node(id).header()));
                }
                return Some(self.start(worker, id, has_passed, borrower.is_some(), now));
            }
            self.expire(id, now);
            self.admit_waiters(now);
        }
    }

    #[inline(always)]
    fn start(
        &mut self,
        worker: WorkerId,
        id: NodeId,
        has_passed: bool,
        is_loan: bool,
        now: Instant,
    ) -> Job {
        let site = self.queue.node(id).header().site;
        let (node, grant) = self
            .queue
            .start(id, self.limit.cost(site.id), !has_passed && !is_loan);
        let admitted_at = node.admitted_at();
        let job = self.run(worker, node.task, admitted_at, grant, has_passed, now);
        // A start shortens the forecast, and may let a site's next waiter pass.
        self.admit_waiters(now);
        job
    }

    /// Gives the worker a task that the queue has let go.
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        worker: WorkerId,
        task: TaskRef,
        admitted_at: Instant,
        grant: Grant,
        has_passed: bool,
        now: Instant,
    ) -> Job {
        let header = &task.header;
        let site = header.site;
        let should_measure = self.limit.start(worker, site.id, has_passed, now);
        self.counters
            .note_start(site, now - header.joined, has_passed);
        let typical_run = self.limit.typical_computation(site.id);
        self.idle
            .note_start(typical_run, self.queue_length() > 0, now);
        let work = Work {
            task: header.label(),
            started: now,
            grant,
        };
        self.workers.run(worker, work);
        Job {
            task,
            admitted_at,
            measure: should_measure.then(|| self.limit.meter_due_at()),
        }
    }

    /// The action of a worker that has no task. `sample` is the one that it was told to read.
    pub(crate) fn next_action(
        &mut self,
        worker: WorkerId,
        sample: Option<&Sample>,
        now: Instant,
    ) -> Action {
        match self.workers.state(worker) {
            WorkerState::Idle => return Action::Park,
            WorkerState::Leaving => return Action::Exit,
            _ => {}
        }
        let before = self.workers.search(worker);
        match before {
            WorkerState::Starting => self.note_thread_started(),
            WorkerState::Spinning(since) => {
                self.idle
                    .note_spin(self.queue_length() > 0, now - since, now)
            }
            _ => {}
        }
        sample.inspect(|sample| self.limit.end_sample(sample, now));

        let action = self.find_work(worker, now);
        if let (WorkerState::Standby, Some(Action::Run(_))) = (before, &action) {
            self.idle.note_standby_needed();
        }
        action.unwrap_or_else(|| self.rest(worker, now))
    }

    /// The action of a worker that has just finished a task. It stays awake while it wakes its
    /// caller, so that a quick reply needs no wake-up.
    pub(crate) fn action_after_task(&mut self, worker: WorkerId, now: Instant) -> Action {
        self.find_work(worker, now)
            .or_else(|| self.spin_if_idle(worker, now))
            .unwrap_or(Action::Search)
    }

    /// Whether a worker that has just finished a task would spin, as far as the scheduler has the calls.
    #[inline]
    pub(crate) fn would_spin(&self, worker: WorkerId) -> bool {
        self.queue_length() == 0
            && self.workers.retirement(worker).is_none()
            && !self.limit.is_full_of_long()
            && self
                .idle
                .allows_spin(self.workers.spinning(), self.limit.cpus())
    }

    pub(crate) fn spin_if_idle(&mut self, worker: WorkerId, now: Instant) -> Option<Action> {
        self.would_spin(worker).then(|| {
            self.is_head_held = false;
            self.workers.spin(worker, now);
            Action::Spin(self.idle.unbroken_spin(now))
        })
    }

    fn find_work(&mut self, worker: WorkerId, now: Instant) -> Option<Action> {
        if !self.arrivals.is_empty() {
            if let Some(job) = self.take_job(worker, now) {
                return Some(Action::Run(job));
            }
            self.enqueue_needed_arrivals(now);
        }
        if self.is_due_to_retire(worker) {
            self.workers.leave(worker);
            return Some(Action::Exit);
        }
        if let Some(job) = self.take_job(worker, now) {
            return Some(Action::Run(job));
        }
        if !self.is_head_held || now < self.limit.next_sample() {
            return None;
        }
        match self.limit.begin_sample(now) {
            Some(sample) => Some(Action::Sample(Box::new(sample))),
            None => self.take_job(worker, now).map(Action::Run),
        }
    }

    /// The action of a worker that found no work: it exits, becomes the standby, or parks.
    fn rest(&mut self, worker: WorkerId, now: Instant) -> Action {
        if self.has_surplus() {
            self.workers.leave(worker);
            return Action::Exit;
        }
        // In a brisk flow the queue is often empty for a moment. Leaving then would cost a wake-up.
        let others_serve = self.workers.running() + self.workers.searching() > 1;
        let is_wanted = self.is_head_held || (others_serve && self.idle.is_brisk(now));
        let is_late = |until: Instant| self.is_head_held && until > self.latest_supervision(now);
        if is_wanted && self.workers.standby_until().is_none_or(is_late) {
            let pause = match self.is_head_held {
                true => (self.limit.next_sample() - now).max(WAKE_LATENCY / 2),
                false => self.idle.next_standby_pause(),
            };
            self.workers.stand_by(worker, now + pause, now);
            return Action::ParkFor(pause);
        }
        self.workers.park(worker, now);
        Action::Park
    }

    /// The tasks that wait only for a thread.
    #[inline]
    pub(crate) fn runnable(&self) -> usize {
        self.queue.counts().runnable + self.arrivals.admitted()
    }

    #[inline]
    pub(crate) fn queue_length(&self) -> usize {
        self.queue.counts().len() + self.arrivals.len()
    }

    #[inline]
    pub(crate) fn has_spinner(&self) -> bool {
        self.workers.spinning() > 0
    }

    #[inline]
    pub(crate) fn running(&self) -> usize {
        self.workers.running()
    }

    /// Whether no other worker is awake or on a timer.
    #[inline]
    pub(crate) fn has_one_active_worker(&self) -> bool {
        self.workers.standby().is_none() && self.workers.searching() + self.workers.running() == 1
    }

    /// Whether a caller's wake-up may be held for a batch: waking it would cost a good share of a
    /// task, and a worker without a task is due soon, which will deliver it whatever else happens.
    #[inline]
    pub(crate) fn may_hold_wakes(&self, now: Instant) -> bool {
        self.idle.tasks_are_short() && self.standby_is_due_soon(now)
    }

    /// This many callers' wake-ups are held.
    #[inline]
    pub(crate) fn note_held_wakes(&mut self, callers: usize, now: Instant) {
        self.idle.note_sleeping_callers(callers, now);
    }

    /// Turns spinning on, which would otherwise take a model several more tasks.
    #[cfg(all(test, spawn_bounded_loom))]
    pub(crate) fn assume_spins_pay(&mut self, now: Instant) {
        self.idle.note_park(0, now);
    }
}
