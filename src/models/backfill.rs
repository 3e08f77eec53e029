//! Tasks that pass a head which the concurrency limit holds.

use super::check_reaching;
use super::model::{Model, limits, signal};
use crate::Pool;
use loom::future::block_on;

/// Calls of this are one site, whatever their closures.
fn spawn_at_one_site(pool: &Pool, task: impl FnOnce() + Send + 'static) -> crate::JoinHandle<()> {
    #[expect(
        clippy::redundant_closure,
        reason = "a site of boxed closures would not be held"
    )]
    fn spawn(pool: &Pool, task: Box<dyn FnOnce() + Send>) -> crate::JoinHandle<()> {
        pool.spawn_bounded(move || task())
    }
    spawn(pool, Box::new(task))
}

/// In call order the first two tasks meet, and then release the others. So they must, too, when
/// those others have passed the second.
#[test]
fn tasks_that_wait_for_an_earlier_one_do_not_strand_it() {
    check_reaching(1, || {
        let model = Model::new(limits(1, 3, 1));
        let (waits, releases): (Vec<_>, Vec<_>) = (0..3).map(|_| signal()).unzip();
        let mut waits = waits.into_iter();
        let tasks = [
            spawn_at_one_site(&model.pool, waits.next().unwrap()),
            spawn_at_one_site(&model.pool, || releases.into_iter().for_each(|it| it())),
            model.pool.spawn_bounded(waits.next().unwrap()),
            model.pool.spawn_bounded(waits.next().unwrap()),
        ];
        tasks.into_iter().rev().for_each(|it| block_on(it).unwrap());
        let has_backfilled = model.pool.stats().backfilled > 0;
        assert_eq!(model.finish(), 4);
        has_backfilled
    });
}

#[test]
fn a_site_keeps_call_order_while_it_passes_another() {
    check_reaching(2, || {
        let model = Model::new(limits(1, 2, 2));
        let (wait, release) = signal();
        spawn_at_one_site(&model.pool, wait);
        spawn_at_one_site(&model.pool, || ());
        let passers = ["first", "second"].map(|name| {
            let pool = model.pool.clone();
            model.pool.task().name(name).spawn_bounded(move || {
                let queued = pool.queued_tasks();
                assert!(queued.iter().all(|it| it.name.as_deref() != Some("first")));
            })
        });
        passers.into_iter().for_each(|it| block_on(it).unwrap());
        release();
        let has_backfilled = model.pool.stats().backfilled > 0;
        assert_eq!(model.finish(), 4);
        has_backfilled
    });
}
