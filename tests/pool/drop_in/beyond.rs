//! Where we promise more than tokio does, or where its pool has nothing to compare.

use crate::support::*;
use futures::executor::block_on;
use spawn_bounded::{Pool, Worker, spawn_blocking, spawn_bounded};
use std::any::Any;
use std::cell::RefCell;
use std::path::PathBuf;

/// Stands for a thread-local buffer that is slow to flush.
#[derive(Default)]
pub struct Flush(Counter);

impl Flush {
    /// Leaves such a buffer on its thread.
    pub fn task(&self) -> impl FnOnce() + Send + use<> {
        thread_local!(static BUFFERS: RefCell<Vec<Box<dyn Any>>> = RefCell::default());
        let count = self.0.task();
        let flush = move || {
            linger();
            count();
        };
        || BUFFERS.with_borrow_mut(|buffers| buffers.push(Box::new(OnDrop(flush))))
    }

    pub fn count(&self) -> usize {
        self.0.get()
    }
}

/// tokio numbers its tasks and jobs from one counter, so the gap between two ids counts them.
pub fn tokio_tasks_during(act: impl FnOnce()) -> u64 {
    let next_id = || -> u64 { tokio::spawn(async {}).id().to_string().parse().unwrap() };
    let before = next_id();
    act();
    next_id() - before - 1
}

/// Fails unless `test` passes in a forked child.
#[cfg(unix)]
pub fn in_forked_child(test: impl FnOnce()) {
    // A thread that is starting or ending holds locks of the standard library.
    linger();
    match fork::fork().unwrap() {
        fork::Fork::Parent(child) => assert_eq!(fork::waitpid(child).unwrap(), 0),
        fork::Fork::Child => {
            std::thread::spawn(|| {
                std::thread::sleep(60_000 * MS);
                eprintln!("the child hangs");
                std::process::exit(2);
            });
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
            std::process::exit(i32::from(passed.is_err()));
        }
    }
}

#[cfg(target_os = "linux")]
pub fn nice() -> i32 {
    rustix::process::getpriority_process(None).unwrap()
}

/// Binds this thread and those that it creates, even under root.
#[cfg(target_os = "linux")]
pub fn forbid_raising_priorities() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let (current, maximum) = (Some(0), Some(0));
    setrlimit(Resource::Nice, Rlimit { current, maximum }).unwrap();
    let mut capabilities = rustix::thread::capabilities(None).unwrap();
    capabilities.effective -= rustix::thread::CapabilitySet::SYS_NICE;
    rustix::thread::set_capabilities(None, capabilities).unwrap();
}

