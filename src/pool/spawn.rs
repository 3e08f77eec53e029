//! The one path from a closure to the queue, which every submitting call takes.

use super::EngineRef;
use super::busy_wait::BusyWait;
use super::handle::JoinHandle;
use crate::error::{RefusalKind, Refused};
use crate::sched::Admission;
use crate::task::{Cell, Flag, Header, Kind, Options, Site, TaskId};
use std::sync::Arc;

/// A larger closure is boxed first, since each move of it on the way to its cell takes stack.
const LARGEST_UNBOXED: usize = 2048;

/// Everything about a call but its closure.
pub(crate) struct Call {
    pub(crate) kind: Kind,
    pub(crate) site: &'static Site,
    pub(crate) options: Option<Options>,
    /// The claim that waited for the permit which this call brings.
    pub(crate) claim: Option<TaskId>,
}

/// A call that has been made and answered, while its closure's type is still known.
pub(super) struct Issued<F, R> {
    pub(super) cell: Arc<Cell<F, R>>,
    pub(super) engine: EngineRef,
    pub(super) admission: Admission,
    abort_on_drop: bool,
    busy_wait: BusyWait,
}

impl Call {
    #[inline]
    pub(crate) fn new(kind: Kind, site: &'static Site, options: Option<Options>) -> Self {
        Self {
            kind,
            site,
            options,
            claim: None,
        }
    }

    /// For the calls that always give a handle, through which a refusal arrives.
    #[inline]
    pub(crate) fn spawn<F, R>(self, engine: EngineRef, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        if const { size_of::<F>() > LARGEST_UNBOXED } {
            self.issue(engine, Box::new(f)).into_handle()
        } else {
            self.issue(engine, f).into_handle()
        }
    }

    /// Builds the task and brings it to the pool, which admits it, lets it wait or refuses it.
    #[inline]
    pub(super) fn issue<F, R>(self, engine: EngineRef, f: F) -> Issued<F, R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let abort_on_drop = self
            .options
            .as_ref()
            .is_some_and(|options| options.abort_on_drop);
        engine.restart_if_forked();
        let setup = &engine.setup;
        let header = Header::for_caller(
            self.kind,
            self.site,
            &setup.name,
            &setup.hooks.contexts,
            self.options,
        );
        let cell = Cell::new(header, f);
        let (admission, estimate) = engine.call(cell.clone(), self.claim);
        if let (Admission::Refused(refusal), true) = (admission, self.kind.rules().hands_back) {
            engine.close_refused(&cell.header, refusal);
            cell.header.close_tracker();
        }
        Issued {
            cell,
            engine,
            admission,
            abort_on_drop,
            busy_wait: BusyWait::given(estimate),
        }
    }
}

impl<F, R> Issued<F, R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    #[inline]
    pub(super) fn into_handle(self) -> JoinHandle<R> {
        let may_be_refused = match self.admission {
            Admission::Admitted => false,
            Admission::Waiting => {
                self.engine.has_too_many_abandoned() && self.cell.header.kind == Kind::Bounded
            }
            Admission::Refused(refusal) => {
                self.engine.discard_refused(&*self.cell, refusal);
                false
            }
        };
        JoinHandle::new(
            self.cell,
            self.engine,
            self.busy_wait,
            self.abort_on_drop,
            may_be_refused,
        )
    }

    /// For the calls that hand a refused closure back.
    #[inline]
    pub(super) fn into_result(self) -> Result<JoinHandle<R>, Refused<F>> {
        let header = &self.cell.header;
        let refusal = match self.admission {
            Admission::Refused(refusal) => refusal,
            Admission::Waiting if header.has(Flag::WAITED_TOO_LONG) => RefusalKind::WaitTooLong,
            Admission::Waiting if header.has(Flag::REFUSED) => RefusalKind::Closed,
            _ => return Ok(self.into_handle()),
        };
        Err(Refused::new(refusal, self.cell.take_closure()))
    }
}

impl<F, R> Issued<F, R> {
    /// The caller gave up while it waited for admission.
    pub(super) fn withdraw(self) {
        match self.abort_on_drop {
            true => self.engine.abort(&self.cell.header),
            false => self.engine.withdraw(&self.cell.header),
        }
        if self.cell.detach() {
            self.cell.drop_outcome();
        }
    }
}
