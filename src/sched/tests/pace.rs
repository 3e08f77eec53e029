//! The fast paths: each is taken when it pays, and not otherwise.

use super::sim::{Sim, Worker};
use crate::clock::{MICRO, MILLI, Nanos, SECOND};
use crate::config::Config;
use crate::sched::Next;
use crate::sched::crew::Role;
use crate::task::{Kind, Options};
use std::sync::atomic::Ordering::Relaxed;

fn after_flow(cpus: usize, length: Nanos, backlog: usize) -> Sim {
    let mut sim = Sim::new(Config::default(), cpus);
    sim.probe = Some(false);
    (0..2_000).for_each(|_| sim.scheduler.pace.note_run(length));
    sim.scheduler.pace.note_sleep(0, 0);
    sim.flow(50, length, backlog);
    sim
}

fn spinners(sim: &Sim) -> usize {
    sim.workers
        .values()
        .filter(|worker| matches!(worker, Worker::Told(Next::Spin(_))))
        .count()
}

fn held(sim: &mut Sim) -> usize {
    sim.stats().completed as usize - sim.wakes.0.load(Relaxed)
}

/// Whether the inbox takes a task, and if so when its result is due.
fn append(sim: &Sim) -> Option<Nanos> {
    let appended = sim
        .inbox
        .append(sim.task(Kind::Bounded, Options::default()));
    appended
        .ok()
        .map(|(_, due)| Nanos::from(due.each) * Nanos::from(due.tasks))
}

#[test]
fn the_number_of_workers_follows_the_length_of_tiny_tasks() {
    for (length, workers) in [(100, 1), (1_000, 2), (2_000, 4), (10_000, 8)] {
        assert_eq!(
            after_flow(8, length, 100).running().len(),
            workers,
            "{length} ns"
        );
    }
}

#[test]
fn a_standby_joins_soon_when_the_one_worker_stops() {
    let mut sim = after_flow(2, 100, 100);
    sim.pass(90 * MICRO);
    assert_eq!(sim.running().len(), 1);
    sim.pass(110 * MICRO);
    assert_eq!(sim.running().len(), 2);
}

#[test]
fn a_standby_that_is_not_needed_naps_longer_but_at_most_a_millisecond() {
    let mut sim = after_flow(2, 500, 100);
    let mut longest = 0;
    for _ in 0..100 {
        sim.flow(100, 500, 0);
        longest = longest.max(sim.scheduler.standby_returns - sim.now);
    }
    assert!((900 * MICRO..=MILLI).contains(&longest), "{longest}");
    sim.pass(2 * MILLI);
    assert_eq!(
        sim.scheduler.pace.next_nap(),
        50 * MICRO,
        "once it was needed"
    );
}

#[test]
fn a_worker_spins_while_that_pays_and_never_on_one_cpu() {
    assert_eq!(spinners(&after_flow(1, 100, 0)), 0);
    let mut sim = after_flow(2, 100, 0);
    let spins: Vec<usize> = (0..6)
        .map(|_| {
            sim.pass(2 * MILLI);
            sim.flow(1, 100, 0);
            spinners(&sim)
        })
        .collect();
    assert_eq!(spins, [1, 1, 0, 0, 0, 0]);
    sim.pass(MICRO);
    sim.flow(1, 100, 0);
    assert_eq!(
        spinners(&sim),
        1,
        "after a sleep that a spin would have saved"
    );
}

#[test]
fn spins_that_find_work_late_stop_but_for_a_trial_now_and_then() {
    let mut sim = after_flow(2, 100, 0);
    let mut spins_after = |gap: Nanos| {
        sim.now += gap / 2;
        if spinners(&sim) == 0 {
            sim.pass(0);
        }
        sim.now += gap / 2;
        sim.flow(1, 100, 0);
        spinners(&sim)
    };
    let mut count = |gap: Nanos| (0..100).map(|_| spins_after(gap)).sum::<usize>();
    assert_eq!(count(10 * MICRO), 100);
    // Three spins for each trial, and a trial in each half millisecond.
    assert!((25..=35).contains(&count(50 * MICRO)));
    assert!(count(200 * MICRO) <= 3);
    assert!(count(10 * MICRO) >= 99);
}

#[test]
fn a_spinner_is_told_of_new_work_by_the_bell() {
    let mut sim = after_flow(2, 100, 0);
    assert!(!sim.inbox.bell.load(Relaxed));
    assert!(append(&sim).is_some());
    assert!(sim.inbox.bell.swap(false, Relaxed));
    sim.stats();
    assert!(
        sim.inbox.bell.load(Relaxed),
        "and when the scheduler has the task"
    );
    sim.pass(0);
    assert!(!sim.inbox.bell.load(Relaxed));
}