/// Runs `main` in a process that exits as soon as it returns, and checks what it wrote.
pub fn check_files_after_exit(main: fn(PathBuf), files: usize, variables: &[(&str, &str)]) {
    if is_alone() {
        main(std::env::var_os("FOLDER").unwrap().into());
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let variables = [variables, &[("FOLDER", folder.path().to_str().unwrap())]].concat();
    assert!(rerun_alone(&variables).unwrap().status.success());
    for name in 0..files {
        assert_eq!(
            std::fs::read_to_string(folder.path().join(name.to_string())).unwrap(),
            "whole"
        );
    }
}

#[apply(guarded)]
fn exit_waits_for_running_queued_and_waiting_writes() {
    #[tokio::main]
    async fn program(folder: PathBuf) {
        for name in 0..20 {
            let path = folder.join(name.to_string());
            let write = move || {
                (
                    std::thread::sleep(5 * MS),
                    std::fs::write(path, "whole").unwrap(),
                )
            };
            drop(if name % 2 == 0 {
                spawn_blocking(write)
            } else {
                spawn_bounded(write)
            });
        }
    }
    check_files_after_exit(
        program,
        20,
        &[
            ("SPAWN_BOUNDED_MAX_THREADS", "2"),
            ("SPAWN_BOUNDED_QUEUE_CAPACITY", "3"),
        ],
    );
}

#[apply(guarded)]
fn a_flush_from_a_destructor_is_kept_while_the_drop_waits_for_other_tasks() {
    let (runtime, pool, flushed) = (runtime(), pool(2, 0), Counter::default());
    let gate = runtime.block_on(async { Gate::holding(&pool, 1) });
    let flush = flushed.task();
    let writer = OnDrop(move || {
        linger();
        pool.spawn_blocking(flush.clone());
        gate.open();
    });
    let waiting = Counter::default();
    let wait = waiting.task();
    runtime.spawn(async move { (wait(), std::future::pending::<()>().await, writer) });
    waiting.reaches(1);
    drop(runtime);
    assert_eq!(flushed.get(), 1);
}

#[apply(guarded)]
fn tokio_fs_is_not_starved_of_its_one_blocking_thread() {
    current_thread()
        .max_blocking_threads(1)
        .build()
        .unwrap()
        .block_on(async {
            let _gate = Gate::holding(&pool(1, 0), 1);
            for _ in 0..20 {
                assert!(tokio::fs::metadata(".").await.unwrap().is_dir());
            }
        });
}

#[apply(guarded)]
fn tasks_under_load_do_not_cost_a_tokio_job_each() {
    if passed_alone(&[]) {
        return;
    }
    let runtime = runtime();
    let _context = runtime.enter();
    let load = || drop(runtime.block_on(join_all((0..50_000).map(|_| spawn_blocking(|| ())))));
    assert!((1..25_000).contains(&tokio_tasks_during(load)));
}

#[apply(guarded)]
fn the_drop_retires_workers_in_every_pool_and_a_spawn_handlers_too() {
    let on_new_thread =
        |worker: Worker| std::thread::Builder::new().spawn(|| worker.run()).map(drop);
    let pools = [
        pool(1, 0),
        limits(1, 0).spawn_handler(on_new_thread).build().unwrap(),
    ];
    let flush = Flush::default();
    runtime().block_on(async {
        join_all(pools.iter().map(|pool| pool.spawn_bounded(flush.task()))).await
    });
    assert_eq!(flush.count(), 2);
    for pool in pools {
        assert_eq!(pool.stats().threads, 0);
        assert_eq!(block_on(pool.spawn_bounded(|| 7)).unwrap(), 7);
    }
}

#[apply(guarded)]
fn the_drop_does_not_wait_for_a_worker_that_runs_another_runtimes_task() {
    let (pool, first, second, flush) = (pool(1, 1), runtime(), runtime(), Flush::default());
    first.block_on(async { pool.spawn_bounded(flush.task()).await.unwrap() });
    let gate = second.block_on(async { Gate::holding(&pool, 1) });
    drop(first);
    assert_eq!(flush.count(), 0);
    gate.open();
    until(|| flush.count() == 1);
}

#[apply(guarded)]
fn prestarted_core_threads_come_back_after_the_drop() {
    let started = Counter::default();
    let pool = limits(2, 0).core_threads(2).prestart(true);
    let pool = pool.on_thread_start(started.task()).build().unwrap();
    runtime().block_on(async { drop(Gate::holding(&pool, 2)) });
    started.reaches(4);
    until(|| pool.stats().threads == 2);
}

#[apply(guarded)]
#[cfg_attr(
    windows,
    ignore = "a thread-local's destructor holds the loader lock, so no other thread can start"
)]
fn a_stuck_thread_local_destructor_holds_up_neither_shutdown_background_nor_a_worker() {
    thread_local!(static STUCK: RefCell<Option<Box<dyn Any>>> = RefCell::default());
    fn used_runtime(pool: &Pool, gate: &Gate) -> tokio::runtime::Runtime {
        let (runtime, stuck) = (current_thread().build().unwrap(), OnDrop(gate.task()));
        let keep = || STUCK.set(Some(Box::new(stuck)));
        runtime.block_on(async { pool.spawn_bounded(keep).await.unwrap() });
        runtime
    }
    let (pool, other_pool, gate) = (pool(1, 0), pool(1, 0), Gate::default());
    used_runtime(&pool, &gate).shutdown_background();
    gate.arrived.reaches(1);
    let runtime = used_runtime(&pool, &gate);
    block_on(other_pool.spawn_bounded(|| drop(runtime))).unwrap();
    gate.arrived.reaches(2);
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
fn a_pinned_first_caller_gets_a_worker_and_a_pool_for_the_whole_process() {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
    if passed_alone(&[]) {
        return;
    }
    let (all, cpus) = (
        sched_getaffinity(None).unwrap(),
        std::thread::available_parallelism().unwrap(),
    );
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu).unwrap();
    let pool = Pool::builder().prestart(true).build().unwrap();
    assert_eq!(
        block_on(pool.spawn_bounded(|| sched_getaffinity(None))).unwrap(),
        Ok(all)
    );
    until(|| pool.stats().threads >= cpus.get());
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
fn a_worker_that_cannot_undo_a_low_priority_is_not_kept() {
    if passed_alone(&[]) {
        return;
    }
    forbid_raising_priorities();
    let (pool, usual) = (pool(1, 0), nice());
    let from_lowered_thread = || {
        std::thread::scope(|scope| {
            let call = || {
                rustix::process::setpriority_process(None, 19).unwrap();
                block_on(pool.spawn_bounded(nice)).unwrap()
            };
            scope.spawn(call).join().unwrap()
        })
    };
    assert_eq!(from_lowered_thread(), 19);
    until(|| pool.stats().threads == 0);
    runtime().block_on(async { assert_eq!(pool.spawn_bounded(nice).await.unwrap(), usual) });
    assert_eq!((pool.stats().threads, from_lowered_thread()), (0, usual));
}

#[cfg(unix)]
#[apply(guarded)]
fn in_a_forked_child_old_and_new_pools_run_tasks_and_keep_deadlines_with_no_runtime() {
    if passed_alone(&[]) {
        return;
    }
    let check = |pool: &Pool| {
        let gate = Gate::holding(pool, 1);
        let late = pool.task().start_within(MS).spawn_bounded(|| ());
        assert!(matches!(
            block_on(late.outcome()),
            Err(spawn_bounded::TaskError::Expired)
        ));
        gate.open();
        block_on(pool.spawn_bounded(|| ())).unwrap();
    };
    let old = pool(1, 1);
    check(&old);
    in_forked_child(|| [&old, &pool(1, 1)].into_iter().for_each(check));
}

#[cfg(unix)]
#[apply(guarded)]
fn a_forked_child_leaves_the_parents_tasks_alone_and_is_told_not_to_use_its_runtime() {
    if passed_alone(&[]) {
        return;
    }
    let (pool, runtime, ran) = (
        pool(1, 1),
        current_thread().build().unwrap(),
        Counter::default(),
    );
    let _gate = runtime.block_on(async { Gate::holding(&pool, 1) });
    pool.spawn_blocking(ran.task());
    in_forked_child(|| {
        block_on(pool.spawn_bounded(|| ())).unwrap();
        assert_eq!(ran.get(), 0);
        let _context = runtime.enter();
        let panic = std::panic::catch_unwind(|| pool.spawn_blocking(|| ())).unwrap_err();
        assert!(panic.downcast_ref::<&str>().unwrap().contains("fork"));
    });
}
