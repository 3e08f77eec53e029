//! Permits, bytes, refusals and offers, against the events that free them.

use super::model::{Log, Model, fire_after_a_while, limits, pending, signal};
use super::{check, check_reaching};
use crate::pool::Claim;
use crate::sched::Timer;
use crate::task::{Demand, Kind, Site};
use crate::{TaskError, WhenAbandoned};
use loom::future::block_on;
use std::future::poll_fn;
use std::panic::Location;
use std::task::Waker;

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
        let claim = pending(model.pool.reserve());
        let submit = pending(model.pool.submit(|| ()));
        let last = model.pool.spawn_bounded(|| ());
        let releaser = model.meanwhile(|_| drop(permit));
        drop((submit, claim));
        block_on(last.outcome()).unwrap();
        releaser.join().unwrap();
        assert!(model.finish() >= 1);
    });
}

#[test]
fn a_waiter_for_bytes_is_not_passed_and_not_forgotten() {
    check(3, || {
        let (model, log) = (Model::new(limits(2, 1, 3).max_bytes(10)), Log::default());
        // While the only thread is taken, calls spend credits.
        let ((await_start, start), end) = (signal(), log.task("r"));
        model.pool.spawn_blocking(|| (start(), end()));
        await_start();
        let spawn = |bytes: usize, name: &'static str| {
            let (pool, note) = (model.pool.clone(), log.task(name));
            model.pool.task().bytes(bytes).spawn_bounded(move || {
                assert!(pool.stats().bytes <= 10);
                note();
            })
        };
        for task in [spawn(6, "a"), spawn(6, "b"), spawn(1, "c")] {
            block_on(task).unwrap();
        }
        assert_eq!(log.get(), "rabc");
        assert_eq!(model.finish(), 4);
    });
}

#[test]
fn a_remembered_refusal_is_forgotten_before_the_result_is_seen() {
    check_reaching(3, || {
        let model = Model::new(limits(1, 1, 1));
        // One site, since a refusal is remembered for like calls only.
        let try_submit = || model.pool.try_submit(|| ());
        let (wait, release) = signal();
        let spawn = |task: Box<dyn FnOnce() + Send>| model.pool.spawn_blocking(task);
        block_on(spawn(Box::new(|| ()))).unwrap();
        // The site is now known to be short, so the worker skips `settle` between these two.
        let (quick, _stuck) = (spawn(Box::new(|| ())), spawn(Box::new(wait)));
        let was_refused = try_submit().is_err();
        if was_refused {
            block_on(quick).unwrap();
            try_submit().unwrap();
        }
        release();
        assert_eq!(model.finish(), 4);
        was_refused
    });
}

#[test]
fn an_abandonment_races_the_admission() {
    for policy in [WhenAbandoned::Run, WhenAbandoned::Abort] {
        check(3, move || {
            let model = Model::new(limits(1, 1, 0).when_abandoned(policy));
            let permit = model.pool.try_reserve().unwrap();
            let task = pending(model.pool.spawn_bounded(|| ()));
            let releaser = model.meanwhile(|_| drop(permit));
            drop(task);
            releaser.join().unwrap();
            assert_eq!(model.pool.stats().abandoned, 0);
            assert!(model.finish() == 1 || policy == WhenAbandoned::Abort);
        });
    }
}

#[test]
fn a_call_behind_abandoned_ones_runs_or_is_told() {
    check_reaching(2, || {
        let model = Model::new(limits(1, 1, 0).max_bytes(1));
        let permit = model.pool.try_reserve().unwrap();
        let spawn = || model.pool.task().bytes(1).spawn_bounded(|| ()).outcome();
        drop(pending(spawn()));
        let releaser = model.meanwhile(|_| drop(permit));
        let outcome = block_on(spawn());
        assert!(matches!(outcome, Ok(()) | Err(TaskError::Rejected)));
        releaser.join().unwrap();
        assert_eq!(model.finish(), 1 + u64::from(outcome.is_ok()));
        outcome.is_err()
    });
}

#[test]
fn an_offer_that_is_never_taken_passes_on() {
    check_reaching(3, || {
        let model = Model::new(limits(1, 1, 0));
        let permit = model.pool.try_reserve().unwrap();
        let [shed, mut patient] = [(); 2].map(|()| {
            let site = Site::of::<()>(Location::caller());
            let mut service = Claim::new(model.pool.clone(), site, Demand::default());
            assert!(service.poll(Kind::Readiness, Waker::noop()).is_pending());
            service
        });
        let releaser = model.meanwhile(|pool| {
            drop(permit);
            fire_after_a_while(&pool, Timer::Offers);
        });
        let has_taken_offer = model.pool.try_submit(|| ()).is_ok();
        let claim = block_on(poll_fn(|cx| patient.poll(Kind::Readiness, cx.waker()))).unwrap();
        let permit = crate::Permit::new(&model.pool, None, claim);
        assert!(model.pool.try_reserve().is_err());
        drop((permit, shed));
        releaser.join().unwrap();
        assert_eq!(model.finish(), u64::from(has_taken_offer));
        has_taken_offer
    });
}
