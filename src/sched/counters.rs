//! What has become of each site's tasks. The pool's totals are the sums of these.

use crate::observe::{Ending, Histogram, SiteStats};
use crate::sys::time::Nanos;
use crate::task::Site;
use std::time::Duration;

#[derive(Default)]
struct Spread {
    total: u128,
    max: Nanos,
}

impl Spread {
    #[inline]
    fn record(&mut self, time: Nanos) {
        self.total += u128::from(time);
        self.max = self.max.max(time);
    }

    fn mean(&self, count: u64) -> Duration {
        Duration::from_nanos((self.total / u128::from(count.max(1))) as Nanos)
    }
}

#[repr(C)]
struct SiteCounters {
    wait: Spread,
    run: Spread,
    waits: u64,
    completed: u64,
    panicked: u64,
    cancelled: u64,
    expired: u64,
    rejected: u64,
    site: &'static Site,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Counters {
    submitted: u64,
    ended: u64,
    longest_queue: usize,
    by_site: Vec<Option<Box<SiteCounters>>>,
    backfilled: u64,
    /// The waits of tasks that expired. Each worker records those of the tasks that it starts.
    admission_wait: Histogram,
    queue_wait: Histogram,
}

impl Counters {
    #[inline(always)]
    fn of(&mut self, site: &'static Site) -> &mut SiteCounters {
        if site.id >= self.by_site.len() {
            self.by_site.resize_with(site.id + 1, || None);
        }
        self.by_site[site.id].get_or_insert_with(|| {
            Box::new(SiteCounters {
                wait: Spread::default(),
                run: Spread::default(),
                waits: 0,
                completed: 0,
                panicked: 0,
                cancelled: 0,
                expired: 0,
                rejected: 0,
                site,
            })
        })
    }

    #[inline]
    pub(super) fn note_submitted(&mut self, count: u64, queue_length: usize) {
        self.submitted += count;
        self.longest_queue = self.longest_queue.max(queue_length);
    }

    #[inline]
    pub(super) fn note_start(&mut self, site: &'static Site, waited: Nanos, has_passed: bool) {
        if has_passed {
            self.backfilled += 1;
        }
        let site = self.of(site);
        site.wait.record(waited);
        site.waits += 1;
    }

    #[inline]
    pub(super) fn note_end(&mut self, site: &'static Site, ran: Nanos, panicked: bool) {
        self.ended += 1;
        let site = self.of(site);
        site.run.record(ran);
        match panicked {
            true => site.panicked += 1,
            false => site.completed += 1,
        }
    }

    /// Counts tasks that end without having run.
    pub(super) fn note_unrun(&mut self, site: &'static Site, ending: Ending, count: u64) {
        let site = self.of(site);
        match ending {
            Ending::Rejected | Ending::Displaced => site.rejected += count,
            _ => site.cancelled += count,
        }
        if ending == Ending::Expired {
            site.expired += count;
        }
    }

    /// Records the waits of a task whose deadline passed. It has no `queue_wait` without a permit.
    pub(super) fn note_expired_wait(
        &mut self,
        site: &'static Site,
        admission_wait: Nanos,
        queue_wait: Option<Nanos>,
    ) {
        self.admission_wait.record(admission_wait);
        queue_wait.inspect(|&time| self.queue_wait.record(time));
        let site = self.of(site);
        site.wait.record(admission_wait + queue_wait.unwrap_or(0));
        site.waits += 1;
    }

    #[inline]
    pub(super) fn submitted(&self) -> u64 {
        self.submitted
    }

    /// The tasks that ran to their end.
    #[inline]
    pub(super) fn ended(&self) -> u64 {
        self.ended
    }

    pub(super) fn backfilled(&self) -> u64 {
        self.backfilled
    }

    pub(super) fn longest_queue(&self) -> usize {
        self.longest_queue
    }

    /// The `admission_wait` and `queue_wait` of the tasks that expired.
    pub(super) fn expired_waits(&self) -> (Histogram, Histogram) {
        (self.admission_wait.clone(), self.queue_wait.clone())
    }

    /// Each site's counts of the past. Those of the present are the caller's to add.
    pub(super) fn sites(&self) -> impl Iterator<Item = (&'static Site, SiteStats)> {
        self.by_site.iter().flatten().map(|counters| {
            let stats = SiteStats {
                completed: counters.completed,
                panicked: counters.panicked,
                cancelled: counters.cancelled,
                expired: counters.expired,
                rejected: counters.rejected,
                mean_wait: counters.wait.mean(counters.waits),
                max_wait: Duration::from_nanos(counters.wait.max),
                mean_run_time: counters.run.mean(counters.completed + counters.panicked),
                max_run_time: Duration::from_nanos(counters.run.max),
                ..SiteStats::new(counters.site)
            };
            (counters.site, stats)
        })
    }
}
