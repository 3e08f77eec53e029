//! More work than the pool can do: who gets its time, and who is turned away.

use super::load::Arrivals::{Callers, Poisson};
use super::load::Phase::Compute;
use super::load::Source;
use super::{Os, World, ensure, on_machines};
use crate::config::Config;
use crate::sys::time::{MICRO, MILLI, Nanos};
use crate::task::{Demand, Priority};
use std::time::Duration;

const MAX_WAIT: Nanos = 100 * MILLI;

/// A flow of heavy tasks, with its callers for each CPU.
struct Flow {
    site: usize,
    callers: usize,
    length: Nanos,
    demand: Demand,
}

/// The second flow's share of the time, with the CPUs as the limit and with `max_threads`.
fn check_share(flows: [Flow; 2], expected: f64) {
    on_machines(&[Os::Linux], |os, cpus| {
        for max_threads in [512, cpus] {
            let config = Config {
                max_threads,
                ..Config::default()
            };
            let mut world = World::with_config(os, cpus, config);
            let sources = flows.each_ref().map(|flow| {
                let arrivals = Callers(flow.callers * cpus);
                let source = Source::new(flow.site, arrivals, &[Compute(flow.length)]);
                world.add(Source {
                    demand: flow.demand,
                    ..source
                })
            });
            // The first tasks of a site are charged too little, and that takes a while to repay.
            world.run_for(200 * MILLI);
            let span = 50 * MILLI + 1_000 * MILLI / cpus as Nanos;
            world.run_for(span);
            world.run_for(2 * span);
            let [first, second] = sources.map(|source| world.tally(source).mean_running());
            let share = second / (first + second);
            ensure!(share, >, 0.75 * expected);
            ensure!(share, <, 1.25 * expected);
        }
        Ok(())
    });
}

fn of_tenant(tenant: u64, site: usize, callers: usize, length: Nanos) -> Flow {
    let demand = Demand {
        tenant: Some(tenant),
        ..Demand::default()
    };
    Flow {
        site,
        callers,
        length,
        demand,
    }
}

fn at_priority(priority: Priority, site: usize) -> Flow {
    let demand = Demand {
        priority,
        ..Demand::default()
    };
    Flow {
        site,
        callers: 3,
        length: 10 * MILLI,
        demand,
    }
}

#[test]
fn tenants_share_time_equally_whatever_their_tasks_and_callers() {
    for site in [0, 1] {
        check_share(
            [
                of_tenant(1, 0, 20, 20 * MILLI),
                of_tenant(2, site, 3, 5 * MILLI),
            ],
            0.5,
        );
    }
}

#[test]
fn a_lower_priority_gets_about_a_sixteenth() {
    for site in [0, 1] {
        check_share(
            [
                at_priority(Priority::High, 0),
                at_priority(Priority::Low, site),
            ],
            1.0 / 16.0,
        );
    }
}

fn with_max_wait(os: Os, cpus: usize) -> World {
    let max_wait = Some(Duration::from_nanos(MAX_WAIT));
    World::with_config(
        os,
        cpus,
        Config {
            max_wait,
            ..Config::default()
        },
    )
}

/// Calls come at three times capacity, for each length of task in turn, and then at a quarter of it.
fn check_overload(lengths: &[Nanos]) {
    on_machines(&[Os::Linux, Os::Windows], |os, cpus| {
        let mut world = with_max_wait(os, cpus);
        let gap = |length: Nanos| length / cpus as Nanos;
        let source = world.add(Source::new(0, Poisson(gap(lengths[0]) / 3), &[]));
        for &length in lengths {
            world.source(source).phases = vec![Compute(length)];
            world.source(source).arrivals = Poisson(gap(length) / 3);
            world.run_for(2 * length);
            world.run_for(120 * MILLI + 20 * length);
            let tally = world.tally(source);
            ensure!(tally.per_second(), >=, 0.9 * 1e9 / gap(length) as f64);
            ensure!(tally.p99(), <=, MAX_WAIT + length + 20 * MILLI);
        }
        let length = lengths[lengths.len() - 1];
        world.source(source).arrivals = Poisson(4 * gap(length));
        world.run_for(200 * MILLI);
        world.run_for(50 * MILLI);
        ensure!(world.tally(source).shed, ==, 0);
        Ok(())
    });
}

#[test]
fn max_wait_keeps_long_tasks_in_time_under_overload() {
    check_overload(&[40 * MILLI]);
}

#[test]
fn max_wait_keeps_short_tasks_in_time_under_overload_and_when_they_lengthen() {
    check_overload(&[2 * MILLI, 30 * MILLI]);
}

#[test]
fn max_wait_does_not_refuse_a_light_call_for_a_heavy_backlog() {
    on_machines(&Os::ALL, |os, cpus| {
        let mut world = with_max_wait(os, cpus);
        let gap = 20 * MILLI / cpus as Nanos;
        world.add(Source::new(0, Poisson(gap), &[Compute(60 * MILLI)]));
        let light = world.add(Source::new(1, Poisson(2 * MILLI), &[Compute(10 * MICRO)]));
        world.run_for(200 * MILLI);
        world.run_for(300 * MILLI);
        ensure!(world.tally(light).shed, ==, 0);
        ensure!(world.tally(light).p99(), <=, MILLI);
        Ok(())
    });
}

#[test]
fn one_tenants_flood_costs_another_none_of_its_answers() {
    on_machines(&[Os::Linux], |os, cpus| {
        let mut world = with_max_wait(os, cpus);
        let length = 5 * MILLI * cpus.min(4) as Nanos;
        let gap = length / cpus as Nanos;
        let [_, quiet] = [(1, gap / 2), (2, 5 * gap)].map(|(tenant, gap)| {
            let mut source = Source::new(0, Poisson(gap), &[Compute(length)]);
            source.demand.tenant = Some(tenant);
            world.add(source)
        });
        world.run_for(200 * MILLI);
        let quiet = world.run_tasks(quiet, 300, 100_000 * MILLI);
        ensure!(quiet.shed, ==, 0);
        Ok(())
    });
}
