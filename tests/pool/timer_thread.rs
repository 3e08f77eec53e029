//! Every pool's timers share one thread, which no user code may run on or hold up.

use crate::support::*;
use spawn_bounded::TaskError;
use std::sync::mpsc;
use tokio::runtime::Handle;

#[apply(guarded)]
fn a_hook_whose_destructor_blocks_holds_up_no_timer() {
    let (other, stuck) = (pool(1, 1), Gate::default());
    let _busy = Gate::holding(&other, 1);
    // Each time, either the new thread or the pool's timer task lets go of the pool last.
    for round in 1..=20 {
        let capture = OnDrop(stuck.task());
        let hooked = limits(1, 0).on_thread_stop(move || _ = &capture);
        let hooked = hooked.shutdown_on(Default::default()).build().unwrap();
        std::thread::spawn(|| drop(hooked));
        stuck.arrived.reaches(round);
    }

    let late = other.task().start_within(MS).spawn_bounded(|| ());
    let outcome = futures::executor::block_on(late.outcome());
    assert!(matches!(outcome, Err(TaskError::Expired)));
}

#[apply(guarded)]
async fn the_end_hook_of_an_unrun_task_sees_its_callers_runtime() {
    let (sender, seen) = mpsc::channel();
    let pool = limits(1, 0).max_wait(50 * MS);
    let pool = pool.on_task_end(move |_| _ = sender.send(Handle::current().id()));
    let pool = pool.build().unwrap();
    let _busy = Gate::holding(&pool, 1);
    pool.spawn_bounded(|| ()).await.unwrap_err();
    pool.submit(|| ()).await.unwrap_err();
    assert!(seen.iter().take(2).eq([Handle::current().id(); 2]));
}

#[apply(guarded)]
fn a_spawn_handler_that_blocks_holds_up_no_deadline() {
    let (stuck, dropped) = (Gate::default(), Counter::default());
    let wait = stuck.task();
    let pool = limits(1, 0).spawn_handler(move |worker| {
        wait();
        std::thread::Builder::new().spawn(|| worker.run()).map(drop)
    });
    let (pool, task) = (
        pool.build().unwrap(),
        tracked(&Counter::default(), &dropped),
    );
    std::thread::spawn(move || pool.task().start_within(MS).spawn_blocking(task));
    dropped.reaches(1);
}

#[apply(guarded)]
fn offloaded_code_cannot_reach_the_timer_threads_runtime() {
    let (pool, (sender, seen)) = (pool(1, 1), mpsc::channel());
    let _busy = Gate::holding(&pool, 1);
    let capture = OnDrop(move || _ = sender.send(Handle::try_current().is_ok()));
    pool.task()
        .start_within(MS)
        .spawn_blocking(|| drop(capture));
    assert_eq!(seen.recv(), Ok(false));
}
