//! The part of a task that does not depend on its closure's type.

use super::trace::{BareCaller, FullContext};
use super::{Capture, Context, Demand, Kind, Options, Priority, Site, SpanFields, TaskId, Trace};
use crate::observe::Ending;
use crate::runtime::{self, RuntimeTracker};
use crate::sys::sync::{AtomicU16, Ordering};
use crate::sys::time::{Instant, Nanos, nanos};
use crate::sys::unwind::contain;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use try_lock::TryLock;

/// Facts about a task. Each is set once and never cleared.
#[derive(Clone, Copy)]
pub(crate) struct Flag(u16);

impl Flag {
    /// The outcome may be read: captures are dropped and the permit is free.
    pub(crate) const DONE: Self = Self(1);
    /// The caller has left a waker.
    pub(crate) const HAS_WAKER: Self = Self(1 << 1);
    /// A caller that awaits admission got in.
    pub(crate) const ADMITTED: Self = Self(1 << 2);
    /// A tower service that awaits admission may now ask for a permit.
    pub(crate) const OFFERED: Self = Self(1 << 3);
    /// A caller that awaits admission never will get in. Its closure is still in the cell.
    pub(crate) const REFUSED: Self = Self(1 << 4);
    /// The reason for `REFUSED` is `max_wait`, and not a shutdown.
    pub(crate) const WAITED_TOO_LONG: Self = Self(1 << 5);
    /// Asked to stop.
    pub(crate) const CANCELLED: Self = Self(1 << 6);
    /// Nobody will take the outcome.
    pub(crate) const DETACHED: Self = Self(1 << 7);
    /// Its closure has left a waker for its cancellation.
    pub(crate) const HAS_CANCEL_WAKER: Self = Self(1 << 8);
    /// A task of its own pool has polled it once, for its admission or for its outcome.
    pub(crate) const ADMISSION_POLLED: Self = Self(1 << 9);
    pub(crate) const OUTCOME_POLLED: Self = Self(1 << 10);
    /// The wait for admission is over, one way or another.
    pub(crate) const ANSWERED: Self =
        Self(Self::DONE.0 | Self::ADMITTED.0 | Self::OFFERED.0 | Self::REFUSED.0);

    #[inline]
    pub(crate) fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }
}

/// Allocated apart, so that a plain task pays nothing for them. The flags come first, so that a
/// worker fetches only the cache lines of the options that a task has.
#[repr(C)]
struct Extras {
    /// By anything but its priority, which the header has.
    affects_queue: bool,
    affects_run: bool,
    has_name: bool,
    start_by: Instant,
    demand: Demand,
    cancel_at: Instant,
    run_within: Option<Nanos>,
    /// The end of `run_within`, once the task has started.
    run_until: OnceLock<Instant>,
    name: Option<String>,
    context: Option<TryLock<Option<Context>>>,
    trace: Option<FullContext>,
}

pub(crate) struct Header {
    pub(crate) id: TaskId,
    pub(crate) kind: Kind,
    pub(crate) priority: Priority,
    pub(crate) site: &'static Site,
    /// When it was called.
    pub(crate) joined: Instant,
    /// It means nothing once the task has closed it.
    pub(crate) tracker: Option<&'static RuntimeTracker>,
    caller_span: BareCaller,
    /// Its node in the queue. It is used only under the scheduler's lock.
    node: AtomicU32,
    flags: AtomicU16,
    extras: Option<Arc<Extras>>,
}

/// What the scheduler keeps of a running task. For a plain one it counts no reference.
#[derive(Clone)]
pub(crate) struct Label {
    pub(crate) id: TaskId,
    pub(crate) site: &'static Site,
    pub(crate) tracker: Option<&'static RuntimeTracker>,
    /// Only if they have a name.
    extras: Option<Arc<Extras>>,
}

impl Label {
    pub(crate) fn name(&self) -> Option<&str> {
        self.extras.as_ref()?.name.as_deref()
    }
}

