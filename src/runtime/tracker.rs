//! Makes a runtime treat our tasks as its own blocking tasks.
//!
//! tokio waits for its blocking jobs when a runtime is dropped, and holds a paused clock while one
//! is unfinished. The *tracker* counts a runtime's open tasks, in all pools. While there are any,
//! one real blocking job, the *shutdown guard*, sleeps on that runtime.

use super::lease::{LeasePolicy, PROBE_TIME};
use super::signal::Signal;
use crate::sys::sync::Ordering::{Relaxed, SeqCst};
use crate::sys::sync::{AtomicBool, AtomicU64, Mutex, MutexGuard};
use crate::sys::time::{Backoff, Instant, MILLI, Nanos};
use crossbeam_utils::CachePadded;

/// How long a closing runtime's own tasks may still submit. Its blocking jobs look the same from
/// here, and might otherwise go on for ever.
const LAST_CALLS: Nanos = 500 * MILLI;

/// In `Opened::count`: a guard is in place and the runtime is not closing, so a new task need only
/// be counted.
const GUARDED: u64 = 1;
const ONE_TASK: u64 = 2;

/// A runtime, as far as the tracker needs one. The models supply their own.
pub(crate) trait Host: Clone + 'static {
    /// Queues a blocking job that calls `run`, or `hold_shutdown` if it is cancelled later.
    fn spawn_guard(&self, guard: Guard<Self>) -> Spawn;
    fn clock_is_paused(&self) -> bool;
    fn caller_is_its_task(&self) -> bool;
    /// Retires the workers that have served the runtime.
    fn retire_workers(&self, waiter: Waiter);
}

/// What became of a blocking job that was handed to a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spawn {
    Accepted,
    ShutDown,
    NoThread,
}

/// Who waits for retired workers to exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiter {
    Guard,
    Sentinel,
    Nobody,
}

/// Submitters and workers count on separate cache lines; the difference is what is open.
pub(crate) struct Tracker<H> {
    opened: CachePadded<Opened>,
    closed: AtomicU64,
    /// The next close must take the lock: to wake the guard, or to act in place of a missing one.
    report_closes: AtomicBool,
    state: Mutex<State<H>>,
    changed: Signal,
}

#[derive(Default)]
struct Opened {
    count: AtomicU64,
    latest: AtomicU64,
}

struct State<H> {
    /// Held only while tasks may be open, so that an idle tracker keeps nothing alive.
    host: Option<H>,
    /// Guards are numbered as they are spawned.
    spawned: u64,
    /// The highest number known to be accepted. Any lower one may leave.
    current: u64,
    /// Guard `current` has not left.
    is_guarded: bool,
    closing_since: Option<Instant>,
    /// Open tasks that need not hold a paused clock. Below zero while a hold is ahead of its release.
    clock_releases: i64,
    /// Spaces out attempts at a guard while the OS refuses threads.
    backoff: Backoff,
    is_refused: bool,
    policy: LeasePolicy,
}

type Locked<'a, H> = MutexGuard<'a, State<H>>;

impl<H> Default for Tracker<H> {
    fn default() -> Self {
        Self {
            opened: CachePadded::default(),
            closed: AtomicU64::new(0),
            report_closes: AtomicBool::new(false),
            state: Mutex::new(State {
                host: None,
                spawned: 0,
                current: 0,
                is_guarded: false,
                closing_since: None,
                clock_releases: 0,
                backoff: Backoff::default(),
                is_refused: false,
                policy: LeasePolicy::default(),
            }),
            changed: Signal::default(),
        }
    }
}

impl<H: Host> Tracker<H> {
    /// Counts a task. False if the runtime has shut down, in which case nothing is left to close.
    #[inline]
    pub(crate) fn open(&'static self, host: impl FnOnce() -> H, now: Instant) -> bool {
        self.opened.latest.store(now.to_bits(), Relaxed);
        // Races with the exchange in `try_unguard`: either that fails, or this sees no guard.
        self.opened.count.fetch_add(ONE_TASK, SeqCst) & GUARDED != 0 || self.open_unguarded(&host())
    }

