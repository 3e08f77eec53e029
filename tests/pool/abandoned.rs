//! A `spawn_bounded` call runs, or its caller is told.

use crate::logs::Written;
use crate::support::*;
use crate::ways::ending;
use futures::executor::block_on;
use futures::{FutureExt, StreamExt};
use spawn_bounded::{
    Event, JoinHandle, Pool, RefusalKind, TaskBuilder, TaskError, WhenAbandoned, WhenFull,
};
use std::task::Poll;

/// The limit of a pool with fewer permits.
const LIMIT: usize = 64;

/// Every call of this function is from one site.
fn write(options: TaskBuilder<'_>, ran: &Counter) -> JoinHandle<()> {
    options.spawn_bounded(ran.task())
}

fn abandon(calls: usize, mut call: impl FnMut() -> JoinHandle<()>) {
    (0..calls).for_each(|_| drop(pending(call())));
}

fn is_refused(call: JoinHandle<()>) -> bool {
    let first_poll = poll_with(&mut call.outcome(), std::task::Waker::noop());
    matches!(first_poll, Poll::Ready(Err(TaskError::Rejected)))
}

#[apply(guarded)]
fn a_call_that_is_polled_and_dropped_runs_at_any_load() {
    for queue_capacity in [0, 10] {
        let (pool, log) = (pool(1, queue_capacity), Log::default());
        let gate = Gate::holding(&pool, 1);
        drop(pending(pool.spawn_bounded(log.task(0))));
        drop(pending(pool.spawn_blocking(log.task(1))));
        drop(pending(pool.spawn_bounded(log.task(2)).outcome()));
        gate.open();
        assert_eq!((outcomes(&pool), log.get()), ([4, 0, 0, 0], vec![0, 1, 2]));
    }
}

#[apply(guarded)]
fn a_call_that_asked_to_be_aborted_is_at_any_load() {
    for queue_capacity in [0, 10] {
        let (pool, ran, dropped) = (
            pool(1, queue_capacity),
            Counter::default(),
            Counter::default(),
        );
        let gate = Gate::holding(&pool, 1);
        let options = pool.task().abort_on_drop();
        drop(pending(options.spawn_bounded(tracked(&ran, &dropped))));
        pool.reconfigure(|config| config.when_abandoned = WhenAbandoned::Abort)
            .unwrap();
        drop(pending(pool.spawn_bounded(tracked(&ran, &dropped))));
        assert_eq!((dropped.get(), gauges(&pool)), (2, [1, 0, 0, 0]));
        gate.open();
        assert_eq!((outcomes(&pool), ran.get()), ([1, 0, 2, 0], 0));
    }
}

#[apply(guarded)]
async fn the_abort_setting_spares_every_call_but_a_polled_spawn_bounded() {
    let pool = limits(1, 10).when_abandoned(WhenAbandoned::Abort);
    let pool = pool.build().unwrap();
    let gate = Gate::holding(&pool, 1);
    drop(pool.spawn_bounded(|| ()));
    drop(pending(pool.spawn_blocking(|| ())));
    drop(pending(pool.submit(|| ()).await.unwrap()));
    drop(pending(pool.try_submit(|| ()).unwrap()));
    drop(pending(pool.reserve().await.unwrap().spawn(|| ())));
    gate.open();
    assert_eq!(outcomes(&pool), [6, 0, 0, 0]);
}

#[apply(guarded)]
fn the_abort_setting_asks_a_running_task_to_stop() {
    let pool = limits(1, 0).when_abandoned(WhenAbandoned::Abort);
    let pool = pool.build().unwrap();
    let task = pending(pool.spawn_bounded(|| until(spawn_bounded::is_cancelled)));
    until(|| pool.stats().running == 1);
    drop(task);
    assert_eq!(outcomes(&pool), [1, 0, 0, 0]);
}

#[apply(guarded)]
fn a_dropped_submit_or_reserve_is_not_abandoned() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let gate = Gate::holding(&pool, 1);
    for _ in 0..3 * LIMIT {
        drop(pending(pool.submit(ran.task())));
        drop(pending(pool.reserve()));
    }
    assert_eq!((gauges(&pool), pool.stats().abandoned), ([1, 0, 0, 0], 0));
    gate.open();
    assert_eq!((outcomes(&pool)[0], ran.get()), (1, 0));
}

