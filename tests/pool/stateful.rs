//! A state for each worker.

use crate::support::*;
use futures::TryStreamExt;
use futures::future::try_join_all;
use spawn_bounded::{Builder, StateError, StatefulPool, StreamError, TaskError, WhenFull};
use std::io::Write;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

/// What became of a pool's states.
#[derive(Clone, Copy, Default)]
struct Census {
    built: usize,
    live: usize,
    most_live: usize,
    dropped_elsewhere: usize,
}

#[derive(Clone, Default)]
struct Registry(Arc<Mutex<Census>>);

struct State {
    uses: usize,
    thread: ThreadId,
    registry: Registry,
    before_drop: Option<Box<dyn Fn()>>,
    _not_send: PhantomData<Rc<()>>,
}

impl Registry {
    fn pool(builder: Builder) -> (StatefulPool<State>, Self) {
        let registry = Self::default();
        let for_pool = registry.clone();
        let pool = builder.build_stateful(move || Ok(for_pool.state()));
        (pool.unwrap(), registry)
    }

    fn state(&self) -> State {
        let mut census = self.0.lock().unwrap();
        census.built += 1;
        census.live += 1;
        census.most_live = census.most_live.max(census.live);
        State {
            uses: 0,
            thread: thread::current().id(),
            registry: self.clone(),
            before_drop: None,
            _not_send: PhantomData,
        }
    }

    fn census(&self) -> Census {
        let census = *self.0.lock().unwrap();
        assert_eq!(census.dropped_elsewhere, 0);
        census
    }
}

impl State {
    fn count_use(&mut self) -> usize {
        self.uses += 1;
        self.uses
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let _count = OnDrop(|| {
            let mut census = self.registry.0.lock().unwrap();
            census.live -= 1;
            census.dropped_elsewhere += usize::from(thread::current().id() != self.thread);
        });
        self.before_drop.iter().for_each(|hook| hook());
    }
}

/// A gate with `workers` of the pool's states in use at it.
fn holding(pool: &StatefulPool<State>, workers: usize) -> Gate {
    let gate = Gate::default();
    for wait in vec![gate.task(); workers] {
        pool.spawn_blocking(move |_| wait());
    }
    gate.arrived.reaches(workers);
    gate
}

fn would_deadlock<R>(result: &Result<R, StateError>) -> bool {
    matches!(result, Err(StateError::Task(TaskError::WouldDeadlock)))
}

#[apply(guarded)]
async fn every_way_in_reaches_the_workers_one_state() {
    let (pool, registry) = Registry::pool(limits(1, 8));
    let (plain, count) = (pool.clone(), State::count_use);
    let from_thread = thread::spawn(move || plain.blocking_submit(count).unwrap().blocking_join());
    assert_eq!(from_thread.join().unwrap().unwrap(), 1);
    let handles = [
        pool.spawn_bounded(count),
        pool.spawn_blocking(count),
        pool.submit(count).await.unwrap(),
        pool.try_submit(count).unwrap(),
        pool.reserve().await.unwrap().spawn(count),
        pool.try_reserve().unwrap().spawn(count),
    ];
    assert_eq!(try_join_all(handles).await.unwrap(), [2, 3, 4, 5, 6, 7]);
    let mut items = pool.stream(|state, out| Ok(out.send(state.count_use())?));
    assert_eq!(items.try_next().await.unwrap(), Some(8));
    let mut bytes = pool.stream_bytes(|state, out| Ok(write!(out, "{}", state.count_use())?));
    assert_eq!(bytes.try_next().await.unwrap().unwrap(), "9");
    assert_eq!(registry.census().built, 1);
}

#[apply(guarded)]
async fn options_and_locations_apply_and_a_refused_closure_comes_back() {
    let (pool, registry) = Registry::pool(limits(1, 1).when_full(WhenFull::Reject));
    let gate = holding(&pool, 1);
    assert_eq!(pool.pool().running_tasks()[0].location.file(), file!());
    let late = pool.task(|task| task.start_within(MS));
    let expired = late.spawn_bounded(State::count_use).await;
    assert!(matches!(expired, Err(StateError::Task(TaskError::Expired))));

    let _permit = pool.try_reserve().unwrap();
    let at_once = pool.try_submit(State::count_use).unwrap_err();
    let awaited = pool.submit(State::count_use).await.unwrap_err();
    for refused in [at_once, awaited] {
        assert!(refused.is_full());
        assert_eq!(refused.into_inner()(&mut registry.state()), 1);
    }
    gate.open();
}