    #[cold]
    fn open_unguarded(&'static self, host: &H) -> bool {
        // The runtime is dropping its tasks, and a destructor's flush should not be lost.
        let is_last_call = || {
            let state = self.state.lock();
            let is_early = |since: Instant| Instant::now() < since + LAST_CALLS;
            state.is_guarded && state.closing_since.is_none_or(is_early)
        };
        let accepted = self.spawn_guard(host, None) != Spawn::ShutDown
            || (host.caller_is_its_task() && is_last_call());
        if !accepted {
            self.close(1);
        }
        accepted
    }

    /// Counts tasks as finished. Their joiners must be awake by now, or a paused clock could jump.
    /// No pool lock may be held.
    #[inline]
    pub(crate) fn close(&self, tasks: u64) {
        self.closed.fetch_add(tasks * ONE_TASK, SeqCst);
        if self.report_closes.load(SeqCst) {
            self.report_close();
        }
    }

    /// Whether a guard may be waiting to leave. A worker then closes its tasks before it spins.
    #[inline]
    pub(crate) fn awaits_close(&self) -> bool {
        self.report_closes.load(Relaxed)
    }

    #[cold]
    fn report_close(&self) {
        let state = self.state.lock();
        if state.is_guarded {
            self.report_closes.store(false, SeqCst);
            drop(state);
            self.changed.notify();
        } else {
            self.let_go_if_idle(state);
        }
    }

    /// One open task stops holding a paused clock, but still holds the runtime's drop. A call of
    /// `hold_clock` must match this one, even if the task never runs. The two may come in either
    /// order, from any threads that hold no pool lock.
    pub(crate) fn release_clock(&self) {
        self.state.lock().clock_releases += 1;
        self.changed.notify();
    }

    /// Undoes `release_clock`. It belongs before the task's `close`: until it comes, the clock may
    /// move for one other task.
    pub(crate) fn hold_clock(&'static self) {
        let mut state = self.state.lock();
        state.clock_releases -= 1;
        self.guard_if_needed(state);
    }

    /// The runtime. There is one for as long as a task is open.
    pub(crate) fn host(&self) -> Option<H> {
        self.state.lock().host.clone()
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.state.lock().closing_since.is_some()
    }

    /// Tries again for a guard that the OS refused.
    pub(crate) fn retry_guard(&'static self) {
        if self.report_closes.load(Relaxed) {
            let state = self.state.lock();
            if state.is_refused {
                self.guard_if_needed(state);
            }
        }
    }

    /// The sentinel's news that the runtime is being dropped. It never waits for a task.
    pub(crate) fn shut_down(&'static self, host: &H) {
        let mut state = self.state.lock();
        self.begin_closing(&mut state);
        let is_guarded = state.is_guarded;
        drop(state);
        if is_guarded {
            self.changed.notify();
        } else if self.spawn_guard(host, None) != Spawn::Accepted {
            // Tasks may be open with no guard, if the OS refused one or they released the clock.
            let state = self.state.lock();
            let waiter = match state.is_refused || state.clock_releases > 0 {
                true => Waiter::Nobody,
                false => Waiter::Sentinel,
            };
            let is_guarded = state.is_guarded;
            drop(state);
            if !is_guarded {
                host.retire_workers(waiter);
            }
        }
    }

    /// For a tracker that passes to another runtime.
    pub(super) fn reset(&self) {
        let mut state = self.state.lock();
        debug_assert!(state.host.is_none() && !state.is_guarded);
        state.closing_since = None;
        state.backoff = Backoff::default();
        state.policy = LeasePolicy::default();
    }

    /// Reads by an addition, so that a later `close` sees whatever was stored before this.
    fn closed(&self) -> u64 {
        self.closed.fetch_add(0, SeqCst)
    }

    fn begin_closing(&self, state: &mut State<H>) {
        state.closing_since.get_or_insert_with(Instant::now);
        self.opened.count.fetch_and(!GUARDED, SeqCst);
    }

    fn guard_if_needed(&'static self, state: Locked<'_, H>) {
        let host = (!state.is_guarded).then(|| state.host.clone()).flatten();
        drop(state);
        if let Some(host) = host {
            self.spawn_guard(&host, None);
        }
    }