#[apply(guarded)]
fn callers_are_refused_once_as_many_abandoned_calls_wait_as_the_pool_has_permits() {
    for (queue_capacity, limit) in [(0, LIMIT), (99, 100)] {
        let (pool, ran) = (pool(1, queue_capacity), Counter::default());
        let gate = Gate::holding(&pool, 1);
        abandon(queue_capacity + limit, || write(pool.task(), &ran));
        assert_eq!(pool.stats().abandoned, limit);
        assert!((0..500).all(|_| is_refused(write(pool.task(), &ran))));
        assert_eq!(gauges(&pool), [1, queue_capacity, limit, 0]);

        gate.open();
        assert_eq!(outcomes(&pool)[2..], [0, 500]);
        assert_eq!(
            (ran.get(), pool.stats().abandoned),
            (queue_capacity + limit, 0)
        );
        block_on(write(pool.task(), &ran)).unwrap();
    }
}

#[apply(guarded)]
fn callers_are_refused_once_the_abandoned_bytes_reach_max_bytes() {
    let (pool, ran) = (
        limits(1, 0).max_bytes(100).build().unwrap(),
        Counter::default(),
    );
    let gate = Gate::holding(&pool, 1);
    abandon(4, || write(pool.task().bytes(25), &ran));
    assert!(is_refused(write(pool.task().bytes(1), &ran)));
    gate.open();
    assert_eq!(outcomes(&pool), [5, 0, 0, 1]);
}

#[apply(guarded)]
fn a_call_that_was_never_polled_neither_counts_nor_is_refused() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let gate = Gate::holding(&pool, 1);
    (0..3 * LIMIT).for_each(|_| drop(write(pool.task(), &ran)));
    assert_eq!(pool.stats().abandoned, 0);
    abandon(LIMIT, || write(pool.task(), &ran));
    (0..3 * LIMIT).for_each(|_| drop(write(pool.task(), &ran)));
    gate.open();
    assert_eq!((outcomes(&pool)[3], ran.get()), (0, 7 * LIMIT));
}

#[apply(guarded)]
fn spawn_blocking_is_never_refused_and_brings_no_refusal_on_others() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let gate = Gate::holding(&pool, 1);
    abandon(3 * LIMIT, || pool.spawn_blocking(ran.task()));
    abandon(LIMIT, || write(pool.task(), &Counter::default()));
    pool.reconfigure(|config| {
        config.when_full = WhenFull::Reject;
        config.when_abandoned = WhenAbandoned::Abort;
        config.max_wait = Some(MS);
        config.max_bytes = Some(1);
    })
    .unwrap();
    abandon(LIMIT, || pool.task().bytes(2).spawn_blocking(ran.task()));
    linger();
    gate.open();
    assert_eq!((outcomes(&pool)[3], ran.get()), (0, 4 * LIMIT));
}

#[apply(guarded)]
async fn only_a_first_poll_that_finds_the_call_waiting_refuses_it() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let gate = Gate::holding(&pool, 1);
    let polled_earlier = pending(write(pool.task(), &ran));
    abandon(LIMIT, || write(pool.task(), &ran));
    let polled_late = write(pool.task(), &ran);
    assert_eq!(pool.stats().waiting, LIMIT + 2, "it queues as usual");
    let polled_earlier = pending(polled_earlier);
    gate.open();
    ran.reaches(LIMIT + 2);
    join_all([polled_earlier, polled_late]).await;
}

#[apply(guarded)]
fn calls_made_before_the_limit_is_reached_all_run() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let gate = Gate::holding(&pool, 1);
    let calls: Vec<_> = (0..10 * LIMIT).map(|_| write(pool.task(), &ran)).collect();
    assert!(!calls.into_iter().any(is_refused));
    assert!(is_refused(write(pool.task(), &ran)));
    gate.open();
    assert_eq!((outcomes(&pool)[3], ran.get()), (1, 10 * LIMIT));
}

