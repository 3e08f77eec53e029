//! Streams and tower.

use crate::support::*;
use futures::{StreamExt, TryStreamExt, stream};
use spawn_bounded::{TaskError, WhenFull};
use tower::{Service, ServiceBuilder, ServiceExt};

fn counted(pulled: &Counter) -> impl stream::Stream<Item = usize> + Unpin + use<> {
    let pulled = pulled.clone();
    stream::repeat_with(move || pulled.add())
}

#[apply(guarded)]
async fn map_keeps_the_order_and_map_unordered_does_not_wait_for_it() {
    let (pool, gate) = (pool(2, 2), Gate::default());
    let wait = gate.task();
    let first_is_slow = move |item: usize| {
        if item == 0 {
            wait();
        }
        item
    };
    let mut ordered = pool
        .map(stream::iter(0..1_000), first_is_slow.clone())
        .window(2);
    assert!(futures::poll!(ordered.next()).is_pending());
    until(|| pool.stats().completed == 1);
    assert!(futures::poll!(ordered.next()).is_pending());
    pool.reconfigure(|config| config.max_threads = 3).unwrap();

    let mut unordered = pool.map_unordered(stream::iter(0..2), first_is_slow);
    assert_eq!(unordered.next().await.unwrap().unwrap(), 1);
    gate.open();
    assert_eq!(unordered.try_collect::<Vec<_>>().await.unwrap(), [0]);
    assert!(
        ordered
            .try_collect::<Vec<_>>()
            .await
            .unwrap()
            .into_iter()
            .eq(0..1_000)
    );
}

#[apply(guarded)]
async fn an_item_is_pulled_only_when_there_is_room_and_a_drop_aborts() {
    for unordered in [false, true] {
        let pool = limits(1, 2).when_full(WhenFull::Reject).build().unwrap();
        let (gate, pulled) = (Gate::holding(&pool, 1), Counter::default());
        let source = counted(&pulled);
        let mut results = if unordered {
            pool.map_unordered(source, drop)
        } else {
            pool.map(source, drop)
        };
        assert!(futures::poll!(results.next()).is_pending());
        assert_eq!((pulled.get(), gauges(&pool)), (2, [1, 2, 1, 0]));
        drop(results);
        assert_eq!(gauges(&pool), [1, 0, 0, 0]);
        gate.open();
        assert_eq!(outcomes(&pool), [1, 0, 2, 0]);
    }
}

#[apply(guarded)]
async fn the_window_bounds_the_results_held_for_a_slow_reader() {
    let (pool, pulled) = (pool(4, 100), Counter::default());
    let mut results = pool.map_unordered(counted(&pulled), drop).window(5);
    for read in 0..20 {
        results.next().await.unwrap().unwrap();
        assert_eq!(outcomes(&pool)[0], read + 5);
    }
    assert_eq!(pulled.get(), 24);
}

#[apply(guarded)]
async fn adapters_can_be_chained_and_read_by_a_user_of_a_pool_with_one_permit() {
    let pool = pool(1, 0);
    let doubled = pool.map(stream::iter(0..200), |item| 2 * item).window(4);
    let mut results = pool.map_unordered(doubled, Result::unwrap).window(4);
    let mut sum = 0;
    while let Some(item) = results.try_next().await.unwrap() {
        sum += pool.spawn_bounded(move || item).await.unwrap();
    }
    assert_eq!(sum, 199 * 200);
}

#[apply(guarded)]
async fn a_panic_fails_one_item_and_a_shutdown_is_not_a_silent_end() {
    let pool = pool(1, 0);
    let mut results = pool.map(stream::iter(0..9), |item| {
        (item == 0).then(explode).is_some()
    });
    assert!(matches!(
        results.next().await,
        Some(Err(TaskError::Panicked(_)))
    ));
    assert!(matches!(results.next().await, Some(Ok(false))));
    pool.shutdown();
    assert!(matches!(
        results.collect::<Vec<_>>().await[..],
        [Err(TaskError::ShutDown)]
    ));
}

#[apply(guarded)]
async fn poll_ready_reserves_one_permit_for_each_clone() {
    let pool = pool(1, 1);
    let mut service = pool.service(|number: u32| number + 1);
    service.ready().await.unwrap().ready().await.unwrap();
    let mut clone = service.clone();
    assert_eq!(gauges(&pool), [0, 0, 0, 1]);
    clone.ready().await.unwrap();
    drop(clone);
    assert_eq!(service.call(1).await.unwrap(), 2);
    assert_eq!(outcomes(&pool), [1, 0, 0, 0]);
    pool.shutdown();
    assert!(matches!(service.ready().await, Err(TaskError::ShutDown)));
}

#[apply(guarded)]
async fn load_shedding_and_timeouts_compose_with_the_service() {
    let pool = pool(1, 1);
    let gate = Gate::holding(&pool, 1);
    let service = ServiceBuilder::new()
        .load_shed()
        .timeout(5 * MS)
        .service(pool.service(|()| ()));
    let queued = pending(Box::pin(service.clone().oneshot(())));
    assert!(
        service
            .oneshot(())
            .await
            .unwrap_err()
            .is::<tower::load_shed::error::Overloaded>()
    );
    assert!(
        queued
            .await
            .unwrap_err()
            .is::<tower::timeout::error::Elapsed>()
    );
    gate.open();
    assert_eq!(outcomes(&pool), [1, 0, 1, 0]);
}

#[apply(guarded)]
async fn a_clone_whose_request_was_shed_holds_no_capacity() {
    let pool = pool(1, 0);
    let permit = pool.try_reserve().unwrap();
    let mut service = ServiceBuilder::new()
        .load_shed()
        .service(pool.service(|()| ()));
    service.ready().await.unwrap().call(()).await.unwrap_err();
    drop(permit);
    assert_eq!(gauges(&pool), [0; 4]);
    service.clone().oneshot(()).await.unwrap();
    service.oneshot(()).await.unwrap();
}

#[apply(guarded)]
async fn a_service_that_loses_its_permit_to_a_newer_call_gets_the_next_one() {
    let pool = pool(1, 0);
    let (mut service, permit) = (pool.service(|()| 7), pool.try_reserve().unwrap());
    pending(service.ready());
    drop(permit);
    let permit = pool.try_reserve().unwrap();
    pending(service.ready());
    let later = pool.spawn_bounded(|| ());
    drop(permit);
    assert_eq!(service.ready().await.unwrap().call(()).await.unwrap(), 7);
    later.await.unwrap();
}

#[apply(guarded)]
async fn a_service_works_inside_a_task_of_its_full_pool() {
    let pool = pool(1, 0);
    let service = pool.service(|()| 7);
    let outer = pool.spawn_bounded(|| futures::executor::block_on(service.oneshot(())));
    assert_eq!(outer.await.unwrap().unwrap(), 7);
}