    /// `lease` is given by a guard that spawns its successor.
    fn spawn_guard(&'static self, host: &H, lease: Option<Nanos>) -> Spawn {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.spawned += 1;
        let (number, is_allowed) = (state.spawned, state.backoff.allows(now));
        let has_warm_thread = lease.is_some() || state.policy.has_warm_thread(now);
        drop(state);

        let spawn = match is_allowed {
            false => Spawn::NoThread,
            true => host.spawn_guard(Guard {
                tracker: self,
                host: host.clone(),
                number,
                lease,
                has_warm_thread,
            }),
        };
        match spawn {
            Spawn::Accepted => drop(self.confirm(host, number)),
            Spawn::ShutDown => {}
            Spawn::NoThread => self.note_refusal(host, is_allowed),
        }
        spawn
    }

    /// Called by the spawner and by the guard, since either may get here first.
    fn confirm(&self, host: &H, number: u64) -> Locked<'_, H> {
        let mut state = self.state.lock();
        if number > state.current {
            if std::mem::replace(&mut state.is_guarded, true) {
                self.changed.notify();
            } else if !state.policy.has_spare_thread() {
                // This guard will not linger, and may start after its task has ended.
                self.report_closes.store(true, SeqCst);
            }
            state.current = number;
            (state.backoff, state.is_refused) = (Backoff::default(), false);
            state.host.get_or_insert_with(|| host.clone());
            if state.closing_since.is_none() {
                self.opened.count.fetch_or(GUARDED, SeqCst);
            }
        }
        state
    }

    fn note_refusal(&self, host: &H, just_failed: bool) {
        let mut state = self.state.lock();
        if just_failed {
            state.backoff.failed(Instant::now());
        }
        if !state.is_guarded {
            state.is_refused = true;
            state.host.get_or_insert_with(|| host.clone());
            self.let_go_if_idle(state);
        }
    }

    /// Ends the current guard's duty, unless more than `exempt` tasks are open.
    fn try_unguard(&self, state: &mut State<H>, exempt: u64) -> bool {
        let limit = self.closed() + exempt * ONE_TASK;
        let unguarded = |count: u64| Some(count & !GUARDED).filter(|&count| count <= limit);
        let exchange = self.opened.count.try_update(SeqCst, SeqCst, unguarded);
        state.is_guarded = exchange.is_err();
        exchange.is_ok()
    }

    /// With no guard in place: lets go of the runtime now, or has the last close do so.
    fn let_go_if_idle(&self, mut state: Locked<'_, H>) {
        debug_assert!(!state.is_guarded);
        self.report_closes.store(true, SeqCst);
        let closed = self.closed();
        if self.opened.count.load(SeqCst) != closed {
            return;
        }
        // No guard could be had, so nothing else will retire the workers.
        let must_retire = state.closing_since.is_some() && state.is_refused;
        let host = self.let_go(&mut state);
        drop(state);
        if let Some(host) = host.filter(|_| must_retire) {
            host.retire_workers(Waiter::Nobody);
        }
    }

    /// The host is to be dropped after the unlock, since a runtime's last handle drops the user's hooks.
    fn let_go(&self, state: &mut State<H>) -> Option<H> {
        self.report_closes.store(false, SeqCst);
        state.is_refused = false;
        state.host.take()
    }

    /// Sleeps for at most `limit`, unless a task has closed since the count was `seen`.
    fn wait_for_close<'a>(&self, state: Locked<'a, H>, seen: u64, limit: Nanos) -> Locked<'a, H> {
        self.report_closes.store(true, SeqCst);
        match self.closed() == seen {
            true => self.changed.wait(state, limit),
            false => state,
        }
    }
}

/// One blocking job that holds its runtime's drop and its paused clock.
pub(crate) struct Guard<H: 'static> {
    tracker: &'static Tracker<H>,
    host: H,
    number: u64,
    lease: Option<Nanos>,
    has_warm_thread: bool,
}

/// Why a guard stops watching.
enum Ending {
    Superseded,
    Unneeded,
    Closing,
    /// The successor is to have a lease of this length.
    LeaseOver(Nanos),
}

impl<H: Host> Guard<H> {
    /// Whether the runtime can be expected to run this job without asking the OS for a thread.
    pub(super) fn has_warm_thread(&self) -> bool {
        self.has_warm_thread
    }

