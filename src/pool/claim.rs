//! A wait for room in the pool by a caller that has no closure yet.

use super::Pool;
use crate::error::RefusalKind;
use crate::sched::{Admission, Awaited};
use crate::sys::time::Instant;
use crate::task::{Cell, Demand, Flag, Header, Kind, Site, TaskId, TaskRef};
use std::task::{Poll, Waker, ready};

/// It is behind `reserve`, a tower service and the stream adapters. After each answer it can be
/// polled for another.
pub(crate) struct Claim {
    pub(crate) pool: Pool,
    pub(crate) site: &'static Site,
    demand: Demand,
    waiter: Option<TaskRef>,
    /// The answer to a call that `request` made.
    answer: Option<Result<(), RefusalKind>>,
}

impl Claim {
    pub(crate) fn new(pool: Pool, site: &'static Site, demand: Demand) -> Self {
        Self {
            pool,
            site,
            demand,
            waiter: None,
            answer: None,
        }
    }

    /// Asks for room, unless this claim has asked already. `offer` is the earlier wait of a
    /// tower service that was offered a permit.
    #[inline]
    pub(crate) fn request(&mut self, kind: Kind, offer: Option<TaskId>) {
        if self.waiter.is_some() || self.answer.is_some() {
            return;
        }
        let engine = self.pool.engine();
        if offer.is_none() && engine.claim_quickly(kind, self.demand) {
            self.answer = Some(Ok(()));
            return;
        }
        let header = Header::for_claim(kind, self.site, self.demand, Instant::now());
        let entry: TaskRef = Cell::new(header, || ());
        match engine.call(entry.clone(), offer).0 {
            Admission::Admitted => self.answer = Some(Ok(())),
            Admission::Waiting => self.waiter = Some(entry),
            Admission::Refused(refusal) => {
                engine.close_refused(&entry.header, refusal);
                self.answer = Some(Err(refusal));
            }
        }
    }

    /// On success, gives the id of the waiter if there had to be one.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        kind: Kind,
        waker: &Waker,
    ) -> Poll<Result<Option<TaskId>, RefusalKind>> {
        self.request(kind, None);
        while let Some(waiter) = &self.waiter {
            ready!(
                self.pool
                    .engine()
                    .poll_entry(&**waiter, Awaited::Admission, waker)
            );
            let id = waiter.header.id;
            let [is_admitted, is_offered] =
                [Flag::ADMITTED, Flag::OFFERED].map(|flag| waiter.header.has(flag));
            self.waiter = None;
            match (is_admitted, is_offered) {
                (true, _) => return Poll::Ready(Ok(Some(id))),
                (_, true) => self.request(Kind::FirmReadiness, Some(id)),
                _ => return Poll::Ready(Err(RefusalKind::Closed)),
            }
        }
        let answer = self.answer.take().expect("a claim waits or has its answer");
        Poll::Ready(answer.map(|()| None))
    }

    /// A permit that `request` was given at once, and that nobody has collected.
    pub(crate) fn take_uncollected_permit(&mut self) -> bool {
        self.answer.take() == Some(Ok(()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(waiter) = &self.waiter {
            self.pool.engine().withdraw(&waiter.header);
        }
    }
}
