//! The worker loop: visit the scheduler, take the action that it gives, and visit again.

use super::core::Finished;
use super::threads::WorkerThread;
use super::wakes::WakeBatch;
use super::{Engine, Locked, UserCode, execute};
use crate::observe::Recorder;
use crate::runtime::{in_context, is_same};
use crate::sched::tuning::{PATIENCE, WAKE_LATENCY};
use crate::sched::{Action, Ended, Job, Sample, WorkerId};
use crate::sys::cpu_clock::{self, ThreadClock};
use crate::sys::sync::{self, MutexGuard, Parker, local};
use crate::sys::time::{Instant, Nanos};
use crate::sys::unwind::contain;
use crate::task::current::{self, WorkerSlot};
use crate::task::{TaskRef, wake};
use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;

local! {
    /// The address of the engine that this thread works for, and its id there.
    static CURRENT: Cell<Option<(usize, WorkerId)>> = Cell::new(None);
}

struct WorkerLoop<'a> {
    engine: &'a Arc<Engine>,
    id: WorkerId,
    thread: Arc<WorkerThread>,
    parker: Parker,
    /// The last reading of the clock. One task's end serves as the next one's start only if the
    /// visit between them was quick. Otherwise contention would look like work for more workers.
    now: Instant,
    /// The clocks for the sample that it has been told to read.
    clocks: Vec<ThreadClock>,
    /// It is empty between visits, and kept for its allocation.
    wakes: WakeBatch,
    /// Tasks of the current runtime that have ended, for its tracker to count in one go.
    unclosed: u64,
}

impl Engine {
    /// The calling thread's id, if it is one of this pool's workers.
    #[inline]
    pub(super) fn current_worker(self: &Arc<Self>) -> Option<WorkerId> {
        let (engine, id) = CURRENT.try_with(Cell::get).ok()??;
        (engine == Arc::as_ptr(self).addr()).then_some(id)
    }

    pub(super) fn work(self: &Arc<Self>, id: WorkerId) {
        let hooks = &self.setup.hooks;
        hooks.on_thread_start.as_ref().map(contain);

        let parker = Parker::default();
        let thread = Arc::new(WorkerThread {
            unparker: parker.unparker(),
            thread: std::thread::current(),
            clock: ThreadClock::of_this_thread(),
            recorder: Recorder::default(),
        });
        let mut worker = WorkerLoop {
            engine: self,
            id,
            thread,
            parker,
            now: Instant::LONG_AGO,
            clocks: Vec::new(),
            wakes: WakeBatch::default(),
            unclosed: 0,
        };
        self.locked
            .lock()
            .threads
            .register(id, Arc::clone(&worker.thread));
        let outer = CURRENT.with(|own| own.replace(Some((Arc::as_ptr(self).addr(), id))));
        current::with_halt(Some(Arc::clone(&self.halt)), || worker.run());
        CURRENT.with(|own| own.set(outer));
        self.locked.lock().threads.deregister(id);

        hooks.on_thread_stop.as_ref().map(contain);
    }
}

impl<'a> WorkerLoop<'a> {
    fn run(&mut self) {
        let mut action = self.visit(None);
        loop {
            action = match action {
                Action::Run(job) => self.serve_runtime(job),
                Action::Search => self.visit(None),
                Action::Spin(unbroken) => self.spin(unbroken),
                Action::Sample(mut sample) => {
                    let clocks = self.clocks.drain(..).map(ThreadClock::read);
                    sample.read(clocks, cpu_clock::process_time, Instant::now);
                    self.visit(Some(&sample))
                }
                Action::ParkFor(span) => self.park(Some(span)),
                // While there is no timer thread, idle workers keep trying to get one.
                Action::Park if self.engine.timer.has_no_thread() => {
                    self.engine.ensure_timer_thread();
                    self.park(Some(PATIENCE))
                }
                Action::Park => self.park(None),
                Action::Exit => return,
            };
        }
    }

