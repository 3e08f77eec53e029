//! Scenes whose heavy work is arithmetic of a known length. A light task is a `stat`.

use crate::common::compute;
use crate::contender::{Contender, Weight};
use crate::stage::{Reading, Scene, Stage, time_requests};
use futures::FutureExt;
use futures::future::BoxFuture;
use std::hint::black_box;
use std::time::Duration;

pub const MAIN: &[Scene] = &[
    ("3 callers, 300 ms", |stage| {
        computing(stage, 3, 300.0).light(stat)
    }),
    ("40 callers, 20 ms", |stage| {
        computing(stage, 40, 20.0).light(stat)
    }),
    ("the same; a light task also sleeps 3 ms", |stage| {
        let slow_stat = |number: u64| (stat(number), std::thread::sleep(Duration::from_millis(3)));
        computing(stage, 40, 20.0).light(slow_stat)
    }),
    ("900 callers, 2 ms", |stage| {
        computing(stage, 900, 2.0).light(stat)
    }),
];

pub const EDGES: &[Scene] = &[
    (
        "arrivals 40 ms apart, beside 40 callers of 20 ms",
        |stage| computing(stage, 40, 20.0).light_every(40, 100, stat),
    ),
    ("a site's first call, beside 40 callers of 20 ms", |stage| {
        first_calls(computing(stage, 40, 20.0))
    }),
    ("one closure: a stat or, 1 in 25, 120 ms", |stage| {
        stage.one_closure(rarely_heavy, move |number| match rarely_heavy(number) {
            Weight::Light => stat(number),
            Weight::Heavy => stage.burn(120.0),
        })
    }),
    ("beside 8 callers of 100 ms", |stage| {
        computing(stage, 8, 100.0).light(stat)
    }),
    ("an empty task beside 4 endless computations", |stage| {
        stage.heavy_callers(4, |_| compute(u64::MAX)).light(|_| ())
    }),
];

pub fn stat(_: u64) -> u64 {
    std::fs::metadata("Cargo.toml").unwrap().len()
}

fn computing(stage: Stage, callers: u64, millis: f64) -> Stage {
    stage.heavy_callers(callers, move |_| stage.burn(millis))
}

fn rarely_heavy(number: u64) -> Weight {
    match fastrand::Rng::with_seed(number).u32(..25) {
        0 => Weight::Heavy,
        _ => Weight::Light,
    }
}

/// Every request has a closure of a type that the pool has not met.
fn first_calls(stage: Stage) -> Reading {
    fn site<const SITE: u64>(contender: Contender) -> BoxFuture<'static, ()> {
        contender
            .offload(Weight::Light, || _ = black_box(stat(SITE)))
            .boxed()
    }
    macro_rules! sites {
        ($($site:literal)*) => { [$(site::<$site>),*] };
    }
    let sites =
        sites!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29);
    let request = |number: u64| sites[number as usize](stage.contender);
    time_requests(40, sites.len() as u32, |_| Weight::Light, request)
}
