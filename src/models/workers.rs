//! Calls against workers that start, spin, park and leave.

use super::check;
use super::model::{Model, fire_after_a_while, limits, signal};
use crate::Growth;
use crate::sched::Timer;
use loom::future::block_on;
use loom::thread;

#[test]
fn two_tasks_meet_from_a_cold_pool() {
    for (cpus, growth) in [
        (1, Growth::Adaptive),
        (2, Growth::Adaptive),
        (1, Growth::Threshold(0.0)),
    ] {
        check(2, move || {
            let model = Model::new(limits(cpus, 2, 0).growth(growth));
            model.meet();
            assert_eq!(model.finish(), 2);
        });
    }
}

#[test]
fn two_tasks_meet_while_a_worker_spins_gives_up_or_sleeps() {
    check(2, || {
        let model = Model::new(limits(2, 2, 0)).spinning();
        block_on(model.pool.spawn_bounded(|| ())).unwrap();
        model.meet();
        assert_eq!(model.finish(), 3);
    });
}

#[test]
fn a_submit_races_a_spinner_that_gives_up() {
    check(4, || {
        let model = Model::new(limits(2, 1, 0)).spinning();
        (0..2).for_each(|_| block_on(model.pool.spawn_bounded(|| ())).unwrap());
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_submit_races_the_reaper() {
    check(2, || {
        let model = Model::new(limits(1, 1, 0).core_threads(0));
        block_on(model.pool.spawn_bounded(|| ())).unwrap();
        let reaper = model.meanwhile(|pool| fire_after_a_while(&pool, Timer::Reap));
        block_on(model.pool.spawn_bounded(|| ())).unwrap();
        reaper.join().unwrap();
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_submit_races_a_refused_thread() {
    check(2, || {
        let model = Model::refusing(limits(2, 2, 0), |attempt| attempt == 0);
        let (first, second) = signal();
        let other = model.meanwhile(|pool| pool.spawn_bounded(first));
        let tasks = (model.pool.spawn_bounded(second), other.join().unwrap());
        fire_after_a_while(&model.pool, Timer::RetrySpawn);
        block_on(tasks.0).unwrap();
        block_on(tasks.1).unwrap();
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_submit_races_a_resize_up() {
    check(2, || {
        let model = Model::new(limits(2, 1, 0));
        let operator = model.meanwhile(|pool| pool.reconfigure(|config| config.max_threads = 2));
        model.meet();
        operator.join().unwrap().unwrap();
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_submit_races_a_resize_down() {
    check(2, || {
        let model = Model::new(limits(2, 2, 0).prestart(true));
        let operator = model.meanwhile(|pool| pool.reconfigure(|config| config.max_threads = 1));
        block_on(model.pool.spawn_bounded(|| ())).unwrap();
        operator.join().unwrap().unwrap();
        assert_eq!(model.finish(), 1);
    });
}

#[test]
fn a_held_wake_up_does_not_stay_behind_a_task_that_blocks() {
    check(2, || {
        let model = Model::new(limits(2, 2, 2));
        // Wake-ups are held only among the tasks of a site that is known to be short.
        let spawn = |task: Box<dyn FnOnce() + Send>| model.pool.spawn_blocking(task);
        block_on(spawn(Box::new(|| ()))).unwrap();
        let signals = [signal(), signal(), signal()];
        // So that the others are queued, and the caller waits, before the first one ends.
        let quick = spawn(Box::new(thread::yield_now));
        let releases = signals.map(|(wait, release)| {
            spawn(Box::new(wait));
            release
        });
        block_on(quick).unwrap();
        releases.into_iter().for_each(|release| release());
        assert_eq!(model.finish(), 5);
    });
}

/// A short site's backlog stays out of the queue, where an abort and a shutdown must still find it.
#[test]
fn arrivals_are_aborted_or_run_once_before_a_shutdown() {
    for queue_capacity in [0, 2] {
        check(1, move || {
            let model = Model::new(limits(2, 2, queue_capacity));
            let spawn = || model.pool.spawn_blocking(thread::yield_now);
            block_on(spawn()).unwrap();
            let [first, second, third, last] = [(); 4].map(|()| spawn());
            block_on(first).unwrap();
            third.abort();
            model.pool.shutdown();
            [second, last]
                .into_iter()
                .for_each(|it| block_on(it).unwrap());
            let has_run = block_on(third.outcome()).is_ok();
            assert_eq!(model.finish(), 4 + u64::from(has_run));
        });
    }
}

#[test]
fn a_worker_that_goes_straight_on_leaves_no_task_unattended() {
    check(2, || {
        let model = Model::new(limits(2, 2, 1).max_bytes(2));
        // Only the tasks of a site that is known to be short may skip `settle`.
        let spawn = |bytes: usize, task: Box<dyn FnOnce() + Send>| {
            model.pool.task().bytes(bytes).spawn_blocking(task)
        };
        block_on(spawn(0, Box::new(|| ()))).unwrap();
        // The end of the first admits the next two. With no waiter left it would force a `settle`.
        let (wait, release) = signal();
        let _first = spawn(2, Box::new(|| ()));
        let (second, _third) = (spawn(1, Box::new(wait)), spawn(1, Box::new(release)));
        let _last = spawn(2, Box::new(|| ()));
        block_on(second).unwrap();
        assert_eq!(model.finish(), 5);
    });
}
