//! What a closure can do.

use super::spawn;
use crate::support::*;
use std::sync::{Arc, Barrier};
use tokio::runtime::Handle;

#[apply(guarded)]
async fn the_task_starts_without_a_poll_and_from_a_destructor() {
    let ran = Counter::default();
    drop(OnDrop(|| drop(spawn(ran.task()))));
    ran.reaches(1);
    assert_eq!(spawn::<_, u8>(|| 1).await.unwrap(), 1);
}

#[apply(guarded)]
async fn the_closure_can_use_its_runtime() {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let task = spawn(move || {
        let runtime = Handle::current();
        let nested_runtime = current_thread().build().unwrap();
        for number in [
            runtime.block_on(tokio::spawn(async { 1 })).unwrap(),
            runtime.block_on(async {
                tokio::time::sleep(MS).await;
                2
            }),
            tokio::task::block_in_place(|| 3),
            runtime.block_on(spawn(|| 4)).unwrap(),
            nested_runtime.block_on(async { spawn(|| 5).await.unwrap() }),
        ] {
            sender.blocking_send(number).unwrap();
        }
    });
    for number in 1..=5 {
        assert_eq!(receiver.recv().await, Some(number));
    }
    task.await.unwrap();
}

#[apply(guarded)]
fn each_task_sees_its_own_runtime_at_once_and_one_after_another() {
    let check = |runtime: tokio::runtime::Runtime| {
        for _ in 0..200 {
            let seen = runtime.block_on(async { spawn(|| Handle::current().id()).await });
            assert_eq!(seen.unwrap(), runtime.handle().id());
        }
    };
    for _ in 0..3 {
        std::thread::scope(|scope| {
            scope.spawn(|| check(runtime()));
            check(current_thread().build().unwrap());
        });
    }
}

#[apply(guarded)]
async fn the_closure_has_no_coop_budget() {
    let task = spawn(|| {
        futures::FutureExt::now_or_never(async {
            for _ in 0..1_000 {
                tokio::task::consume_budget().await;
            }
        })
    });
    assert_eq!(task.await.unwrap(), Some(()));
}

#[apply(guarded)]
async fn a_very_large_closure_fits_the_stack() {
    let data = [1u8; 100 << 10];
    let task = spawn(move || data.iter().map(|&byte| usize::from(byte)).sum::<usize>());
    assert_eq!(task.await.unwrap(), 100 << 10);
}

#[apply(guarded)]
async fn all_of_512_tasks_that_wait_on_each_other_finish() {
    if passed_alone(&[]) {
        return;
    }
    let barrier = Arc::new(Barrier::new(512));
    let task = |_| {
        let barrier = Arc::clone(&barrier);
        spawn(move || barrier.wait())
    };
    assert_eq!(
        futures::future::try_join_all((0..512).map(task))
            .await
            .unwrap()
            .len(),
        512
    );
}

#[cfg(target_os = "linux")]
#[apply(guarded)]
async fn they_finish_on_one_cpu_too() {
    if passed_alone(&[]) {
        return;
    }
    let mut one_cpu = rustix::thread::CpuSet::new();
    one_cpu.set(rustix::thread::sched_getcpu());
    for thread in [None, Some(rustix::process::getpid())] {
        rustix::thread::sched_setaffinity(thread, &one_cpu).unwrap();
    }
    let gate = Gate::default();
    (0..512).for_each(|_| drop(spawn(gate.task())));
    gate.arrived.reaches(512);
    assert_eq!(std::thread::available_parallelism().unwrap().get(), 1);
}
