//! The workers, and the role that each one has at the moment.

use crate::clock::Nanos;
use crate::observe::{Recorder, Timings};
use crate::probe::Probe;
use crate::runtime::Retirement;
use crate::sync::Parker;
use crate::task::{Label, current::Halt};
use slab::Slab;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

pub(crate) type SeatId = usize;

/// What other threads use of a worker, without the scheduler's lock.
#[derive(Default)]
pub(crate) struct WorkerThread {
    pub(crate) parker: Parker,
    /// Set before the worker first visits the scheduler.
    pub(crate) identity: OnceLock<(Thread, Probe)>,
    pub(crate) recorder: Recorder,
    pub(crate) halt: Halt,
    /// Its task has returned. If the thread is asleep now, it only waits for the scheduler's lock.
    pub(crate) is_reporting: AtomicBool,
}

impl WorkerThread {
    /// `None` if the platform does not say.
    pub(crate) fn is_blocked(&self) -> Option<bool> {
        let was_reporting = self.is_reporting.load(Relaxed);
        let is_asleep = self.identity.get()?.1.is_blocked()?;
        Some(is_asleep && !was_reporting && !self.is_reporting.load(Relaxed))
    }
}

pub(super) enum Role {
    /// Its thread is being created.
    Starting,
    /// Awake, with no task. It will visit the scheduler again before it sleeps.
    Searching,
    /// Searching, and watching the bell for a moment first, since this time.
    Spinning(Nanos),
    Running(Work),
    /// Naps on a timer, in case the running workers stop serving the line.
    Standby,
    /// Sleeps until it is woken.
    Idle,
    /// Told to exit. It no longer counts against `max_threads`.
    Leaving,
}

pub(super) struct Work {
    pub(super) task: Label,
    pub(super) started: Nanos,
    pub(super) excuse: Option<Excuse>,
    pub(super) reported_long: bool,
}

/// Why a running task does not count against the CPUs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Excuse {
    /// A survey saw its thread asleep.
    Blocked,
    /// It computes while the line stands still, so it may be spinning for a task that is in line.
    Overdue,
}

/// A cache line each, since only its own worker writes to it.
#[repr(align(64))]
pub(super) struct Seat {
    pub(super) thread: Arc<WorkerThread>,
    pub(super) role: Role,
    pub(super) retirement: Option<Retirement>,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Crew {
    /// These count the seats in each role, and the tasks with each excuse.
    pub(super) running: usize,
    pub(super) searching: usize,
    pub(super) starting: usize,
    pub(super) leaving: usize,
    pub(super) blocked: usize,
    pub(super) overdue: usize,
    pub(super) seats: Slab<Seat>,
    pub(super) standby: Option<SeatId>,
    /// Those of the searching workers that spin.
    pub(super) spinning: usize,
    /// Idle workers and since when, oldest first. Waking takes the newest, so the oldest expire.
    pub(super) idle: VecDeque<(SeatId, Nanos)>,
    pub(super) peak: usize,
    /// The histograms of workers that have gone.
    pub(super) past_timings: Timings,
}

impl Crew {
    /// The threads that count against `max_threads`.
    pub(super) fn size(&self) -> usize {
        self.seats.len() - self.leaving
    }

    /// Workers that will come to the line without being woken.
    pub(super) fn on_their_way(&self) -> usize {
        self.searching + self.starting
    }

    /// Running workers that are taken to be using a CPU.
    pub(super) fn computing(&self) -> usize {
        self.running - self.blocked - self.overdue
    }

    pub(super) fn add_seat(&mut self) -> SeatId {
        let (thread, role) = (Arc::default(), Role::Idle);
        let seat = self.seats.insert(Seat {
            thread,
            role,
            retirement: None,
        });
        self.assign(seat, Role::Starting);
        seat
    }

    pub(super) fn remove_seat(&mut self, seat: SeatId) {
        self.assign(seat, Role::Leaving);
        self.leaving -= 1;
        self.past_timings
            .add(&self.seats.remove(seat).thread.recorder);
    }

    /// Changes a role and keeps the counts true. The `idle` list is the caller's to keep.
    #[inline(always)]
    pub(super) fn assign(&mut self, seat: SeatId, role: Role) -> Role {
        match role {
            Role::Starting => self.starting += 1,
            Role::Searching => self.searching += 1,
            Role::Spinning(_) => {
                (self.searching, self.spinning) = (self.searching + 1, self.spinning + 1)
            }
            Role::Running(_) => self.running += 1,
            Role::Standby => self.standby = Some(seat),
            Role::Idle => {}
            Role::Leaving => self.leaving += 1,
        }
        let old = std::mem::replace(&mut self.seats[seat].role, role);
        match &old {
            Role::Starting => self.starting -= 1,
            Role::Searching => self.searching -= 1,
            Role::Spinning(_) => {
                (self.searching, self.spinning) = (self.searching - 1, self.spinning - 1)
            }
            Role::Running(work) => {
                self.running -= 1;
                self.count_excuse(work.excuse, -1);
            }
            Role::Standby => self.standby = None,
            Role::Idle => {}
            Role::Leaving => self.leaving -= 1,
        }
        old
    }

    pub(super) fn work(&self) -> impl Iterator<Item = (SeatId, &Work)> {
        self.seats.iter().filter_map(|(id, seat)| match &seat.role {
            Role::Running(work) => Some((id, work)),
            _ => None,
        })
    }

    pub(super) fn work_at(&mut self, seat: SeatId) -> Option<&mut Work> {
        match &mut self.seats.get_mut(seat)?.role {
            Role::Running(work) => Some(work),
            _ => None,
        }
    }

    pub(super) fn excuse(&mut self, seat: SeatId, excuse: Option<Excuse>) {
        if let Some(work) = self.work_at(seat) {
            let old = std::mem::replace(&mut work.excuse, excuse);
            self.count_excuse(old, -1);
            self.count_excuse(excuse, 1);
        }
    }

    #[inline]
    fn count_excuse(&mut self, excuse: Option<Excuse>, change: isize) {
        let count = match excuse {
            None => return,
            Some(Excuse::Blocked) => &mut self.blocked,
            Some(Excuse::Overdue) => &mut self.overdue,
        };
        *count = count.wrapping_add_signed(change);
    }
}