#[test]
fn the_forecast_counts_the_tasks_ahead_and_needs_a_second_cpu() {
    let mut sim = after_flow(2, 500, 10);
    let queued = sim.stats().queued as Nanos;
    for ahead in queued..queued + 2 {
        assert_eq!(append(&sim), Some((ahead + 1) * 500));
    }
    assert!(append(&after_flow(1, 100, 0)).unwrap() > SECOND);
}

#[test]
fn a_burst_of_blocking_tasks_wakes_workers_side_by_side() {
    let mut sim = Sim::new(Config::default(), 2);
    sim.spawn(64);
    sim.pass(0);
    sim.drain();
    sim.pass(MILLI);
    sim.spawn(64);
    let mut rounds = 0;
    while sim.running().len() < 64 {
        sim.ready().into_iter().for_each(|seat| sim.step(seat));
        rounds += 1;
        assert!(rounds <= 12, "one after another would take 64");
    }
}

#[test]
fn the_inbox_takes_tasks_only_for_a_while_and_only_so_many() {
    let mut sim = after_flow(2, 100, 10);
    sim.stats();
    assert_eq!((0..300).map_while(|_| append(&sim)).count(), 257);
    sim.stats();
    sim.now += 99 * MICRO;
    assert!(append(&sim).is_some());
    sim.now += MICRO;
    assert!(append(&sim).is_none());
}

#[test]
fn a_worker_with_a_backlog_leaves_the_inbox_alone() {
    let mut sim = after_flow(2, 100, 10);
    sim.stats();
    let submitted = sim.scheduler.counts.submitted;
    append(&sim).unwrap();
    sim.finish(sim.running()[0], false);
    assert_eq!(sim.scheduler.counts.submitted, submitted);
}

#[test]
fn wake_ups_are_relayed_in_batches_and_delivered_if_nobody_relays() {
    for (length, backlog, relayed_at, most) in [
        (100, 100, 64, 256),
        (100, 5, 9, 256),
        (20 * MICRO, 100, 30, 60),
        (100 * MICRO, 100, 6, 12),
    ] {
        let mut sim = after_flow(2, length, backlog);
        sim.flow(2_000, length, 0);
        while held(&mut sim) > 0 {
            sim.flow(1, length, 0);
        }
        sim.inbox.relay_wanted.store(false, Relaxed);
        let (mut first_relay, mut peak) = (None, 0);
        for _ in 0..2_000 {
            sim.flow(1, length, 0);
            peak = peak.max(held(&mut sim));
            first_relay =
                first_relay.or(sim.inbox.relay_wanted.load(Relaxed).then(|| held(&mut sim)));
        }
        assert!(
            first_relay.unwrap().abs_diff(relayed_at) <= 2,
            "{first_relay:?}, not {relayed_at}"
        );
        assert!(peak.abs_diff(most) <= 2, "{peak}, not {most}");
    }
}

#[test]
fn wake_ups_are_not_held_without_a_backlog_that_is_deep_for_their_length() {
    for (length, backlog) in [(MILLI, 16), (100, 2)] {
        let mut sim = after_flow(2, length, backlog);
        for _ in 0..20 {
            sim.flow(1, length, 0);
            assert_eq!(held(&mut sim), 0);
        }
    }
}

#[test]
fn a_held_wake_up_is_delivered_within_a_millisecond_when_the_next_task_blocks() {
    let mut sim = after_flow(2, 100, 100);
    assert!(held(&mut sim) > 0);
    sim.pass(MILLI);
    assert_eq!(held(&mut sim), 0);
}

#[test]
fn the_standby_stays_through_a_gap_in_a_brisk_flow_only() {
    for (length, gap, stays) in [(100, 0, true), (100, 200 * MICRO, false), (MILLI, 0, false)] {
        let mut sim = after_flow(1, length, 5);
        while sim.stats().queued > 0 {
            sim.finish(sim.running()[0], false);
        }
        sim.now += gap;
        sim.step(sim.scheduler.crew.standby.unwrap());
        assert_eq!(
            sim.scheduler.crew.standby.is_some(),
            stays,
            "{length}, {gap}"
        );
    }
}

#[test]
fn at_most_two_workers_spin() {
    let mut sim = after_flow(8, 10 * MICRO, 7);
    sim.pass(0);
    let running = sim.running();
    running.iter().for_each(|&seat| sim.finish(seat, false));
    assert_eq!((running.len(), spinners(&sim)), (7, 2));
}

#[test]
fn reservations_and_waiters_need_only_the_inbox() {
    let mut sim = Sim::with_limits(1, 1, 1);
    sim.spawn(1);
    sim.pass(0);
    assert!(sim.inbox.claim(Kind::Reservation) && !sim.inbox.claim(Kind::Reservation));
    let permitted = sim.task(Kind::Permitted, Options::default());
    assert!(sim.inbox.append(permitted).is_ok());
    sim.spawn(1);
    assert!(append(&sim).is_some());
    assert_eq!(sim.stats().waiting, 2);
}

