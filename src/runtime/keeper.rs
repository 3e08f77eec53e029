//! Makes a runtime treat our tasks as its own blocking tasks.
//!
//! tokio waits for its blocking jobs when a runtime is dropped, and holds a paused clock while one
//! is unfinished. So while a runtime has unfinished tasks in any pool, one real blocking job, the
//! *keeper*, sleeps on it.
//!
//! A keeper serves a short term and then hires a successor. That lets other jobs use the thread,
//! and it is the only way to learn that the runtime has begun to shut down.

use crate::clock::{self, Backoff, MICRO, MILLI, Nanos};
use crate::sync::{self, AtomicBool, AtomicU64, Mutex, Ordering::Relaxed, Ordering::SeqCst};
use crossbeam_utils::CachePadded;

/// The most that a keeper delays a runtime's drop, or a job that needs its thread.
const TERM: Nanos = 4_500 * MICRO;
/// Under a paused clock every sleep of the test waits for the term to end.
const PAUSED_TERM: Nanos = 500 * MICRO;

/// How long a closing runtime's own tasks may still submit. Its blocking jobs look the same from
/// here, and might otherwise go on for ever.
const LAST_CALLS: Nanos = 500 * MILLI;

/// In `Opened::count`: a keeper is in place, so a new task need only be counted.
const KEPT: u64 = 1;
const ONE_TASK: u64 = 2;

/// A runtime, as far as keepers need one. The models supply their own.
pub(crate) trait Host: Clone + 'static {
    /// Queues a blocking job that calls `serve`, or `hold_shutdown` if it is cancelled later.
    fn hire(&self, keeper: Keeper<Self>) -> Hiring;
    fn clock_is_paused(&self) -> bool;
    fn caller_is_its_task(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hiring {
    Accepted,
    ShutDown,
    NoThread,
}

/// Submitters and workers count on separate cache lines; the difference is what is unfinished.
pub(crate) struct Link<H> {
    opened: CachePadded<Opened>,
    closed: AtomicU64,
    /// Tasks are open but no keeper could be had, so the last to close lets go of the runtime.
    unkept: AtomicBool,
    post: Mutex<Post<H>>,
}

#[derive(Default)]
struct Opened {
    count: AtomicU64,
    latest: AtomicU64,
}

struct Post<H> {
    /// Held only while tasks may be open, so that an idle link keeps nothing alive.
    host: Option<H>,
    /// Keepers are numbered as they are hired.
    hired: u64,
    /// The highest number known to be accepted. Any lower one may leave.
    incumbent: u64,
    /// Since when the runtime has been shutting down, with a keeper holding that up.
    closing: Option<Nanos>,
    backoff: Backoff,
}

impl<H> Default for Link<H> {
    fn default() -> Self {
        Self {
            opened: CachePadded::default(),
            closed: AtomicU64::new(0),
            unkept: AtomicBool::new(false),
            post: Mutex::new(Post {
                host: None,
                hired: 0,
                incumbent: 0,
                closing: None,
                backoff: Backoff::default(),
            }),
        }
    }
}

impl<H: Host> Link<H> {
    /// Counts a task. False if the runtime has shut down, in which case nothing is left to close.
    #[inline]
    pub(crate) fn open(&'static self, host: impl FnOnce() -> H, now: Nanos) -> bool {
        self.opened.latest.store(now, Relaxed);
        // Races with the exchange in `release_if_quiet`: either that fails, or we see no keeper.
        self.opened.count.fetch_add(ONE_TASK, SeqCst) & KEPT != 0 || self.open_unkept(&host())
    }

    #[cold]
    fn open_unkept(&'static self, host: &H) -> bool {
        let closing = self.post.lock().closing;
        let accepted = match closing {
            // The runtime is dropping its tasks, and a destructor's flush should not be lost.
            Some(since) => clock::now() < since + LAST_CALLS && host.caller_is_its_task(),
            None => self.hire(host) != Hiring::ShutDown,
        };
        if !accepted {
            self.close(1);
        }
        accepted
    }

    /// Counts tasks as finished. Their joiners must be awake by now, or a paused clock could jump.
    #[inline]
    pub(crate) fn close(&self, tasks: u64) {
        self.closed.fetch_add(tasks * ONE_TASK, SeqCst);
        if self.unkept.load(SeqCst) {
            self.release_if_quiet(|_| self.unkept.load(SeqCst));
        }
    }

    /// The runtime. There is one for as long as a task is open.
    pub(crate) fn host(&self) -> Option<H> {
        self.post.lock().host.clone()
    }

    /// For a link that passes to another runtime.
    pub(crate) fn forget_failures(&self) {
        self.post.lock().backoff = Backoff::default();
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.post.lock().closing.is_some()
    }

    /// Tries again for a keeper that the OS refused.
    pub(crate) fn mend(&'static self) {
        if self.unkept.load(SeqCst) {
            if let Some(host) = self.host() {
                self.hire(&host);
            }
        }
    }

    fn hire(&'static self, host: &H) -> Hiring {
        let mut post = self.post.lock();
        post.hired += 1;
        let (number, allowed) = (post.hired, post.backoff.allows(clock::now()));
        drop(post);

        let hiring = match allowed {
            false => Hiring::NoThread,
            true => host.hire(Keeper {
                link: self,
                host: host.clone(),
                number,
            }),
        };
        match hiring {
            Hiring::Accepted => self.confirm(host, number),
            Hiring::ShutDown => {}
            Hiring::NoThread => self.go_unkept(host, allowed),
        }
        hiring
    }

    /// Called by the hirer and by the keeper, since either may get here first.
    fn confirm(&self, host: &H, number: u64) {
        let mut post = self.post.lock();
        if number > post.incumbent {
            post.incumbent = number;
            post.backoff = Backoff::default();
            post.host.get_or_insert_with(|| host.clone());
            self.unkept.store(false, SeqCst);
            if post.closing.is_none() {
                self.opened.count.fetch_or(KEPT, SeqCst);
            }
        }
    }

    fn go_unkept(&self, host: &H, just_failed: bool) {
        let mut post = self.post.lock();
        if just_failed {
            post.backoff.failed(clock::now());
        }
        if self.opened.count.load(SeqCst) & KEPT == 0 {
            post.host.get_or_insert_with(|| host.clone());
            self.unkept.store(true, SeqCst);
        }
        drop(post);
        self.release_if_quiet(|_| self.unkept.load(SeqCst));
    }

    /// Lets go of the runtime if no task is open and `may` agrees.
    fn release_if_quiet(&self, may: impl FnOnce(&Post<H>) -> bool) -> bool {
        let mut post = self.post.lock();
        let closed = self.closed.load(SeqCst);
        let all_closed = |count: u64| (count & !KEPT == closed).then_some(closed);
        let count = &self.opened.count;
        if !may(&post) || count.fetch_update(SeqCst, SeqCst, all_closed).is_err() {
            return false;
        }
        post.closing = None;
        self.unkept.store(false, SeqCst);
        let host = post.host.take();
        // The last handle to a runtime drops the user's hooks.
        drop(post);
        drop(host);
        true
    }
}

pub(crate) struct Keeper<H: 'static> {
    link: &'static Link<H>,
    host: H,
    number: u64,
}

