//! The periodic look at a busy pool, for stalls and long tasks. An idle pool has none.

use super::line::Slot;
use super::report::Sighting;
use super::{Chore, Duty, Scheduler};
use crate::clock::{MILLI, NEVER, Nanos, SECOND};

pub(super) const PERIOD: Nanos = 100 * MILLI;

/// How long things may last before they are reported.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    pub(crate) stall: Nanos,
    pub(crate) long_task: Nanos,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            stall: 5 * SECOND,
            long_task: 30 * SECOND,
        }
    }
}

/// What a look found. Probing threads and naming tasks is left until after the lock.
pub(crate) struct Suspects {
    /// Tasks that have just become long.
    pub(crate) long: Vec<Sighting>,
    /// Every running task.
    pub(crate) running: Vec<Sighting>,
    /// The length of the line, if it has stood still for long enough to be a stall.
    pub(crate) standstill: Option<usize>,
}

pub(super) struct Watch {
    patience: Patience,
    /// A call was made since the last look.
    was_called: bool,
    /// Tasks running and ended at the last look, and since when those have not changed.
    progress: (usize, u64),
    still_since: Nanos,
    stall_reported: bool,
    pub(super) arrivals: Arrivals,
}

/// The rate of calls, for sizing advice.
pub(super) struct Arrivals {
    first: Nanos,
    latest: Nanos,
    /// When the current second began, and the count of calls then.
    window: (Nanos, u64),
    peak_rate: f64,
}

impl Arrivals {
    fn update(&mut self, submitted: u64, now: Nanos) {
        let (start, before) = self.window;
        if now >= start + SECOND {
            self.peak_rate = self
                .peak_rate
                .max(per_second(submitted - before, now - start));
            self.window = (now, submitted);
        }
    }

    /// The rate in the busiest second, or over the whole time in use if that is higher.
    pub(super) fn rate(&self, submitted: u64, last_start: Nanos) -> f64 {
        let in_use = self.latest.max(last_start).saturating_sub(self.first);
        self.peak_rate
            .max(per_second(submitted, in_use.max(PERIOD)))
    }
}

fn per_second(count: u64, span: Nanos) -> f64 {
    count as f64 * SECOND as f64 / span as f64
}

impl Watch {
    pub(super) fn new(patience: Patience) -> Self {
        Self {
            patience,
            was_called: false,
            progress: (0, 0),
            still_since: NEVER,
            stall_reported: false,
            arrivals: Arrivals {
                first: NEVER,
                latest: 0,
                window: (0, 0),
                peak_rate: 0.0,
            },
        }
    }

    pub(super) fn note_activity(&mut self, now: Nanos) {
        self.was_called = true;
        self.arrivals.first = self.arrivals.first.min(now);
        self.arrivals.latest = now;
    }
}

impl Scheduler {
    /// True whenever the inbox may be taking tasks, so those need not set the watch's alarm.
    pub(super) fn is_active(&self) -> bool {
        let crew = &self.crew;
        self.watch.was_called || !self.line.is_empty() || crew.running + crew.searching > 0
    }

    pub(super) fn keep_watch(&mut self, now: Nanos) {
        let ended = self.counts.completed + self.counts.panicked;
        let watch = &mut self.watch;
        watch.was_called = false;
        watch.arrivals.update(self.counts.submitted, now);
        let has_moved =
            std::mem::replace(&mut watch.progress, (self.crew.running, ended)) != watch.progress;
        if has_moved || self.line.is_empty() {
            (watch.still_since, watch.stall_reported) = (NEVER, false);
        } else if self.has_queued() && self.has_place() && self.crew.on_their_way() > 0 {
            // Whoever should be on the way is stuck in user code, such as a waker or a start hook.
            self.summon(now);
        } else if !self.has_queued() && self.crew.running == 0 {
            self.admit_for_closing_runtimes(now);
        }
        if !self.line.is_empty() {
            self.watch.still_since = self.watch.still_since.min(now);
        }
        // The worker that is due to deliver them may be stuck in user code too.
        if self.held.is_overdue(now) {
            self.set_alarm(Chore::Deliver, now);
        }
        self.line.trim();
        if self.line.is_empty() {
            self.deadlines = Default::default();
            self.alarms[Chore::Expire as usize] = NEVER;
        }
        self.gather_suspects(now);
    }

    /// Unused permits hold all the capacity. They may not hold up a runtime's drop as well.
    fn admit_for_closing_runtimes(&mut self, now: Nanos) {
        let link_at = |slot: Slot| self.line.get(slot).task.header.link;
        let is_awaited = |&slot: &Slot| link_at(slot).is_some_and(|link| link.is_closing());
        for slot in self
            .line
            .waiting_slots()
            .filter(is_awaited)
            .collect::<Vec<_>>()
        {
            self.admit(slot, now);
        }
    }

    fn gather_suspects(&mut self, now: Nanos) {
        let Patience { stall, long_task } = self.watch.patience;
        let is_still =
            !self.watch.stall_reported && now >= self.watch.still_since.saturating_add(stall);
        if is_still {
            // If the workers turn out to be computing, look again after the same time.
            self.watch.still_since = now;
        }
        let running = self.sightings(now);
        let mut long = Vec::new();
        for sighting in running.iter().filter(|sighting| sighting.age >= long_task) {
            let work = self.crew.work_at(sighting.seat);
            if work.is_some_and(|work| !std::mem::replace(&mut work.reported_long, true)) {
                long.push(sighting.clone());
            }
        }
        let standstill = is_still.then_some(self.line.len());
        let suspects = Suspects {
            long,
            running,
            standstill,
        };
        self.duties.push(Duty::Investigate(Box::new(suspects)));
    }

    pub(crate) fn note_stall_reported(&mut self) {
        self.watch.stall_reported = true;
    }
}