#[test]
fn a_busy_worker_is_asked_to_empty_an_inbox_that_fills() {
    let mut sim = after_flow(2, 100, 10);
    let submitted = sim.stats().submitted;
    (0..129).for_each(|_| assert!(append(&sim).is_some()));
    sim.finish(sim.running()[0], false);
    assert_eq!(sim.scheduler.counts.submitted, submitted + 129);
    assert!(!sim.inbox.bell.load(Relaxed));
}

#[test]
fn no_wake_up_is_held_while_the_standby_is_on_a_long_nap() {
    let mut sim = after_flow(2, 100, 100);
    sim.scheduler.standby_returns = sim.now + 2 * MILLI;
    sim.finish(sim.running()[0], false);
    assert_eq!(held(&mut sim), 0);
}

#[test]
fn wake_ups_of_short_sleeps_are_not_held() {
    let mut sim = after_flow(2, 100 * MICRO, 100);
    sim.probe = Some(true);
    while sim.running().len() <= 2 {
        sim.pass(MICRO);
    }
    assert!(!sim.scheduler.batching_pays());
}

#[test]
fn a_long_computations_wake_up_is_held_for_a_small_part_of_its_wait() {
    let mut sim = after_flow(2, MILLI, 200);
    sim.flow(400, MILLI, 0);
    let batches = (0..40).map(|_| {
        sim.flow(1, MILLI, 0);
        held(&mut sim)
    });
    assert!((4..=8).contains(&batches.max().unwrap()));
    sim.pass(4 * MILLI);
    assert_eq!(held(&mut sim), 0);
}

#[test]
fn a_worker_that_is_on_its_way_stands_in_for_the_standby() {
    let mut sim = after_flow(2, 100, 100);
    let (before, standby) = (held(&mut sim), sim.scheduler.crew.standby.unwrap());
    sim.scheduler.crew.assign(standby, Role::Searching);
    sim.finish(sim.running()[0], false);
    assert_eq!(held(&mut sim), before + 1);
    sim.step(standby);
    assert_eq!(held(&mut sim), 0);
}

#[test]
fn the_standby_leaves_a_free_cpu_to_a_worker_that_is_awake_unless_the_line_stands_still() {
    for (gap, joins) in [(0, false), (100 * MICRO, true)] {
        let mut sim = after_flow(2, 10 * MICRO, 100);
        let (waylaid, standby) = (sim.running()[0], sim.scheduler.crew.standby.unwrap());
        sim.scheduler.crew.assign(waylaid, Role::Searching);
        sim.now += gap;
        sim.step(standby);
        assert_eq!(sim.running().contains(&standby), joins);
    }
}

#[test]
fn no_caller_stays_awake_in_a_crowd_unless_one_worker_serves_it() {
    for (length, backlog, is_soon) in [
        (100, 20, true),
        (2_000, 20, false),
        (2_000, 3, true),
        (10_000, 5, false),
    ] {
        let mut sim = after_flow(2, length, backlog);
        sim.stats();
        let due = append(&sim).unwrap();
        assert_eq!(due < MILLI, is_soon, "{length}, {backlog}");
    }
}

#[test]
fn a_spinning_worker_keeps_its_cpu_only_for_several_callers_of_tiny_tasks() {
    let keeps = |length: Nanos, backlog: usize| {
        let sim = after_flow(2, length, backlog);
        sim.scheduler.pace.unbroken_spin(sim.now) > 0
    };
    assert!(keeps(500, 2) && !keeps(700, 4) && !keeps(500, 0));
}

#[test]
fn housekeeping_delivers_what_a_stuck_worker_was_to_come_for() {
    let mut sim = after_flow(2, 100, 100);
    let standby = sim.scheduler.crew.standby.unwrap();
    sim.scheduler.crew.assign(standby, Role::Searching);
    sim.workers.remove(&standby);
    sim.change(|it, _| {
        it.reconfigure(Config {
            max_threads: 2,
            ..Config::default()
        })
    });
    sim.pass(10 * MILLI);
    assert!(held(&mut sim) > 0);
    sim.pass(120 * MILLI);
    assert_eq!(held(&mut sim), 0);
}

#[test]
fn a_worker_takes_no_task_while_it_has_an_outcome_to_drop() {
    let mut sim = after_flow(2, 100, 100);
    let seat = sim.running()[0];
    let Worker::Running(task, _) = &sim.workers[&seat] else {
        unreachable!()
    };
    assert!(!task.leave());
    sim.finish(seat, false);
    assert!(matches!(sim.workers[&seat], Worker::Told(Next::Search)));
}
