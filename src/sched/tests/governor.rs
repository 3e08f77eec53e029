//! The growth rules.

use super::sim::Sim;
use crate::clock::{MICRO, MILLI, SECOND};
use crate::config::{Config, Growth};

fn adaptive(cpus: usize, probe: Option<bool>) -> Sim {
    let mut sim = Sim::new(Config::default(), cpus);
    sim.probe = probe;
    sim
}

#[test]
fn computing_tasks_get_one_thread_for_each_cpu_and_one_standby() {
    for cpus in [1, 2, 16] {
        let mut sim = adaptive(cpus, Some(false));
        sim.flow(500, MILLI, 100);
        assert_eq!(
            (sim.running().len(), sim.stats().peak_threads),
            (cpus, cpus + 1)
        );
    }
}

#[test]
fn surveys_of_computing_tasks_become_rare_but_do_not_stop() {
    let mut sim = adaptive(2, Some(false));
    sim.flow(50, MILLI, 100);
    sim.surveys = 0;
    sim.flow(200, MILLI, 0);
    assert!(
        (20..=30).contains(&sim.surveys),
        "{} in 100 ms",
        sim.surveys
    );
}

#[test]
fn core_threads_run_at_once_even_if_they_compute() {
    let mut sim = Sim::new(
        Config {
            core_threads: Some(6),
            ..Config::default()
        },
        2,
    );
    sim.probe = Some(false);
    sim.spawn(20);
    sim.pass(MILLI);
    assert_eq!(sim.running().len(), 6);
}

#[test]
fn blocked_tasks_get_threads_with_no_delay_and_few_surveys() {
    let mut sim = adaptive(2, Some(true));
    sim.spawn(600);
    sim.pass(0);
    assert_eq!((sim.running().len(), sim.stats().threads), (512, 512));
    assert!((10..40).contains(&sim.surveys), "{}", sim.surveys);
}

#[test]
fn without_a_probe_a_task_counts_as_blocked_once_it_is_old() {
    let mut sim = adaptive(2, None);
    sim.spawn(20);
    sim.pass(90 * MICRO);
    assert_eq!(sim.running().len(), 2);
    sim.pass(3 * MILLI);
    assert_eq!(sim.running().len(), 20);
}

#[test]
fn the_pool_follows_a_change_from_blocking_to_computing_and_back() {
    let mut sim = adaptive(2, Some(true));
    sim.flow(500, MILLI, 100);
    assert!(sim.running().len() >= 100);
    sim.probe = Some(false);
    let changed = sim.now;
    while sim.running().len() > 2 {
        sim.flow(1, MILLI, 0);
        assert!(sim.now < changed + 15 * MILLI);
    }
    sim.probe = Some(true);
    sim.pass(5 * MILLI);
    assert_eq!(sim.running().len(), 100);
}

#[test]
fn workers_that_stay_blocked_do_not_count_against_the_cpus() {
    let mut sim = adaptive(2, Some(true));
    sim.spawn(30);
    sim.pass(20 * MILLI);
    (sim.probe, sim.exceptions) = (Some(false), sim.running());
    sim.spawn(200);
    for _ in 0..150 {
        sim.pass(500 * MICRO);
        let computing = sim
            .running()
            .into_iter()
            .find(|seat| !sim.exceptions.contains(seat));
        computing
            .into_iter()
            .for_each(|seat| sim.finish(seat, false));
    }
    sim.pass(MILLI);
    assert_eq!(sim.running().len(), 32);
}

#[test]
fn one_blocked_worker_of_two_lets_two_more_start() {
    let mut sim = adaptive(2, Some(false));
    sim.spawn(20);
    sim.pass(10 * MILLI);
    sim.exceptions = vec![sim.running()[0]];
    let surveys = sim.surveys;
    while sim.surveys == surveys {
        sim.pass(10 * MICRO);
    }
    assert_eq!(sim.running().len(), 4);
}

#[test]
fn a_line_that_stands_still_gets_two_threads_soon_and_more_only_after_long_tasks_had_their_time() {
    let mut sim = adaptive(2, Some(false));
    sim.spawn(20);
    let start = sim.now;
    let steps = [
        (24, 2),
        (30, 3),
        (95, 3),
        (115, 4),
        (2_490, 4),
        (2_510, 5),
        (2_740, 5),
        (2_770, 6),
    ];
    for (millis, running) in steps {
        sim.pass(start + millis * MILLI - sim.now);
        assert_eq!(sim.stats().running, running, "after {millis} ms");
    }
    sim.running()
        .into_iter()
        .for_each(|seat| sim.finish(seat, false));
    sim.pass(MILLI);
    assert_eq!(sim.running().len(), 2, "the surplus steps down");
}

