//! What the timers do, and when.

use super::{Seen, Stepper};
use crate::error::TaskError;
use crate::observe::Event;
use crate::sched::{Caller, Timer};
use crate::sys::time::{MILLI, Nanos, SECOND};
use crate::task::{Demand, Kind, Options};
use std::io::ErrorKind;
use std::time::Duration;

/// Runs `count` tasks of this length, one after another.
fn run_tasks(sim: &mut Stepper, count: usize, length: Nanos) {
    for _ in 0..count {
        sim.spawn(1);
        sim.pass(length);
        sim.drain();
    }
}

#[test]
fn the_reaper_retires_cold_workers_on_time_and_then_sets_no_timer() {
    let mut sim = Stepper::with_limits(2, 8, 0);
    sim.spawn(8);
    sim.pass(10 * MILLI);
    sim.drain();
    for _ in 0..99 {
        sim.pass(100 * MILLI);
        run_tasks(&mut sim, 1, 0);
    }
    assert_eq!(sim.stats().threads, 8);
    sim.pass(SECOND);
    assert_eq!((sim.stats().threads, sim.stats().peak_threads), (2, 8));
    assert_eq!(sim.pool.next_timer(&Timer::ALL), None);
    let sizes = sim.events.iter().filter_map(|event| match event {
        Event::Grown { threads } | Event::Shrunk { threads } => Some(*threads),
        _ => None,
    });
    assert!(sizes.eq((1..=8).chain((2..8).rev())));

    sim.reconfigure(|config| config.core_timeout = true);
    sim.pass(10 * SECOND);
    assert_eq!(sim.stats().threads, 0);
}

#[test]
fn refused_threads_are_retried_with_back_off() {
    let mut sim = Stepper::with_limits(1, 1, 5);
    sim.spawn(3);
    let mut pauses = Vec::new();
    for _ in 0..15 {
        sim.refuse_thread(0, ErrorKind::WouldBlock);
        let failed = sim.pool.now;
        while sim.threads.is_empty() {
            assert!(sim.step_towards(failed + SECOND, &[Timer::RetrySpawn]));
        }
        pauses.push(sim.pool.now - failed);
    }
    assert!(pauses.is_sorted() && pauses[0] > 0 && pauses[14] > 100 * pauses[0]);
    sim.drain();
    assert_eq!(sim.stats().completed, 3);
}

#[test]
fn a_refusal_that_cannot_heal_fails_the_queue_only_if_there_is_no_thread() {
    let mut sim = Stepper::with_limits(2, 2, 1);
    sim.spawn(4);
    sim.refuse_thread(1, ErrorKind::InvalidInput);
    assert_eq!(sim.stats().cancelled, 0);
    sim.refuse_thread(0, ErrorKind::InvalidInput);
    assert_eq!((sim.stats().cancelled, sim.stats().queued), (3, 1));
}

#[test]
fn prestart_brings_up_the_core_once() {
    let mut sim = Stepper::with_limits(3, 512, 1024);
    sim.reconfigure(|config| config.core_timeout = true);
    sim.change(|it, _| it.prestart());
    sim.step(0);
    sim.refuse_thread(1, ErrorKind::WouldBlock);
    sim.pass(SECOND);
    assert_eq!(sim.threads.len(), 3);
    sim.pass(10 * SECOND);
    assert_eq!(sim.threads.len(), 0);
}

#[test]
fn deadlines_pass_on_time_behind_a_stuck_worker_whatever_came_and_went() {
    let mut sim = Stepper::with_limits(1, 1, 10);
    sim.spawn(1);
    sim.pass(0);
    for round in 0..3_000 {
        for millis in [10 + round % 2, 5, 5] {
            let options = Options {
                start_within: Some(Duration::from_millis(millis)),
                ..Options::default()
            };
            let task = sim.entry(Kind::Bounded, options);
            sim.call(&task, Caller::default());
            if millis == 5 {
                sim.change(|it, _| it.abort(&task.header));
            }
        }
    }
    for (millis, expired) in [(9, 0), (1, 1_500), (1, 3_000)] {
        sim.pass(millis * MILLI);
        let is_expiry = |seen: &&Seen| matches!(seen, Seen::Discarded(_, TaskError::Expired));
        assert_eq!(sim.seen.iter().filter(is_expiry).count(), expired);
    }
}

