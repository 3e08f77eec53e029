//! A blocking function as a tower `Service`.

use crate::error::TaskError;
use crate::pool::{Claim, Outcome, Permit, Pool};
use crate::task::Options;
use pin_project_lite::pin_project;
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tower_service::Service;

/// The service of [`Pool::service`]. Each clone reserves permits of its own.
pub struct BlockingService<F> {
    function: Arc<F>,
    claim: Claim,
    permit: Option<Permit>,
    location: &'static Location<'static>,
}

impl Pool {
    /// A tower `Service` that answers each request by calling `f` on the pool.
    ///
    /// `poll_ready` reserves a permit, so load shedding sees a full pool. Dropping a response
    /// future aborts its task, so work whose timeout has passed is not started.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
    /// use std::time::Duration;
    /// use tower::{ServiceBuilder, ServiceExt};
    ///
    /// let pool = spawn_bounded::Pool::builder().max_threads(2).queue_capacity(16).build()?;
    /// let service = ServiceBuilder::new()
    ///     .load_shed()
    ///     .timeout(Duration::from_secs(60))
    ///     .service(pool.service(|text: String| text.to_uppercase()));
    /// assert_eq!(service.oneshot("hello".to_owned()).await?, "HELLO");
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn service<F>(&self, f: F) -> BlockingService<F> {
        BlockingService {
            function: Arc::new(f),
            claim: Claim::new(self.clone()),
            permit: None,
            location: Location::caller(),
        }
    }
}

impl<F, Request, Response> Service<Request> for BlockingService<F>
where
    F: Fn(Request) -> Response + Send + Sync + 'static,
    Request: Send + 'static,
    Response: Send + 'static,
{
    type Response = Response;
    type Error = TaskError;
    type Future = ResponseFuture<Response>;

    // No coop budget here: a load shedder would take a yield for a full pool.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), TaskError>> {
        if self.permit.is_none() {
            let options = || {
                Some(Options {
                    abort_on_drop: true,
                    ..Options::default()
                })
            };
            self.permit = Some(ready!(self.claim.poll_permit(options, cx.waker()))?);
        }
        Poll::Ready(Ok(()))
    }

    /// # Panics
    ///
    /// If `poll_ready` has not returned `Ready(Ok(()))` since the last call.
    fn call(&mut self, request: Request) -> Self::Future {
        let permit = self
            .permit
            .take()
            .expect("`poll_ready` must succeed before `call`");
        let function = Arc::clone(&self.function);
        let outcome = permit
            .spawn_from(self.location, move || function(request))
            .outcome();
        ResponseFuture { outcome }
    }
}

impl<F> Clone for BlockingService<F> {
    fn clone(&self) -> Self {
        Self {
            function: Arc::clone(&self.function),
            claim: Claim::new(self.claim.pool.clone()),
            permit: None,
            location: self.location,
        }
    }
}

impl<F> fmt::Debug for BlockingService<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingService")
            .field("is_ready", &self.permit.is_some())
            .finish_non_exhaustive()
    }
}

pin_project! {
    /// The response future of a [`BlockingService`]. Dropping it aborts the task.
    #[derive(Debug)]
    #[must_use = "dropping the future aborts the task"]
    pub struct ResponseFuture<R> {
        #[pin]
        outcome: Outcome<R>,
    }
}

impl<R> Future for ResponseFuture<R> {
    type Output = Result<R, TaskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().outcome.poll(cx)
    }
}
