//! Which task starts next, and the notifying, creating and retiring of workers that follows from it.

use super::Scheduler;
use crate::config::Growth;
use crate::error::TaskError;
use crate::observe::{Event, Nature, State};
use crate::runtime::Retirement;
use crate::sched::effect::Effect;
use crate::sched::limit::Headroom;
use crate::sched::queue::{Node, NodeId};
use crate::sched::timers::Timer;
use crate::sched::tuning::{SHORT_TASK, STANDBY_PERIOD};
use crate::sched::workers::WorkerId;
use crate::sys::time::{Backoff, Instant, nanos};
use crate::task::Site;
use std::io;
use std::sync::Arc;

/// Each worker that takes a task notifies the next ones, so no caller pays for more than this many.
const NOTIFICATIONS_PER_CHANGE: usize = 2;
/// Bounds the time under the lock when a huge core is prestarted.
const PRESTARTS_PER_CHANGE: usize = 1024;

/// What a worker without a task would find.
#[derive(Clone, Copy)]
pub(super) enum Next {
    /// The head may start. Without a concurrency limit there is no `Headroom` to fill.
    Head(NodeId, Option<Headroom>),
    /// The head is held, and this task may pass it.
    Backfill(NodeId),
    Held,
    Nothing,
}

/// When new threads are made for another reason than a task, and when none may be.
#[derive(Default)]
pub(super) struct Spawner {
    /// Threads to have even without work, until they have all come up.
    prestart: usize,
    /// The core threads are replaced when a runtime's drop retires them.
    keeps_core: bool,
    backoff: Backoff,
}

impl Spawner {
    #[inline]
    pub(super) fn is_prestarting(&self) -> bool {
        self.prestart > 0
    }

    pub(super) fn limit_prestart(&mut self, threads: usize) {
        self.prestart = self.prestart.min(threads);
    }
}

/// Whether the error says that asking for a thread again will not help.
pub(crate) fn is_final_refusal(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
    )
}

impl Scheduler {
    pub(super) fn core_threads(&self) -> usize {
        self.config.core_threads_given(self.limit.cpus())
    }

    /// Whether `max_threads` lets another task start. A borrower runs in its lender's slot.
    #[inline]
    pub(super) fn has_free_slot(&self) -> bool {
        self.workers.running() - self.loans.running() < self.config.max_threads
    }

    /// The tasks that could run at once without the queue having to grow first.
    pub(super) fn thread_slots(&self) -> usize {
        match self.config.growth {
            Growth::Threshold(share) if share > 0.0 => {
                self.workers.size().max(self.core_threads()).max(1)
            }
            _ => usize::MAX,
        }
        .min(self.config.max_threads)
    }

    /// Tasks that passed the head leave it half of the threads, since they may be waiting for it.
    #[inline]
    pub(super) fn allows_backfill(&self) -> bool {
        self.config.growth == Growth::Adaptive
            && !self.config.strict_order
            && self.limit.passers() < self.config.max_threads / 2
    }

    /// The one place that decides which task starts next, borrowers apart.
    #[inline]
    pub(super) fn find_next(&mut self, now: Instant) -> Next {
        let next = match self.queue.head().filter(|_| self.has_free_slot()) {
            None => Next::Nothing,
            Some(head) if self.config.growth != Growth::Adaptive => Next::Head(head, None),
            Some(head) => match self.headroom(self.queue.node(head).header().site, now) {
                headroom if headroom.is_none() => self
                    .next_to_pass(head, true, now)
                    .map_or(Next::Held, Next::Backfill),
                headroom => Next::Head(head, Some(headroom)),
            },
        };
        self.is_head_held = matches!(next, Next::Held | Next::Backfill(_));
        next
    }

    /// How many tasks of `site` the concurrency limit lets start in their turn.
    #[inline]
    pub(super) fn headroom(&self, site: &Site, now: Instant) -> Headroom {
        let headroom = self.limit.headroom(site.id, now);
        if headroom.is_none() && site.is_type_erased && self.limit.nature(site.id) != Nature::Light
        {
            let backlog = self.queue.backlog_of(site.id) + self.arrivals.len();
            // Another site's light task must still find a thread.
            if self.workers.running() + backlog < self.config.max_threads {
                return self.limit.headroom_for_mixed(backlog);
            }
        }
        headroom
    }

