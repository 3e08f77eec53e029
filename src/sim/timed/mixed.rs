//! Light tasks beside heavy ones.

use super::load::Arrivals::{Callers, Every};
use super::load::Phase::{Compute, Sleep};
use super::load::{Phase, Source};
use super::{Os, World, ensure, on_machines};
use crate::sys::time::{MICRO, MILLI, Nanos};

const STAT: Phase = Compute(10 * MICRO);

/// Light calls come every 4 ms, while `callers` for each two CPUs keep heavy tasks coming.
fn check_scene(callers: usize, heavy_length: Nanos, light_phases: &[Phase], longest: Nanos) {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        // The largest crowd is more than the permits.
        let callers = (callers * cpus).div_ceil(2).min(callers + 1_000);
        let heavy = world.add(Source::new(0, Callers(callers), &[Compute(heavy_length)]));
        let light = world.add(Source::new(1, Every(4 * MILLI), light_phases));
        world.run_for((2 * heavy_length).max(50 * MILLI));
        world.run_for(20 * heavy_length);
        let (heavy, light) = (world.tally(heavy), world.tally(light));
        ensure!(light.p99(), <=, longest);
        ensure!(heavy.per_second(), >=, 0.95 * cpus as f64 * 1e9 / heavy_length as f64);
        ensure!(heavy.peak_running, <=, 2 * cpus);
        Ok(())
    });
}

#[test]
fn a_light_task_passes_a_few_very_long_ones() {
    check_scene(3, 300 * MILLI, &[STAT], MILLI);
}

#[test]
fn a_light_task_passes_a_backlog() {
    check_scene(40, 20 * MILLI, &[STAT], MILLI);
}

#[test]
fn a_light_task_that_sleeps_passes_a_backlog() {
    check_scene(40, 20 * MILLI, &[STAT, Sleep(3 * MILLI)], 4_300 * MICRO);
}

#[test]
fn a_light_task_passes_a_crowd() {
    check_scene(900, 2 * MILLI, &[STAT], MILLI);
}

#[test]
fn a_site_that_is_rarely_long_stays_light() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        world.add(Source::new(0, Callers(10 * cpus), &[Compute(50 * MILLI)]));
        let light = world.add(Source {
            rarely: Some((200, Compute(20 * MILLI))),
            ..Source::new(1, Every(MILLI), &[STAT])
        });
        world.run_for(200 * MILLI);
        ensure!(world.run_tasks(light, 1_000, 2_000 * MILLI).p99(), <=, 2 * MILLI);
        Ok(())
    });
}

#[test]
fn hundreds_of_sites_are_told_apart() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        let light = world.add(Source {
            sites: 0..200,
            ..Source::new(0, Every(200 * MICRO), &[STAT])
        });
        world.run_for(300 * MILLI);
        world.source(light).arrivals = Every(4 * MILLI);
        let heavy = world.add(Source {
            sites: 200..300,
            ..Source::new(0, Callers(4 * cpus + 10), &[Compute(20 * MILLI)])
        });
        world.run_tasks(heavy, 800, 20_000 * MILLI);
        world.run_for(200 * MILLI);
        ensure!(world.tally(heavy).peak_running, <=, 2 * cpus + 2);
        ensure!(world.tally(light).p99(), <=, MILLI);
        Ok(())
    });
}

#[test]
fn a_flood_of_light_tasks_does_not_starve_heavy_ones() {
    on_machines(&[Os::Linux, Os::Windows], |os, cpus| {
        let mut world = World::new(os, cpus);
        let heavy = world.add(Source::new(0, Callers(4 * cpus), &[Compute(5 * MILLI)]));
        world.add(Source::new(1, Callers(4 * cpus), &[Compute(300 * MICRO)]));
        world.run_for(20 * MILLI);
        world.run_for(30 * MILLI);
        ensure!(world.tally(heavy).mean_running(), >=, 0.9 * cpus as f64);
        Ok(())
    });
}
