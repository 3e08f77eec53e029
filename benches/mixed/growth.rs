//! Backlogs of CPU work that is easy to mistake for blocked work: how many tasks run at once.

use crate::common::peer::Job;
use crate::common::runtime;
use crate::heavy;
use crate::stage::Stage;
use rayon::prelude::*;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

pub struct Row {
    pub name: &'static str,
    pub launcher: &'static [&'static str],
    /// Gives the most tasks at once in a first backlog and, if there is one, in a second.
    pub measure: fn(Stage) -> Vec<usize>,
    /// What the last of those may be, for a number of CPUs.
    pub limit: fn(usize) -> RangeInclusive<usize>,
}

pub const ROWS: &[Row] = &[
    Row {
        name: "plain 10 ms computations",
        launcher: &[],
        measure: computations,
        limit: |cpus| cpus..=2 * cpus,
    },
    #[cfg(target_os = "linux")]
    Row {
        name: "no descriptor free",
        launcher: &[],
        measure: linux::without_descriptors,
        limit: |cpus| cpus..=2 * cpus,
    },
    #[cfg(target_os = "linux")]
    Row {
        name: "no /proc",
        launcher: crate::common::WITHOUT_PROC,
        measure: computations,
        limit: |cpus| cpus..=2 * cpus,
    },
    Row {
        name: "tasks that call par_iter",
        launcher: &[],
        measure: |stage| {
            twice(stage, 400, move |_| {
                (0..8).into_par_iter().for_each(|_| _ = stage.burn(0.5))
            })
        },
        limit: |cpus| 1..=4 * cpus,
    },
    Row {
        name: "tasks that compute on scoped threads",
        launcher: &[],
        measure: |stage| {
            let half = move || stage.burn(4.0);
            twice(stage, 200, move |_| {
                std::thread::scope(|scope| _ = [scope.spawn(half), scope.spawn(half)]);
            })
        },
        limit: |cpus| 1..=4 * cpus,
    },
    Row {
        name: "1 ms asleep, then 20 ms on 8 MB",
        launcher: &[],
        measure: |stage| {
            twice(stage, 80, move |_| {
                std::thread::sleep(Duration::from_millis(1));
                let buffer = std::hint::black_box(vec![1u8; 8 << 20]);
                (stage.burn(20.0), buffer)
            })
        },
        limit: |cpus| cpus..=2 * cpus + 2,
    },
    #[cfg(target_os = "linux")]
    Row {
        name: "affinity widened from one CPU between the backlogs",
        launcher: crate::common::ON_ONE_CPU,
        measure: |stage| linux::with_new_affinity(stage, 0..rustix::thread::CpuSet::MAX_CPU),
        limit: |cpus| cpus..=2 * cpus,
    },
    #[cfg(target_os = "linux")]
    Row {
        name: "affinity cut to one CPU between the backlogs",
        launcher: &[],
        measure: |stage| linux::with_new_affinity(stage, 0..1),
        limit: |_| 1..=2,
    },
    Row {
        name: "creep: 60 computations of 4 s, watched for 16 s",
        launcher: &[],
        measure: creep,
        limit: |cpus| cpus.min(60)..=2 * cpus + 2,
    },
];

fn backlog<R: 'static>(stage: Stage, tasks: u64, job: impl Job<R>) -> usize {
    let tasks = (0..tasks).map(|number| runtime().spawn(stage.heavy_task(job, number)));
    runtime()
        .block_on(futures::future::try_join_all(tasks))
        .unwrap();
    heavy::take_most_at_once()
}

fn twice<R: 'static>(stage: Stage, tasks: u64, job: impl Job<R>) -> Vec<usize> {
    vec![backlog(stage, tasks, job), backlog(stage, tasks, job)]
}

fn computations(stage: Stage) -> Vec<usize> {
    twice(stage, 150, move |_| stage.burn(10.0))
}

fn creep(stage: Stage) -> Vec<usize> {
    const TASKS: usize = 60;
    let (start, mut most) = (Instant::now(), 0);
    stage.heavy_callers(TASKS as u64, move |_| stage.burn(4_000.0));
    while most < TASKS && start.elapsed() < Duration::from_secs(16) {
        std::thread::sleep(Duration::from_millis(100));
        most = most.max(heavy::take_most_at_once());
    }
    vec![most]
}

#[cfg(target_os = "linux")]
mod linux {
    use super::{Duration, Stage, backlog, computations, runtime};
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
    use rustix::thread::{CpuSet, sched_setaffinity};

    pub fn without_descriptors(stage: Stage) -> Vec<usize> {
        // The runtime needs descriptors of its own, so it is built first.
        runtime();
        let none = Rlimit {
            current: Some(0),
            ..getrlimit(Resource::Nofile)
        };
        setrlimit(Resource::Nofile, none).unwrap();
        computations(stage)
    }

    pub fn with_new_affinity(stage: Stage, cpus: std::ops::Range<usize>) -> Vec<usize> {
        let job = move |_: u64| stage.burn(10.0);
        let before = backlog(stage, 50, job);
        let mut set = CpuSet::new();
        cpus.for_each(|cpu| set.set(cpu));
        for thread in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
            let id = thread.file_name().to_str().unwrap().parse().unwrap();
            // A thread may have ended since it was listed.
            let _ = sched_setaffinity(Pid::from_raw(id), &set);
        }
        std::thread::sleep(Duration::from_secs(1));
        vec![before, backlog(stage, 50, job)]
    }
}
