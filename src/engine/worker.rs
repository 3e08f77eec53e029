//! A worker's life: visit the scheduler, do as told, and visit again.

use super::{Engine, execute};
use crate::clock::{self, MILLI, Nanos};
use crate::probe::Probe;
use crate::runtime::{in_context, is_same};
use crate::sched::{
    Duties, Ended, Job, LONGEST_SPIN, Next, Reported, SeatId, Survey, Wakes, WorkerThread,
};
use crate::sync::{self, Ordering::Relaxed, local};
use crate::task::{TaskRef, current, wake};
use crate::unwind::contain;
use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;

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
    wakes: Wakes,
    /// Tasks of the current runtime that have ended, to be counted against its link in one go.
    unclosed: u64,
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
        let (now, wakes, unclosed) = (0, Wakes::default(), 0);
        let halt = Some(Arc::clone(&thread.halt));
        let mut shift = Shift {
            engine: self,
            seat,
            thread,
            now,
            wakes,
            unclosed,
        };
        current::with_halt(halt, || shift.run());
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
                Next::Search => self.visit(None),
                Next::Spin(unbroken) => self.spin(unbroken),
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
        let link = job.task.header.link;
        let next = in_context(link, || {
            let mut next = self.run_job(job);
            loop {
                next = match next {
                    Next::Run(job) if is_same(job.task.header.link, link) => self.run_job(job),
                    Next::Spin(unbroken) => {
                        if let Some(link) = link.filter(|link| link.awaits_close()) {
                            link.close(std::mem::take(&mut self.unclosed));
                        }
                        self.spin(unbroken)
                    }
                    _ => return next,
                };
            }
        });
        let unclosed = std::mem::take(&mut self.unclosed);
        if let Some(link) = link {
            link.close(unclosed);
        }
        next
    }

    #[inline]
    fn run_job(&mut self, Job { task, admitted_at }: Job) -> Next {
        let (hooks, recorder, started) =
            (&self.engine.setup.hooks, &self.thread.recorder, self.now);
        let (task, ended) = current::run_on_worker(task, |task| {
            recorder.record_start(task.header.joined, admitted_at, started);
            execute(task, hooks, admitted_at, started)
        });
        recorder.record_run(ended.ran);
        self.now = ended.at;
        self.report(task, &ended)
    }

    #[inline]
    fn report(&mut self, task: TaskRef, ended: &Ended) -> Next {
        if ended.was_left {
            task.body.drop_outcome();
        }
        self.thread.is_reporting.store(true, Relaxed);
        let mut scheduler = self.engine.scheduler.lock();
        let Reported {
            next,
            shown,
            is_held,
        } = scheduler.report(&self.engine.inbox, self.seat, &task, ended, &mut self.wakes);
        let duties = scheduler.take_duties();
        drop(scheduler);
        self.thread.is_reporting.store(false, Relaxed);

        self.unclosed += u64::from(!is_held);
        // Before the caller is woken, so that the thread which allocated the task frees it.
        let orphan = shown.is_orphan.then_some(task);
        self.follow_up(duties, shown.waker);
        if let Some(orphan) = orphan {
            orphan.body.drop_outcome();
        }
        next
    }

    fn visit(&mut self, survey: Option<&Survey>) -> Next {
        self.now = clock::now();
        let mut scheduler = self.engine.scheduler.lock();
        let next = scheduler.visit(
            &self.engine.inbox,
            self.seat,
            survey,
            &mut self.wakes,
            self.now,
        );
        let duties = scheduler.take_duties();
        drop(scheduler);
        self.follow_up(duties, None);
        next
    }

    /// Does what a visit left to do.
    #[inline]
    fn follow_up(&mut self, duties: Option<Duties>, own_waker: Option<Waker>) {
        if duties.is_none() && self.wakes.is_empty() && own_waker.is_none() {
            return;
        }
        if let Some(duties) = duties {
            self.engine.perform(duties);
        }
        self.wakes.deliver();
        wake(own_waker);
        self.now = clock::now();
    }

    fn spin(&mut self, unbroken: Nanos) -> Next {
        let is_rung = || self.engine.inbox.bell.load(Relaxed);
        // Yielding matters when the thread that would bring work is waiting for this CPU.
        let give_way = |now: Nanos| {
            if now >= self.now + unbroken {
                std::thread::yield_now()
            }
        };
        sync::spin_until(self.now + LONGEST_SPIN, give_way, is_rung);
        self.visit(None)
    }

    fn park(&mut self, limit: Option<Nanos>) -> Next {
        self.thread.parker.park(limit);
        self.visit(None)
    }
}
