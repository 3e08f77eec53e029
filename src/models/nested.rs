//! Tasks that wait for their own pool.

use super::check;
use super::model::{Log, Model, limits};
use loom::future::block_on;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

#[test]
fn a_nested_wait_finishes() {
    check(3, || {
        let model = Model::new(limits(1, 1, 0));
        let inner = model.pool.clone();
        block_on(
            model
                .pool
                .spawn_bounded(move || block_on(inner.spawn_bounded(|| ())).unwrap()),
        )
        .unwrap();
        assert_eq!(model.finish(), 2);
    });
}

/// A waker that does nothing, and that the pool cannot tell from an executor's.
struct Ignored;

#[expect(
    clippy::manual_noop_waker,
    reason = "the pool does not take a poll with that waker for a wait"
)]
impl Wake for Ignored {
    fn wake(self: Arc<Self>) {}
}

#[test]
fn one_poll_lends_nothing_and_a_real_wait_does() {
    check(2, || {
        let (model, log) = (Model::new(limits(1, 1, 1)), Log::default());
        let (inner, go_on, child) = (model.pool.clone(), log.task("pp"), log.task("c"));
        let parent = model.pool.spawn_bounded(move || {
            let (mut child, waker) = (inner.spawn_bounded(child), Waker::from(Arc::new(Ignored)));
            let polled = Pin::new(&mut child).poll(&mut Context::from_waker(&waker));
            assert!(polled.is_pending());
            go_on();
            block_on(child).unwrap();
        });
        block_on(parent).unwrap();
        assert_eq!(log.get(), "ppc");
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_loan_goes_to_the_oldest_task_of_the_childs_key() {
    check(2, || {
        let (model, log) = (Model::new(limits(1, 1, 0)), Log::default());
        let (inner, older, child) = (model.pool.clone(), log.task("o"), log.task("c"));
        let parent = model.pool.spawn_bounded(move || {
            inner.task().serial(0).spawn_blocking(older);
            block_on(inner.task().serial(0).spawn_bounded(child)).unwrap();
        });
        block_on(parent).unwrap();
        assert_eq!(log.get(), "oc");
        assert_eq!(model.finish(), 3);
    });
}
