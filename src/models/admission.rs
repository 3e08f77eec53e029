//! Permits, bytes, refusals and offers, against the events that free them.

use super::check;
use super::model::{Model, limits};
use crate::TaskError;
use loom::future::block_on;
use std::task::{Context, Waker};

#[test]
fn submits_race_a_shutdown() {
    for now in [false, true] {
        check(2, move || {
            let model = Model::new(limits(1, 1, 0));
            let operator = model.meanwhile(move |pool| {
                if now {
                    drop(pool.shutdown_now())
                } else {
                    pool.shutdown()
                }
            });
            let first = model.pool.spawn_bounded(|| ());
            let second = block_on(model.pool.submit(|| ())).ok();
            let results = [Some(first), second]
                .into_iter()
                .flatten()
                .map(|task| block_on(task.outcome()));
            let completed = results
                .filter(|result| !matches!(result, Err(TaskError::ShutDown)))
                .count();
            operator.join().unwrap();
            assert!(model.pool.try_submit(|| ()).unwrap_err().is_closed());
            assert_eq!(model.finish(), completed as u64);
        });
    }
}

#[test]
fn a_withdrawal_races_its_admission() {
    check(3, || {
        let model = Model::new(limits(1, 1, 0));
        let permit = model.pool.try_reserve().unwrap();
        let (mut claim, mut task) = (
            model.pool.reserve(),
            model.pool.spawn_bounded(|| ()).outcome(),
        );
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(
            std::pin::pin!(&mut claim).poll(cx).is_pending()
                && std::pin::pin!(&mut task).poll(cx).is_pending()
        );
        let last = model.pool.spawn_bounded(|| ());
        let releaser = model.meanwhile(|_| drop(permit));
        drop((task, claim));
        block_on(last.outcome()).unwrap();
        releaser.join().unwrap();
        assert!(model.finish() >= 1);
    });
}