#[apply(guarded)]
async fn a_constructor_that_fails_or_panics_tells_the_caller_and_is_tried_again() {
    let attempts = Counter::default();
    let pool = limits(1, 0).build_stateful(move || match attempts.add() {
        0 | 1 => Err("the database is locked")?,
        2 => std::panic::resume_unwind(Box::new(())),
        attempt => Ok(attempt),
    });
    let pool = pool.unwrap();
    let error = pool.spawn_bounded(|_| ()).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "the worker's state could not be built: the database is locked"
    );
    let error = pool.stream::<(), _>(|_, _| Ok(())).try_next().await;
    assert!(matches!(error, Err(StreamError::Failed(_))));
    let error = pool.spawn_bounded(|_| ()).await;
    assert!(matches!(
        error,
        Err(StateError::Task(TaskError::Panicked(_)))
    ));
    assert_eq!(pool.spawn_bounded(|attempt| *attempt).await.unwrap(), 3);
}

#[apply(guarded)]
async fn a_panic_replaces_the_state_even_if_its_destructor_panics_too() {
    let (pool, registry) = Registry::pool(limits(1, 0));
    let panicking = pool.spawn_bounded(|state| {
        state.count_use();
        state.before_drop = Some(Box::new(explode));
        explode();
    });
    let error = panicking.await.unwrap_err();
    assert!(matches!(error, StateError::Task(TaskError::Panicked(_))));
    assert_eq!(registry.census().live, 0);
    assert_eq!(pool.spawn_bounded(State::count_use).await.unwrap(), 1);
    assert_eq!(outcomes(pool.pool()), [1, 1, 0, 0]);
}

#[apply(guarded)]
async fn states_go_with_their_workers_and_the_users_hooks_still_run() {
    let (started, stopped) = (Counter::default(), Counter::default());
    let builder = limits(4, 0).core_threads(0).keep_alive(HOUR);
    let builder = builder.on_thread_start(started.task());
    let (pool, registry) = Registry::pool(builder.on_thread_stop(stopped.task()));
    let plain = pool.pool();
    drop(holding(&pool, 4));
    assert_eq!(registry.census().live, 4);

    plain.reconfigure(|config| config.max_threads = 2).unwrap();
    until(|| registry.census().live == 2);
    plain.reconfigure(|config| config.keep_alive = MS).unwrap();
    until(|| registry.census().live == 0);

    plain
        .reconfigure(|config| config.keep_alive = HOUR)
        .unwrap();
    drop(holding(&pool, 2));
    let terminated = plain.terminated();
    drop(pool);
    terminated.await;
    assert_eq!((registry.census().built, registry.census().live), (6, 0));
    assert!(started.get() >= 6 && stopped.get() == started.get());
}

#[apply(guarded)]
async fn a_thread_that_outlives_its_worker_keeps_no_state() {
    let gate = Gate::default();
    let wait = gate.task();
    let (pool, registry) = Registry::pool(limits(1, 0).spawn_handler(move |worker| {
        let wait = wait.clone();
        let serve = move || (worker.run(), wait());
        thread::Builder::new().spawn(serve).map(drop)
    }));
    pool.spawn_bounded(State::count_use).await.unwrap();
    pool.pool().shutdown();
    gate.arrived.reaches(1);
    assert_eq!(registry.census().live, 0);
}

#[apply(guarded)]
async fn a_new_worker_waits_for_the_state_of_a_retiring_one() {
    let (pool, registry) = Registry::pool(limits(1, 0).core_threads(0).keep_alive(MS));
    let gate = Gate::default();
    let wait = gate.task();
    let slow_to_drop = pool.spawn_bounded(|state| state.before_drop = Some(Box::new(wait)));
    slow_to_drop.await.unwrap();
    gate.arrived.reaches(1);
    let next = pool.spawn_bounded(State::count_use);
    until(|| gauges(pool.pool())[0] == 1);
    linger();
    gate.open();
    assert_eq!(next.await.unwrap(), 1);
    assert_eq!(registry.census().most_live, 1);
}

#[apply(guarded)]
async fn a_nested_wait_beyond_the_limit_fails() {
    for max_threads in [1, 3] {
        let (pool, registry) = Registry::pool(limits(max_threads, 0));
        let (_others, inner) = (holding(&pool, max_threads - 1), pool.clone());
        let parent = pool.spawn_bounded(move |_| {
            assert!(would_deadlock(&inner.spawn_bounded(|_| ()).blocking_join()));
            let submitted = inner.blocking_submit(|_| ()).unwrap();
            linger();
            assert!(would_deadlock(&submitted.blocking_join()));
            let mut stream = inner.stream::<(), _>(|_, _| Ok(()));
            let error = futures::executor::block_on(stream.try_next());
            assert!(matches!(
                error,
                Err(StreamError::Task(TaskError::WouldDeadlock))
            ));
            inner.pool().spawn_bounded(|| 42).blocking_join().unwrap()
        });
        assert_eq!(parent.await.unwrap(), 42);
        assert_eq!(registry.census().most_live, max_threads);
        assert_eq!(pool.spawn_bounded(|_| 1).await.unwrap(), 1);
    }
}

