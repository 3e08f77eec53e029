//! Capacity that is taken before there is a closure.

use super::EngineRef;
use super::{Call, JoinHandle, Pool};
use crate::clock;
use crate::error::{RefusalKind, Refused};
use crate::sched::Entry;
use crate::task::{Cell, Flag, Header, Kind, Options, TaskId, TaskRef};
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use tokio::task::coop;

/// Room for one task, from [`Pool::reserve`]. Dropping it frees the room.
///
/// It holds capacity only. The task's order, runtime, span and deadlines are those of the
/// [`spawn`](Self::spawn) call. An unused permit does not delay the pool's termination.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let permit = spawn_bounded::Pool::global().reserve().await?;
/// let upload = vec![0u8; 1 << 20]; // read only now that there is room for it
/// assert_eq!(permit.spawn(move || upload.len()).await?, 1 << 20);
/// # Ok(()) }
/// ```
#[must_use = "dropping a permit frees it"]
pub struct Permit {
    /// `None` once used.
    engine: Option<EngineRef>,
    options: Option<Options>,
    claim_id: Option<TaskId>,
}

impl Permit {
    fn new(pool: &Pool, options: Option<Options>, claim_id: Option<TaskId>) -> Self {
        let engine = Some(pool.engine_ref());
        Self {
            engine,
            options,
            claim_id,
        }
    }

    pub(crate) fn try_new(pool: &Pool, options: Option<Options>) -> Result<Self, Refused<()>> {
        let engine = pool.engine();
        if !engine.inbox.claim(Kind::Reservation) {
            if let Entry::Refused(reason) = engine.claim(Kind::Reservation, None) {
                return Err(Refused::new(reason, ()));
            }
        }
        Ok(Self::new(pool, options, None))
    }

    /// Queues `f`, ahead of every call that still waits for a permit. The task is never rejected or
    /// displaced. If the pool has terminated or `shutdown_now` was called, it resolves as
    /// [`ShutDown`](crate::TaskError::ShutDown).
    #[track_caller]
    pub fn spawn<F, R>(self, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.spawn_from(Location::caller(), f)
    }

    #[inline]
    pub(crate) fn spawn_from<F, R>(
        mut self,
        location: &'static Location<'static>,
        f: F,
    ) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let (kind, options, claim_id) = (Kind::Permitted, self.options.take(), self.claim_id);
        let engine = self
            .engine
            .take()
            .expect("only this method takes the engine");
        Call {
            kind,
            location,
            options,
            claim_id,
        }
        .spawn(engine, f)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(engine) = &self.engine {
            engine.change(|scheduler, _| scheduler.release_permit(self.claim_id));
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

/// Waits for a `Reservation` or a `Vacancy`. After each answer it can be polled for another.
pub(crate) struct Claim {
    pub(crate) pool: Pool,
    waiter: Option<TaskRef>,
}

impl Claim {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool, waiter: None }
    }

    /// On success, gives the id of the waiter if there had to be one.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        kind: Kind,
        waker: &Waker,
    ) -> Poll<Result<Option<TaskId>, RefusalKind>> {
        let engine = self.pool.engine();
        let waiter = match &self.waiter {
            Some(waiter) => waiter,
            None if engine.inbox.claim(kind) => return Poll::Ready(Ok(None)),
            None => {
                let header = Header::bare(kind, Location::caller(), clock::now());
                let waiter: TaskRef = Cell::new(header, || ());
                match engine.claim(kind, Some(waiter.clone())) {
                    Entry::Admitted => return Poll::Ready(Ok(None)),
                    Entry::Refused(reason) => return Poll::Ready(Err(reason)),
                    Entry::Waiting => self.waiter.insert(waiter),
                }
            }
        };
        ready!(engine.poll_flag(&**waiter, Flag::ANSWERED, waker));
        let (id, admitted) = (waiter.header.id, waiter.header.has(Flag::ADMITTED));
        self.waiter = None;
        Poll::Ready(if admitted {
            Ok(Some(id))
        } else {
            Err(RefusalKind::Closed)
        })
    }

    #[cfg(feature = "tower")]
    pub(crate) fn is_waiting(&self) -> bool {
        self.waiter.is_some()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(waiter) = &self.waiter {
            self.pool.engine().withdraw(&waiter.header);
        }
    }
}

/// The future of [`Pool::reserve`].
#[must_use = "futures do nothing unless polled"]
pub struct Reserve {
    claim: Claim,
    options: Option<Options>,
}

impl Reserve {
    pub(super) fn new(pool: Pool, options: Option<Options>) -> Self {
        let claim = Claim::new(pool);
        Self { claim, options }
    }
}

impl Future for Reserve {
    type Output = Result<Permit, Refused<()>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { claim, options } = &mut *self;
        let budget = ready!(coop::poll_proceed(cx));
        let granted = ready!(claim.poll(Kind::Reservation, cx.waker()));
        let permit = granted.map(|claim_id| Permit::new(&claim.pool, options.take(), claim_id));
        budget.made_progress();
        Poll::Ready(permit.map_err(|reason| Refused::new(reason, ())))
    }
}

impl fmt::Debug for Reserve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reserve").finish_non_exhaustive()
    }
}
