//! How many tasks run at once: as many as wait, but few more than the CPUs can serve.

use super::load::Arrivals::{Burst, Callers, Every};
use super::load::Phase::{Compute, Delegate, Sleep, SpinFor};
use super::load::{Phase, Source};
use super::{Os, World, ensure, on_machines};
use crate::sys::time::{MICRO, MILLI, Nanos, SECOND};

/// The most tasks of a known site that run at once, with more callers than may run.
fn peak_once_known(os: Os, cpus: usize, phases: &[Phase], span: Nanos) -> usize {
    let mut world = World::new(os, cpus);
    let source = world.add(Source::new(0, Callers(600), phases));
    world.run_for(span);
    world.run_for(span / 2);
    world.tally(source).peak_running
}

#[test]
fn an_empty_task_does_not_wait_for_endless_computations() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        world.add(Source::new(0, Burst(2 * cpus), &[Compute(100 * SECOND)]));
        world.run_for(SECOND);
        let empty = world.add(Source::new(1, Every(40 * MILLI), &[Compute(100)]));
        ensure!(world.run_tasks(empty, 10, SECOND).p99(), <, MILLI);
        Ok(())
    });
}

#[test]
fn threads_do_not_creep_up_under_long_computations() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        let source = world.add(Source::new(0, Burst(600), &[Compute(4 * SECOND)]));
        world.run_for(16 * SECOND);
        ensure!(world.tally(source).peak_running, <=, 2 * cpus + 2);
        ensure!(world.tally(source).done(), >=, 2 * cpus);
        Ok(())
    });
}

#[test]
fn computations_get_about_one_thread_for_each_cpu_whatever_the_clocks() {
    on_machines(&Os::ALL, |os, cpus| {
        for length in [2 * MILLI, 20 * MILLI] {
            let peak = peak_once_known(os, cpus, &[Compute(length)], 60 * MILLI + 5 * length);
            ensure!(peak, <=, cpus + cpus / 4 + 1);
        }
        Ok(())
    });
}

#[test]
fn work_that_is_done_elsewhere_gets_few_threads_once_its_site_is_known() {
    on_machines(&Os::ALL, |os, cpus| {
        let peak = peak_once_known(os, cpus, &[Delegate(4 * MILLI)], 5 * SECOND);
        ensure!(peak, <=, 4 * cpus);
        Ok(())
    });
}

#[test]
fn a_wait_before_a_computation_draws_few_threads_once_its_site_is_known() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        let (callers, phases) = (60 + 3 * cpus, [Sleep(MILLI), Compute(20 * MILLI)]);
        let source = world.add(Source::new(0, Callers(callers), &phases));
        world.run_tasks(source, 6 * callers, 100 * SECOND);
        ensure!(world.run_tasks(source, callers, 100 * SECOND).peak_running, <=, 2 * cpus + 2);
        Ok(())
    });
}

#[test]
fn a_change_of_the_cpus_is_followed() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, 4);
        let source = world.add(Source::new(0, Callers(300), &[Compute(20 * MILLI)]));
        for (cpus, within) in [(4, 200), (cpus, 200), (4, 900)] {
            world.set_cpus(cpus);
            world.run_for(within * MILLI);
            world.run_for(100 * MILLI);
            ensure!(world.tally(source).mean_running(), >=, 0.95 * cpus as f64);
            ensure!(world.tally(source).peak_running, <=, 2 * cpus);
        }
        Ok(())
    });
}

#[test]
fn sleepers_all_get_threads_from_a_cold_pool() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        let source = world.add(Source::new(0, Burst(256), &[Sleep(50 * MILLI)]));
        // Without other threads' clocks, it takes periods of the process's clock to see them sleep.
        let limit = if os == Os::Linux { 70 } else { 300 } * MILLI;
        ensure!(world.run_tasks(source, 256, 20 * SECOND).period, <=, limit);
        Ok(())
    });
}

#[test]
fn a_site_that_changes_its_nature_is_followed_both_ways() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        let callers = 3 * cpus + 20;
        let source = world.add(Source::new(0, Callers(callers), &[Compute(20 * MILLI)]));
        world.run_for(200 * MILLI);

        world.source(source).phases = vec![Sleep(50 * MILLI)];
        world.run_for(600 * MILLI);
        world.run_for(100 * MILLI);
        ensure!(world.tally(source).mean_running(), >=, 0.9 * callers as f64);

        world.source(source).phases = vec![Compute(20 * MILLI)];
        world.run_for(500 * MILLI + 2 * SECOND / cpus as Nanos);
        world.run_for(100 * MILLI);
        ensure!(world.tally(source).peak_running, <=, 2 * cpus + 2);
        Ok(())
    });
}

#[test]
fn a_short_site_that_turns_long_does_not_swamp_the_cpus() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        let source = world.add(Source::new(0, Callers(600), &[Compute(20 * MICRO)]));
        world.run_tasks(source, 2_000, SECOND);
        world.source(source).phases = vec![Compute(100 * MILLI)];
        world.run_for(SECOND);
        ensure!(world.tally(source).peak_running, <=, 3 * cpus + 2);
        Ok(())
    });
}

#[test]
fn tasks_that_spin_for_each_other_all_finish() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        let count = 2 * cpus + 6;
        let source = world.add(Source::new(0, Burst(count), &[SpinFor(count)]));
        ensure!(world.run_tasks(source, count, 120 * SECOND).done(), ==, count);
        Ok(())
    });
}

#[test]
fn tasks_that_spin_for_each_other_finish_beside_light_ones() {
    let mut world = World::new(Os::Linux, 2);
    world.add(Source::new(1, Every(2 * MILLI), &[Compute(10 * MICRO)]));
    let source = world.add(Source::new(0, Burst(6), &[SpinFor(6)]));
    assert_eq!(world.run_tasks(source, 6, 30 * SECOND).done(), 6);
}

#[test]
fn sleepers_are_not_capped_for_what_others_compute() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = World::new(os, cpus);
        world.add(Source::new(1, Burst(1), &[Delegate(100 * SECOND)]));
        let source = world.add(Source::new(0, Callers(100), &[Sleep(50 * MILLI)]));
        world.run_for(1_500 * MILLI);
        world.run_for(200 * MILLI);
        ensure!(world.tally(source).mean_running(), >=, 95.0);
        Ok(())
    });
}

#[test]
fn a_crowd_that_wakes_to_compute_is_not_taken_for_blocked_for_good() {
    let mut world = World::new(Os::Linux, 1);
    let phases = [Sleep(MILLI), Compute(20 * MILLI)];
    let source = world.add(Source::new(0, Callers(600), &phases));
    let has_shrunk = (0..60).any(|_| {
        world.run_for(SECOND);
        world.tally(source).peak_running <= 4
    });
    assert!(has_shrunk);
}
