//! A blocking function as a tower `Service`.
//!
//! A pending `poll_ready` holds no permit. It is offered one in its turn, and takes it when it is
//! polled again, since a load shedder may never come back for it.

use crate::error::TaskError;
use crate::pool::{Claim, Outcome, Permit, Pool, TaskBuilder};
use crate::task::{Kind, Options, Site};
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
    readiness: Claim,
    permit: Option<Permit>,
    options: Options,
}

impl<F> BlockingService<F> {
    fn new(function: Arc<F>, pool: Pool, site: &'static Site, options: Options) -> Self {
        Self {
            function,
            readiness: Claim::new(pool, site, options.demand),
            permit: None,
            options,
        }
    }
}

impl Pool {
    /// A tower `Service` that answers each request by calling `f` on the pool.
    ///
    /// `poll_ready` reserves a permit, so load shedding sees a full pool. Dropping a response
    /// future aborts its task, so work whose timeout has passed is not started.
    ///
    /// One clone becomes ready for each free permit, in the order of their waits. A service that is
    /// not ready holds no capacity: if it is woken and not polled, the next one is woken.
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
    pub fn service<F: 'static>(&self, f: F) -> BlockingService<F> {
        self.task().service(f)
    }
}

impl TaskBuilder<'_> {
    /// [`Pool::service`], with these options for each request's task.
    #[track_caller]
    pub fn service<F: 'static>(self, f: F) -> BlockingService<F> {
        let (pool, options) = self.into_adapter_parts();
        BlockingService::new(
            Arc::new(f),
            pool,
            Site::of::<F>(Location::caller()),
            options,
        )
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
            let claim = ready!(self.readiness.poll(Kind::Readiness, cx.waker()))?;
            self.permit = Some(Permit::new(
                &self.readiness.pool,
                Some(self.options.clone()),
                claim,
            ));
        }
        Poll::Ready(Ok(()))
    }

    /// # Panics
    ///
    /// If `poll_ready` has not returned `Ready(Ok(()))` since the last call.
    fn call(&mut self, request: Request) -> Self::Future {
        let function = Arc::clone(&self.function);
        let permit = self
            .permit
            .take()
            .expect("`poll_ready` must succeed before `call`");
        let outcome = permit
            .spawn_from(self.readiness.site, move || function(request))
            .outcome();
        ResponseFuture { outcome }
    }
}

impl<F> Clone for BlockingService<F> {
    fn clone(&self) -> Self {
        let Claim { pool, site, .. } = &self.readiness;
        Self::new(
            Arc::clone(&self.function),
            pool.clone(),
            site,
            self.options.clone(),
        )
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