#[test]
fn a_stream_of_long_computations_stays_near_the_cpus() {
    let mut sim = adaptive(2, Some(false));
    sim.flow(20, SECOND, 50);
    assert!(sim.stats().peak_threads <= 5);

    let mut sim = adaptive(2, Some(false));
    sim.flow(20, 60 * MILLI, 50);
    sim.flow(20, 60 * MILLI, 0);
    sim.pass(50 * MILLI);
    assert_eq!(sim.running().len(), 2, "its usual length is no standstill");
}

#[test]
fn a_threshold_grows_once_more_than_its_share_is_queued() {
    for (share, queued) in [(0.0, 0), (0.3, 3), (1.0, 10)] {
        let growth = Growth::Threshold(share);
        let config = Config {
            core_threads: Some(1),
            max_threads: 3,
            queue_capacity: 10,
            growth,
            ..Config::default()
        };
        let mut sim = Sim::new(config, 2);
        sim.probe = Some(false);
        sim.spawn(1 + queued);
        sim.pass(SECOND);
        assert_eq!(sim.stats().threads, 1);
        sim.spawn(1);
        sim.pass(0);
        assert_eq!((sim.running().len(), sim.stats().threads), (2, 2));
    }
}

#[test]
fn a_task_that_stops_blocking_counts_against_the_cpus_again() {
    for (backlog, millis) in [(50, 100), (1, 1_000)] {
        let mut sim = adaptive(2, Some(true));
        while sim.scheduler.crew.blocked < 6 {
            sim.spawn(1);
            sim.pass(10 * MILLI);
        }
        sim.probe = Some(false);
        while sim.stats().queued < backlog {
            sim.spawn(1);
            sim.pass(0);
        }
        sim.pass(millis * MILLI);
        assert_eq!(sim.scheduler.crew.blocked, 0, "behind {backlog}");
    }
}

#[test]
fn samples_rotate_until_every_blocked_worker_is_found() {
    let mut sim = Sim::with_limits(40, 512, 1_000);
    sim.probe = Some(false);
    sim.spawn(200);
    sim.pass(0);
    sim.exceptions = vec![3, 11, 12, 26, 31];
    sim.pass(24 * MILLI);
    assert_eq!(sim.scheduler.crew.blocked, 5);
}

#[test]
fn one_unlucky_sample_among_many_sleepers_only_eases_the_allowance() {
    let mut sim = adaptive(2, Some(true));
    sim.spawn(161);
    sim.pass(0);
    (0..30).for_each(|seat| sim.finish(seat, false));
    let allowance = |sim: &Sim| sim.running().len() + sim.scheduler.room(sim.now);
    let before = allowance(&sim);
    let mut survey = sim.scheduler.plan_survey(sim.now);
    let is_first = std::cell::Cell::new(true);
    survey.conduct(sim.now, |_| Some(is_first.replace(false)));
    sim.scheduler.apply_survey(&survey, sim.now);
    assert_eq!(allowance(&sim), before - before / 16);
}

#[test]
fn while_a_survey_is_out_the_allowance_holds_and_no_other_begins() {
    let mut sim = adaptive(2, Some(true));
    sim.spawn(100);
    sim.pass(0);
    let room = sim.scheduler.room(sim.now);
    sim.now += 7_900 * MICRO;
    sim.scheduler.plan_survey(sim.now);
    assert_eq!(sim.scheduler.governor.next_survey, sim.now + MILLI);
    assert!(room > 0 && sim.scheduler.room(sim.now + MILLI - 1) == room);
    assert_eq!(sim.scheduler.room(sim.now + MILLI), 0);
}

#[test]
fn surveys_of_mixed_work_come_once_a_millisecond() {
    let mut sim = adaptive(2, Some(false));
    sim.spawn(400);
    sim.pass(10 * MILLI);
    let pauses = (0..8).map(|_| {
        sim.exceptions.push(*sim.running().last().unwrap());
        let surveys = sim.surveys;
        while sim.surveys == surveys {
            sim.pass(MICRO);
        }
        sim.scheduler.governor.next_survey - sim.now
    });
    assert!(pauses.last().unwrap().abs_diff(MILLI) <= MICRO);
}

#[test]
fn a_survey_that_finds_all_awake_ends_the_allowance_only_for_short_tasks() {
    for (length, allowance) in [(MILLI, 24), (5 * MICRO, 2)] {
        let mut sim = adaptive(2, Some(true));
        sim.spawn(40);
        sim.pass(0);
        sim.running()
            .into_iter()
            .for_each(|seat| sim.finish(seat, false));
        (0..2_000).for_each(|_| sim.scheduler.pace.note_run(length));
        let survey = sim.scheduler.plan_survey(sim.now);
        sim.scheduler.apply_survey(&survey, sim.now);
        assert_eq!(sim.scheduler.room(sim.now), allowance);
    }
}
