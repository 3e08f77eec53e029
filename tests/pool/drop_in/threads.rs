//! What a task's thread inherits, and when it ends.

use super::spawn;
use crate::drop_in::beyond::{Flush, check_files_after_exit};
use crate::support::*;
use std::cell::RefCell;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

#[apply(guarded)]
fn thread_local_buffers_are_flushed_before_main_returns() {
    async fn write_through_buffers(folder: PathBuf) {
        thread_local!(static FILES: RefCell<Vec<BufWriter<std::fs::File>>> = RefCell::default());
        for name in 0..100 {
            let file = std::fs::File::create(folder.join(name.to_string())).unwrap();
            let write = || {
                let mut file = BufWriter::new(file);
                file.write_all(b"whole").unwrap();
                FILES.with_borrow_mut(|files| files.push(file));
            };
            spawn(write).await.unwrap();
        }
    }
    let program = |folder: PathBuf| runtime().block_on(write_through_buffers(folder));
    check_files_after_exit(program, 100, &[]);
}

#[apply(guarded)]
fn the_drop_waits_for_thread_locals_of_idle_workers_and_of_those_that_finish_meanwhile() {
    if passed_alone(&[]) {
        return;
    }
    for is_awaited in [true, false] {
        for runtime in [runtime(), current_thread().build().unwrap()] {
            let (flush, started) = (Flush::default(), Counter::default());
            let (buffer, start) = (flush.task(), started.task());
            let task = {
                let _context = runtime.enter();
                spawn(move || (start(), linger(), buffer()))
            };
            started.reaches(1);
            if is_awaited {
                runtime.block_on(task).unwrap();
                linger();
            }
            drop(runtime);
            assert_eq!(flush.count(), 1);
        }
    }
}

#[apply(guarded)]
async fn the_closure_has_a_tokio_task_id() {
    let callers =
        tokio::spawn(async { (tokio::task::id(), spawn(tokio::task::id).await.unwrap()) });
    let (caller, closure) = callers.await.unwrap();
    assert_ne!(caller, closure);
}

#[cfg(target_pointer_width = "64")]
#[apply(guarded)]
fn the_closure_can_use_a_large_stack_that_its_runtime_was_given() {
    fn descend(depth: usize) -> usize {
        let mut frame = [0u8; 64 << 10];
        std::hint::black_box(&mut frame);
        let below = if depth == 0 { 0 } else { descend(depth - 1) };
        below + std::hint::black_box(&frame).len()
    }
    if passed_alone(&[]) {
        return;
    }
    let runtime = current_thread().thread_stack_size(8 << 20).build().unwrap();
    let used = runtime.block_on(async { spawn(|| descend(63)).await });
    assert_eq!(used.unwrap(), 4 << 20);
}

#[apply(guarded)]
async fn a_closure_prints_first() {
    spawn(|| println!("from the first closure")).await.unwrap();
}

#[apply(guarded)]
async fn a_closure_prints_second() {
    spawn(|| println!("from the second closure")).await.unwrap();
}

#[apply(guarded)]
fn what_a_closure_prints_is_captured_for_its_own_test() {
    let thread = std::thread::current();
    let module = thread.name().unwrap().rsplit_once("::").unwrap().0;
    let output = this_program()
        .args(["--test-threads=1", "--show-output"])
        .arg(format!("{module}::a_closure_prints"))
        .env_remove("RUST_TEST_NOCAPTURE")
        .output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    for which in ["first", "second"] {
        let section = format!("prints_{which} stdout ----\nfrom the {which} closure\n");
        assert!(report.contains(&section), "{report}");
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;
    use crate::drop_in::beyond::{forbid_raising_priorities, nice};
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    /// The first task comes from a thread that has called `change`. Later ones, which need more
    /// threads, must find `setting` as it was.
    fn check_does_not_spread<T>(change: fn(), setting: fn() -> T)
    where
        T: PartialEq + std::fmt::Debug + Send + 'static,
    {
        let (runtime, usual, gate) = (runtime(), setting(), Gate::default());
        let _context = runtime.enter();
        let (handle, wait) = (runtime.handle().clone(), gate.task());
        let first_caller = std::thread::spawn(move || {
            change();
            let _context = handle.enter();
            drop(spawn(wait));
        });
        first_caller.join().unwrap();
        gate.arrived.reaches(1);
        // Lets a spare thread that was created for the first caller settle.
        linger();
        let task = |_| {
            let wait = gate.task();
            spawn(move || (wait(), setting()).1)
        };
        let tasks: Vec<_> = (0..16).map(task).collect();
        gate.arrived.reaches(17);
        gate.open();
        for task in tasks {
            assert_eq!(runtime.block_on(task).unwrap(), usual);
        }
    }

    #[apply(guarded)]
    fn a_callers_affinity_does_not_spread() {
        let pin = || {
            let mut one_cpu = CpuSet::new();
            one_cpu.set(sched_getcpu());
            sched_setaffinity(None, &one_cpu).unwrap();
        };
        if !passed_alone(&[]) {
            check_does_not_spread(pin, || sched_getaffinity(None).unwrap().count());
        }
    }

    #[apply(guarded)]
    fn a_callers_low_priority_does_not_spread() {
        if !passed_alone(&[]) {
            forbid_raising_priorities();
            check_does_not_spread(
                || rustix::process::setpriority_process(None, 19).unwrap(),
                nice,
            );
        }
    }
}
