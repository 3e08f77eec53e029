//! Capacity that is taken before there is a closure.

use super::{Call, Claim, EngineRef, JoinHandle, Pool};
use crate::error::{RefusalKind, Refused};
use crate::task::{Demand, Kind, Options, Site, TaskId};
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use tokio::task::coop;

/// Room for one task, from [`Pool::reserve`]. Dropping it frees the room.
///
/// It holds capacity only: a permit of its tenant, and its bytes. The task's order, serial key,
/// runtime, span and deadlines are those of the [`spawn`](Self::spawn) call. An unused permit does
/// not delay the pool's termination.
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
    claim: Option<TaskId>,
}

pub(crate) fn demand_of(options: &Option<Options>) -> Demand {
    options
        .as_ref()
        .map_or_else(Demand::default, |options| options.demand)
}

impl Permit {
    /// For a permit that has been reserved. `claim` is the waiter that it was granted to.
    pub(crate) fn new(pool: &Pool, options: Option<Options>, claim: Option<TaskId>) -> Self {
        let engine = Some(pool.engine_ref());
        Self {
            engine,
            options,
            claim,
        }
    }

    #[track_caller]
    pub(super) fn try_new(pool: &Pool, options: Option<Options>) -> Result<Self, Refused<()>> {
        let demand = demand_of(&options);
        if !pool.engine().claim_quickly(Kind::TryReserve, demand) {
            let mut claim = Claim::new(pool.clone(), Site::of::<Self>(Location::caller()), demand);
            if let Poll::Ready(Err(refusal)) = claim.poll(Kind::TryReserve, Waker::noop()) {
                return Err(Refused::new(refusal, ()));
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
        self.spawn_from(Site::of::<F>(Location::caller()), f)
    }

    #[inline]
    pub(crate) fn spawn_from<F, R>(mut self, site: &'static Site, f: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let call = Call {
            kind: Kind::Permitted,
            site,
            options: self.options.take(),
            claim: self.claim,
        };
        call.spawn(
            self.engine
                .take()
                .expect("only this method takes the engine"),
            f,
        )
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(engine) = &self.engine {
            engine.change(|scheduler, _| {
                scheduler.release_permit(demand_of(&self.options), self.claim)
            });
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

/// The future of [`Pool::reserve`].
#[must_use = "futures do nothing unless polled"]
pub struct Reserve {
    claim: Claim,
    options: Option<Options>,
}

impl Reserve {
    #[track_caller]
    pub(super) fn new(pool: Pool, options: Option<Options>) -> Self {
        let claim = Claim::new(
            pool,
            Site::of::<Permit>(Location::caller()),
            demand_of(&options),
        );
        Self { claim, options }
    }
}

impl Future for Reserve {
    type Output = Result<Permit, Refused<()>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { claim, options } = &mut *self;
        // Before the budget is checked, so that a yield cannot change the order of first polls.
        claim.request(Kind::Reserve, None);
        let budget = ready!(coop::poll_proceed(cx));
        let granted = ready!(claim.poll(Kind::Reserve, cx.waker()));
        let permit = granted.map(|waiter| Permit::new(&claim.pool, options.clone(), waiter));
        budget.made_progress();
        Poll::Ready(permit.map_err(|refusal: RefusalKind| Refused::new(refusal, ())))
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        if self.claim.take_uncollected_permit() {
            drop(Permit::new(&self.claim.pool, self.options.take(), None));
        }
    }
}

impl fmt::Debug for Reserve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reserve").finish_non_exhaustive()
    }
}
