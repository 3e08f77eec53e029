//! Hooks, and what the builder says about threads.

use crate::support::*;
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[apply(guarded)]
async fn hooks_run_around_each_thread_and_each_task() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let note = {
        let log = Arc::clone(&log);
        move |entry: String| log.lock().unwrap().push(entry)
    };
    let [start, stop, before, after] = [(); 4].map(|()| note.clone());
    let pool = limits(1, 0)
        .on_thread_start(move || start("start".into()))
        .on_thread_stop(move || stop("stop".into()))
        .before_task(move |task| {
            before(format!(
                "before {:?} {}",
                task.name,
                task.location.file() == file!()
            ))
        })
        .after_task(move |report| {
            after(format!("after {:?} {}", report.task.name, report.panicked))
        })
        .build()
        .unwrap();
    pool.task()
        .name("a")
        .spawn_bounded(move || note("run".into()))
        .await
        .unwrap();
    assert_eq!(
        log.lock().unwrap().len(),
        4,
        "`after_task` comes before the result"
    );
    pool.spawn_bounded(explode).await.unwrap_err();
    pool.shutdown();
    pool.terminated().await;
    let expected = [
        "start",
        "before Some(\"a\") true",
        "run",
        "after Some(\"a\") false",
        "before None true",
        "after None true",
        "stop",
    ];
    assert_eq!(*log.lock().unwrap(), expected);
}

#[apply(guarded)]
async fn the_report_keeps_the_three_times_apart() {
    let (sender, reports) = std::sync::mpsc::channel();
    let pool = limits(1, 1).after_task(move |report| {
        let _ = sender.send([
            report.task.admission_wait,
            report.task.queue_wait,
            report.run_time,
        ]);
    });
    let pool = pool.build().unwrap();
    let gate = Gate::holding(&pool, 1);
    let tasks = [(); 2].map(|()| pool.spawn_bounded(|| ()));
    std::thread::sleep(5 * MS);
    gate.open();
    join_all(tasks).await;
    let [held, queued, waited] = [(); 3].map(|()| reports.recv().unwrap());
    assert!(held[2] >= 5 * MS && queued[1] >= 5 * MS && waited[0] >= 5 * MS);
    assert_eq!([held[0], queued[0]], [Duration::ZERO; 2]);
}

#[apply(guarded)]
async fn threads_carry_the_pools_name_and_stack_size() {
    let pool = limits(1, 0)
        .name("naïve \"pool\"\n")
        .stack_size(32 << 20)
        .build()
        .unwrap();
    let task = pool.spawn_bounded(|| {
        std::hint::black_box(&mut [0u8; 8 << 20]);
        std::thread::current().name().map(str::to_owned)
    });
    assert_eq!(task.await.unwrap().unwrap(), "naïve \"pool\"\n-0");
}

#[apply(guarded)]
async fn a_spawn_handler_makes_the_threads() {
    let returned = Counter::default();
    let on_return = returned.task();
    let pool = limits(1, 0)
        .name("db")
        .stack_size(1 << 20)
        .spawn_handler(move |worker| {
            let (name, on_return) = (
                format!("{} {:?}", worker.name(), worker.stack_size()),
                on_return.clone(),
            );
            std::thread::Builder::new()
                .name(name)
                .spawn(move || (worker.run(), on_return()))
                .map(drop)
        });
    let pool = pool.build().unwrap();
    let thread = pool.spawn_bounded(std::thread::current).await.unwrap();
    assert_eq!(thread.name(), Some("db-0 Some(1048576)"));
    drop(pool);
    returned.reaches(1);
}

#[apply(guarded)]
fn a_thread_that_is_stuck_in_its_start_hook_holds_up_no_task() {
    let (starts, stuck) = (Counter::default(), Gate::default());
    let wait = stuck.task();
    let pool = limits(8, 0).on_thread_start(move || (starts.add() == 2).then(&wait).unwrap_or(()));
    let pool = pool.build().unwrap();
    assert_eq!(Gate::holding(&pool, 7).arrived.get(), 7);
}