    /// Returns once no open task needs a guard, or another guard is in place.
    pub(crate) fn run(self) {
        let tracker = self.tracker;
        let mut state = tracker.confirm(&self.host, self.number);
        if state.policy.guard_started() {
            tracker.changed.notify();
        }
        let mut lease = self.lease.unwrap_or_else(|| {
            let is_wanted = state.policy.should_probe_at_once(Instant::now());
            match is_wanted && !self.host.clock_is_paused() {
                true => 0,
                false => state.policy.shortest_lease(),
            }
        });
        loop {
            let ending;
            (state, ending) = self.watch(state, lease);
            lease = match ending {
                Ending::Superseded => return,
                Ending::Unneeded => return tracker.let_go_if_idle(state),
                Ending::Closing => return self.wait_for_tasks(state),
                Ending::LeaseOver(next) => next,
            };
            state = self.renew(state, lease);
        }
    }

    /// For a job that the runtime cancelled, which it does only when it shuts down.
    pub(crate) fn hold_shutdown(self) {
        let mut state = self.tracker.confirm(&self.host, self.number);
        self.tracker.begin_closing(&mut state);
        self.tracker.changed.notify();
        self.wait_for_tasks(state);
    }

    /// Sleeps through one lease. While tasks come and go it looks on a timer, so that they need not
    /// wake it. Otherwise the next close does.
    fn watch(&self, mut state: Locked<'static, H>, lease: Nanos) -> (Locked<'static, H>, Ending) {
        let tracker = self.tracker;
        let activity = || {
            (
                Instant::from_bits(tracker.opened.latest.load(Relaxed)),
                tracker.closed(),
            )
        };
        let (started, at_start) = (Instant::now(), activity());
        let mut seen_closed = at_start.1;
        loop {
            if state.current != self.number {
                return (state, Ending::Superseded);
            } else if state.closing_since.is_some() {
                return (state, Ending::Closing);
            }
            let ((latest, closed), now) = (activity(), Instant::now());
            let is_paused = self.host.clock_is_paused();
            let linger = state.policy.linger(is_paused, latest != at_start.0);
            let released = u64::try_from(state.clock_releases).unwrap_or(0);
            let exempt = if is_paused { released } else { 0 };
            if lease > 0 && now >= latest + linger && tracker.try_unguard(&mut state, exempt) {
                state.policy.guard_left(now);
                return (state, Ending::Unneeded);
            }

            let (is_quiet, shortest) =
                ((latest, closed) == at_start, state.policy.shortest_lease());
            let lease_end = started + if is_quiet { lease } else { lease.min(shortest) };
            if now >= lease_end {
                let longer = state.policy.lengthen(lease, released > 0);
                let next = if is_quiet {
                    longer.max(shortest)
                } else {
                    shortest
                };
                return (state, Ending::LeaseOver(next));
            }
            let has_closed = std::mem::replace(&mut seen_closed, closed) != closed;
            let next_look = match now < latest + linger {
                false if has_closed => now + linger,
                _ => latest + linger,
            };
            state = match next_look.min(lease_end) - now {
                0 => tracker.wait_for_close(state, closed, lease_end - now),
                span => tracker.changed.sleep(&tracker.state, state, span),
            };
        }
    }

    /// Spawns a successor, which queues behind the runtime's other jobs and so lets them have this
    /// thread. A refusal also tells of a shutdown that the sentinel has not seen yet.
    fn renew(&self, mut state: Locked<'static, H>, lease: Nanos) -> Locked<'static, H> {
        let tracker = self.tracker;
        let is_probe = state.policy.begin_probe(Instant::now());
        drop(state);
        let spawn = tracker.spawn_guard(&self.host, Some(lease));
        state = tracker.state.lock();
        if spawn == Spawn::ShutDown {
            tracker.begin_closing(&mut state);
        }
        if is_probe {
            if spawn == Spawn::Accepted && state.policy.is_probing() {
                state = tracker.changed.sleep(&tracker.state, state, PROBE_TIME);
            }
            state.policy.end_probe(Instant::now());
        }
        state
    }

    /// Holds up the shutdown until the open tasks have ended, and their workers too.
    fn wait_for_tasks(&self, mut state: Locked<'static, H>) {
        while state.current == self.number {
            let seen = self.tracker.closed();
            if self.tracker.try_unguard(&mut state, 0) {
                let _host = self.tracker.let_go(&mut state);
                drop(state);
                return self.host.retire_workers(Waiter::Guard);
            }
            state = self.tracker.wait_for_close(state, seen, Nanos::MAX);
        }
    }
}