impl<H: Host> Keeper<H> {
    /// Returns once the runtime has no open task, or another keeper is in place.
    pub(crate) fn serve(self) {
        let link = self.link;
        link.confirm(&self.host, self.number);
        let paused = self.host.clock_is_paused();
        let term = if paused { PAUSED_TERM } else { TERM };
        let since_last_task = || clock::now().saturating_sub(link.opened.latest.load(Relaxed));
        loop {
            sync::sleep(term - Some(since_last_task()).filter(|&t| t < term).unwrap_or(0));
            // Lingering after the last task spares the next one the cost of a new keeper.
            let lingered = since_last_task() >= term / 2;
            let superseded = link.post.lock().incumbent != self.number;
            if superseded || link.release_if_quiet(|post| lingered && post.incumbent == self.number)
            {
                return;
            }
            match link.hire(&self.host) {
                Hiring::Accepted => return,
                Hiring::ShutDown => return self.hold_shutdown(),
                Hiring::NoThread => {}
            }
        }
    }

    /// The runtime is shutting down: turns new tasks away and waits for the open ones.
    pub(crate) fn hold_shutdown(self) {
        let link = self.link;
        let mut post = link.post.lock();
        post.closing.get_or_insert_with(clock::now);
        post.incumbent = post.incumbent.max(self.number);
        post.host.get_or_insert_with(|| self.host.clone());
        link.opened.count.fetch_and(!KEPT, SeqCst);
        drop(post);
        while !link.release_if_quiet(|_| true) {
            sync::sleep(MILLI);
        }
    }
}
