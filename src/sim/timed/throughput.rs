//! Streams of short tasks, on more and more CPUs. `--nocapture` shows the rates.

use super::load::Arrivals::{Burst, Callers};
use super::load::Phase::{Compute, Sleep};
use super::load::{Source, Tally};
use super::world::COLD_LOCK;
use super::{CPU_COUNTS, Os, SourceId, World, ensure, on_machines};
use crate::sys::time::{MICRO, MILLI, Nanos, SECOND};

const TINY: Nanos = 100;
const CALLERS: usize = 512;

fn add_stream(world: &mut World, length: Nanos) -> SourceId {
    world.add(Source::new(0, Callers(CALLERS), &[Compute(length)]))
}

/// The stream's figures once it has had time to settle.
fn settled(world: &mut World, stream: SourceId) -> &Tally {
    world.run_tasks(stream, 4_000, 200 * MILLI);
    world.run_tasks(stream, 3_000, 200 * MILLI)
}

fn rate_alone(os: Os, cpus: usize, length: Nanos) -> f64 {
    let mut world = World::new(os, cpus);
    let stream = add_stream(&mut world, length);
    settled(&mut world, stream).per_second()
}

fn assert_scales(length: Nanos) {
    let rates = Os::ALL.map(|os| CPU_COUNTS.map(|cpus| rate_alone(os, cpus, length)));
    println!(
        "{length} ns, on {:?} with {CPU_COUNTS:?} CPUs: {rates:.0?} a second",
        Os::ALL
    );
    for (rates, os) in rates.into_iter().zip(Os::ALL) {
        let mut best: f64 = 0.0;
        for (rate, cpus) in rates.into_iter().zip(CPU_COUNTS) {
            // Either the CPUs are the limit, or the lock is, with a few contenders.
            let each = (length + 2 * COLD_LOCK) / cpus as Nanos;
            let possible = 1e9 / each.max(2 * COLD_LOCK) as f64;
            assert!(rate >= 0.9 * best.max(possible), "{os:?} on {cpus} CPUs");
            best = best.max(rate);
        }
    }
}

#[test]
fn the_rate_of_tiny_tasks_does_not_fall_as_cpus_are_added() {
    assert_scales(TINY);
}

#[test]
fn the_rate_of_short_tasks_grows_until_the_lock_is_the_limit() {
    assert_scales(20 * MICRO);
}

#[test]
fn the_rate_of_long_tasks_grows_with_the_cpus() {
    assert_scales(MILLI);
}

#[test]
fn sleepers_beside_a_stream_change_nothing() {
    on_machines(&[Os::Linux, Os::Windows], |os, cpus| {
        let mut world = World::new(os, cpus);
        let sleepers = world.add(Source::new(1, Burst(40), &[Sleep(100 * SECOND)]));
        world.run_for(SECOND);
        ensure!(world.tally(sleepers).peak_running, ==, 40);
        let stream = add_stream(&mut world, 20 * MICRO);
        let rate = settled(&mut world, stream).per_second();
        ensure!(rate, >=, 0.95 * rate_alone(os, cpus, 20 * MICRO));
        Ok(())
    });
}

#[test]
fn workers_step_down_when_they_only_contend_and_come_back_for_longer_tasks() {
    on_machines(&[Os::Linux], |os, cpus| {
        let mut world = World::new(os, cpus);
        let stream = add_stream(&mut world, 200 * MICRO);
        let before = world.run_tasks(stream, 3_000, 50 * MILLI).per_second();

        world.source(stream).phases = vec![Compute(TINY)];
        let (best, mut elapsed) = (rate_alone(os, cpus, TINY), 0);
        while world.run_tasks(stream, 2_000, SECOND).per_second() < 0.9 * best {
            elapsed += world.tally(stream).period;
            ensure!(elapsed, <, 100 * MILLI);
        }

        world.source(stream).phases = vec![Compute(200 * MICRO)];
        world.run_for(20 * MILLI);
        let after = world.run_tasks(stream, 3_000, 50 * MILLI);
        ensure!(after.per_second(), >=, 0.9 * before);
        Ok(())
    });
}
