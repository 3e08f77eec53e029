//! Calls that come through the inject queue, and the workers that are found for them.

use super::Stepper;
use crate::config::{Config, Growth};
use crate::runtime::RuntimeTracker;
use crate::sched::{Admission, Caller};
use crate::sim::harness::Os;
use crate::sys::time::{MICRO, MILLI};
use crate::task::{Demand, Header, Kind, Options, Site};
use std::panic::Location;
use std::sync::LazyLock;

fn keyed() -> Options {
    Options {
        demand: Demand {
            key: Some(1),
            ..Demand::default()
        },
        ..Options::default()
    }
}

fn call(sim: &mut Stepper, kind: Kind, options: Options) -> Admission {
    let entry = sim.entry(kind, options);
    sim.call(&entry, Caller::default())
}

#[test]
fn a_waiter_behind_its_key_gets_no_plain_call_refused() {
    let mut sim = Stepper::with_limits(1, 1, 99);
    for _ in 0..51 {
        call(&mut sim, Kind::Bounded, keyed());
    }
    sim.pass(0);
    let stats = sim.stats();
    assert_eq!((stats.running, stats.queued, stats.waiting), (1, 49, 1));
    call(&mut sim, Kind::Bounded, Options::default());
    // 49 of the 100 permits are free.
    assert_eq!(
        call(&mut sim, Kind::TrySubmit, Options::default()),
        Admission::Admitted
    );
    call(&mut sim, Kind::Bounded, Options::default());
    let stats = sim.stats();
    assert_eq!((stats.queued, stats.waiting), (52, 1));
}

#[test]
fn every_waiter_that_only_a_permit_keeps_out_releases_its_clock() {
    static RUNTIME: LazyLock<RuntimeTracker> = LazyLock::new(Default::default);
    let mut sim = Stepper::with_limits(1, 1, 0);
    // Quick calls make the site short, and turn spinning on.
    for _ in 0..2 {
        sim.spawn(1);
        sim.drain();
        sim.advance(MICRO);
    }
    sim.spawn(1);
    sim.pass(0);
    assert_eq!(
        call(&mut sim, Kind::Reserve, Options::default()),
        Admission::Waiting
    );
    for options in [keyed(), Options::default()] {
        let mut header = sim.pool.header(Kind::Bounded, 0, options);
        header.tracker = Some(&RUNTIME);
        let entry = sim.pool.entry(header);
        assert_eq!(sim.call(&entry, Caller::default()), Admission::Waiting);
    }
    sim.drain();
    sim.pass(2_000 * MILLI);
    let stats = sim.stats();
    assert_eq!((stats.running, stats.reserved, stats.waiting), (0, 1, 2));
    assert_eq!(sim.released_clocks, 2);
}

#[test]
fn a_searcher_stuck_in_user_code_does_not_keep_idle_workers_from_a_backlog() {
    let config = Config {
        max_threads: 32,
        growth: Growth::Threshold(0.0),
        ..Config::default()
    };
    let mut sim = Stepper::new(config, Os::Linux.machine(2));
    sim.spawn(32);
    sim.pass(MILLI);
    sim.drain();
    sim.pass(10 * MILLI);
    sim.spawn(1);
    sim.pass(MILLI);
    let (stuck, _) = sim.running().next().unwrap();
    sim.step(stuck);
    // It is searching, and the waker that it calls blocks.
    sim.threads.remove(&stuck);
    sim.spawn(20);
    sim.pass(150 * MILLI);
    assert!(sim.running().count() >= 18);
}

#[test]
fn boxed_computations_leave_a_light_task_a_thread() {
    let mut sim = Stepper::with_limits(2, 4, 100);
    let light = Site::of::<u8>(Location::caller());
    let boxed = Site::of::<Box<dyn FnOnce() + Send>>(Location::caller());
    let spawn = |sim: &mut Stepper, site: &'static Site| {
        let entry = sim
            .pool
            .entry(Header::bare(Kind::Blocking, site, sim.pool.now));
        sim.call(&entry, Caller::default());
        entry.header.id
    };
    sim.tasks_compute = true;
    spawn(&mut sim, light);
    sim.drain();
    spawn(&mut sim, boxed);
    sim.pass(20 * MILLI);
    sim.drain();
    (0..4).for_each(|_| _ = spawn(&mut sim, boxed));
    sim.pass(5 * MILLI);
    let id = spawn(&mut sim, light);
    sim.pass(50 * MILLI);
    let running: Vec<_> = sim.running().map(|it| it.1).collect();
    assert!(running.contains(&id), "{id} waits behind {running:?}");
}
