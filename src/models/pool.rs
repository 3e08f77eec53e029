//! Submitters against workers and housekeeping.

use super::{check, check_cell};
use crate::sched::Chore;
use crate::sys::time::{Instant, SECOND};
use crate::{Builder, Growth, Pool, State, TaskError};
use loom::future::block_on;
use loom::sync::Notify;
use loom::thread::{self, JoinHandle};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

/// A pool on loom's threads. Dropping it checks that it ends cleanly.
struct Model {
    pool: Pool,
    threads: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

impl Model {
    fn new(builder: Builder) -> Self {
        Self::refusing(builder, |_| false)
    }

    /// `refuses` is asked about each attempt at a thread, counted from 0.
    fn refusing(builder: Builder, refuses: fn(usize) -> bool) -> Self {
        let (threads, attempts) = (Arc::<Mutex<Vec<_>>>::default(), AtomicUsize::new(0));
        let made = Arc::clone(&threads);
        let builder = builder.spawn_handler(move |worker| {
            if refuses(attempts.fetch_add(1, SeqCst)) {
                return Err(std::io::ErrorKind::WouldBlock.into());
            }
            let thread = thread::Builder::new()
                .stack_size(1 << 17)
                .spawn(|| worker.run())?;
            made.lock().unwrap().push(thread);
            Ok(())
        });
        Self {
            pool: builder.build().unwrap(),
            threads,
        }
    }

    fn meanwhile<T: Send + 'static>(
        &self,
        act: impl FnOnce(Pool) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let pool = self.pool.clone();
        thread::Builder::new()
            .stack_size(1 << 17)
            .spawn(|| act(pool))
            .unwrap()
    }

    /// As after a long run of tiny tasks: workers spin, and wake-ups are held.
    fn brisk(self) -> Self {
        self.pool
            .engine()
            .change(|scheduler, _| scheduler.assume_tiny_tasks());
        self
    }

    /// Two tasks, of which the first ends only once the second has run.
    fn meet(&self) {
        let (first, second) = signal();
        let tasks = (
            self.pool.spawn_bounded(first),
            self.pool.spawn_bounded(second),
        );
        block_on(tasks.0).unwrap();
        block_on(tasks.1).unwrap();
    }

    /// Gives the number of tasks that completed.
    fn finish(self) -> u64 {
        self.pool.shutdown();
        let next_thread = || self.threads.lock().unwrap().pop();
        while let Some(thread) = next_thread() {
            thread.join().unwrap();
        }
        let stats = self.pool.stats();
        assert_eq!(self.pool.state(), State::Terminated);
        assert_eq!(
            [stats.threads, stats.queued, stats.waiting, stats.reserved],
            [0; 4]
        );
        assert_eq!(
            stats.submitted,
            stats.completed + stats.cancelled + stats.rejected
        );
        stats.completed
    }
}

fn limits(cpus: usize, max_threads: usize, queue_capacity: usize) -> Builder {
    Pool::builder()
        .cpus(cpus)
        .max_threads(max_threads)
        .queue_capacity(queue_capacity)
}

/// A closure that waits, and the one that ends the wait.
fn signal() -> (impl FnOnce() + Send, impl FnOnce() + Send) {
    let state = Arc::new((AtomicUsize::new(0), Notify::new()));
    let other = Arc::clone(&state);
    let wait = move || {
        while state.0.load(SeqCst) == 0 {
            state.1.wait();
        }
    };
    let release = move || {
        other.0.store(1, SeqCst);
        other.1.notify();
    };
    (wait, release)
}

fn chore_after_a_while(pool: &Pool, chore: Chore) {
    clock::advance(60 * SECOND);
    pool.engine().do_chore(chore);
}

#[test]
fn two_tasks_meet_from_a_cold_pool() {
    for (cpus, growth) in [
        (1, Growth::Adaptive),
        (2, Growth::Adaptive),
        (1, Growth::Threshold(0.0)),
    ] {
        check(2, move || {
            let model = Model::new(limits(cpus, 2, 0).growth(growth));
            model.meet();
            assert_eq!(model.finish(), 2);
        });
    }
}

#[test]
fn two_tasks_meet_while_a_worker_spins_gives_up_or_sleeps() {
    check(2, || {
        let model = Model::new(limits(2, 2, 0)).brisk();
        block_on(model.pool.spawn_bounded(|| ())).unwrap();
        model.meet();
        assert_eq!(model.finish(), 3);
    });
}

