//! A task that waits for a task of its own pool.

use crate::support::*;
use futures::StreamExt;
use futures::executor::block_on;
use spawn_bounded::{Growth, Pool};

fn depth(pool: &Pool, levels: usize) -> usize {
    if levels == 0 {
        return 0;
    }
    let (inner, parent) = (pool.clone(), std::thread::current().id());
    let child = pool.spawn_bounded(move || {
        assert_ne!(std::thread::current().id(), parent, "never inline");
        depth(&inner, levels - 1)
    });
    1 + tokio::runtime::Handle::current().block_on(child).unwrap()
}

/// Runs `parent` as the only running task of a pool whose queue is full.
async fn in_a_full_pool<R: Send + 'static>(parent: impl FnOnce(Pool) -> R + Send + 'static) -> R {
    let (pool, gate, log) = (pool(1, 2), Gate::default(), Log::default());
    let (inner, wait, done) = (pool.clone(), gate.task(), log.task(0));
    let parent = pool.spawn_bounded(move || {
        wait();
        let result = parent(inner);
        done();
        result
    });
    let others: Vec<_> = (1..5)
        .map(|number| pool.spawn_bounded(log.task(number)))
        .collect();
    gate.open();
    let result = parent.await.unwrap();
    join_all(others).await;
    assert_eq!(
        log.get(),
        [0, 1, 2, 3, 4],
        "only the awaited tasks borrow the place"
    );
    until(|| pool.stats().threads == 1);
    assert_eq!(outcomes(&pool)[1..], [0; 3]);
    result
}

#[apply(guarded)]
async fn a_chain_of_any_depth_finishes() {
    assert_eq!(in_a_full_pool(|pool| depth(&pool, 50)).await, 50);
}

#[apply(guarded)]
async fn submit_and_reserve_borrow_too() {
    let sum = in_a_full_pool(|pool| {
        block_on(async {
            drop(pool.reserve().await.unwrap());
            let submitted = pool.submit(|| 1).await.unwrap().await.unwrap();
            submitted + pool.reserve().await.unwrap().spawn(|| 2).await.unwrap()
        })
    });
    assert_eq!(sum.await, 3);
}

#[apply(guarded)]
async fn many_children_take_the_loan_one_at_a_time() {
    let running = in_a_full_pool(|pool| {
        let child = |_| {
            let inner = pool.clone();
            pool.spawn_bounded(move || inner.stats().running)
        };
        block_on(join_all((0..100).map(child)))
    });
    assert_eq!(running.await, [2; 100]);
}

#[apply(guarded)]
async fn a_stream_adapter_works_inside_a_task() {
    let count =
        in_a_full_pool(|pool| block_on(pool.map(futures::stream::iter(0..20), |_| ()).count()));
    assert_eq!(count.await, 20);
}

#[apply(guarded)]
async fn every_worker_may_wait_at_once_under_any_growth_rule() {
    for growth in [Growth::Adaptive, Growth::Threshold(1.0)] {
        let pool = limits(4, 50)
            .core_threads(1)
            .growth(growth)
            .build()
            .unwrap();
        let parent = |_| {
            let inner = pool.clone();
            pool.spawn_bounded(move || depth(&inner, 3))
        };
        assert_eq!(join_all((0..40).map(parent)).await, [3; 40]);
    }
}

#[apply(guarded)]
async fn a_wait_for_another_pool_borrows_nothing() {
    let (one, other) = (pool(1, 0), pool(1, 0));
    let (gate, inner) = (Gate::holding(&other, 1), other.clone());
    let task = one.spawn_bounded(move || block_on(inner.spawn_bounded(|| 1)).unwrap());
    until(|| gauges(&other)[2] == 1);
    linger();
    assert_eq!(gauges(&other), [1, 0, 1, 0]);
    gate.open();
    assert_eq!(task.await.unwrap(), 1);
}

#[apply(guarded)]
async fn a_borrowed_permit_leaves_the_place_free_to_lend() {
    let sum = in_a_full_pool(|pool| {
        block_on(async {
            let (first, permit) = (pool.spawn_bounded(|| 1), pool.reserve().await.unwrap());
            let second_permit = pending(pool.reserve());
            let first = first.await.unwrap();
            let second = permit.spawn(|| 2);
            drop(second_permit.await);
            first + second.await.unwrap()
        })
    });
    assert_eq!(sum.await, 3);
}

#[apply(guarded)]
async fn a_handle_that_was_first_polled_elsewhere_borrows_too() {
    let (pool, (sender, receiver)) = (pool(1, 0), std::sync::mpsc::channel());
    let parent = pool.spawn_bounded(move || block_on(receiver.recv().unwrap()));
    let child = pool.spawn_bounded(|| 1);
    sender
        .send(pending(futures::FutureExt::shared(async {
            child.await.unwrap()
        })))
        .unwrap();
    assert_eq!(parent.await.unwrap(), 1);
}

#[apply(guarded)]
async fn a_wait_that_is_given_up_borrows_nothing() {
    let (pool, gate, ran) = (pool(1, 4), Gate::default(), Counter::default());
    let (inner, wait, abandoned) = (pool.clone(), gate.task(), ran.clone());
    let parent = pool.spawn_bounded(move || {
        let borrower = pending(inner.spawn_blocking(wait));
        drop(pending(inner.spawn_blocking(abandoned.task())));
        drop(gate);
        block_on(borrower).unwrap();
        linger();
        abandoned.get()
    });
    assert_eq!(parent.await.unwrap(), 0);
    ran.reaches(1);
}

#[apply(guarded)]
async fn a_task_may_submit_any_number_of_its_own_key() {
    let (pool, log) = (pool(1, 0), Log::default());
    let (inner, tasks) = (pool.clone(), [0, 1, 2].map(|number| log.task(number)));
    let parent = pool.task().serial("key").spawn_bounded(move || {
        tasks.map(|task| block_on(inner.task().serial("key").submit(task)).unwrap())
    });
    join_all(parent.await.unwrap()).await;
    assert_eq!(log.get(), [0, 1, 2]);
}

#[apply(guarded)]
fn max_wait_spares_a_tasks_own_calls_whichever_way_they_enter() {
    let (pool, gate) = (limits(1, 4).max_wait(100 * MS), Gate::default());
    let pool = pool.build().unwrap();
    let (inner, wait) = (pool.clone(), gate.task());
    let parent = pool.spawn_blocking(move || {
        wait();
        let child = inner.spawn_bounded(|| ());
        // Its deadline is later than any that the child could have.
        let later = inner.task().start_within(101 * MS).spawn_blocking(|| ());
        until(|| later.is_finished());
        block_on(child.outcome())
    });
    gate.arrived.reaches(1);
    // This sets the timer, without which no call with a deadline enters the inject queue.
    let _outsider = pool.spawn_bounded(|| ());
    gate.open();
    block_on(parent).unwrap().unwrap();
}
