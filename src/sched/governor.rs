//! `Growth::Adaptive`: how many tasks may run at once.
//!
//! The aim is one computing task for each CPU, plus any number of blocked ones. When work waits and
//! that limit is reached, a worker with no task takes a *survey*: it asks the OS about a few of the
//! running threads. Those seen asleep are excused until their task ends. The survey also yields a
//! short-lived *allowance*, so that a stream of blocking tasks needs no probe for each one.

use super::Scheduler;
use super::crew::{Crew, Excuse, SeatId, WorkerThread};
use crate::clock::{MICRO, MILLI, Nanos};
use crate::config::Growth;
use std::cmp::Reverse;
use std::sync::Arc;

const ALLOWANCE_LIFE: Nanos = 8 * MILLI;
const MIN_SURVEY_PAUSE: Nanos = 50 * MICRO;
/// The longest pause between surveys, while they find some blocked workers and while they find none.
const MIXED_SURVEY_PAUSE: Nanos = MILLI;
const BUSY_SURVEY_PAUSE: Nanos = 4 * MILLI;
/// The most tasks let in, beyond one for each CPU, in the hope that they will block too.
const MAX_LEAP: usize = 32;
/// Where the OS does not say, a task of this age is taken to be blocked.
const PRESUMED_BLOCKED: Nanos = 100 * MICRO;

/// Bounds on how long the line may stand still, with the CPUs full, before a thread is added.
const MIN_STANDSTILL: Nanos = 25 * MILLI;
const MAX_STANDSTILL: Nanos = 250 * MILLI;
/// Threads added that way before long tasks get the benefit of the doubt.
const EARLY_SURPLUS: usize = 2;
/// Tasks that end within this much CPU time are not taken for spinners beyond `EARLY_SURPLUS`.
const LONG_TASK: Nanos = 1_250 * MILLI;

pub(super) struct Governor {
    pub(super) cpus: usize,
    allowance: usize,
    allowance_ends: Nanos,
    pub(super) next_survey: Nanos,
    survey_pause: Nanos,

    /// Rotates the samples over the seats.
    turn: usize,
    /// When a computing task last ended, and how long it had run.
    last_end: Nanos,
    last_run: Nanos,
}

/// The threads to probe, in three groups. Each group's sample stands for all of its members.
pub(crate) struct Survey([Group; 3]);

struct Group {
    size: usize,
    sample: Vec<Subject>,
}

struct Subject {
    seat: SeatId,
    started: Nanos,
    thread: Arc<WorkerThread>,
    is_blocked: bool,
}

impl Survey {
    /// Makes system calls, so it runs outside the lock.
    pub(crate) fn conduct(
        &mut self,
        now: Nanos,
        is_blocked: impl Fn(&WorkerThread) -> Option<bool>,
    ) {
        for subject in self.0.iter_mut().flat_map(|group| &mut group.sample) {
            let is_old = now >= subject.started + PRESUMED_BLOCKED;
            subject.is_blocked = is_blocked(&subject.thread).unwrap_or(is_old);
        }
    }
}

impl Group {
    fn sampled(members: &[(Nanos, SeatId)], most: usize, turn: usize, crew: &Crew) -> Self {
        let (size, count) = (members.len(), most.min(members.len()));
        let subject = |nth: usize| {
            let (started, seat) = members[(turn % size + nth * size / count) % size];
            let thread = Arc::clone(&crew.seats[seat].thread);
            Subject {
                seat,
                started,
                thread,
                is_blocked: false,
            }
        };
        let sample = (0..count).map(subject).collect();
        Self { size, sample }
    }

    /// Records what was seen of each subject, and estimates how many members are blocked.
    fn apply(&self, crew: &mut Crew) -> usize {
        let mut blocked = 0;
        for subject in &self.sample {
            // A thread that has moved on may have been asleep for want of a task.
            let work = crew.work_at(subject.seat);
            if work.is_some_and(|work| work.started == subject.started) {
                crew.excuse(subject.seat, subject.is_blocked.then_some(Excuse::Blocked));
                blocked += usize::from(subject.is_blocked);
            }
        }
        // Only the group that is known to be blocked goes unsampled.
        (self.size * blocked)
            .checked_div(self.sample.len())
            .unwrap_or(self.size)
    }
}

impl Governor {
    pub(super) fn new(cpus: usize) -> Self {
        Self {
            cpus,
            allowance: 0,
            allowance_ends: 0,
            next_survey: 0,
            survey_pause: MIN_SURVEY_PAUSE,
            turn: 0,
            last_end: 0,
            last_run: 0,
        }
    }

    #[inline]
    pub(super) fn note_computed(&mut self, ran: Nanos, now: Nanos) {
        // These matter only at the scale of `MIN_STANDSTILL`, and each write costs other CPUs a miss.
        if now > self.last_end + MILLI {
            (self.last_run, self.last_end) = (ran, now);
        }
    }
}

