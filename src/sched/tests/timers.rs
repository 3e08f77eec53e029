//! What housekeeping does, and when.

use super::sim::{Seen, Sim};
use crate::clock::{MILLI, NEVER, SECOND};
use crate::config::Config;
use crate::error::TaskError;
use crate::observe::Event;
use crate::task::{Kind, Options};
use std::io::ErrorKind;
use std::time::Duration;

#[test]
fn the_reaper_retires_cold_workers_on_time_and_then_sets_no_alarm() {
    let mut sim = Sim::with_limits(2, 8, 0);
    sim.spawn(8);
    sim.pass(MILLI);
    sim.drain();
    for _ in 0..99 {
        sim.pass(100 * MILLI);
        sim.flow(1, 0, 0);
    }
    assert_eq!(sim.stats().threads, 8);
    sim.pass(SECOND);
    assert_eq!((sim.stats().threads, sim.stats().peak_threads), (2, 8));
    assert_eq!(sim.alarms, [NEVER; 5]);
    let sizes = sim.events.iter().filter_map(|event| match event {
        Event::Grown { threads } | Event::Shrunk { threads } => Some(*threads),
        _ => None,
    });
    assert_eq!(
        sizes.collect::<Vec<_>>(),
        [1, 2, 3, 4, 5, 6, 7, 8, 7, 6, 5, 4, 3, 2]
    );

    let config = Config {
        core_timeout: true,
        ..sim.scheduler.config().clone()
    };
    sim.change(|it, _| it.reconfigure(config));
    sim.pass(10 * SECOND);
    assert_eq!(sim.stats().threads, 0);
}

#[test]
fn refused_threads_are_retried_with_back_off() {
    let mut sim = Sim::with_limits(1, 1, 5);
    sim.spawn(3);
    for pause in [1, 2, 4, 8, 16, 32, 64, 128, 256, 500, 500] {
        assert!(sim.scheduler.stand_in(sim.now));
        sim.fail_launch(0, ErrorKind::WouldBlock);
        let failed = sim.now;
        while sim.workers.is_empty() {
            assert!(sim.step_until(failed + SECOND, &crate::sched::Chore::ALL));
        }
        assert_eq!(sim.now - failed, pause * MILLI);
    }
    sim.drain();
    assert_eq!(sim.stats().completed, 3);
    assert!(!sim.scheduler.stand_in(sim.now));
}

#[test]
fn a_refusal_that_cannot_heal_fails_the_queue_only_if_there_is_no_thread() {
    let mut sim = Sim::with_limits(2, 2, 1);
    sim.spawn(4);
    sim.fail_launch(1, ErrorKind::InvalidInput);
    assert_eq!(sim.stats().cancelled, 0);
    sim.fail_launch(0, ErrorKind::InvalidInput);
    let stats = sim.stats();
    assert_eq!((stats.cancelled, stats.queued), (3, 1));
}

#[test]
fn prestart_brings_up_the_core_once() {
    let mut sim = Sim::new(
        Config {
            core_threads: Some(3),
            core_timeout: true,
            ..Config::default()
        },
        2,
    );
    sim.change(|it, _| it.prestart());
    sim.step(0);
    sim.fail_launch(1, ErrorKind::WouldBlock);
    sim.pass(SECOND);
    assert_eq!(sim.workers.len(), 3);
    sim.pass(10 * SECOND);
    assert_eq!(sim.workers.len(), 0);
}

#[test]
fn deadlines_pass_on_time_behind_a_stuck_worker_whatever_came_and_went() {
    let mut sim = Sim::with_limits(1, 1, 10);
    sim.spawn(1);
    sim.pass(0);
    let within = |millis: u64| Options {
        start_within: Some(Duration::from_millis(millis)),
        ..Options::default()
    };
    for round in 0..3_000 {
        sim.offer(&sim.task(Kind::Bounded, within(10 + round % 2)), false);
        let aborted = sim.task(Kind::Bounded, within(5));
        for _ in 0..3 {
            sim.offer(&aborted, false);
            sim.change(|it, _| it.abort(&aborted.header));
        }
    }
    let records = sim.scheduler.deadlines.len();
    assert!(
        (3_500..6_100).contains(&records),
        "dropped in bulk: {records}"
    );
    for (millis, expired) in [(9, 0), (1, 1_500), (1, 3_000)] {
        sim.pass(millis * MILLI);
        let is_expiry = |seen: &&Seen| matches!(seen, Seen::Discarded(_, TaskError::Expired));
        assert_eq!(sim.seen.iter().filter(is_expiry).count(), expired);
    }
}