#[test]
fn the_watchdog_finds_a_standstill_and_each_long_task_once() {
    let mut sim = Stepper::with_limits(1, 1, 1);
    let found = |sim: &Stepper| {
        let stalls = sim.reports.iter().filter(|it| it.standstill == Some(2));
        let long_tasks = sim.reports.iter().flat_map(|it| &it.long);
        (stalls.count(), long_tasks.count())
    };
    sim.spawn(1);
    sim.pass(20 * SECOND);
    sim.spawn(2);
    sim.pass(4_900 * MILLI);
    assert_eq!(found(&sim), (0, 0));
    sim.pass(300 * MILLI);
    assert_eq!(found(&sim), (1, 0));
    assert!(sim.change(|it, _| it.confirm_stall()));
    sim.pass(60 * SECOND);
    assert_eq!(found(&sim), (1, 1));

    sim.spawn(1);
    sim.step(0);
    sim.pass(6 * SECOND);
    assert_eq!(found(&sim), (2, 1), "a new stall, after the queue moved");
}

#[test]
fn the_watchdog_sends_help_when_the_worker_on_its_way_is_stuck() {
    let mut sim = Stepper::with_limits(2, 2, 5);
    sim.spawn(1);
    sim.pass(0);
    sim.step(0);
    assert!(sim.threads.remove(&0).is_some());
    sim.spawn(1);
    sim.pass(MILLI);
    assert_eq!(sim.running().count(), 0);
    sim.pass(SECOND);
    assert_eq!(sim.running().count(), 1);
}

#[test]
fn the_watchdog_looks_ever_more_rarely_at_a_task_that_sleeps() {
    let mut sim = Stepper::with_limits(1, 1, 0);
    sim.spawn(1);
    let looks = [(); 3].map(|()| {
        sim.pass(2 * SECOND);
        sim.reports.drain(..).count()
    });
    assert!(looks[0] < 20 && looks[1] < looks[0] && looks[2] <= looks[1]);
}

#[test]
fn saturation_is_reported_once_and_recovery_at_half() {
    let mut sim = Stepper::with_limits(1, 1, 3);
    let reported = |sim: &Stepper| {
        let is_report = |it: &&Event| matches!(it, Event::Saturated | Event::Recovered);
        sim.events.iter().filter(is_report).count()
    };
    sim.spawn(4);
    sim.pass(0);
    assert_eq!(reported(&sim), 0);
    sim.spawn(2);
    for expected in [1, 1, 1, 2, 2] {
        sim.step(0);
        assert_eq!(reported(&sim), expected);
    }
}

#[test]
fn demand_is_the_rate_of_the_busiest_second_and_the_longest_queue() {
    let mut sim = Stepper::with_limits(1, 1, 100);
    run_tasks(&mut sim, 30, 10 * MILLI);
    assert!((100.0..106.0).contains(&sim.pool.scheduler().call_rate_and_peak().0));
    run_tasks(&mut sim, 200, 10 * MILLI);
    run_tasks(&mut sim, 1_500, 2 * MILLI);
    run_tasks(&mut sim, 200, 10 * MILLI);
    sim.spawn(8);
    sim.drain();
    let (rate, longest_queue) = sim.pool.scheduler().call_rate_and_peak();
    assert!((495.0..510.0).contains(&rate), "{rate}");
    assert_eq!(longest_queue, 8);
}

#[test]
fn a_thread_that_has_yet_to_come_does_not_count_as_kept() {
    let mut sim = Stepper::with_limits(1, 3, 0);
    sim.spawn(2);
    sim.pass(MILLI);
    sim.spawn(1);
    assert!(sim.threads.remove(&2).is_some());
    sim.drain();
    sim.pass(60 * SECOND);
    assert_eq!(sim.threads.len(), 1);
}

#[test]
fn the_memory_of_a_long_queue_and_its_tenants_is_given_back() {
    let mut sim = Stepper::with_limits(1, 1, 0);
    for number in 0..5_000 {
        let mut options = Options::default();
        options.demand = Demand {
            tenant: Some(number),
            key: Some(number),
            ..options.demand
        };
        let task = sim.entry(Kind::Blocking, options);
        sim.call(&task, Caller::default());
    }
    sim.pass(SECOND);
    assert_eq!((sim.stats().tenants, sim.stats().keys), (5_000, 5_000));
    assert!(sim.pool.scheduler().queue_capacity() >= 10_000);
    sim.drain();
    sim.pass(SECOND);
    assert_eq!((sim.stats().tenants, sim.stats().keys), (0, 0));
    assert!(sim.pool.scheduler().queue_capacity() < 100);
}