    /// Runs tasks for as long as they come from one runtime, entering its context only once.
    fn serve_runtime(&mut self, job: Job) -> Action {
        let tracker = job.task.header.tracker;
        let serve = |slot: &WorkerSlot<'_>| {
            self.now = Instant::now();
            let mut action = Action::Run(job);
            loop {
                action = match action {
                    Action::Run(job) if is_same(job.task.header.tracker, tracker) => {
                        self.run_job(slot, job)
                    }
                    Action::Spin(unbroken) => {
                        if let Some(tracker) = tracker.filter(|tracker| tracker.awaits_close()) {
                            tracker.close(std::mem::take(&mut self.unclosed));
                        }
                        self.spin(unbroken)
                    }
                    _ => return action,
                };
            }
        };
        let action = in_context(tracker, || WorkerSlot::with(serve));
        let unclosed = std::mem::take(&mut self.unclosed);
        if let Some(tracker) = tracker {
            tracker.close(unclosed);
        }
        action
    }

    #[inline(always)]
    fn run_job(&mut self, slot: &WorkerSlot<'_>, job: Job) -> Action {
        let (admitted_at, measure) = (job.admitted_at, job.measure);
        let (hooks, recorder, now) = (&self.engine.setup.hooks, &self.thread.recorder, self.now);
        let (task, ended) = slot.run(job.task, |task| {
            recorder.record_start(admitted_at - task.header.joined, now - admitted_at);
            execute(task, hooks, admitted_at, now, measure)
        });
        recorder.record_run(ended.ran);
        self.report(task, ended)
    }

    #[inline(always)]
    fn report(&mut self, task: TaskRef, mut ended: Ended) -> Action {
        // The handle went after `call` had stored the output. That is dropped as a part of the task.
        let has_dropped_output = task.header.is_detached();
        if has_dropped_output && task.body.drop_outcome() {
            ended.at = Instant::now();
        }
        self.now = ended.at;
        let mut locked = self.lock();
        ended.at = self.now;
        let inject = &self.engine.inject;
        let Finished {
            action,
            completion,
            is_held,
            was_quick,
        } = locked.core.finish(
            inject,
            self.id,
            &task,
            (&ended, has_dropped_output),
            &mut self.wakes,
        );
        self.prepare(&action, &locked);
        let had_effects = self.engine.unlock(locked, UserCode::Inline);

        self.unclosed += u64::from(!is_held);
        // The task is released before its caller is woken, so that the thread which allocated it frees it.
        let unjoined = completion.has_unjoined_output.then_some(task);
        self.wake_callers(had_effects || !was_quick, completion.waker);
        if let Some(task) = unjoined {
            task.body.drop_outcome();
        }
        action
    }

    fn visit(&mut self, sample: Option<&Sample>) -> Action {
        self.now = Instant::now();
        let mut locked = self.lock();
        let action = locked.core.visit(
            &self.engine.inject,
            self.id,
            sample,
            &mut self.wakes,
            self.now,
        );
        self.prepare(&action, &locked);
        self.engine.unlock(locked, UserCode::Inline);
        self.wake_callers(true, None);
        action
    }

    #[inline]
    fn lock(&mut self) -> MutexGuard<'a, Locked> {
        let (locked, has_waited) = self.engine.locked.lock_noting_wait();
        if has_waited {
            self.now = Instant::now();
        }
        locked
    }

    #[inline]
    fn prepare(&mut self, action: &Action, locked: &Locked) {
        if let Action::Sample(sample) = action {
            self.clocks.extend(
                sample
                    .workers()
                    .map(|worker| locked.threads.get(worker).clock),
            );
        }
    }

    #[inline]
    fn wake_callers(&mut self, took_time: bool, own_waker: Option<Waker>) {
        if took_time || !self.wakes.is_empty() || own_waker.is_some() {
            if !self.wakes.is_empty() {
                self.wakes.deliver();
            }
            wake(own_waker);
            self.now = Instant::now();
        }
    }

    fn spin(&mut self, unbroken: Nanos) -> Action {
        // Yielding matters when the thread that would bring work is waiting for this CPU.
        let give_way = |now: Instant| {
            if now >= self.now + unbroken {
                std::thread::yield_now();
            }
        };
        sync::spin_until(self.now + WAKE_LATENCY, give_way, || {
            self.engine.inject.is_work_available()
        });
        self.visit(None)
    }

    fn park(&mut self, limit: Option<Nanos>) -> Action {
        self.parker.park(limit);
        self.visit(None)
    }
}
