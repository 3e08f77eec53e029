//! Nested waits. The task of worker 0 is the one that waits.

use super::{Seen, Stepper};
use crate::config::Growth;
use crate::sched::{Awaited, Caller};
use crate::sys::time::MILLI;
use crate::task::{Demand, Flag, Kind, Options, TaskId, TaskRef};
use std::time::Duration;

const WORKER: Caller = Caller {
    is_worker: true,
    claim: None,
};

fn with_tasks(max_threads: usize, queue_capacity: usize, tasks: usize) -> Stepper {
    let mut sim = Stepper::with_limits(max_threads, max_threads, queue_capacity);
    sim.spawn(tasks);
    sim.pass(0);
    sim
}

fn wait_with(sim: &mut Stepper, kind: Kind, options: Options) -> TaskRef {
    let entry = sim.entry(kind, options);
    let awaited = match kind.is_task() {
        true => Awaited::Outcome,
        false => Awaited::Admission,
    };
    sim.call(&entry, WORKER);
    sim.change(|it, _| it.begin_nested_wait(0, &entry.header, awaited));
    entry
}

fn wait_for(sim: &mut Stepper, kind: Kind) -> TaskRef {
    wait_with(sim, kind, Options::default())
}

fn last_started(sim: &mut Stepper) -> Option<TaskId> {
    sim.pass(MILLI);
    sim.seen.iter().rev().find_map(|seen| match seen {
        Seen::Started(id) => Some(*id),
        _ => None,
    })
}

#[test]
fn a_lender_and_its_borrower_take_one_slot() {
    let mut sim = with_tasks(2, 5, 5);
    let child = wait_for(&mut sim, Kind::Bounded);
    assert_eq!(last_started(&mut sim), Some(child.header.id));
    sim.step(1);
    sim.pass(MILLI);
    assert_eq!((sim.stats().running, sim.stats().queued), (3, 2));
}

#[test]
fn a_borrowers_thread_does_not_count_towards_the_core() {
    let mut sim = Stepper::with_limits(1, 512, 1024);
    sim.reconfigure(|config| config.growth = Growth::Threshold(1.0));
    sim.spawn(2);
    sim.pass(0);
    wait_for(&mut sim, Kind::Bounded);
    sim.pass(MILLI);
    sim.reconfigure(|config| config.core_threads = Some(2));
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
        let child = wait_for(&mut sim, Kind::Bounded);
        assert_eq!(last_started(&mut sim), Some(child.header.id));
    }
}

#[test]
fn a_borrower_that_is_late_does_not_start() {
    let mut sim = with_tasks(1, 1, 2);
    let options = Options {
        start_within: Some(Duration::from_millis(1)),
        ..Options::default()
    };
    wait_with(&mut sim, Kind::Bounded, options);
    sim.advance(MILLI);
    sim.step(1);
    assert_eq!((sim.stats().running, sim.stats().expired), (1, 1));
}

#[test]
fn a_wait_that_is_given_up_passes_the_loan_on() {
    let mut sim = with_tasks(1, 5, 1);
    let [first, second] = [(); 2].map(|()| wait_for(&mut sim, Kind::Bounded));
    sim.change(|it, _| it.end_nested_wait(0, &first.header));
    assert_eq!(last_started(&mut sim), Some(second.header.id));
}

#[test]
fn one_permit_is_lent_at_a_time_and_its_task_borrows_the_slot() {
    let mut sim = with_tasks(1, 0, 1);
    let [first, second] = [(); 2].map(|()| wait_for(&mut sim, Kind::Reserve));
    assert!(first.header.has(Flag::ADMITTED) && !second.header.has(Flag::ADMITTED));

    let meanwhile = wait_for(&mut sim, Kind::Bounded);
    assert_eq!(last_started(&mut sim), Some(meanwhile.header.id));
    sim.step(1);
    sim.change(|it, _| it.release_permit(Demand::default(), Some(first.header.id)));
    assert!(second.header.has(Flag::ADMITTED));

    let task = sim.entry(Kind::Permitted, Options::default());
    let claim = Some(second.header.id);
    sim.call(&task, Caller { claim, ..WORKER });
    wait_for(&mut sim, Kind::Reserve);
    assert_eq!(last_started(&mut sim), Some(task.header.id));
}