    #[inline]
    fn next_to_pass(&mut self, head: NodeId, has_permit: bool, now: Instant) -> Option<NodeId> {
        if !(self.queue.has_several_sites() && self.allows_backfill()) {
            return None;
        }
        let (limit, head) = (&self.limit, self.queue.node(head).header());
        let (held, held_priority) = (head.site.id, head.priority);
        // Passing a queue of light tasks that moves this fast would gain nothing.
        if limit.nature(held) == Nature::Light
            && limit.is_full_of_light()
            && now - head.joined < SHORT_TASK
        {
            return None;
        }
        self.queue.next_to_pass(has_permit, |site, priority| {
            // A heavy site's own lane would give a lower priority a whole CPU.
            site != held
                && (priority >= held_priority || limit.nature(site) != Nature::Heavy)
                && limit.lets_pass(site, now)
        })
    }

    /// A waiter that would start at once if it had a permit, and still leave the head a thread.
    #[inline]
    pub(super) fn waiter_that_would_start(&mut self, now: Instant) -> Option<NodeId> {
        if !self.is_head_held
            || !self.queue.has_several_sites()
            || self.workers.running() + 2 > self.config.max_threads
        {
            return None;
        }
        self.next_to_pass(self.queue.head()?, false, now)
    }

    /// Whether the queue needs one more worker to be notified or created, and one could be.
    #[inline]
    pub(super) fn needs_worker(&mut self, now: Instant) -> bool {
        let wanted = match self.find_next(now) {
            Next::Nothing => return false,
            Next::Held => return !self.is_supervised(now),
            Next::Backfill(_) => 1,
            Next::Head(_, None) => self.queue.counts().runnable,
            Next::Head(head, Some(headroom)) => {
                let site = self.queue.node(head).header().site.id;
                self.queue
                    .counts()
                    .runnable
                    .min(self.limit.tasks_in(headroom, site, now))
            }
        };
        if self.workers.has_idle() || self.workers.standby().is_some() {
            // Whoever takes a task dispatches again, so notifying half at a time is enough. Meanwhile
            // a worker that finishes takes the next task, which saves a wake-up altogether.
            let cpus = self.limit.cpus();
            let half = wanted.max(cpus).div_ceil(2);
            // More searchers than CPUs would only wait, but one alone may be stuck in a waker.
            self.workers.searching() < wanted.min(half).min(cpus.max(2))
        } else {
            self.workers.on_their_way() < wanted && self.may_grow()
        }
    }

    /// Whether a worker will look at the held head in time for the next sample.
    #[inline]
    fn is_supervised(&self, now: Instant) -> bool {
        match self.workers.next_visit(now) {
            // A thread can be slow to start, so it will do only if there is no other.
            Instant::NEVER => self.workers.on_their_way() > 0 && !self.workers.has_idle(),
            visit => visit <= self.latest_supervision(now),
        }
    }

    #[inline]
    pub(super) fn latest_supervision(&self, now: Instant) -> Instant {
        self.limit.next_sample().max(now) + STANDBY_PERIOD
    }

    /// Notifies or creates workers: for a prestart, for borrowers, and then for the queue.
    pub(super) fn dispatch(&mut self, now: Instant) {
        let size = self.workers.size();
        for _ in size..self.spawner.prestart.min(size + PRESTARTS_PER_CHANGE) {
            self.spawn(now);
        }
        for _ in self.workers.on_their_way()..self.loans.queued() {
            if !self.notify(now) {
                self.spawn(now);
            }
        }
        for _ in 0..NOTIFICATIONS_PER_CHANGE {
            if !(self.needs_worker(now) && self.notify_or_spawn(now)) {
                return;
            }
        }
    }

    pub(super) fn notify_or_spawn(&mut self, now: Instant) -> bool {
        self.notify(now) || (self.may_grow() && self.spawn(now))
    }

    fn notify(&mut self, now: Instant) -> bool {
        let idle = self.workers.notify_idle();
        idle.inspect(|&(_, since)| self.idle.note_park(now - since, now));
        let worker = idle
            .map(|(worker, _)| worker)
            .or_else(|| self.workers.notify_standby());
        self.effects.extend(worker.map(Effect::Unpark));
        worker.is_some()
    }

    pub(super) fn may_grow(&self) -> bool {
        let size = self.workers.size();
        let unserved = self
            .queue
            .counts()
            .runnable
            .saturating_sub(self.workers.on_their_way());
        size < self.thread_limit()
            && match self.config.growth {
                Growth::Threshold(share)
                    if size - self.loans.running() >= self.core_threads().max(1) =>
                {
                    unserved as f64 > share * self.config.queue_capacity as f64
                }
                _ => true,
            }
    }