#[apply(guarded)]
async fn a_first_poll_with_no_coop_budget_tells_the_caller_or_leaves_the_call_to_run() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let (gate, mut told) = (Gate::holding(&pool, 1), 0);
    for round in 0..4 * LIMIT {
        let mut call = write(pool.task(), &ran);
        told += usize::from(match round % 2 {
            0 => poll_without_budget(&mut call).await.is_ready(),
            _ => poll_without_budget(&mut call.outcome()).await.is_ready(),
        });
    }
    assert_eq!((told, pool.stats().abandoned), (3 * LIMIT, LIMIT));
    gate.open();
    assert_eq!((outcomes(&pool)[3], ran.get()), (told as u64, LIMIT));
}

#[apply(guarded)]
fn other_sites_and_tenants_are_refused_only_at_twice_the_limit() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let gate = Gate::holding(&pool, 1);
    abandon(LIMIT, || write(pool.task().tenant("flood"), &ran));
    assert!(is_refused(write(pool.task().tenant("flood"), &ran)));
    let _other_site = pending(pool.task().tenant("flood").spawn_bounded(|| ()));
    let _no_tenant = pending(write(pool.task(), &ran));

    for tenant in 0..LIMIT {
        abandon(1, || write(pool.task().tenant(tenant), &ran));
    }
    assert!(is_refused(pool.task().tenant("new").spawn_bounded(|| ())));
    let _submit = pending(pool.submit(|| ()));
    gate.open();
    assert_eq!(outcomes(&pool)[2..], [0, 2]);
}

#[apply(guarded)]
fn a_refusal_is_counted_and_warned_of_and_drops_the_closure() {
    if passed_alone(&[]) {
        return;
    }
    let (pool, written) = (pool(1, 0), Written::default());
    tracing::dispatcher::set_global_default(written.subscriber(tracing::Level::WARN)).unwrap();
    let (_gate, ran, dropped) = (
        Gate::holding(&pool, 1),
        Counter::default(),
        Counter::default(),
    );
    let call = || pool.spawn_bounded(tracked(&ran, &dropped));
    abandon(LIMIT, call);
    let mut events = pool.events();
    let error = call().now_or_never().unwrap().unwrap_err();
    assert!(error.is_cancelled());
    assert_eq!((pool.stats().rejected, dropped.get()), (1, 1));

    let reason = loop {
        if let Some(Event::Rejected { reason, .. }) = block_on(events.next()) {
            break reason;
        }
    };
    assert_eq!(reason, RefusalKind::TooManyAbandoned);
    until(|| written.lines_with("WARN").len() == 1);
}

#[apply(guarded)]
fn an_abandoned_call_that_is_aborted_or_expires_no_longer_counts() {
    let (pool, ran) = (pool(1, 0), Counter::default());
    let _gate = Gate::holding(&pool, 1);
    let call = pending(write(pool.task(), &ran));
    let abort_handle = call.abort_handle();
    drop(call);
    abandon(LIMIT - 1, || write(pool.task(), &ran));
    assert!(is_refused(write(pool.task(), &ran)));
    abort_handle.abort();
    assert!(!is_refused(write(pool.task().start_within(SECOND), &ran)));
    until(|| pool.stats().expired == 1);
    assert_eq!(pool.stats().abandoned, LIMIT - 1);
}

#[apply(guarded)]
async fn a_nested_wait_is_not_refused_for_abandoned_calls() {
    let (pool, gate, ran) = (pool(1, 0), Gate::default(), Counter::default());
    let (inner, wait, child): (Pool, _, _) = (pool.clone(), gate.task(), ran.clone());
    let parent = pool.spawn_bounded(move || {
        wait();
        block_on(ending(write(inner.task(), &child).outcome()))
    });
    abandon(LIMIT, || write(pool.task(), &ran));
    gate.open();
    assert_eq!(parent.await.unwrap(), "Ok");
}

#[apply(guarded)]
fn shutdown_runs_abandoned_calls_and_shutdown_now_hands_them_back() {
    for is_now in [false, true] {
        let (pool, ran) = (pool(1, 0), Counter::default());
        let gate = Gate::holding(&pool, 1);
        abandon(10, || write(pool.task(), &ran));
        pool.shutdown();
        let handed_back = if is_now { pool.shutdown_now().len() } else { 0 };
        gate.open();
        block_on(pool.terminated());
        assert_eq!((ran.get() + handed_back, pool.stats().abandoned), (10, 0));
    }
}
