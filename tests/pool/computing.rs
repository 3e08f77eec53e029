//! How many tasks compute at once.
//!
//! The bounds are loose, since on a busy machine a thread that waits for a CPU can look blocked. The
//! pool reads the CPU time of its whole process, so each test runs alone.

use crate::support::*;
use crate::work::*;
use spawn_bounded::{Growth, Pool};

fn default_pool() -> Pool {
    Pool::builder().build().unwrap()
}

fn loose_bound() -> usize {
    2 * (2 * cpus() + 2)
}

/// The most that run at once of a backlog of `work`. Each `work` is a site.
async fn peak_of(pool: &Pool, tasks: usize, work: impl Fn() + Copy + Send + 'static) -> usize {
    let peak = Peak::default();
    let call = |_| {
        let peak = peak.clone();
        pool.spawn_bounded(move || (peak.enter(1), work()).1)
    };
    join_all((0..tasks).map(call)).await;
    peak.highest()
}

async fn assert_few_compute_at_once(pool: &Pool) {
    let (work, watch) = (|| compute(4 * MS), CpuWatch::start());
    let while_unknown = peak_of(pool, 25 * cpus(), work).await;
    watch.assert_at_most(while_unknown, loose_bound());
    let peak = peak_of(pool, 25 * cpus(), work).await;
    assert!(peak <= loose_bound(), "{peak} at once");
}

#[apply(guarded)]
async fn computing_tasks_do_not_draw_a_thread_each() {
    if !passed_some_try() {
        assert_few_compute_at_once(&default_pool()).await;
    }
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
async fn with_no_descriptor_free_computing_tasks_are_still_told_from_blocked_ones() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    if passed_some_try() {
        return;
    }
    let (pool, before) = (default_pool(), getrlimit(Resource::Nofile));
    let none = Rlimit {
        current: Some(0),
        ..before
    };
    setrlimit(Resource::Nofile, none).unwrap();
    assert!(std::fs::File::open("/dev/null").is_err());
    for pool in [pool, default_pool()] {
        assert_few_compute_at_once(&pool).await;
        drop(Gate::holding(&pool, 10 * cpus()));
    }
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
async fn the_pool_never_takes_the_users_last_descriptor() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // The C library's allocator opens a file once, at a moment of its own.
    if passed_some_try() {
        return;
    }
    let (pool, before) = (default_pool(), getrlimit(Resource::Nofile));
    pool.spawn_bounded(|| ()).await.unwrap();
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(64),
            ..before
        },
    )
    .unwrap();
    let open = || std::fs::File::open("/dev/null");
    let mut files: Vec<_> = std::iter::from_fn(|| open().ok()).collect();
    files.pop();
    let work = tokio::spawn(async move { peak_of(&pool, 50 * cpus(), || compute(4 * MS)).await });
    while !work.is_finished() {
        open().unwrap();
    }
}

#[apply(guarded)]
async fn threads_do_not_creep_under_long_computations() {
    if passed_some_try() {
        return;
    }
    let (pool, gate) = (default_pool(), BusyGate::default());
    let tasks: Vec<_> = (0..20 * cpus())
        .map(|_| pool.spawn_bounded(gate.task()))
        .collect();
    let (start, watch) = (cpu_time::ProcessTime::now(), CpuWatch::start());
    until(|| start.elapsed() > cpus() as u32 * SECOND / 4);
    let early = gate.arrived.get();
    until(|| start.elapsed() > cpus() as u32 * SECOND);
    watch.assert_at_most(early, loose_bound());
    assert!(gate.arrived.get() <= early.max(loose_bound()));
    gate.open();
    join_all(tasks).await;
}

#[apply(guarded)]
async fn an_empty_task_runs_beside_endless_computations() {
    if passed_some_try() {
        return;
    }
    let (pool, gate) = (default_pool(), BusyGate::default());
    let tasks: Vec<_> = (0..2 * cpus())
        .map(|_| pool.spawn_bounded(gate.task()))
        .collect();
    gate.arrived.reaches(tasks.len());
    let start = cpu_time::ProcessTime::now();
    pool.spawn_bounded(|| ()).await.unwrap();
    // The caps double only after each computation has used 5 s.
    assert!(start.elapsed() < tasks.len() as u32 * 2 * SECOND);
    gate.open();
    join_all(tasks).await;
}

#[apply(guarded)]
async fn tasks_whose_work_is_done_on_other_threads_are_capped_once_their_site_is_known() {
    if passed_some_try() {
        return;
    }
    let pool = default_pool();
    let delegate = || std::thread::scope(|scope| drop(scope.spawn(|| compute(8 * MS))));
    let watch = CpuWatch::start();
    peak_of(&pool, 40 * cpus(), delegate).await;
    watch.assert_at_most(peak_of(&pool, 40 * cpus(), delegate).await, 2 * 4 * cpus());
}

#[apply(guarded)]
async fn tasks_that_wait_and_then_compute_are_capped_once_their_site_is_known() {
    if passed_some_try() {
        return;
    }
    let pool = default_pool();
    let work = || (std::thread::sleep(MS), compute(20 * MS)).1;
    let watch = CpuWatch::start();
    peak_of(&pool, 10 * cpus(), work).await;
    watch.assert_at_most(peak_of(&pool, 20 * cpus(), work).await, loose_bound());
}

#[apply(guarded)]
async fn sleepers_do_not_count_against_computing_tasks() {
    if passed_some_try() {
        return;
    }
    let pool = default_pool();
    let _sleepers = Gate::holding(&pool, 40);
    HeldHead::on(&pool).finish().await;
}

#[apply(guarded)]
async fn with_a_threshold_of_zero_any_number_of_tasks_may_spin_for_each_other() {
    let pool = Pool::builder().growth(Growth::Threshold(0.0));
    let (pool, gate) = (pool.build().unwrap(), BusyGate::default());
    (0..HeldHead::len()).for_each(|_| drop(pool.spawn_blocking(gate.task())));
    gate.arrived.reaches(HeldHead::len());
}

#[apply(guarded)]
#[ignore = "each task spins for 5 s of CPU time"]
async fn more_spinning_tasks_than_any_cap_still_meet() {
    let (pool, gate) = (default_pool(), BusyGate::default());
    (0..2 * cpus() + 3).for_each(|_| drop(pool.spawn_blocking(gate.task())));
    gate.arrived.reaches(2 * cpus() + 3);
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
async fn a_change_of_the_processes_affinity_is_followed() {
    use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};
    if passed_some_try() {
        return;
    }
    let (pool, all, before) = (default_pool(), sched_getaffinity(None).unwrap(), cpus());
    let mut one = CpuSet::new();
    one.set((0..CpuSet::MAX_CPU).find(|&cpu| all.is_set(cpu)).unwrap());
    for (set, count) in [(one, 1), (all, before)] {
        for thread in std::fs::read_dir("/proc/self/task").unwrap() {
            let id = thread
                .unwrap()
                .file_name()
                .to_str()
                .unwrap()
                .parse()
                .unwrap();
            // A thread may have ended since it was listed.
            sched_setaffinity(Pid::from_raw(id), &set).ok();
        }
        // The pool shrinks to its core, and with no thread to spare it grows to that many.
        pool.reconfigure(|config| {
            (config.growth, config.keep_alive) = (Growth::Threshold(1.0), MS)
        })
        .unwrap();
        loop {
            let peak = peak_of(&pool, 4 * before, || std::thread::sleep(5 * MS)).await;
            if peak == count {
                break;
            }
            linger();
        }
    }
}
