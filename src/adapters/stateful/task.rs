//! The ways in to a stateful pool. Each wraps its closure and makes the plain call of that name.

use super::ledger::CallId;
use super::slot::{PoolKey, States};
use super::{StateError, StatefulHandle};
use crate::adapters::blocking::block_on;
use crate::adapters::{BoxError, lock, task_stream};
use crate::task::Site;
use crate::{JoinHandle, Permit, Refused, StreamSender, StreamWriter, TaskBuilder, TaskStream};
use bytes::Bytes;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex};

/// One call of a stateful pool, which ties a closure to its handle.
#[derive(Clone, Copy)]
struct Call(PoolKey, CallId);

impl Call {
    /// Gives the call, and `f` as a closure that the plain pool can run.
    fn wrap<S: 'static, R, F: FnOnce(&mut S) -> R>(
        states: Arc<States<S>>,
        f: F,
    ) -> (Self, impl FnOnce() -> Result<R, StateError>) {
        let id = CallId::next();
        let call = Self(PoolKey::of(&states.ledger), id);
        (call, move || states.with(id, f))
    }

    fn handle<R>(self, task: JoinHandle<Result<R, StateError>>) -> StatefulHandle<R> {
        StatefulHandle::new(task, self.0, self.1)
    }
}

/// A closure that can be had back after it was wrapped, for the calls that return a refused one.
struct Returnable<F>(Arc<Mutex<Option<F>>>);

impl<F> Returnable<F> {
    fn pair(f: F) -> (Self, Self) {
        let shared = Arc::new(Mutex::new(Some(f)));
        (Self(Arc::clone(&shared)), Self(shared))
    }

    fn take(self) -> F {
        let f = lock(&self.0).take();
        f.expect("a closure is run or refused, never both")
    }

    /// The refusal of the wrapper, as that of the closure itself.
    fn refused_like<W>(self, wrapper: &Refused<W>) -> Refused<F> {
        Refused::new(wrapper.kind(), self.take())
    }
}

/// Options for one task of a [`StatefulPool`](crate::StatefulPool), from its
/// [`task`](crate::StatefulPool::task). Each call is that of the pool, with these options.
#[must_use = "options do nothing until a task is submitted with them"]
pub struct StatefulTask<'a, S> {
    states: Arc<States<S>>,
    options: TaskBuilder<'a>,
}

impl<'a, S: 'static> StatefulTask<'a, S> {
    pub(super) fn new(states: Arc<States<S>>, options: TaskBuilder<'a>) -> Self {
        Self { states, options }
    }

    /// See [`StatefulPool::spawn_bounded`](crate::StatefulPool::spawn_bounded).
    #[must_use = "without an await there is no backpressure; to start a task and move on, use `submit(f).await`"]
    #[track_caller]
    pub fn spawn_bounded<F, R>(self, f: F) -> StatefulHandle<R>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        let (call, task) = Call::wrap(self.states, f);
        call.handle(self.options.wrapping::<F>().spawn_bounded(task))
    }

    /// See [`StatefulPool::spawn_blocking`](crate::StatefulPool::spawn_blocking).
    #[track_caller]
    pub fn spawn_blocking<F, R>(self, f: F) -> StatefulHandle<R>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        let (call, task) = Call::wrap(self.states, f);
        call.handle(self.options.wrapping::<F>().spawn_blocking(task))
    }

    /// See [`StatefulPool::submit`](crate::StatefulPool::submit).
    #[track_caller]
    pub fn submit<F, R>(
        self,
        f: F,
    ) -> impl Future<Output = Result<StatefulHandle<R>, Refused<F>>> + Send + use<S, F, R>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        let (lent, kept) = Returnable::pair(f);
        let (call, task) = Call::wrap(self.states, |state| lent.take()(state));
        let admission = self.options.wrapping::<F>().submit(task);
        async move {
            let task = admission.await;
            Ok(call.handle(task.map_err(|refused| kept.refused_like(&refused))?))
        }
    }

    /// See [`StatefulPool::blocking_submit`](crate::StatefulPool::blocking_submit).
    #[track_caller]
    pub fn blocking_submit<F, R>(self, f: F) -> Result<StatefulHandle<R>, Refused<F>>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        block_on(self.submit(f))
    }

    /// See [`StatefulPool::try_submit`](crate::StatefulPool::try_submit).
    #[track_caller]
    pub fn try_submit<F, R>(self, f: F) -> Result<StatefulHandle<R>, Refused<F>>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        let (lent, kept) = Returnable::pair(f);
        let (call, task) = Call::wrap(self.states, |state| lent.take()(state));
        let task = self.options.wrapping::<F>().try_submit(task);
        Ok(call.handle(task.map_err(|refused| kept.refused_like(&refused))?))
    }

    /// See [`StatefulPool::reserve`](crate::StatefulPool::reserve).
    #[track_caller]
    pub fn reserve(
        self,
    ) -> impl Future<Output = Result<StatefulPermit<S>, Refused<()>>> + Send + use<S> {
        let (states, reservation) = (self.states, self.options.reserve());
        async {
            let permit = reservation.await?;
            Ok(StatefulPermit { states, permit })
        }
    }

    /// See [`StatefulPool::try_reserve`](crate::StatefulPool::try_reserve).
    #[track_caller]
    pub fn try_reserve(self) -> Result<StatefulPermit<S>, Refused<()>> {
        let (states, permit) = (self.states, self.options.try_reserve()?);
        Ok(StatefulPermit { states, permit })
    }

    /// See [`StatefulPool::stream`](crate::StatefulPool::stream).
    #[track_caller]
    pub fn stream<T, F>(mut self, producer: F) -> TaskStream<T>
    where
        F: FnOnce(&mut S, &mut StreamSender<T>) -> Result<(), BoxError> + Send + 'static,
        T: Send + 'static,
    {
        let (source, sink) = task_stream::ends();
        self.options = self.options.wrapping::<F>().abort_on_drop();
        let task = self.spawn_bounded(|state| source.run(|sender| producer(state, sender)));
        sink.into_stream(task.abort_handle(), async { task.await? })
    }

    /// See [`StatefulPool::stream_bytes`](crate::StatefulPool::stream_bytes).
    #[track_caller]
    pub fn stream_bytes<F>(mut self, producer: F) -> TaskStream<Bytes>
    where
        F: FnOnce(&mut S, &mut StreamWriter<'_>) -> Result<(), BoxError> + Send + 'static,
    {
        self.options = self.options.wrapping::<F>();
        self.stream(|state, sender| StreamWriter::scope(sender, |out| producer(state, out)))
    }
}

impl<S> fmt::Debug for StatefulTask<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StatefulTask").field(&self.options).finish()
    }
}

/// A [`Permit`] of a [`StatefulPool`](crate::StatefulPool). Dropping it frees the room.
#[must_use = "dropping a permit frees it"]
pub struct StatefulPermit<S> {
    permit: Permit,
    states: Arc<States<S>>,
}

impl<S: 'static> StatefulPermit<S> {
    /// [`Permit::spawn`], for a closure that gets its worker's state.
    #[track_caller]
    pub fn spawn<F, R>(self, f: F) -> StatefulHandle<R>
    where
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        let (call, task) = Call::wrap(self.states, f);
        call.handle(
            self.permit
                .spawn_from(Site::of::<F>(Location::caller()), task),
        )
    }
}

impl<S> fmt::Debug for StatefulPermit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatefulPermit").finish_non_exhaustive()
    }
}
