//! What speed may not be bought with. Each guard is measured beside tokio's default.

use crate::common::peer::{Peer, run};
use crate::common::{self, arrivals, compute, cpus, micros, percentile, status_field};
use crate::harness::{Reading, Stop, closed_loop, measure, spawn_callers, with_timer_probe};
use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};

#[derive(Clone, Copy)]
pub enum Limit {
    TimesTokio(f64),
    MicrosAboveTokio(f64),
    AtMost(f64),
}

impl Limit {
    pub fn allows(self, ours: f64, tokios: f64) -> bool {
        ours <= match self {
            Self::TimesTokio(factor) => factor * tokios,
            Self::MicrosAboveTokio(margin) => tokios + margin,
            Self::AtMost(most) => most,
        }
    }

    pub fn label(self) -> String {
        match self {
            Self::TimesTokio(factor) => format!("{factor} times"),
            Self::MicrosAboveTokio(margin) => format!("{margin} µs more"),
            Self::AtMost(most) => most.to_string(),
        }
    }
}

use Limit::{AtMost, MicrosAboveTokio, TimesTokio};

pub const GUARDS: [(&str, Limit); 15] = [
    (
        "trickle of 500 a second: median µs to the result",
        TimesTokio(1.25),
    ),
    (
        "new task while 8 are blocked: median µs to its start",
        TimesTokio(1.5),
    ),
    (
        "256 sleeps of 50 ms from cold: µs to the last",
        TimesTokio(1.25),
    ),
    (
        "arrivals of 1 ms tasks at 10% of capacity: p99 µs",
        TimesTokio(1.25),
    ),
    (
        "arrivals of 1 ms tasks at 50% of capacity: p99 µs",
        TimesTokio(1.25),
    ),
    (
        "arrivals of 1 ms tasks at 90% of capacity: p99 µs",
        TimesTokio(1.25),
    ),
    (
        "echo beside a busy caller, multi-thread: p99 µs",
        MicrosAboveTokio(500.0),
    ),
    (
        "echo beside a busy caller, current-thread: p99 µs",
        MicrosAboveTokio(500.0),
    ),
    (
        "1 ms timer beside a busy caller, multi-thread: p99 µs",
        MicrosAboveTokio(500.0),
    ),
    (
        "1 ms timer beside a busy caller, current-thread: p99 µs",
        MicrosAboveTokio(500.0),
    ),
    ("idle after work: wake-ups a second", AtMost(0.0)),
    ("one task parked: wake-ups a second", AtMost(9.0)),
    (
        "after a task, dropping a new runtime: median µs in all",
        TimesTokio(5.0),
    ),
    (
        "after a task, tokio::fs on one blocking thread: median µs in all",
        TimesTokio(5.0),
    ),
    (
        "after a task, a sleep on a paused clock: median µs in all",
        TimesTokio(5.0),
    ),
];

pub fn guard<P: Peer>(row: usize, steps_per_micro: f64) -> Reading {
    let multi = common::runtime;
    let current = || build(&mut Builder::new_current_thread());
    let busy_caller = || {
        let steps = (10.0 * steps_per_micro) as u64;
        closed_loop::<P, _>(1, move |_| compute(steps))
    };
    let task = || run::<P, _>(|| ());
    let latency_us = match row {
        0 => return multi().block_on(trickle::<P>()),
        1 => multi().block_on(start_behind_blocked::<P>()),
        2 => multi().block_on(cold_sleeps::<P>()),
        3 => open_loop::<P>(0.1),
        4 => open_loop::<P>(0.5),
        5 => open_loop::<P>(0.9),
        6 => multi().block_on(echo_beside(busy_caller())),
        7 => current().block_on(echo_beside(busy_caller())),
        8 => multi().block_on(with_timer_probe(busy_caller())).latency_us,
        9 => {
            current()
                .block_on(with_timer_probe(busy_caller()))
                .latency_us
        }
        10 => {
            multi().block_on(closed_loop::<P, _>(64, |_| ()));
            wake_ups_after(Duration::from_millis(200))
        }
        11 => {
            let (_gate, closed) = mpsc::channel::<()>();
            multi().spawn(run::<P, _>(move || closed.recv()));
            wake_ups_after(Duration::from_secs(2))
        }
        12 => median_micros(|| current().block_on(task())),
        13 => {
            let runtime = build(Builder::new_current_thread().max_blocking_threads(1));
            median_micros(|| {
                runtime.block_on(task());
                runtime.block_on(tokio::fs::metadata("Cargo.toml")).unwrap();
            })
        }
        _ => {
            let runtime = build(Builder::new_current_thread().start_paused(true));
            median_micros(|| {
                runtime.block_on(async {
                    task().await;
                    tokio::time::sleep(Duration::from_secs(1)).await;
                });
            })
        }
    };
    Reading {
        latency_us,
        ..Reading::default()
    }
}

fn build(builder: &mut Builder) -> Runtime {
    builder.enable_all().build().unwrap()
}

fn median_micros(step: impl Fn()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        step();
        micros(start.elapsed())
    };
    percentile((0..100).map(time), 50.0)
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

fn open_loop<P: Peer>(share_of_capacity: f64) -> f64 {
    let steps = (1e3 * common::steps_per_micro_under_load()) as u64;
    let per_second = share_of_capacity * 1e3 * cpus() as f64;
    let times = arrivals::poisson(per_second, Duration::ZERO..Duration::from_millis(1_500));
    let latencies = arrivals::offer(times, |_| run::<P, _>(move || compute(steps)));
    percentile(latencies.into_iter().map(micros), 99.0)
}

/// The server is a task of the caller's runtime, and the client is a plain thread.
async fn echo_beside(load: impl Future<Output = Reading>) -> f64 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    tokio::spawn(async move {
        let (mut reader, mut writer) = server.split();
        tokio::io::copy(&mut reader, &mut writer).await
    });
    let (stop, (report, p99)) = (Stop::default(), tokio::sync::oneshot::channel());
    let flag = stop.clone();
    std::thread::spawn(move || {
        let mut times = Vec::new();
        while !flag.is_set() {
            sleep(Duration::from_millis(1));
            let start = Instant::now();
            client.write_all(&[0]).unwrap();
            client.read_exact(&mut [0]).unwrap();
            times.push(micros(start.elapsed()));
        }
        report.send(percentile(times, 99.0))
    });
    load.await;
    stop.set();
    p99.await.unwrap()
}

/// Counts for one second, in every thread but this one. Linux only.
fn wake_ups_after(settling: Duration) -> f64 {
    let switches = || -> HashMap<PathBuf, f64> {
        let own = std::process::id().to_string();
        let threads = std::fs::read_dir("/proc/self/task")
            .into_iter()
            .flatten()
            .flatten();
        let others = threads
            .map(|thread| thread.path())
            .filter(|path| !path.ends_with(&own));
        let count = |path: &PathBuf| status_field(path.join("status"), "voluntary_ctxt_switches");
        others.map(|path| (path.clone(), count(&path))).collect()
    };
    sleep(settling);
    let before = switches();
    sleep(Duration::from_secs(1));
    let added = |(thread, count): (PathBuf, f64)| count - before.get(&thread).unwrap_or(&0.0);
    switches().into_iter().map(added).sum()
}
