//! What a scene is made of: callers of heavy tasks, and light requests that are timed beside them.

use crate::common::peer::Job;
use crate::common::{arrivals, compute, millis, percentile, runtime};
use crate::contender::{Contender, Weight};
use crate::heavy;
use serde::{Deserialize, Serialize};
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long the heavy work runs before the first light request.
const LEAD_IN: Duration = Duration::from_millis(300);
/// A request that takes this long is given up, and counts as having taken this long.
const PATIENCE: Duration = Duration::from_secs(3);

pub type Scene = (&'static str, fn(Stage) -> Reading);

#[derive(Serialize, Deserialize)]
pub struct Reading {
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub heavy_per_second: f64,
    pub heavy_at_once: f64,
}

#[derive(Clone, Copy)]
pub struct Stage {
    pub contender: Contender,
    pub steps_per_micro: f64,
    /// An empty folder, which the parent removes.
    pub folder: &'static Path,
}

impl Stage {
    pub fn burn(self, millis: f64) -> u64 {
        black_box(compute((millis * 1e3 * self.steps_per_micro) as u64))
    }

    pub fn heavy_task<R>(self, job: impl Job<R>, number: u64) -> impl Future<Output = ()> {
        self.contender
            .offload(Weight::Heavy, move || heavy::record(|| job(number)))
    }

    /// Starts callers that each await one heavy task after another, until the process ends.
    pub fn heavy_callers<R: 'static>(self, callers: u64, job: impl Job<R>) -> Self {
        self.callers(callers, move |number| self.heavy_task(job, number))
    }

    /// Starts callers that each await one `request` after another, until the process ends.
    pub fn callers<F: Future + Send + 'static>(self, callers: u64, request: impl Job<F>) -> Self {
        for caller in 0..callers {
            runtime().spawn(async move {
                for number in caller * 7919..u64::MAX {
                    request(number).await;
                }
            });
        }
        std::thread::sleep(LEAD_IN);
        self
    }

    /// Times a light task every 4 ms for 1.5 s.
    pub fn light<R>(self, job: impl Job<R>) -> Reading {
        self.light_every(4, 375, job)
    }

    pub fn light_every<R>(self, pause_ms: u64, count: u32, job: impl Job<R>) -> Reading {
        let request = |number: u64| {
            self.contender
                .offload(Weight::Light, move || drop(black_box(job(number))))
        };
        time_requests(pause_ms, count, |_| Weight::Light, request)
    }

    /// Sends light and heavy requests through one closure, every 4 ms for 3 s.
    pub fn one_closure<R>(self, weight: fn(u64) -> Weight, job: impl Job<R>) -> Reading {
        let request = |number: u64| {
            self.contender
                .offload(weight(number), move || match weight(number) {
                    Weight::Light => drop(black_box(job(number))),
                    Weight::Heavy => heavy::record(|| job(number)),
                })
        };
        time_requests(4, 750, weight, request)
    }
}

/// The percentiles are of the light requests. Heavy callers go on until the last one is answered.
pub fn time_requests<F: Future + Send + 'static>(
    pause_ms: u64,
    count: u32,
    weight: fn(u64) -> Weight,
    request: impl Fn(u64) -> F,
) -> Reading {
    let (start, pause) = (Instant::now(), Duration::from_millis(pause_ms));
    let latencies = arrivals::offer(arrivals::evenly(pause, count), |number| {
        let request = request(number);
        async move { tokio::time::timeout(PATIENCE, request).await.is_ok() }
    });
    let light = (0..)
        .zip(latencies)
        .filter(|&(number, _)| weight(number) == Weight::Light);
    let light: Vec<f64> = light.map(|(_, latency)| millis(latency)).collect();
    Reading {
        p50_ms: percentile(light.iter().copied(), 50.0),
        p99_ms: percentile(light, 99.0),
        heavy_per_second: heavy::rate(start..start + pause * count),
        heavy_at_once: heavy::take_most_at_once() as f64,
    }
}
