//! The eight workloads that the pool was tuned on, and the guards against paying for that elsewhere.

use crate::common::{compute, micros, percentile, status_field};
use crate::harness::{Reading, bursts, closed_loop, measure, run, spawn_callers, with_timer_probe};
use crate::peer::Peer;
use std::sync::{Arc, Barrier, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const MAIN: [&str; 8] = [
    "1 caller, empty task",
    "64 callers, empty task",
    "1,024 callers, empty task",
    "bursts of 10,000, then join",
    "64 callers, fs::metadata",
    "64 callers, 8 µs of CPU",
    "256 callers, 1 ms sleep",
    "256 callers, 0.8 ms of CPU",
];

pub async fn main_row<P: Peer>(row: usize, steps_per_micro: f64) -> Reading {
    let steps = |micros: f64| (micros * steps_per_micro) as u64;
    let (short, long) = (steps(8.0), steps(800.0));
    match row {
        0 => closed_loop::<P, _>(1, |_| ()).await,
        1 => closed_loop::<P, _>(64, |_| ()).await,
        2 => closed_loop::<P, _>(1024, |_| ()).await,
        3 => bursts::<P, _>(1, 10_000, |_| ()).await,
        4 => closed_loop::<P, _>(64, |_| std::fs::metadata("Cargo.toml").unwrap().len()).await,
        5 => closed_loop::<P, _>(64, move |_| compute(short)).await,
        6 => closed_loop::<P, _>(256, |_| sleep(Duration::from_millis(1))).await,
        _ => with_timer_probe(closed_loop::<P, _>(256, move |_| compute(long))).await,
    }
}

pub const GUARDS: [&str; 4] = [
    "trickle of 500 a second: median µs to the result",
    "new task while 8 are blocked: median µs to its start",
    "256 sleeps of 50 ms from cold: µs to the last",
    "idle for 1 s after work: context switches",
];

pub async fn guard<P: Peer>(row: usize) -> Reading {
    let latency_us = match row {
        0 => return trickle::<P>().await,
        1 => start_behind_blocked::<P>().await,
        2 => cold_sleeps::<P>().await,
        _ => idle_switches::<P>().await,
    };
    Reading {
        latency_us,
        ..Reading::default()
    }
}

async fn trickle<P: Peer>() -> Reading {
    let times = Arc::new(Mutex::new(Vec::new()));
    let reading = measure(|stop| {
        let times = Arc::clone(&times);
        spawn_callers(1, move |_| {
            let (stop, times) = (stop.clone(), Arc::clone(&times));
            async move {
                let (mut ticks, mut own) =
                    (tokio::time::interval(Duration::from_millis(2)), Vec::new());
                while !stop.is_set() {
                    ticks.tick().await;
                    let start = Instant::now();
                    run::<P, _>(|| ()).await;
                    own.push(micros(start.elapsed()));
                }
                let count = own.len() as u64;
                *times.lock().unwrap() = own;
                count
            }
        })
    })
    .await;
    let latency_us = percentile(times.lock().unwrap().drain(..), 50.0);
    Reading {
        latency_us,
        ..reading
    }
}

/// Each probe blocks too, so every one of them needs a thread that does not exist yet.
async fn start_behind_blocked<P: Peer>() -> f64 {
    const BLOCKED: usize = 8;
    const PROBES: usize = 100;
    let release = Arc::new(Barrier::new(BLOCKED + PROBES + 1));
    let mut tasks = Vec::new();
    for _ in 0..BLOCKED + PROBES {
        let (release, called) = (Arc::clone(&release), Instant::now());
        let task = move || {
            let delay = micros(called.elapsed());
            release.wait();
            delay
        };
        tasks.push(P::start(task).await);
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    release.wait();
    percentile(
        futures::future::join_all(tasks).await.split_off(BLOCKED),
        50.0,
    )
}

async fn cold_sleeps<P: Peer>() -> f64 {
    let (start, mut tasks) = (Instant::now(), Vec::new());
    for _ in 0..256 {
        tasks.push(P::start(|| sleep(Duration::from_millis(50))).await);
    }
    futures::future::join_all(tasks).await;
    micros(start.elapsed())
}

/// Of every thread but this one.
async fn idle_switches<P: Peer>() -> f64 {
    let switches = || {
        let threads = std::fs::read_dir("/proc/self/task")
            .into_iter()
            .flatten()
            .flatten();
        let of = |status: std::path::PathBuf| status_field(status, "voluntary_ctxt_switches");
        threads
            .map(|thread| of(thread.path().join("status")))
            .sum::<f64>()
            - of("/proc/thread-self/status".into())
    };
    closed_loop::<P, _>(64, |_| ()).await;
    sleep(Duration::from_millis(200));
    let before = switches();
    sleep(Duration::from_secs(1));
    switches() - before
}
