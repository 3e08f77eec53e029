//! Where we promise more than tokio does, or where its pool has nothing to compare.

use crate::support::*;
use spawn_bounded::{spawn_blocking, spawn_bounded};
use std::path::PathBuf;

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
    // tokio numbers its tasks from one counter, so the gap between two ids counts its jobs.
    if passed_alone(&[]) {
        return;
    }
    runtime().block_on(async {
        let next_id = || {
            tokio::spawn(async {})
                .id()
                .to_string()
                .parse::<u64>()
                .unwrap()
        };
        let before = next_id();
        join_all((0..50_000).map(|_| spawn_blocking(|| ()))).await;
        assert!((2..25_000).contains(&(next_id() - before)));
    });
}