    #[inline]
    fn thread_limit(&self) -> usize {
        let borrowers = self.loans.queued() + self.loans.running();
        self.config.max_threads.saturating_add(borrowers)
    }

    fn spawn(&mut self, now: Instant) -> bool {
        let is_allowed = self.spawner.backoff.allows(now);
        if is_allowed {
            self.effects.push(Effect::Spawn(self.workers.add()));
        } else {
            self.timers.set(
                Timer::RetrySpawn,
                self.spawner.backoff.retry_at(),
                &mut self.effects,
            );
        }
        is_allowed
    }

    pub(crate) fn prestart(&mut self) {
        (self.spawner.prestart, self.spawner.keeps_core) = (self.core_threads(), true);
    }

    /// A new thread has reached the scheduler.
    pub(super) fn note_thread_started(&mut self) {
        self.spawner.backoff = Backoff::default();
        let threads = self.workers.started();
        if threads >= self.spawner.prestart {
            self.spawner.prestart = 0;
        }
        self.emit(Event::Grown { threads });
    }

    /// The worker's thread never came. The queue stays as it is, unless no thread ever can come.
    pub(crate) fn note_spawn_failed(&mut self, worker: WorkerId, error: io::Error, now: Instant) {
        self.workers.remove(worker);
        self.spawner.backoff.failed(now);
        if is_final_refusal(&error) && self.workers.size() == 0 {
            self.spawner.prestart = 0;
            let message = format!("the pool cannot create a worker thread: {error}");
            for id in self.queue.select(Node::has_permit) {
                self.end_unrun(id, TaskError::panicked(Box::new(message.clone())));
            }
        }
        self.emit(Event::ThreadRefused(Arc::new(error)));
    }

    /// The worker's thread has run its last user code.
    pub(crate) fn note_thread_ended(&mut self, worker: WorkerId) {
        self.workers.remove(worker);
        let threads = self.workers.alive();
        self.emit(Event::Shrunk { threads });
    }

    /// Has a worker exit when it next asks for an action.
    pub(crate) fn retire(&mut self, worker: WorkerId, when: Retirement) {
        if self.workers.retire(worker, when) {
            self.effects.push(Effect::Unpark(worker));
        }
    }

    /// Whether a searching worker is to exit now. A prestarted pool replaces it, unless the
    /// replacement would inherit its low priority.
    pub(super) fn is_due_to_retire(&mut self, worker: WorkerId) -> bool {
        match self.workers.retirement(worker) {
            Some(Retirement::WhenIdle) if self.queue.counts().runnable == 0 => {
                self.spawner.prestart = 0
            }
            Some(Retirement::Now) if self.spawner.keeps_core && self.state == State::Running => {
                let core = self.workers.size().min(self.core_threads());
                self.spawner.prestart = self.spawner.prestart.max(core);
            }
            Some(Retirement::Now) => {}
            _ => return false,
        }
        true
    }

    /// Whether a worker with nothing to do should exit instead of parking.
    #[inline]
    pub(super) fn has_surplus(&self) -> bool {
        self.workers.size() > self.thread_limit()
            || (self.state != State::Running && self.queue.is_empty())
    }

    pub(super) fn dismiss_surplus(&mut self) {
        while self.has_surplus() {
            // The standby leaves by itself, since it may have wake-ups to deliver.
            let Some(worker) = self
                .workers
                .dismiss_coldest()
                .or_else(|| self.workers.notify_standby())
            else {
                return;
            };
            self.effects.push(Effect::Unpark(worker));
        }
    }

    /// When the coldest worker's time is up, if the pool may shrink.
    pub(super) fn next_reaping(&self) -> Instant {
        let floor = if self.config.core_timeout {
            0
        } else {
            self.core_threads()
        };
        // A prestart would replace each reaped thread, and might never have them all at once.
        let floor = floor.max(self.spawner.prestart);
        let since = self
            .workers
            .idle_since()
            .filter(|_| self.workers.started() > floor);
        since.map_or(Instant::NEVER, |since| {
            since + nanos(self.config.keep_alive)
        })
    }

    pub(super) fn reap(&mut self, now: Instant) {
        while self.next_reaping() <= now {
            self.effects
                .extend(self.workers.dismiss_coldest().map(Effect::Unpark));
        }
    }
}
