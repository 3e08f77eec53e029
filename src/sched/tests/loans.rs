//! Nested waits. The task at seat 0 is the one that waits.

use super::sim::{Seen, Sim};
use crate::clock::MILLI;
use crate::config::{Config, Growth};
use crate::task::{Flag, Kind, Options, TaskId, TaskRef};
use std::time::Duration;

fn with_tasks(max_threads: usize, queue_capacity: usize, tasks: usize) -> Sim {
    let mut sim = Sim::with_limits(max_threads, max_threads, queue_capacity);
    sim.spawn(tasks);
    sim.pass(0);
    sim
}

fn wait_for(sim: &mut Sim, kind: Kind, options: Options) -> TaskRef {
    let entry = sim.task(kind, options);
    match kind.has_closure() {
        true => sim.offer(&entry, true),
        false => sim.change(|it, now| it.claim(kind, Some(entry.clone()), true, now)),
    };
    sim.change(|it, _| it.begin_nested_wait(0, &entry.header));
    entry
}

fn last_started(sim: &mut Sim) -> Option<TaskId> {
    sim.pass(MILLI);
    sim.seen.iter().rev().find_map(|seen| match seen {
        Seen::Started(id) => Some(*id),
        _ => None,
    })
}

#[test]
fn a_lender_and_its_borrower_take_one_place() {
    let mut sim = with_tasks(2, 5, 5);
    let child = wait_for(&mut sim, Kind::Bounded, Options::default());
    assert_eq!(last_started(&mut sim), Some(child.header.id));
    sim.finish(1, false);
    sim.pass(MILLI);
    assert_eq!((sim.stats().running, sim.stats().queued), (3, 2));
}

#[test]
fn a_borrowers_thread_does_not_count_towards_the_core() {
    let growth = Growth::Threshold(1.0);
    let mut config = Config {
        core_threads: Some(1),
        growth,
        ..Config::default()
    };
    let mut sim = Sim::new(config.clone(), 2);
    sim.spawn(2);
    sim.pass(0);
    wait_for(&mut sim, Kind::Bounded, Options::default());
    sim.pass(MILLI);
    config.core_threads = Some(2);
    sim.change(|it, _| it.reconfigure(config));
    sim.pass(MILLI);
    assert_eq!(sim.stats().running, 3);
}

#[test]
fn with_a_thread_to_spare_the_child_keeps_its_turn() {
    for threads_exist in [false, true] {
        let mut sim = with_tasks(4, 5, 1);
        if threads_exist {
            sim.change(|it, _| it.prestart());
            sim.pass(0);
        }
        sim.spawn(2);
        let child = wait_for(&mut sim, Kind::Bounded, Options::default());
        assert_eq!(last_started(&mut sim), Some(child.header.id));
    }
}

#[test]
fn a_borrower_that_is_late_does_not_start() {
    let mut sim = with_tasks(1, 1, 2);
    let start_within = Some(Duration::from_millis(1));
    wait_for(
        &mut sim,
        Kind::Bounded,
        Options {
            start_within,
            ..Options::default()
        },
    );
    sim.now += MILLI;
    sim.step(1);
    assert_eq!((sim.stats().running, sim.stats().cancelled), (1, 1));
}

#[test]
fn a_wait_that_is_given_up_passes_the_loan_on() {
    let mut sim = with_tasks(1, 5, 1);
    let [first, second] = [(); 2].map(|()| wait_for(&mut sim, Kind::Bounded, Options::default()));
    sim.change(|it, _| it.end_nested_wait(0, &first.header));
    assert_eq!(last_started(&mut sim), Some(second.header.id));
}

#[test]
fn one_permit_is_lent_at_a_time_and_its_task_borrows_the_place() {
    let mut sim = with_tasks(1, 0, 1);
    let first = wait_for(&mut sim, Kind::Reservation, Options::default());
    let second = wait_for(&mut sim, Kind::Reservation, Options::default());
    assert!(first.header.has(Flag::ADMITTED) && !second.header.has(Flag::ADMITTED));

    let meanwhile = wait_for(&mut sim, Kind::Bounded, Options::default());
    assert_eq!(last_started(&mut sim), Some(meanwhile.header.id));
    sim.finish(1, false);
    sim.change(|it, _| it.release_permit(Some(first.header.id)));
    assert!(second.header.has(Flag::ADMITTED));

    let task = sim.task(Kind::Permitted, Options::default());
    sim.change(|it, now| {
        it.offer(task.clone(), true, now);
        it.pass_loan(second.header.id, &task.header);
    });
    assert_eq!(last_started(&mut sim), Some(task.header.id));
}
