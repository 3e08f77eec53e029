//! A task's span, and the caller's tracing context that goes with it.
//!
//! Each call into the subscriber is contained separately: a guard that called it again while
//! unwinding would abort the process.

use super::TaskId;
use crate::unwind::contain;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::Duration;
use tracing::dispatcher::{self, DefaultGuard, Dispatch};
use tracing::level_filters::LevelFilter;
use tracing::{Span, field};

/// Where tracing keeps the global dispatcher, once that is known. tracing cannot compare
/// dispatchers, but a scoped one lives in a thread-local, so an address that two threads both see
/// is the global one. If they never agree, every task just carries its dispatcher along.
static GLOBAL_ADDRESS: AtomicUsize = AtomicUsize::new(0);

fn address_of(dispatch: &Dispatch) -> usize {
    std::ptr::from_ref(dispatch).addr()
}

pub(crate) struct Trace {
    /// The caller's span, then ours. Both are entered, for subscribers that filter ours out.
    spans: [Span; 2],
    scoped: Option<Scoped>,
}

/// The caller's dispatcher, which a worker may not have.
struct Scoped {
    dispatch: Dispatch,
    address: usize,
    seen_on: ThreadId,
}

impl Trace {
    /// False while no subscriber wants anything, which is one relaxed load.
    #[inline]
    pub(crate) fn is_possible() -> bool {
        LevelFilter::current() != LevelFilter::OFF
    }

    pub(crate) fn capture(
        id: TaskId,
        location: &Location<'_>,
        pool: &str,
        name: Option<&str>,
    ) -> Option<Box<Self>> {
        if !Self::is_possible() {
            return None;
        }
        let ours = contain(|| {
            tracing::debug_span!(
                target: "spawn_bounded",
                "task",
                pool,
                task.id = id.get(),
                task.name = name,
                %location,
                waited_us = field::Empty,
                ran_us = field::Empty,
            )
        });
        let spans = [contain(Span::current), ours].map(|span| span.unwrap_or_else(Span::none));
        let scoped = dispatcher::get_default(|dispatch| {
            (address_of(dispatch) != GLOBAL_ADDRESS.load(Relaxed)).then(|| Scoped {
                dispatch: dispatch.clone(),
                address: address_of(dispatch),
                seen_on: thread::current().id(),
            })
        });
        let needed = scoped.is_some() || spans.iter().any(|span| !span.is_disabled());
        needed.then(|| Box::new(Self { spans, scoped }))
    }

    /// Enters the context on this thread. Pass the guard to `exit`.
    pub(crate) fn enter(&self, waited: Duration) -> Option<DefaultGuard> {
        let guard = self.scoped.as_ref().and_then(Scoped::install);
        self.record("waited_us", waited);
        for span in &self.spans {
            contain(|| span.with_subscriber(|(id, subscriber)| subscriber.enter(id)));
        }
        guard
    }

    pub(crate) fn exit(self, guard: Option<DefaultGuard>, ran: Duration) {
        self.record("ran_us", ran);
        for span in self.spans.iter().rev() {
            contain(|| span.with_subscriber(|(id, subscriber)| subscriber.exit(id)));
        }
        self.close_under(guard);
    }

    /// Ends the span of a task that never ran.
    pub(crate) fn close(self, waited: Duration) {
        let guard = self.scoped.as_ref().and_then(Scoped::install);
        self.record("waited_us", waited);
        self.close_under(guard);
    }

    /// A registry releases a span's parent through the thread's dispatcher, so that goes last.
    fn close_under(self, guard: Option<DefaultGuard>) {
        let Self { spans, scoped } = self;
        for span in spans.into_iter().rev() {
            contain(|| drop(span));
        }
        contain(|| drop((guard, scoped)));
    }

    fn record(&self, field: &str, span: Duration) {
        let [_, ours] = &self.spans;
        contain(|| ours.record(field, span.as_micros() as u64));
    }
}

impl Scoped {
    fn install(&self) -> Option<DefaultGuard> {
        let here = dispatcher::get_default(address_of);
        let is_real = !self.dispatch.is::<tracing::subscriber::NoSubscriber>();
        if here == self.address && is_real && thread::current().id() != self.seen_on {
            GLOBAL_ADDRESS.store(here, Relaxed);
            return None;
        }
        Some(dispatcher::set_default(&self.dispatch))
    }
}
