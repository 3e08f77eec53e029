//! A worker's life: visit the scheduler, do as told, and visit again.

use super::{Engine, execute};
use crate::clock::{self, MILLI, Nanos};
use crate::probe::Probe;
use crate::runtime::Link;
use crate::sched::{Ended, Job, Next, Scheduler, SeatId, Survey, WorkerThread};
use crate::sync::{self, MutexGuard, Ordering::Relaxed, local};
use crate::task::TaskRef;
use crate::unwind::contain;
use std::cell::Cell;
use std::sync::Arc;

/// While there is no housekeeping thread, idle workers try this often to get one.
const RESTAFF_PAUSE: Nanos = 100 * MILLI;

local! {
    /// The address of the engine that this thread works for, and its seat there.
    static SEAT: Cell<Option<(usize, SeatId)>> = Cell::new(None);
}

struct Shift<'a> {
    engine: &'a Arc<Engine>,
    seat: SeatId,
    thread: Arc<WorkerThread>,
    /// The last reading of the clock. One task's end serves as the next one's start.
    now: Nanos,
    /// Empty between visits; kept for its allocation.
    wakes: Vec<TaskRef>,
}

impl Engine {
    /// The caller's seat, if it is one of this pool's workers.
    #[inline]
    pub(super) fn callers_seat(self: &Arc<Self>) -> Option<SeatId> {
        let (engine, seat) = SEAT.try_with(Cell::get).ok()??;
        (engine == Arc::as_ptr(self).addr()).then_some(seat)
    }

    pub(super) fn work(self: &Arc<Self>, seat: SeatId) {
        let hooks = &self.setup.hooks;
        hooks.on_thread_start.as_ref().map(contain);

        let thread = self.read(|scheduler| scheduler.worker_thread(seat));
        thread.parker.bind();
        thread
            .identity
            .get_or_init(|| (std::thread::current(), Probe::for_this_thread()));
        let outer = SEAT.with(|own| own.replace(Some((Arc::as_ptr(self).addr(), seat))));
        let (now, wakes) = (0, Vec::new());
        Shift {
            engine: self,
            seat,
            thread,
            now,
            wakes,
        }
        .run();
        SEAT.with(|own| own.set(outer));

        hooks.on_thread_stop.as_ref().map(contain);
    }
}

impl Shift<'_> {
    fn run(&mut self) {
        let mut next = self.visit(None);
        loop {
            next = match next {
                Next::Run(job) => self.serve_runtime(job),
                Next::Search(spin) => self.search(spin),
                Next::Survey(mut survey) => {
                    survey.conduct(self.now, WorkerThread::is_blocked);
                    self.visit(Some(&survey))
                }
                Next::Nap(span) => self.park(Some(span)),
                Next::Sleep if self.engine.desk.is_unstaffed() => {
                    self.engine.staff_desk();
                    self.park(Some(RESTAFF_PAUSE))
                }
                Next::Sleep => self.park(None),
                Next::Exit => return,
            };
        }
    }

    /// Runs tasks for as long as they come from one runtime, entering its context only once.
    fn serve_runtime(&mut self, job: Job) -> Next {
        let link = job.task.header().link.clone();
        let runtime = link.as_ref().and_then(|link| {
            link.mend();
            link.host()
        });
        let context = runtime.as_ref().map(|runtime| runtime.enter());
        let is_same = |job: &Job| {
            job.task.header().link.as_ref().map(Arc::as_ptr) == link.as_ref().map(Arc::as_ptr)
        };
        let mut next = self.run_job(job, link.as_deref());
        loop {
            next = match next {
                Next::Run(job) if is_same(&job) => self.run_job(job, link.as_deref()),
                Next::Search(spin) if spin > 0 => self.search(spin),
                _ => break,
            };
        }
        // Panics if a task leaked a guard of its own.
        contain(|| drop(context));
        contain(|| drop(runtime));
        next
    }

    #[inline]
    fn run_job(&mut self, Job { task, admitted_at }: Job, link: Option<&Link>) -> Next {
        let recorder = &self.thread.recorder;
        recorder.record_start(task.header().joined, admitted_at, self.now);
        let (ended, now) = execute(&task, &self.engine.setup.hooks, admitted_at, self.now);
        recorder.record_run(ended.ran);
        self.now = now;
        self.report(task, ended, link)
    }

    #[inline]
    fn report(&mut self, task: TaskRef, ended: Ended, link: Option<&Link>) -> Next {
        let (engine, seat, now) = (self.engine, self.seat, self.now);
        let mut scheduler = engine.scheduler.lock();
        let is_awaited = scheduler.finish(seat, ended, now);
        if !scheduler.has_queued() {
            let batch = scheduler.collect(&mut engine.inbox.lock());
            if let Some(batch) = batch {
                scheduler.absorb_batch(batch);
            }
        }
        let next = match scheduler.carry_on(seat, now) {
            Some(job) => Next::Run(job),
            None => {
                engine.change_locked(&mut scheduler, now, |it, now| it.next_for(seat, true, now))
            }
        };
        scheduler.release_wakes(matches!(next, Next::Run(_)), &mut self.wakes, now);
        self.leave(scheduler, || {
            // Before the caller is woken, so that the thread which allocated the task frees it.
            contain(|| drop(task));
            if let Some(link) = link.filter(|_| !is_awaited) {
                link.close();
            }
        });
        next
    }

    fn visit(&mut self, survey: Option<&Survey>) -> Next {
        self.now = clock::now();
        let mut scheduler = self.engine.scheduler.lock();
        let next = self
            .engine
            .change_locked(&mut scheduler, self.now, |scheduler, now| {
                survey.inspect(|survey| scheduler.apply_survey(survey, now));
                scheduler.next_for(self.seat, false, now)
            });
        scheduler.release_wakes(false, &mut self.wakes, self.now);
        self.leave(scheduler, || ());
        next
    }

    /// Unlocks, calls `first`, and does what the visit left to do.
    #[inline]
    fn leave(&mut self, mut scheduler: MutexGuard<'_, Scheduler>, first: impl FnOnce()) {
        let duties = scheduler.take_duties();
        drop(scheduler);
        first();
        if duties.is_none() && self.wakes.is_empty() {
            return;
        }
        if let Some(duties) = duties {
            self.engine.perform(duties);
        }
        for task in self.wakes.drain(..) {
            task.wake();
            task.header().close_link();
            contain(|| drop(task));
        }
        self.now = clock::now();
    }

    fn search(&mut self, spin: Nanos) -> Next {
        if spin > 0 {
            // Yielding matters when the thread that would bring work is waiting for this CPU.
            sync::spin_until(spin, std::thread::yield_now, || {
                self.engine.bell.load(Relaxed)
            });
        }
        self.visit(None)
    }

    fn park(&mut self, limit: Option<Nanos>) -> Next {
        self.thread.parker.park(limit);
        self.visit(None)
    }
}
