//! A blocking function as a tower `Service`.
//!
//! A pending `poll_ready` waits for a vacancy, and not for a permit. A load shedder does not come
//! back until its next request, and a permit granted to it meanwhile would be lost to the pool.

use crate::error::TaskError;
use crate::pool::{Call, Claim, Outcome, Permit, Pool};
use crate::task::{Kind, Options};
use pin_project_lite::pin_project;
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tower_service::Service;

/// Vacancies that a caller may lose to others before its task goes in line without a permit.
const MOST_WAITS: u8 = 8;

enum Room {
    Reserved(Permit),
    InLine,
}

/// The service of [`Pool::service`]. Each clone reserves permits of its own.
pub struct BlockingService<F> {
    function: Arc<F>,
    vacancy: Claim,
    waits: u8,
    room: Option<Room>,
    location: &'static Location<'static>,
}

impl<F> BlockingService<F> {
    fn new(function: Arc<F>, pool: &Pool, location: &'static Location<'static>) -> Self {
        Self {
            function,
            vacancy: Claim::new(pool.clone()),
            waits: 0,
            room: None,
            location,
        }
    }
}

impl Pool {
    /// A tower `Service` that answers each request by calling `f` on the pool.
    ///
    /// `poll_ready` reserves a permit, so load shedding sees a full pool. Dropping a response
    /// future aborts its task, so work whose timeout has passed is not started.
    ///
    /// A service that is not ready holds no capacity. It is woken when a permit is free, and
    /// others may take that first. So that it cannot starve, after eight such losses it is ready
    /// anyway, and its task waits in line.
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
        BlockingService::new(Arc::new(f), self, Location::caller())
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
        while self.room.is_none() {
            if self.vacancy.is_waiting() {
                ready!(self.vacancy.poll(Kind::Vacancy, cx.waker()))?;
            }
            match Permit::try_new(&self.vacancy.pool, Some(Options::aborting_on_drop())) {
                Ok(permit) => self.room = Some(Room::Reserved(permit)),
                Err(refused) if refused.is_closed() => return Poll::Ready(Err(refused.into())),
                Err(_) if self.waits == MOST_WAITS => self.room = Some(Room::InLine),
                Err(_) => {
                    self.waits += 1;
                    ready!(self.vacancy.poll(Kind::Vacancy, cx.waker()))?;
                }
            }
        }
        self.waits = 0;
        Poll::Ready(Ok(()))
    }

    /// # Panics
    ///
    /// If `poll_ready` has not returned `Ready(Ok(()))` since the last call.
    fn call(&mut self, request: Request) -> Self::Future {
        let function = Arc::clone(&self.function);
        let task = move || function(request);
        let handle = match self.room.take() {
            Some(Room::Reserved(permit)) => permit.spawn_from(self.location, task),
            Some(Room::InLine) => {
                Call::adapted(self.location).spawn(self.vacancy.pool.engine_ref(), task)
            }
            None => panic!("`poll_ready` must succeed before `call`"),
        };
        let outcome = handle.outcome();
        ResponseFuture { outcome }
    }
}

impl<F> Clone for BlockingService<F> {
    fn clone(&self) -> Self {
        Self::new(
            Arc::clone(&self.function),
            &self.vacancy.pool,
            self.location,
        )
    }
}

impl<F> fmt::Debug for BlockingService<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingService")
            .field("is_ready", &self.room.is_some())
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
