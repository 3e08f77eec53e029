//! The future that waits for admission only.

use super::spawn::Issued;
use super::{Call, JoinHandle, Pool};
use crate::error::Refused;
use crate::sched::{Admission, Awaited};
use std::fmt;
use std::pin::Pin;

use std::task::{Context, Poll, ready};
use tokio::task::coop;

/// The future of [`Pool::submit`].
#[must_use = "the task joins the queue only when this future is polled"]
pub struct Submit<F, R> {
    unpolled: Option<(Pool, Call, F)>,
    issued: Option<Issued<F, R>>,
}

// The closure is never pinned.
impl<F, R> Unpin for Submit<F, R> {}

impl<F, R> Submit<F, R> {
    pub(super) fn new(pool: Pool, call: Call, f: F) -> Self {
        let (unpolled, issued) = (Some((pool, call, f)), None);
        Self { unpolled, issued }
    }
}

impl<F, R> Future for Submit<F, R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    type Output = Result<JoinHandle<R>, Refused<F>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // Before the budget is checked, so that a yield cannot change the order of first polls.
        if let Some((pool, call, f)) = self.unpolled.take() {
            self.issued = Some(call.issue(pool.engine_ref(), f));
        }
        let budget = ready!(coop::poll_proceed(cx));
        if let Some(waiting) = self
            .issued
            .as_ref()
            .filter(|it| it.admission == Admission::Waiting)
        {
            ready!(
                waiting
                    .engine
                    .poll_entry(&*waiting.cell, Awaited::Admission, cx.waker())
            );
        }
        budget.made_progress();
        let issued = self
            .issued
            .take()
            .expect("`Submit` polled after completion");
        Poll::Ready(issued.into_result())
    }
}

impl<F, R> Drop for Submit<F, R> {
    fn drop(&mut self) {
        if let Some(issued) = self.issued.take() {
            issued.withdraw();
        }
    }
}

impl<F, R> fmt::Debug for Submit<F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submit").finish_non_exhaustive()
    }
}