#[apply(guarded)]
async fn a_nested_wait_within_the_limit_finishes() {
    let (pool, _) = Registry::pool(limits(2, 0));
    let inner = pool.clone();
    let parent = pool.spawn_bounded(move |_| inner.spawn_bounded(|_| 42).blocking_join());
    assert_eq!(parent.await.unwrap().unwrap(), 42);
}

#[apply(guarded)]
async fn a_child_that_is_not_waited_for_gets_a_state_after_its_parent() {
    let (pool, registry) = Registry::pool(limits(1, 0));
    let inner = pool.clone();
    let parent = pool.spawn_bounded(move |_| (inner.blocking_submit(|_| 42).unwrap(), linger()));
    assert_eq!(parent.await.unwrap().0.await.unwrap(), 42);
    assert_eq!(registry.census().most_live, 1);
}

#[apply(guarded)]
async fn a_wait_behind_another_child_that_has_no_state_ends_too() {
    let (pool, registry) = Registry::pool(limits(1, 0));
    let inner = pool.clone();
    let parent = pool.spawn_bounded(move |_| {
        let _first = inner.blocking_submit(|_| ()).unwrap();
        would_deadlock(&inner.spawn_bounded(|_| ()).blocking_join())
    });
    assert!(parent.await.unwrap());
    assert_eq!(registry.census().most_live, 1);
}

#[apply(guarded)]
async fn a_task_that_is_run_by_hand_has_a_state_for_that_run() {
    let (pool, registry) = Registry::pool(limits(1, 1));
    let gate = holding(&pool, 1);
    let queued = pool.spawn_bounded(State::count_use);
    let unstarted = pool.pool().shutdown_now().pop().unwrap();
    let by_hand = thread::spawn(|| unstarted.run());
    linger();
    gate.open();
    by_hand.join().unwrap();
    assert_eq!(queued.await.unwrap(), 1);
    let census = registry.census();
    assert_eq!((census.built, census.most_live, census.live), (2, 1, 0));
}

#[apply(guarded)]
async fn the_limit_holds_through_panics_nesting_retirements_and_resizing() {
    let (pool, registry) = Registry::pool(limits(4, 8).core_threads(0).keep_alive(MS / 10));
    let caller = |seed| {
        let (pool, mut random) = (pool.clone(), fastrand::Rng::with_seed(seed));
        thread::spawn(move || {
            for _ in 0..300 {
                let (inner, kind, threads) = (pool.clone(), random.u8(..8), random.usize(1..=4));
                let task = pool.spawn_bounded(move |_| match kind {
                    0 => explode(),
                    1 => drop(inner.spawn_bounded(|_| ()).blocking_join()),
                    2 => drop(inner.pool().reconfigure(|it| it.max_threads = threads)),
                    _ => thread::sleep(MS / 20),
                });
                let result = task.blocking_join();
                assert_eq!(result.is_err(), kind == 0, "{result:?}");
                thread::sleep(MS / 10 * random.u32(..5));
            }
        })
    };
    for caller in [0, 1, 2, 3, 4, 5].map(caller) {
        caller.join().unwrap();
    }
    until(|| registry.census().live == 0);
    assert!(registry.census().most_live <= 4);
}

const _: fn() = || {
    fn is_shareable<T: Send + Sync + Unpin + std::fmt::Debug>() {}
    is_shareable::<(StatefulPool<State>, spawn_bounded::StatefulPermit<State>)>();
    is_shareable::<(spawn_bounded::StatefulHandle<()>, StateError)>();
    is_shareable::<(spawn_bounded::TaskStream<()>, StreamError)>();
};

#[apply(guarded)]
async fn the_site_of_an_adapters_task_is_the_users_function() {
    let pool = spawn_bounded::Pool::builder()
        .build_stateful(|| Ok(()))
        .unwrap();
    pool.spawn_bounded(|()| ()).await.unwrap();
    pool.spawn_blocking(|()| ()).await.unwrap();
    pool.submit(|()| ()).await.unwrap().await.unwrap();
    pool.try_submit(|()| ()).unwrap().await.unwrap();
    pool.try_reserve().unwrap().spawn(|()| ()).await.unwrap();
    let streams = [
        pool.stream(|(), _| Ok(())),
        pool.stream_bytes(|(), _| Ok(())),
        pool.pool().stream(|_| Ok(())),
        pool.pool().stream_bytes(|_| Ok(())),
    ];
    for mut stream in streams {
        assert_eq!(stream.try_next().await.unwrap(), None);
    }

    let sites = pool.pool().sites();
    assert_eq!(sites.len(), 9);
    for site in sites {
        assert!(site.function.starts_with(module_path!()), "{site:?}");
        assert_eq!(site.location.file(), file!());
    }
}
