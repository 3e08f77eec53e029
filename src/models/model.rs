//! A pool on loom's threads, and what the models of a pool share.

use crate::sched::{Scheduler, Timer};
use crate::sys::time::{self, Instant, SECOND};
use crate::{Builder, Pool, State};
use loom::future::block_on;
use loom::sync::Notify;
use loom::thread::{self, JoinHandle};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

/// `finish` checks that the pool ends cleanly.
pub(super) struct Model {
    pub(super) pool: Pool,
    threads: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

impl Model {
    pub(super) fn new(builder: Builder) -> Self {
        Self::refusing(builder, |_| false)
    }

    /// `refuses` is asked about each attempt at a thread, counted from 0.
    pub(super) fn refusing(builder: Builder, refuses: fn(usize) -> bool) -> Self {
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

    pub(super) fn meanwhile<T: Send + 'static>(
        &self,
        act: impl FnOnce(Pool) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let pool = self.pool.clone();
        thread::Builder::new()
            .stack_size(1 << 17)
            .spawn(|| act(pool))
            .unwrap()
    }

    /// As after a run of quick calls: a worker that finishes a task spins.
    pub(super) fn spinning(self) -> Self {
        self.pool
            .engine()
            .change(|scheduler, now| scheduler.assume_spins_pay(now));
        self
    }

    /// Two tasks, of which the first ends only once the second has run.
    pub(super) fn meet(&self) {
        let (first, second) = signal();
        let tasks = (
            self.pool.spawn_bounded(first),
            self.pool.spawn_bounded(second),
        );
        block_on(tasks.0).unwrap();
        block_on(tasks.1).unwrap();
    }

    /// Gives the number of tasks that completed.
    pub(super) fn finish(self) -> u64 {
        self.pool.shutdown();
        let next_thread = || self.threads.lock().unwrap().pop();
        while let Some(thread) = next_thread() {
            thread.join().unwrap();
        }
        self.pool.engine().read(Scheduler::assert_consistent);
        let stats = self.pool.stats();
        assert_eq!(self.pool.state(), State::Terminated);
        assert_eq!(
            [stats.threads, stats.queued, stats.waiting, stats.reserved],
            [0; 4]
        );
        assert_eq!([stats.bytes, stats.tenants, stats.keys], [0; 3]);
        assert_eq!(
            stats.submitted,
            stats.completed + stats.cancelled + stats.rejected
        );
        stats.completed
    }
}

pub(super) fn limits(cpus: usize, max_threads: usize, queue_capacity: usize) -> Builder {
    Pool::builder()
        .cpus(cpus)
        .max_threads(max_threads)
        .queue_capacity(queue_capacity)
}

/// A closure that waits, and the one that ends the wait.
pub(super) fn signal() -> (impl FnOnce() + Send, impl FnOnce() + Send) {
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

/// Does what the timer thread would: nothing, unless the timer has been set.
pub(super) fn fire_after_a_while(pool: &Pool, timer: Timer) {
    if pool.engine().read(|it| it.timer_due_at(timer)) < Instant::NEVER {
        time::advance(60 * SECOND);
        pool.engine().fire(timer);
    }
}

/// Polls a future that must not be ready, and gives it back.
pub(super) fn pending<F: Future + Unpin>(mut future: F) -> F {
    let cx = &mut Context::from_waker(Waker::noop());
    assert!(Pin::new(&mut future).poll(cx).is_pending());
    future
}

/// What happened, in order. Another thread may run at each entry.
#[derive(Clone, Default)]
pub(super) struct Log(Arc<loom::sync::Mutex<String>>);

impl Log {
    /// A closure that adds these entries, one at a time.
    pub(super) fn task(&self, entries: &'static str) -> impl FnOnce() + Send + use<> {
        let log = self.clone();
        move || {
            entries
                .chars()
                .for_each(|it| log.0.lock().unwrap().push(it))
        }
    }

    pub(super) fn get(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}
