//! The part of a task that does not depend on its closure's type.

use super::{SpanFields, TaskId, Trace};
use crate::clock::{self, NEVER, Nanos};
use crate::runtime::{self, RuntimeTracker};
use crate::sync::{AtomicU8, Ordering};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// The call that made an entry in the line, which decides what may happen to it there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Bounded,
    Blocking,
    Submit,
    TrySubmit,
    /// Brings a reserved permit with it.
    Permitted,
    /// From an adapter, which has waited for a vacancy.
    Adapted,
    /// No closure: waits for a permit, and leaves the line with it.
    Reservation,
    /// No closure: waits until a permit is free, and leaves the line without it.
    Vacancy,
}

impl Kind {
    pub(crate) fn has_closure(self) -> bool {
        !matches!(self, Self::Reservation | Self::Vacancy)
    }

    pub(crate) fn obeys_when_full(self) -> bool {
        matches!(self, Self::Bounded | Self::Submit)
    }

    pub(crate) fn can_be_displaced(self) -> bool {
        matches!(self, Self::Bounded | Self::Submit | Self::TrySubmit)
    }

    pub(crate) fn hands_refusals_back(self) -> bool {
        matches!(self, Self::Submit | Self::TrySubmit)
    }

    /// Its caller waits to hear whether it got in, and has somewhere to put a refusal.
    pub(crate) fn awaits_admission(self) -> bool {
        matches!(self, Self::Submit | Self::Reservation | Self::Vacancy)
    }
}

/// Facts about a task. Each is set once and never cleared.
#[derive(Clone, Copy)]
pub(crate) struct Flag(u8);

impl Flag {
    /// The outcome may be read: captures are dropped and the permit is free.
    pub(crate) const DONE: Self = Self(1);
    /// The caller has left a waker.
    pub(crate) const HAS_WAKER: Self = Self(1 << 1);
    /// A caller that awaits admission got in.
    pub(crate) const ADMITTED: Self = Self(1 << 2);
    /// A caller that awaits admission never will get in. Its closure is still in the cell.
    pub(crate) const REFUSED: Self = Self(1 << 3);
    /// Asked to stop.
    pub(crate) const CANCELLED: Self = Self(1 << 4);
    /// Nobody will take the outcome.
    pub(crate) const LEFT: Self = Self(1 << 5);
    /// Its closure has left a waker for its cancellation.
    pub(crate) const HAS_CANCEL_WAKER: Self = Self(1 << 6);
    /// The wait for admission is over, one way or another.
    pub(crate) const ANSWERED: Self = Self(Self::DONE.0 | Self::ADMITTED.0 | Self::REFUSED.0);

    #[inline]
    pub(crate) fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }
}

/// The per-task options that the pool needs to know.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) start_within: Option<Duration>,
    pub(crate) cancel_after: Option<Duration>,
    pub(crate) abort_on_drop: bool,
    pub(crate) detach_span: bool,
}

impl Options {
    pub(crate) fn aborting_on_drop() -> Self {
        Self {
            abort_on_drop: true,
            ..Self::default()
        }
    }
}

/// Allocated apart, so that a plain task pays nothing for them.
struct Extras {
    name: Option<String>,
    start_by: Nanos,
    cancel_at: Nanos,
}

impl Extras {
    fn new(joined: Nanos, options: Options) -> Option<Arc<Self>> {
        let after = |span: Duration| joined.saturating_add(clock::nanos(span));
        let cancel_at = options.cancel_after.map_or(NEVER, after);
        let start_by = options.start_within.map_or(NEVER, after).min(cancel_at);
        (options.name.is_some() || start_by != NEVER).then(|| {
            Arc::new(Self {
                name: options.name,
                start_by,
                cancel_at,
            })
        })
    }
}

pub(crate) struct Header {
    pub(crate) id: TaskId,
    pub(crate) kind: Kind,
    pub(crate) location: &'static Location<'static>,
    /// When it joined the line.
    pub(crate) joined: Nanos,
    /// Means nothing once the task has closed it.
    pub(crate) link: Option<&'static RuntimeTracker>,
    /// Where it was put in the line. Used only under the pool's lock.
    pub(crate) slot: AtomicU32,
    pub(crate) trace: Trace,
    flags: AtomicU8,
    extras: Option<Arc<Extras>>,
}

/// What the scheduler keeps of a running task. For a plain one it counts no reference.
#[derive(Clone)]
pub(crate) struct Label {
    pub(crate) id: TaskId,
    pub(crate) location: &'static Location<'static>,
    pub(crate) link: Option<&'static RuntimeTracker>,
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
    pub(crate) fn bare(kind: Kind, location: &'static Location<'static>, now: Nanos) -> Self {
        Self {
            id: TaskId::next(),
            kind,
            location,
            joined: now,
            link: None,
            slot: AtomicU32::new(u32::MAX),
            trace: Trace::default(),
            flags: AtomicU8::new(0),
            extras: None,
        }
    }

    /// A header tied to the caller's runtime and span. It is `REFUSED` if that runtime is gone.
    #[inline(always)]
    pub(crate) fn for_caller(
        kind: Kind,
        location: &'static Location<'static>,
        pool_name: &str,
        options: Option<Options>,
    ) -> Self {
        let mut header = Self::bare(kind, location, clock::now());
        match runtime::open_task(header.joined) {
            Ok(link) => header.link = link,
            Err(runtime::RuntimeGone) => header.flags = AtomicU8::new(Flag::REFUSED.0),
        }
        let detach_span = options.as_ref().is_some_and(|options| options.detach_span);
        if let Some(options) = options {
            header.extras = Extras::new(header.joined, options);
        }
        if Trace::is_possible() {
            header.trace = Trace::capture(&header.span_fields(pool_name), detach_span);
        }
        header
    }

    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(crate) fn attach(&mut self, options: Options) {
        self.extras = Extras::new(self.joined, options);
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.extras.as_ref()?.name.as_deref()
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        Label {
            id: self.id,
            location: self.location,
            link: self.link,
            extras: self.extras.clone(),
        }
    }

    /// The moment from which it may no longer start.
    #[inline]
    pub(crate) fn start_by(&self) -> Nanos {
        self.extras.as_ref().map_or(NEVER, |extras| extras.start_by)
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.has(Flag::CANCELLED) || self.cancel_at().is_some_and(|at| clock::now() >= at)
    }

    pub(crate) fn cancel_at(&self) -> Option<Nanos> {
        Some(self.extras.as_ref()?.cancel_at).filter(|&at| at != NEVER)
    }

    fn span_fields<'a>(&'a self, pool_name: &'a str) -> SpanFields<'a> {
        SpanFields::new(self.id, self.location, pool_name, self.name())
    }

    /// For a task whose handle is dropped.
    #[inline]
    pub(crate) fn detach_trace(&self, pool_name: &str) {
        self.trace.detach(|| self.span_fields(pool_name));
    }

    /// Ends the span of a task that will not run.
    pub(crate) fn close_trace(&self, outcome: &str) {
        let waited = || clock::between(self.joined, clock::now());
        self.trace.close(waited, outcome);
    }

    /// Stops counting the task against its runtime. Exactly once for each task.
    #[inline]
    pub(crate) fn close_link(&self) {
        if let Some(link) = self.link {
            link.close(1);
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
    pub(crate) fn is_left(&self) -> bool {
        !cfg!(spawn_bounded_loom) && self.has(Flag::LEFT)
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
