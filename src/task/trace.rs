//! A task's span, and the caller's tracing context that goes with it.
//!
//! The usual case, a global subscriber that filters our span out, keeps only the id of the caller's
//! span and allocates nothing.
//!
//! Each call into the subscriber is contained separately: a guard that called it again while
//! unwinding would abort the process.

use super::TaskId;
use crate::sys::unwind::contain;
use std::panic::Location;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;
use tracing::dispatcher::{self, DefaultGuard, Dispatch};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
use tracing::{Id, Span, field};
use try_lock::TryLock;

/// The global dispatcher and where tracing keeps it, once that is known. tracing cannot compare
/// dispatchers, but a scoped one lives in a thread-local, so one that is found elsewhere is the
/// global one. Until then every task just carries its dispatcher along.
static GLOBAL: OnceLock<(usize, Dispatch)> = OnceLock::new();

fn address_of(dispatch: &Dispatch) -> usize {
    std::ptr::from_ref(dispatch).addr()
}

#[inline]
fn is_global(dispatch: &Dispatch) -> bool {
    GLOBAL
        .get()
        .is_some_and(|(address, _)| *address == address_of(dispatch))
}

/// What a task's span says from the start. A field that is `None` stays empty.
#[derive(Clone, Copy)]
pub(crate) struct SpanFields<'a> {
    pub(crate) id: TaskId,
    pub(crate) location: &'a Location<'a>,
    pub(crate) pool: &'a str,
    pub(crate) name: Option<&'a str>,
    pub(crate) priority: Option<&'a str>,
    pub(crate) tenant: Option<u64>,
    pub(crate) serial: Option<u64>,
    pub(crate) bytes: Option<usize>,
}

impl SpanFields<'_> {
    #[inline]
    fn span(&self, parent: Option<Id>) -> Option<Span> {
        let span = || {
            tracing::debug_span!(
                target: "spawn_bounded",
                parent: parent,
                "task",
                pool = self.pool,
                task.id = self.id.get(),
                task.name = self.name,
                location = %self.location,
                priority = self.priority,
                tenant = self.tenant,
                serial = self.serial,
                bytes = self.bytes,
                waited_us = field::Empty,
                ran_us = field::Empty,
                outcome = field::Empty,
            )
        };
        contain(span).filter(|span| !span.is_disabled())
    }
}

/// A task's tracing context, from the call until the task starts or leaves the queue.
#[derive(Clone, Copy)]
pub(crate) struct Trace<'a> {
    pub(super) bare_caller: &'a BareCaller,
    pub(super) full: Option<&'a FullContext>,
}

/// The id of the caller's span where that is the whole context, and otherwise zero. It is one word,
/// since every task's header has one.
#[derive(Default)]
pub(super) struct BareCaller(AtomicU64);

/// The context of a task that has a span or a dispatcher of its own.
pub(super) struct FullContext(TryLock<Context>);

/// It is empty once it has been taken.
#[derive(Default)]
struct Context {
    /// A counted reference to the caller's span.
    caller: Option<Id>,
    /// Our span, if the subscriber took it.
    span: Option<Span>,
    scoped: Option<Scoped>,
}

/// The caller's dispatcher, which a worker may not have.
#[derive(Clone)]
struct Scoped {
    dispatch: Dispatch,
    address: usize,
}

impl Trace<'_> {
    /// False while no subscriber wants anything, which is one relaxed load.
    #[inline]
    pub(crate) fn is_possible() -> bool {
        LevelFilter::current() != LevelFilter::OFF
    }

    #[inline]
    pub(crate) fn is_present(self) -> bool {
        self.full.is_some() || self.bare_caller.0.load(Relaxed) != 0
    }

    /// With `is_detached`, the task keeps nothing of the caller's span open.
    pub(super) fn capture(
        fields: &SpanFields<'_>,
        is_detached: bool,
    ) -> (BareCaller, Option<FullContext>) {
        let of_caller = |dispatch: &Dispatch| {
            let current = dispatch.current_span();
            let caller = current.id().map(|id| match is_detached {
                true => id.clone(),
                false => dispatch.clone_span(id),
            });
            (caller, Scoped::of(dispatch))
        };
        let (mut caller, scoped) =
            contain(|| dispatcher::get_default(of_caller)).unwrap_or_default();
        let cause = caller.take_if(|_| is_detached);
        let span = fields.span(caller.clone());
        if let Some((span, cause)) = span.as_ref().zip(cause) {
            contain(|| span.follows_from(cause));
        }
        if span.is_none() && scoped.is_none() {
            return (
                BareCaller(caller.map_or(0, |caller| caller.into_u64()).into()),
                None,
            );
        }
        let context = Context {
            caller,
            span,
            scoped,
        };
        (
            BareCaller::default(),
            Some(FullContext(TryLock::new(context))),
        )
    }

    /// Nobody waits for the task any more. If it has not started, it lets go of the caller's span.
    /// Ours, being a child, would keep that open too, so it ends and a root span follows from it.
    #[inline]
    pub(crate) fn detach<'a>(&self, fields: impl FnOnce() -> SpanFields<'a>) {
        let Some(FullContext(full)) = self.full else {
            return drop(self.take());
        };
        let Some(mut context) = full.try_lock().filter(|context| context.caller.is_some()) else {
            return;
        };
        let guard = context.make_default();
        let released = Context {
            caller: context.caller.take(),
            span: context.span.take(),
            scoped: context.scoped.clone(),
        };
        if let Some(child) = &released.span {
            context.span = fields().span(None);
            contain(|| context.span.as_ref().map(|root| root.follows_from(child)));
        }
        drop(context);
        if let Some(child) = &released.span {
            contain(|| child.record("outcome", "detached"));
        }
        drop(released);
        contain(|| drop(guard));
    }

    /// Enters the context on this thread, for a task that starts after `waited`.
    #[inline]
    pub(crate) fn enter(&self, waited: impl FnOnce() -> Duration) -> Option<Entered> {
        let context = self.take()?;
        let guard = context.scoped.as_ref().and_then(Scoped::install);
        let mut enters_caller = true;
        if let Some(span) = &context.span {
            contain(|| span.record("waited_us", micros(waited())));
            contain(|| span.with_subscriber(|(id, subscriber)| subscriber.enter(id)));
            // Ours stands for the caller's only if no layer filters it out. The caller's is never
            // entered beneath ours: a closure that entered it again would not make it current.
            enters_caller = context.caller.is_some() && !is_seen_by_every_layer(span);
        }
        if enters_caller {
            context.with_caller(Dispatch::enter);
        }
        Some(Entered {
            context,
            enters_caller,
            guard,
        })
    }

    /// Ends the span of a task that will not run.
    pub(crate) fn close(&self, waited: impl FnOnce() -> Duration, outcome: &str) {
        let context = self.take();
        if let Some(span) = context.as_ref().and_then(|context| context.span.as_ref()) {
            contain(|| span.record("waited_us", micros(waited())));
            contain(|| span.record("outcome", outcome));
        }
    }

    #[inline]
    fn take(&self) -> Option<Context> {
        let Some(FullContext(full)) = self.full else {
            return self.bare_caller.take();
        };
        loop {
            match full.try_lock() {
                Some(mut context) => return Some(std::mem::take(&mut context)),
                // `detach` is creating one span.
                None => thread::yield_now(),
            }
        }
    }
}

