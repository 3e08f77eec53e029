//! The one path from a closure to a place in line, which every submitting call takes.

use super::EngineRef;
use super::handle::{JoinHandle, OnDrop};
use super::prompt::Prompt;
use crate::engine::discard;
use crate::error::{RefusalKind, Refused};
use crate::sched::Entry;
use crate::task::{Cell, Flag, Header, Kind, Options, TaskId};

use std::panic::Location;
use std::sync::Arc;

/// A larger closure is boxed first, since each move of it on the way to its cell takes stack.
const LARGEST_UNBOXED: usize = 2048;

pub(crate) struct Call {
    pub(crate) kind: Kind,
    pub(crate) location: &'static Location<'static>,
    pub(crate) options: Option<Options>,
    /// The reservation that waited for the permit which this call brings.
    pub(crate) claim_id: Option<TaskId>,
}

/// A task that has been offered to the pool, while its closure's type is still known.
pub(super) struct Offered<F, R> {
    pub(super) cell: Arc<Cell<F, R>>,
    pub(super) engine: EngineRef,
    pub(super) entry: Entry,
    on_drop: OnDrop,
    prompt: Prompt,
}

impl Call {
    #[track_caller]
    #[inline]
    pub(crate) fn here(kind: Kind, options: Option<Options>) -> Self {
        let (location, claim_id) = (Location::caller(), None);
        Self {
            kind,
            location,
            options,
            claim_id,
        }
    }

    pub(crate) fn adapted(location: &'static Location<'static>) -> Self {
        let call = Self::here(Kind::Adapted, Some(Options::aborting_on_drop()));
        Self { location, ..call }
    }

    /// For the calls that always give a handle, through which a refusal arrives.
    #[inline]
    pub(crate) fn spawn<F, R>(self, engine: EngineRef, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        if const { size_of::<F>() > LARGEST_UNBOXED } {
            self.offer(engine, Box::new(f)).into_handle()
        } else {
            self.offer(engine, f).into_handle()
        }
    }

    #[inline]
    pub(super) fn offer<F, R>(self, engine: EngineRef, f: F) -> Offered<F, R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let on_drop = match &self.options {
            Some(options) if options.abort_on_drop => OnDrop::Abort,
            _ if self.kind == Kind::Bounded => OnDrop::WithdrawIfPolled,
            _ => OnDrop::Detach,
        };
        engine.restart_if_forked();
        let header = Header::for_caller(self.kind, self.location, &engine.setup.name, self.options);
        let cell = Cell::new(header, f);
        let (entry, forecast) = engine.offer(cell.clone(), self.claim_id);
        if matches!(entry, Entry::Refused(_)) && self.kind.hands_refusals_back() {
            cell.header.close_trace("rejected");
            cell.header.close_link();
        }
        Offered {
            cell,
            engine,
            entry,
            on_drop,
            prompt: Prompt::given(forecast),
        }
    }
}

impl<F, R> Offered<F, R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    #[inline]
    pub(super) fn into_handle(self) -> JoinHandle<R> {
        if let Entry::Refused(reason) = self.entry {
            discard(&*self.cell, reason.into());
        }
        JoinHandle::new(self.cell, self.engine, self.on_drop, self.prompt)
    }

    /// For the calls that hand a refused closure back.
    #[inline]
    pub(super) fn into_result(self) -> Result<JoinHandle<R>, Refused<F>> {
        let reason = match self.entry {
            Entry::Refused(reason) => reason,
            Entry::Waiting if self.cell.header.has(Flag::REFUSED) => RefusalKind::Closed,
            _ => return Ok(self.into_handle()),
        };
        Err(Refused::new(reason, self.cell.take_closure()))
    }
}

impl<F, R> Offered<F, R> {
    /// The caller gave up while it waited for admission.
    pub(super) fn abandon(self) {
        match self.on_drop {
            OnDrop::Abort => self.engine.abort(&self.cell.header),
            _ => self.engine.withdraw(&self.cell.header),
        }
        if self.cell.leave() {
            self.cell.drop_outcome();
        }
    }
}
