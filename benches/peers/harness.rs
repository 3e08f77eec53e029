//! Drives one contender and reads the process before and after.

use crate::common::peer::{Job, Peer, run};
use crate::common::{micros, own_status, percentile};
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tracing::Instrument;

const WARM_UP: Duration = Duration::from_millis(100);
const MEASURED: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reading {
    pub per_second: f64,
    pub cpu_us: f64,
    /// Beyond those of the runtime. No contender retires a thread within a run.
    pub threads: f64,
    /// What this is depends on the workload.
    pub latency_us: f64,
}

/// Tells callers when their time is up.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    fn after(span: Duration) -> (Self, std::thread::JoinHandle<()>) {
        let stop = Self::default();
        let flag = stop.clone();
        // A thread of its own, since a contender may starve the runtime's timer.
        let timer = std::thread::spawn(move || {
            std::thread::sleep(span);
            flag.set();
        });
        (stop, timer)
    }

    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Times `load`, which gives the number of tasks that it completed, after a warm-up.
pub async fn measure<F: Future<Output = u64>>(load: impl Fn(Stop) -> F) -> Reading {
    let threads_before = own_status("Threads");
    let mut reading = Reading::default();
    for span in [WARM_UP, MEASURED] {
        let (stop, timer) = Stop::after(span);
        let (start, cpu_start) = (Instant::now(), ProcessTime::now());
        let tasks = load(stop).await as f64;
        reading.per_second = tasks / start.elapsed().as_secs_f64();
        reading.cpu_us = micros(cpu_start.elapsed()) / tasks;
        timer.join().unwrap();
    }
    reading.threads = own_status("Threads") - threads_before;
    reading
}

/// Spawns `count` callers, each running `caller`, and adds up their tasks. Where there is a
/// subscriber, each caller has a span of its own, as a request would.
pub async fn spawn_callers<F>(count: u64, caller: impl Fn(u64) -> F) -> u64
where
    F: Future<Output = u64> + Send + 'static,
{
    let spawn = |index: u64| match tracing::info_span!("request", index) {
        span if span.is_disabled() => tokio::spawn(caller(index)),
        span => tokio::spawn(caller(index).instrument(span)),
    };
    let callers: Vec<_> = (0..count).map(spawn).collect();
    let mut tasks = 0;
    for caller in callers {
        tasks += caller.await.unwrap();
    }
    tasks
}

/// Callers that each await one task after another. `task` gets a number that differs each time.
pub async fn closed_loop<P: Peer, R: Send + 'static>(callers: u64, task: impl Job<R>) -> Reading {
    let caller = move |index: u64, stop: Stop| async move {
        let mut done = 0;
        while !stop.is_set() {
            let number = index * 7919 + done;
            black_box(run::<P, _>(move || task(number)).await);
            done += 1;
        }
        done
    };
    measure(|stop| spawn_callers(callers, move |index| caller(index, stop.clone()))).await
}

/// Callers that each start `size` tasks, join them all, and begin again.
pub async fn bursts<P: Peer, R: Send + 'static>(
    callers: u64,
    size: u64,
    task: impl Job<R>,
) -> Reading {
    let caller = move |stop: Stop| async move {
        let (mut done, mut handles) = (0, Vec::new());
        while !stop.is_set() {
            for number in done..done + size {
                handles.push(P::start(move || task(number)).await);
            }
            for handle in handles.drain(..) {
                black_box(handle.await);
            }
            done += size;
        }
        done
    };
    measure(|stop| spawn_callers(callers, move |_| caller(stop.clone()))).await
}

/// Callers that each make one request after another. A request gives the number of its tasks.
pub async fn requests<F>(callers: u64, request: impl Fn() -> F + Copy + Send + 'static) -> Reading
where
    F: Future<Output = u64> + Send + 'static,
{
    let caller = move |stop: Stop| async move {
        let mut done = 0;
        while !stop.is_set() {
            done += request().await;
        }
        done
    };
    measure(|stop| spawn_callers(callers, move |_| caller(stop.clone()))).await
}

/// Adds the 99th percentile of how long a 1 ms timer takes while `load` runs.
pub async fn with_timer_probe(load: impl Future<Output = Reading>) -> Reading {
    let stop = Stop::default();
    let flag = stop.clone();
    let probe = tokio::spawn(async move {
        let mut times = Vec::new();
        while !flag.is_set() {
            let start = Instant::now();
            tokio::time::sleep(Duration::from_millis(1)).await;
            times.push(micros(start.elapsed()));
        }
        percentile(times, 99.0)
    });
    let reading = load.await;
    stop.set();
    Reading {
        latency_us: probe.await.unwrap(),
        ..reading
    }
}
