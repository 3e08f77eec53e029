//! A task's cell: its flags, its waker and its outcome.

use super::check_cell;
use super::model::{Model, limits};
use loom::future::block_on;
use std::sync::Arc;
use std::task::{Context, Waker};

#[test]
fn an_abort_races_the_start() {
    check_cell(3, || {
        let (model, capture) = (Model::new(limits(1, 1, 0)), Arc::new(()));
        let held = Arc::clone(&capture);
        let task = model.pool.spawn_bounded(move || drop(held));
        let remote = task.abort_handle();
        let aborter = model.meanwhile(move |_| remote.abort());
        let ran = block_on(task.outcome()).is_ok();
        assert_eq!(Arc::strong_count(&capture), 1);
        aborter.join().unwrap();
        assert_eq!(model.finish(), u64::from(ran));
    });
}

#[test]
fn a_result_is_dropped_once_whenever_its_handle_goes() {
    check_cell(3, || {
        let (model, result) = (Model::new(limits(1, 1, 0)), Arc::new(()));
        let given = Arc::clone(&result);
        let mut task = model.pool.spawn_blocking(move || given);
        // Keeps the cell alive, so that freeing it cannot drop the result instead.
        let _remote = task.abort_handle();
        let _ = std::pin::pin!(&mut task).poll(&mut Context::from_waker(Waker::noop()));
        drop(task);
        assert_eq!(model.finish(), 1);
        assert_eq!(Arc::strong_count(&result), 1);
    });
}

#[test]
fn a_late_notice_of_admission_does_not_lose_the_result() {
    check_cell(3, || {
        let model = Model::new(limits(1, 1, 0));
        let permit = model.pool.try_reserve().unwrap();
        let mut submit = model.pool.submit(|| ());
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(std::pin::pin!(&mut submit).poll(cx).is_pending());
        let releaser = model.meanwhile(|_| drop(permit));
        block_on(block_on(submit).unwrap()).unwrap();
        releaser.join().unwrap();
        assert_eq!(model.finish(), 1);
    });
}

#[test]
fn the_permit_is_free_before_the_result_is_seen() {
    check_cell(3, || {
        let model = Model::new(limits(1, 1, 0));
        (0..2).for_each(|_| block_on(model.pool.try_submit(|| ()).unwrap()).unwrap());
        assert_eq!(model.finish(), 2);
    });
}