impl Scheduler {
    /// How many more tasks the growth rule lets start now.
    #[inline]
    pub(super) fn room(&self, now: Nanos) -> usize {
        if self.config.growth != Growth::Adaptive {
            return usize::MAX;
        }
        let governor = &self.governor;
        let room = governor
            .cpus
            .max(self.core)
            .saturating_sub(self.crew.computing());
        match now < governor.allowance_ends {
            true => room.max(
                governor
                    .allowance
                    .saturating_sub(self.crew.running - self.crew.overdue),
            ),
            false => room,
        }
    }

    pub(super) fn plan_survey(&mut self, now: Nanos) -> Survey {
        let governor = &mut self.governor;
        if now > governor.next_survey + BUSY_SURVEY_PAUSE {
            governor.survey_pause = MIN_SURVEY_PAUSE;
        }
        // Until the answer is in, nobody else asks, and a current allowance is not withdrawn.
        governor.next_survey = now + MILLI;
        if now < governor.allowance_ends + MILLI {
            governor.allowance_ends = governor.allowance_ends.max(now + MILLI);
        }
        governor.turn += 1;

        let (mut unknown, mut blocked) = (Vec::new(), Vec::new());
        for (seat, work) in self.crew.work() {
            match work.excuse {
                None => unknown.push((work.started, seat)),
                Some(Excuse::Blocked) => blocked.push((work.started, seat)),
                Some(Excuse::Overdue) => {}
            }
        }
        // The newest tasks show a change of load first, so they are always probed.
        let newest = unknown.len().min(3);
        if newest < unknown.len() {
            unknown.select_nth_unstable_by_key(newest, |&(started, _)| Reverse(started));
        }
        let (newest, older) = unknown.split_at(newest);
        let older_sample = (governor.cpus / 2).clamp(4, 16);
        // A lone task should not wait for probes that it rarely needs.
        let recheck = if self.line.queued() > 1 || governor.turn % 8 == 0 {
            2
        } else {
            0
        };
        let groups = [
            (newest, newest.len()),
            (older, older_sample),
            (&blocked[..], recheck),
        ];
        Survey(
            groups.map(|(members, most)| Group::sampled(members, most, governor.turn, &self.crew)),
        )
    }

    pub(super) fn apply_survey(&mut self, survey: &Survey, now: Nanos) {
        let [newest, older, known] = survey.0.each_ref().map(|group| group.apply(&mut self.crew));
        let surveyed: usize = survey.0.iter().map(|group| group.size).sum();
        let (newly_blocked, blocked) = (newest + older, newest + older + known);

        // Where tasks have been blocking, the next ones probably will, so let extra ones start.
        // One or two may be chance, such as page faults, and count for less.
        let governor = &mut self.governor;
        let all_asleep = blocked == surveyed;
        let extra = (newly_blocked + newly_blocked.saturating_sub(2)).min(MAX_LEAP);
        let estimate = blocked + governor.cpus + extra;
        // Among many sleepers, one that happens to be awake skews a small sample, so ease down.
        // Tasks that compute between their sleeps are often all awake, so ease down then too, but
        // faster. Not short ones: they sleep for a lock, which more threads would only fight over.
        let eased = match newest {
            _ if now >= governor.allowance_ends => 0,
            1.. => governor.allowance - governor.allowance / 16,
            0 if self.pace.is_short() => 0,
            0 => governor.allowance.min(MAX_LEAP) * 3 / 4,
        };

        governor.allowance = estimate.max(eased);
        governor.allowance_ends = now + ALLOWANCE_LIFE;

        if self.room(now) == 0 {
            self.excuse_a_suspected_spinner(now);
        }
        let pause = match (self.room(now), newly_blocked) {
            (0, 0) if eased <= estimate => (self.governor.survey_pause * 2).min(BUSY_SURVEY_PAUSE),
            (1.., _) if all_asleep => 0,
            _ => (self.governor.survey_pause * 2).min(MIXED_SURVEY_PAUSE),
        };
        self.governor.survey_pause = pause.max(MIN_SURVEY_PAUSE / 2);
        self.governor.next_survey = now + pause;
    }

    /// A task that spins for one still in line looks just like a long computation. Only time tells
    /// them apart, so a line that stands still gets another thread now and then.
    fn excuse_a_suspected_spinner(&mut self, now: Nanos) {
        let (governor, surplus) = (&self.governor, self.crew.overdue);
        let mut due = self.pace.last_start;
        if surplus < EARLY_SURPLUS {
            let usual = governor.last_run.saturating_mul(2).max(MIN_STANDSTILL);
            due += usual
                .saturating_mul(1 + 2 * surplus as Nanos)
                .min(MAX_STANDSTILL);
        } else {
            let oldest = self
                .crew
                .work()
                .filter(|(_, work)| work.excuse == Some(Excuse::Overdue));
            let since = oldest.map(|(_, work)| work.started).min().unwrap_or(0);
            let shared =
                LONG_TASK * (governor.cpus + EARLY_SURPLUS) as Nanos / governor.cpus as Nanos;
            due = (due + MAX_STANDSTILL).max(since.max(governor.last_end) + shared);
        }
        if now >= due {
            let computing = self.crew.work().filter(|(_, work)| work.excuse.is_none());
            if let Some((seat, _)) = computing.min_by_key(|(_, work)| work.started) {
                self.crew.excuse(seat, Some(Excuse::Overdue));
            }
        }
    }
}