impl BareCaller {
    #[inline]
    fn take(&self) -> Option<Context> {
        // The task itself is handed over through a lock, so the id needs no ordering of its own.
        let id = (self.0.load(Relaxed) != 0).then(|| self.0.swap(0, Relaxed))?;
        Some(Context {
            caller: Some(Id::from_non_zero_u64(id.try_into().ok()?)),
            span: None,
            scoped: None,
        })
    }
}

impl Drop for BareCaller {
    #[inline]
    fn drop(&mut self) {
        drop(self.take());
    }
}

fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

/// A subscriber whose layers disagree about a span cannot say that it always wants it.
fn is_seen_by_every_layer(span: &Span) -> bool {
    let interest = || {
        let metadata = span.metadata()?;
        span.with_subscriber(|(_, subscriber)| subscriber.register_callsite(metadata))
    };
    contain(interest).flatten().is_some_and(|it| it.is_always())
}

/// The context of a running task.
#[must_use = "the spans stay entered until `exit`"]
pub(crate) struct Entered {
    context: Context,
    enters_caller: bool,
    guard: Option<DefaultGuard>,
}

impl Entered {
    #[inline]
    pub(crate) fn exit(self, ran: Duration, outcome: &str) {
        if self.enters_caller {
            self.context.with_caller(Dispatch::exit);
        }
        if let Some(span) = &self.context.span {
            contain(|| {
                span.record("ran_us", micros(ran))
                    .record("outcome", outcome)
            });
            contain(|| span.with_subscriber(|(id, subscriber)| subscriber.exit(id)));
        }
        drop(self.context);
        contain(|| drop(self.guard));
    }
}

impl Context {
    #[inline]
    fn dispatch(&self) -> Option<&Dispatch> {
        match &self.scoped {
            Some(scoped) => Some(&scoped.dispatch),
            None => GLOBAL.get().map(|(_, dispatch)| dispatch),
        }
    }

    #[inline]
    fn with_caller(&self, act: impl FnOnce(&Dispatch, &Id)) {
        if let Some((dispatch, caller)) = self.dispatch().zip(self.caller.as_ref()) {
            contain(|| act(dispatch, caller));
        }
    }

    /// A registry releases a span's parent through the thread's dispatcher, so that must be the
    /// span's own wherever one may close.
    #[inline]
    fn make_default(&self) -> Option<DefaultGuard> {
        match &self.scoped {
            Some(scoped) => scoped.install(),
            None if dispatcher::get_default(is_global) => None,
            None => self.dispatch().map(dispatcher::set_default),
        }
    }

    fn release(&mut self) {
        let guard = self.make_default();
        contain(|| drop(self.span.take()));
        self.with_caller(|dispatch, caller| {
            dispatch.try_close(caller.clone());
        });
        contain(|| drop((guard, self.scoped.take())));
    }
}

impl Drop for Context {
    #[inline]
    fn drop(&mut self) {
        if self.caller.is_some() || self.span.is_some() || self.scoped.is_some() {
            self.release();
        }
    }
}

impl Scoped {
    /// A caller with no subscriber passes none on, so that its task uses one that is installed later.
    #[inline]
    fn of(dispatch: &Dispatch) -> Option<Self> {
        (!is_global(dispatch) && !dispatch.is::<NoSubscriber>()).then(|| Self {
            dispatch: dispatch.clone(),
            address: address_of(dispatch),
        })
    }

    fn install(&self) -> Option<DefaultGuard> {
        let before = dispatcher::get_default(address_of);
        if GLOBAL
            .get()
            .is_some_and(|global| [before, self.address] == [global.0; 2])
        {
            return None;
        }
        let guard = dispatcher::set_default(&self.dispatch);
        if before == self.address && dispatcher::get_default(address_of) != before {
            GLOBAL.get_or_init(|| (before, self.dispatch.clone()));
        }
        Some(guard)
    }
}
