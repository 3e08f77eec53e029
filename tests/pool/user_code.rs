//! User code, wherever the pool calls it, may panic or use the pool.

use crate::support::*;
use futures::StreamExt;
use futures::executor::block_on;
use spawn_bounded::{Pool, TaskError};
use std::sync::{Arc, OnceLock};
use tracing::span::{Attributes, Id, Record};

/// Calls a function at every step of a span's life.
struct Subscriber<F>(F);

impl<F: Fn() + Send + Sync + 'static> tracing::Subscriber for Subscriber<F> {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        self.0();
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {
        self.0();
    }
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {
        self.0();
    }
    fn enter(&self, _: &Id) {
        self.0();
    }
    fn exit(&self, _: &Id) {
        self.0();
    }
    fn try_close(&self, _: Id) -> bool {
        self.0();
        true
    }
}

/// Has the pool call `act` from every place in which it runs user code, and checks after each that
/// its one worker still serves.
fn everywhere(act: impl Fn(&Pool) + Copy + Send + Sync + 'static) {
    let (slot, calls) = (Arc::new(OnceLock::<Pool>::new()), Counter::default());
    let (own, count) = (Arc::downgrade(&slot), calls.task());
    let act = move || {
        count();
        own.upgrade().inspect(|slot| act(slot.get().unwrap()));
    };
    let [start, stop, before, after] = [(); 4].map(|()| act.clone());
    let pool = limits(1, 1)
        .on_thread_start(start)
        .on_thread_stop(stop)
        .before_task(move |task| task.name.iter().for_each(|_| before()))
        .after_task(move |report| report.task.name.iter().for_each(|_| after()));
    let pool = slot.get_or_init(|| pool.build().unwrap());
    let worker = || block_on(pool.spawn_blocking(|| std::thread::current().id())).unwrap();
    let first_worker = worker();
    let check = |place: &str, scenario: &dyn Fn()| {
        outcomes(pool);
        let (gate, before) = (Gate::holding(pool, 1), calls.get());
        scenario();
        gate.open();
        calls.reaches(before + 1);
        assert_eq!(worker(), first_worker, "{place}");
    };
    let with_capture = || {
        let capture = OnDrop(act.clone());
        move || drop(capture)
    };
    let waker = waker_from(act.clone());

    check("closure", &|| drop(pool.spawn_blocking(act.clone())));
    check("task hooks", &|| {
        drop(pool.task().name("hooked").spawn_blocking(|| ()))
    });
    check("aborted capture", &|| {
        pool.spawn_blocking(with_capture()).abort()
    });
    check("expired capture", &|| {
        drop(block_on(
            pool.task().start_within(MS).spawn_blocking(with_capture()),
        ))
    });
    check("withdrawn capture", &|| {
        pool.spawn_blocking(|| ());
        drop(pending(pool.submit(with_capture())));
    });
    check("unclaimed result", &|| {
        let result = OnDrop(act.clone());
        pool.spawn_blocking(|| result);
    });
    let kept = std::sync::Mutex::new(Vec::<Box<dyn Send>>::new());
    check("result's waker", &|| {
        let mut task = pool.spawn_blocking(|| ());
        assert!(poll_with(&mut task, &waker).is_pending());
        kept.lock().unwrap().push(Box::new(task));
    });
    check("admission waker", &|| {
        pool.spawn_blocking(|| ());
        let mut submit = pool.submit(|| ());
        assert!(poll_with(&mut submit, &waker).is_pending());
        kept.lock().unwrap().push(Box::new(submit));
    });
    check("event reader's waker", &|| {
        let mut events = pool.events();
        assert!(poll_with(&mut events.next(), &waker).is_pending());
        pool.reconfigure(|config| config.keep_alive += MS).unwrap();
    });
    for spared in 0..7 {
        let (act, calls) = (act.clone(), Counter::default());
        let subscriber = Subscriber(move || (calls.add() == spared).then(&act).unwrap_or(()));
        let dispatch = tracing::Dispatch::new(subscriber);
        let submit = || (pool.spawn_blocking(|| ()), pool.try_submit(|| ()).is_ok());
        check("subscriber", &|| {
            drop(tracing::dispatcher::with_default(&dispatch, submit))
        });
    }
    pool.shutdown_now();
    block_on(pool.terminated());
}

#[apply(guarded)]
fn a_panic_anywhere_takes_nothing_else_with_it() {
    if !passed_alone(&[]) {
        everywhere(|_| explode());
    }
}

#[apply(guarded)]
fn user_code_anywhere_may_use_the_pool() {
    if !passed_alone(&[]) {
        everywhere(|pool| drop((pool.spawn_blocking(|| ()), pool.stats(), pool.events())));
    }
}

#[apply(guarded)]
async fn a_panic_reaches_the_caller_with_its_payload() {
    let pool = pool(1, 0);
    let Err(TaskError::Panicked(payload)) = pool.spawn_bounded(explode).outcome().await else {
        panic!("expected a panic");
    };
    assert_eq!(payload.message().as_deref(), Some("boom"));
    assert_eq!(payload.into_inner().downcast_ref(), Some(&"boom"));
    assert_eq!(outcomes(&pool), [0, 1, 0, 0]);
}

#[apply(guarded)]
async fn a_payload_whose_destructor_panics_is_contained_too() {
    let pool = pool(1, 1);
    let gate = Gate::holding(&pool, 1);
    pool.spawn_blocking(|| OnDrop(|| std::panic::resume_unwind(Box::new(OnDrop(explode)))));
    gate.open();
    assert_eq!(pool.spawn_bounded(|| 1).await.unwrap(), 1);
}

#[apply(guarded)]
async fn a_waker_that_blocks_does_not_stop_the_pool() {
    let (pool, gate, stuck) = (pool(2, 0), Gate::default(), Gate::default());
    let mut task = pool.spawn_bounded(gate.task());
    assert!(poll_with(&mut task, &waker_from(stuck.task())).is_pending());
    gate.open();
    stuck.arrived.reaches(1);
    assert_eq!(pool.spawn_bounded(|| 1).await.unwrap(), 1);
}

#[apply(guarded)]
async fn a_task_may_leave_its_thread_unparked_or_park_it() {
    let pool = pool(1, 0);
    for _ in 0..100 {
        pool.spawn_bounded(|| std::thread::current().unpark())
            .await
            .unwrap();
        pool.spawn_bounded(|| std::thread::park_timeout(MS / 10))
            .await
            .unwrap();
    }
    assert_eq!(outcomes(&pool)[0], 200);
}

#[apply(guarded)]
async fn a_result_abandoned_just_before_it_is_shown_may_wait_for_the_next_task() {
    let (in_hook, next_ran, dropped) = (Gate::default(), Counter::default(), Counter::default());
    let pause = in_hook.task();
    let pool = limits(2, 2).growth(spawn_bounded::Growth::Threshold(0.0));
    let pool = pool.after_task(move |report| report.task.name.iter().for_each(|_| pause()));
    let pool = pool.build().unwrap();
    let other = Gate::holding(&pool, 1);

    let (awaited, count) = (next_ran.clone(), dropped.task());
    let result = OnDrop(move || {
        awaited.reaches(1);
        count();
    });
    let abandoned = pool.task().name("paused").spawn_blocking(|| result);
    in_hook.arrived.reaches(1);
    drop(abandoned);
    pool.spawn_blocking(next_ran.task());
    in_hook.open();
    linger();
    other.open();
    dropped.reaches(1);
}