impl Header {
    /// A header that is tied to nothing: no runtime, span or options.
    #[inline]
    pub(crate) fn bare(kind: Kind, site: &'static Site, now: Instant) -> Self {
        Self {
            id: TaskId::next(),
            kind,
            priority: Priority::Normal,
            site,
            joined: now,
            tracker: None,
            caller_span: BareCaller::default(),
            node: AtomicU32::new(u32::MAX),
            flags: AtomicU16::new(0),
            extras: None,
        }
    }

    /// The header of a claim. A serial key counts only from the call that brings the closure.
    pub(crate) fn for_claim(kind: Kind, site: &'static Site, demand: Demand, now: Instant) -> Self {
        let mut header = Self::bare(kind, site, now);
        let demand = Demand {
            key: None,
            ..demand
        };
        header.attach(
            Options {
                demand,
                ..Options::default()
            },
            None,
        );
        header
    }

    /// A header tied to the caller's runtime, span and contexts.
    #[inline(always)]
    pub(crate) fn for_caller(
        kind: Kind,
        site: &'static Site,
        pool_name: &str,
        contexts: &[Capture],
        options: Option<Options>,
    ) -> Self {
        let mut header = Self::bare(kind, site, Instant::now());
        match runtime::open_task(header.joined) {
            Ok(tracker) => header.tracker = tracker,
            Err(runtime::RuntimeGone) => header.flags = AtomicU16::new(Flag::REFUSED.0),
        }
        match options {
            None if contexts.is_empty() && !Trace::is_possible() => {}
            options => header.capture(options.unwrap_or_default(), pool_name, contexts),
        }
        header
    }

    fn capture(&mut self, options: Options, pool_name: &str, contexts: &[Capture]) {
        let context = contexts.iter().fold(None, |outer, capture| capture(outer));
        let mut trace = None;
        if Trace::is_possible() {
            let fields = self.span_fields(pool_name, options.name.as_deref(), options.demand);
            (self.caller_span, trace) = Trace::capture(&fields, options.detach_span);
        }
        self.set_extras(options, context, trace);
    }

    pub(crate) fn attach(&mut self, options: Options, context: Option<Context>) {
        self.set_extras(options, context, None);
    }

    #[inline]
    fn set_extras(
        &mut self,
        options: Options,
        context: Option<Context>,
        trace: Option<FullContext>,
    ) {
        let Options { name, demand, .. } = options;
        let after =
            |span: Option<Duration>| span.map_or(Instant::NEVER, |span| self.joined + nanos(span));
        let cancel_at = after(options.cancel_after);
        let start_by = after(options.start_within).min(cancel_at);
        let affects_queue =
            start_by != Instant::NEVER || !demand.needs_only_a_permit() || demand.key.is_some();
        let affects_run = options.run_within.is_some() || context.is_some() || trace.is_some();
        self.priority = demand.priority;
        self.extras = (affects_queue || affects_run || name.is_some()).then(|| {
            Arc::new(Extras {
                affects_queue,
                affects_run,
                has_name: name.is_some(),
                start_by,
                demand,
                cancel_at,
                run_within: options.run_within.map(nanos),
                run_until: OnceLock::new(),
                name,
                context: context.map(|context| TryLock::new(Some(context))),
                trace,
            })
        });
    }

