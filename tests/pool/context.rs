//! Context that follows a task.

use crate::support::*;
use crate::ways::*;
use futures::executor::block_on;
use spawn_bounded::Builder;

tokio::task_local!(static REQUEST: usize);

fn request() -> Option<usize> {
    REQUEST.try_with(|id| *id).ok()
}

fn carrying_requests(builder: Builder) -> Builder {
    builder.context(request, |id, run| match id {
        Some(id) => REQUEST.sync_scope(id, run),
        None => run(),
    })
}

#[apply(guarded)]
async fn a_task_local_follows_its_task_through_every_way_in_and_no_further() {
    let pool = carrying_requests(limits(1, 20)).build().unwrap();
    let gate = Gate::holding(&pool, 1);
    let call = |(id, way): (usize, Way)| {
        REQUEST.sync_scope(id, || {
            way.call(pool.task(), move || assert_eq!(request(), Some(id)))
        })
    };
    let calls: Vec<_> = Way::ALL.into_iter().enumerate().map(call).collect();
    gate.open();
    all_run(calls).await;
    assert_eq!(pool.spawn_bounded(request).await.unwrap(), None);
}

#[apply(guarded)]
async fn it_reaches_the_hooks_a_nested_task_and_a_stateful_pool() {
    let seen = Log::default();
    let (before, after) = (seen.clone(), seen.clone());
    let pool = carrying_requests(limits(1, 0))
        .before_task(move |_| before.task(request().unwrap())())
        .after_task(move |_| after.task(request().unwrap())());
    let pool = pool.build().unwrap();
    let inner = pool.clone();
    let parent = move || block_on(inner.spawn_bounded(request)).unwrap();
    let parent = REQUEST.sync_scope(7, || pool.spawn_bounded(parent));
    assert_eq!((parent.await.unwrap(), seen.get()), (Some(7), vec![7; 4]));

    let stateful = carrying_requests(limits(1, 0))
        .build_stateful(|| Ok(()))
        .unwrap();
    let task = REQUEST.sync_scope(8, || stateful.spawn_bounded(|()| request()));
    assert_eq!(task.await.unwrap(), Some(8));
}

#[apply(guarded)]
async fn each_context_is_inside_the_earlier_ones() {
    let log = Log::default();
    let logging = |builder: Builder, number: usize| {
        let log = log.clone();
        builder.context(
            || (),
            move |(), run| (log.task(number)(), run(), log.task(number)()).1,
        )
    };
    let pool = [1, 2]
        .into_iter()
        .fold(limits(1, 0), logging)
        .build()
        .unwrap();
    pool.spawn_bounded(log.task(3)).await.unwrap();
    assert_eq!(log.get(), [1, 2, 3, 2, 1]);
}

#[apply(guarded)]
async fn the_task_runs_once_whatever_the_context_does() {
    type Restore = fn((), &mut dyn FnMut());
    let contexts: [(fn(), Restore); 5] = [
        (explode, |(), run| run()),
        (|| (), |(), _| ()),
        (|| (), |(), _| explode()),
        (|| (), |(), run| (run(), explode()).0),
        (|| (), |(), run| (run(), run()).0),
    ];
    for (capture, restore) in contexts {
        let pool = carrying_requests(limits(1, 0).context(capture, restore));
        let pool = pool.build().unwrap();
        let task = REQUEST.sync_scope(7, || pool.spawn_bounded(request));
        assert_eq!(task.await.unwrap(), Some(7));
        assert!(pool.spawn_bounded(explode).await.unwrap_err().is_panic());
        assert_eq!(outcomes(&pool), [1, 1, 0, 0]);
    }
}

#[apply(guarded)]
fn the_value_is_dropped_when_its_task_ends_unrun_although_the_handle_lives() {
    let dropped = Counter::default();
    let counted = dropped.clone();
    let pool = limits(1, 1).context(move || OnDrop(counted.task()), |_value, run| run());
    let pool = pool.build().unwrap();
    let _gate = Gate::holding(&pool, 1);
    let queued = pool.spawn_bounded(|| ());
    let _refused = pool.try_submit(|| ()).unwrap_err();
    queued.abort();
    assert_eq!(dropped.get(), 2);
}