#[test]
fn the_watch_finds_a_standstill_and_each_long_task_once() {
    let mut sim = Sim::with_limits(1, 1, 1);
    let found = |sim: &Sim| {
        let stalls = sim
            .suspects
            .iter()
            .filter(|it| it.standstill == Some(2))
            .count();
        (
            stalls,
            sim.suspects.iter().map(|it| it.long.len()).sum::<usize>(),
        )
    };
    sim.spawn(1);
    sim.pass(20 * SECOND);
    sim.spawn(2);
    sim.pass(4_900 * MILLI);
    assert_eq!(found(&sim), (0, 0));
    sim.pass(300 * MILLI);
    assert_eq!(found(&sim), (1, 0));
    sim.change(|it, _| it.note_stall_reported());
    sim.pass(60 * SECOND);
    assert_eq!(found(&sim), (1, 1));

    sim.spawn(1);
    sim.finish(0, false);
    sim.pass(6 * SECOND);
    assert_eq!(found(&sim), (2, 1), "a new stall, after the line moved");
}

#[test]
fn the_watch_sends_help_when_the_worker_on_its_way_is_stuck() {
    let mut sim = Sim::with_limits(2, 2, 5);
    sim.flow(1, 0, 0);
    let stuck = sim.workers.remove(&0);
    sim.spawn(1);
    sim.pass(MILLI);
    assert!(stuck.is_some() && sim.running().is_empty());
    sim.pass(200 * MILLI);
    assert_eq!(sim.running(), [1]);
}

#[test]
fn saturation_is_reported_once_and_recovery_at_half() {
    let mut sim = Sim::with_limits(1, 1, 3);
    let reported = |sim: &Sim| {
        sim.events
            .iter()
            .filter(|it| matches!(it, Event::Saturated | Event::Recovered))
            .count()
    };
    sim.spawn(4);
    sim.pass(0);
    assert_eq!(reported(&sim), 0);
    sim.spawn(2);
    for expected in [1, 1, 1, 2, 2] {
        sim.finish(0, false);
        sim.stats();
        assert_eq!(reported(&sim), expected);
    }
}

#[test]
fn demand_is_the_rate_of_the_busiest_second_and_the_longest_line() {
    let mut sim = Sim::with_limits(1, 1, 100);
    sim.flow(30, 10 * MILLI, 0);
    assert!((100.0..106.0).contains(&sim.scheduler.demand().0));
    sim.flow(300, 10 * MILLI, 0);
    sim.flow(1_500, 2 * MILLI, 7);
    sim.flow(300, 10 * MILLI, 0);
    let (rate, longest_line) = sim.scheduler.demand();
    assert!((495.0..510.0).contains(&rate), "{rate}");
    assert_eq!(longest_line, 8);
}

#[test]
fn a_thread_that_has_yet_to_come_does_not_count_as_kept() {
    let mut sim = Sim::with_limits(1, 3, 0);
    sim.spawn(2);
    sim.pass(MILLI);
    sim.spawn(1);
    let slow_to_start = sim.workers.remove(&2);
    sim.finish(0, false);
    sim.drain();
    sim.pass(60 * SECOND);
    assert!(slow_to_start.is_some() && sim.workers.len() == 1);
    assert!(matches!(
        sim.events.last(),
        Some(Event::Shrunk { threads: 1 })
    ));
}

#[test]
fn the_memory_of_a_long_line_is_given_back_once_it_has_gone() {
    let mut sim = Sim::with_limits(1, 1, 0);
    for (length, is_kept) in [(1_000, true), (5_000, false)] {
        sim.spawn(length);
        sim.pass(SECOND);
        assert_eq!(sim.stats().waiting, length - 1);
        sim.drain();
        sim.pass(SECOND);
        assert_eq!(sim.scheduler.line.capacity() > 0, is_kept);
    }
}

#[test]
fn the_watch_looks_ten_times_a_second_while_anything_runs_or_waits() {
    let mut running = Sim::with_limits(1, 1, 0);
    running.spawn(1);
    let mut waiting = Sim::with_limits(1, 1, 0);
    waiting.change(|it, now| it.claim(Kind::Reservation, None, false, now));
    waiting.spawn(1);
    for mut sim in [running, waiting] {
        sim.pass(SECOND);
        assert_eq!(sim.suspects.len(), 10);
    }
}