    #[inline]
    pub(crate) fn trace(&self) -> Trace<'_> {
        Trace {
            bare_caller: &self.caller_span,
            full: self.run_extras().and_then(|extras| extras.trace.as_ref()),
        }
    }

    /// Whether it has a deadline, a priority, a tenant, a serial key or bytes.
    #[inline]
    pub(crate) fn has_queue_options(&self) -> bool {
        self.priority != Priority::Normal
            || self
                .extras
                .as_ref()
                .is_some_and(|extras| extras.affects_queue)
    }

    /// Whether its worker has a span or a context to enter, or a clock to start.
    #[inline]
    pub(crate) fn has_run_options(&self) -> bool {
        self.run_extras().is_some() || self.trace().is_present()
    }

    #[inline]
    fn run_extras(&self) -> Option<&Extras> {
        self.extras.as_deref().filter(|extras| extras.affects_run)
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.extras.as_ref()?.name.as_deref()
    }

    #[inline]
    pub(crate) fn demand(&self) -> Demand {
        let priority = self.priority;
        let plain = Demand {
            priority,
            ..Demand::default()
        };
        self.extras.as_ref().map_or(plain, |extras| extras.demand)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.extras.as_ref().map_or(0, |extras| extras.demand.bytes)
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        Label {
            id: self.id,
            site: self.site,
            tracker: self.tracker,
            extras: self
                .extras
                .as_ref()
                .filter(|extras| extras.has_name)
                .cloned(),
        }
    }

    #[inline]
    pub(crate) fn node(&self) -> u32 {
        self.node.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn set_node(&self, node: u32) {
        self.node.store(node, Ordering::Relaxed);
    }

    /// Whether its runtime had shut down by the call. Only for a task that is not yet queued.
    #[inline]
    pub(crate) fn is_from_closed_runtime(&self) -> bool {
        self.tracker.is_none() && self.has(Flag::REFUSED)
    }

    /// The instant from which its own options no longer let it start.
    #[inline]
    pub(crate) fn start_by(&self) -> Instant {
        self.extras
            .as_ref()
            .map_or(Instant::NEVER, |extras| extras.start_by)
    }

    /// Starts the clock of `run_within`.
    #[inline]
    pub(crate) fn note_start(&self, now: Instant) {
        if let Some(extras) = self.run_extras() {
            extras
                .run_within
                .map(|limit| extras.run_until.set(now + limit));
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.has(Flag::CANCELLED) || self.cancel_at().is_some_and(|at| Instant::now() >= at)
    }

    pub(crate) fn cancel_at(&self) -> Option<Instant> {
        let extras = self.extras.as_ref()?;
        let at = extras
            .run_until
            .get()
            .map_or(extras.cancel_at, |&until| until.min(extras.cancel_at));
        (at != Instant::NEVER).then_some(at)
    }

    /// For whoever runs or ends the task.
    #[inline]
    pub(crate) fn take_context(&self) -> Option<Context> {
        self.run_extras()?.context.as_ref()?.try_lock()?.take()
    }

    fn span_fields<'a>(
        &self,
        pool_name: &'a str,
        name: Option<&'a str>,
        demand: Demand,
    ) -> SpanFields<'a> {
        SpanFields {
            id: self.id,
            location: self.site.location,
            pool: pool_name,
            name,
            priority: (demand.priority != Priority::Normal).then(|| demand.priority.as_str()),
            tenant: demand.tenant,
            serial: demand.key,
            bytes: (demand.bytes > 0).then_some(demand.bytes),
        }
    }

    /// For a task whose handle is dropped.
    #[inline]
    pub(crate) fn detach_trace(&self, pool_name: &str) {
        self.trace()
            .detach(|| self.span_fields(pool_name, self.name(), self.demand()));
    }

    /// Ends the span, and drops the context, of a task that will not run.
    pub(crate) fn close_unrun(&self, ending: Ending) {
        contain(|| drop(self.take_context()));
        let waited = || Instant::now().duration_since(self.joined);
        self.trace().close(waited, ending.as_str());
    }

    /// Stops counting the task against its runtime. Exactly once for each task.
    #[inline]
    pub(crate) fn close_tracker(&self) {
        if let Some(tracker) = self.tracker {
            tracker.close(1);
        }
    }

    #[inline]
    pub(crate) fn has(&self, flag: Flag) -> bool {
        // Pairs with `raise`.
        Flag(self.flags.load(Ordering::Acquire)).has(flag)
    }

    /// An early look, which may miss a handle that goes just then. `raise_done` has the last word,
    /// and the models leave it all to that, since each look multiplies their schedules.
    #[inline]
    pub(crate) fn is_detached(&self) -> bool {
        !cfg!(spawn_bounded_loom) && self.has(Flag::DETACHED)
    }

    /// Gives the flags that were raised before.
    #[inline]
    pub(crate) fn raise(&self, flag: Flag) -> Flag {
        Flag(self.flags.fetch_or(flag.0, Ordering::AcqRel))
    }

    /// As `raise`, by an addition, which needs no retry loop. So only once.
    #[inline]
    pub(super) fn raise_done(&self) -> Flag {
        Flag(self.flags.fetch_add(Flag::DONE.0, Ordering::AcqRel))
    }
}