#[test]
fn a_submit_races_a_spinner_that_gives_up() {
    check(4, || {
        let model = Model::new(limits(2, 1, 0)).brisk();
        (0..2).for_each(|_| block_on(model.pool.spawn_bounded(|| ())).unwrap());
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_submit_races_the_reaper() {
    check(2, || {
        let model = Model::new(limits(1, 1, 0).core_threads(0));
        block_on(model.pool.spawn_bounded(|| ())).unwrap();
        let reaper = model.meanwhile(|pool| chore_after_a_while(&pool, Chore::Reap));
        block_on(model.pool.spawn_bounded(|| ())).unwrap();
        reaper.join().unwrap();
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_submit_races_a_refused_thread() {
    check(2, || {
        let model = Model::refusing(limits(2, 2, 0), |attempt| attempt == 0);
        let (first, second) = signal();
        let other = model.meanwhile(|pool| pool.spawn_bounded(first));
        let tasks = (model.pool.spawn_bounded(second), other.join().unwrap());
        // Housekeeping comes only if it has been asked to.
        if model
            .pool
            .engine()
            .read(|scheduler| scheduler.has_alarm(Chore::Relaunch))
        {
            chore_after_a_while(&model.pool, Chore::Relaunch);
        }
        block_on(tasks.0).unwrap();
        block_on(tasks.1).unwrap();
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_submit_races_a_resize_up() {
    check(2, || {
        let model = Model::new(limits(2, 1, 0));
        let operator = model.meanwhile(|pool| pool.reconfigure(|config| config.max_threads = 2));
        model.meet();
        operator.join().unwrap().unwrap();
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_submit_races_a_resize_down() {
    check(2, || {
        let model = Model::new(limits(2, 2, 0).prestart(true));
        let operator = model.meanwhile(|pool| pool.reconfigure(|config| config.max_threads = 1));
        block_on(model.pool.spawn_bounded(|| ())).unwrap();
        operator.join().unwrap().unwrap();
        assert_eq!(model.finish(), 1);
    });
}

#[test]
fn submits_race_a_shutdown() {
    for now in [false, true] {
        check(2, move || {
            let model = Model::new(limits(1, 1, 0));
            let operator = model.meanwhile(move |pool| {
                if now {
                    drop(pool.shutdown_now())
                } else {
                    pool.shutdown()
                }
            });
            let first = model.pool.spawn_bounded(|| ());
            let second = block_on(model.pool.submit(|| ())).ok();
            let results = [Some(first), second]
                .into_iter()
                .flatten()
                .map(|task| block_on(task.outcome()));
            let completed = results
                .filter(|result| !matches!(result, Err(TaskError::ShutDown)))
                .count();
            operator.join().unwrap();
            assert!(model.pool.try_submit(|| ()).unwrap_err().is_closed());
            assert_eq!(model.finish(), completed as u64);
        });
    }
}

#[test]
fn a_withdrawal_races_its_admission() {
    check(3, || {
        let model = Model::new(limits(1, 1, 0));
        let permit = model.pool.try_reserve().unwrap();
        let (mut claim, mut task) = (
            model.pool.reserve(),
            model.pool.spawn_bounded(|| ()).outcome(),
        );
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(
            std::pin::pin!(&mut claim).poll(cx).is_pending()
                && std::pin::pin!(&mut task).poll(cx).is_pending()
        );
        let last = model.pool.spawn_bounded(|| ());
        let releaser = model.meanwhile(|_| drop(permit));
        drop((task, claim));
        block_on(last.outcome()).unwrap();
        releaser.join().unwrap();
        assert!(model.finish() >= 1);
    });
}

#[test]
fn an_abort_races_the_start() {
    check_cell(3, || {
        let (model, capture) = (Model::new(limits(1, 1, 0)), Arc::new(()));
        let held = Arc::clone(&capture);
        let task = model.pool.spawn_bounded(move || drop(held));
        let remote = task.abort_handle();
        let aborter = model.meanwhile(move |_| remote.abort());
        let ran = block_on(task.outcome()).is_ok();
        assert_eq!(Arc::strong_count(&capture), 1);
        aborter.join().unwrap();
        assert_eq!(model.finish(), u64::from(ran));
    });
}

#[test]
fn a_result_is_dropped_once_whenever_its_handle_goes() {
    check_cell(3, || {
        let (model, result) = (Model::new(limits(1, 1, 0)), Arc::new(()));
        let given = Arc::clone(&result);
        let mut task = model.pool.spawn_blocking(move || given);
        // Keeps the cell alive, so that freeing it cannot drop the result instead.
        let _remote = task.abort_handle();
        let _ = std::pin::pin!(&mut task).poll(&mut Context::from_waker(Waker::noop()));
        drop(task);
        assert_eq!(model.finish(), 1);
        assert_eq!(Arc::strong_count(&result), 1);
    });
}

#[test]
fn a_late_notice_of_admission_does_not_lose_the_result() {
    check_cell(3, || {
        let model = Model::new(limits(1, 1, 0));
        let permit = model.pool.try_reserve().unwrap();
        let mut submit = model.pool.submit(|| ());
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(std::pin::pin!(&mut submit).poll(cx).is_pending());
        let releaser = model.meanwhile(|_| drop(permit));
        block_on(block_on(submit).unwrap()).unwrap();
        releaser.join().unwrap();
        assert_eq!(model.finish(), 1);
    });
}

#[test]
fn the_permit_is_free_before_the_result_is_seen() {
    check_cell(3, || {
        let model = Model::new(limits(1, 1, 0));
        (0..2).for_each(|_| block_on(model.pool.try_submit(|| ()).unwrap()).unwrap());
        assert_eq!(model.finish(), 2);
    });
}

#[test]
fn a_held_wake_up_does_not_stay_behind_a_task_that_blocks() {
    check(2, || {
        let model = Model::new(limits(2, 2, 2)).brisk();
        let signals = [signal(), signal(), signal()];
        // So that the others are in line, and the caller waits, before the first one ends.
        let quick = model.pool.spawn_bounded(thread::yield_now);
        let releases = signals.map(|(wait, release)| {
            model.pool.spawn_blocking(wait);
            release
        });
        block_on(quick).unwrap();
        releases.into_iter().for_each(|release| release());
        assert_eq!(model.finish(), 4);
    });
}

#[test]
fn a_nested_wait_finishes() {
    check(3, || {
        let model = Model::new(limits(1, 1, 0));
        let inner = model.pool.clone();
        block_on(
            model
                .pool
                .spawn_bounded(move || block_on(inner.spawn_bounded(|| ())).unwrap()),
        )
        .unwrap();
        assert_eq!(model.finish(), 2);
    });
}
