//! Reading the scheduler. Under the lock only counts and references are copied.

use super::Scheduler;
use crate::observe::{SiteStats, Stats};
use crate::sched::watchdog::TaskSnapshot;
use crate::sys::time::Instant;
use crate::task::{Label, SiteId};
use std::collections::BTreeMap;
use std::time::Duration;

impl Scheduler {
    /// The statistics. Their histograms lack the tasks that started, which workers record.
    pub(crate) fn stats(&self, now: Instant) -> Stats {
        let (counts, threads) = (self.queue.counts(), self.workers.shown());
        let (admission_wait, queue_wait) = self.counters.expired_waits();
        let mut stats = Stats {
            threads,
            idle: threads - self.workers.running(),
            running: self.workers.running(),
            queued: counts.queued,
            waiting: counts.waiting,
            abandoned: self.queue.abandoned(),
            oldest_wait: self
                .queue
                .oldest_call()
                .map_or(Duration::ZERO, |call| now.duration_since(call)),
            reserved: self.queue.reserved(),
            bytes: self.queue.in_use().bytes.try_into().unwrap_or(usize::MAX),
            tenants: self.queue.tenants(),
            keys: self.queue.keys(),
            peak_threads: self.workers.peak().max(threads),
            submitted: self.counters.submitted(),
            backfilled: self.counters.backfilled(),
            admission_wait,
            queue_wait,
            ..Stats::default()
        };
        for (_, site) in self.counters.sites() {
            stats.completed += site.completed;
            stats.panicked += site.panicked;
            stats.cancelled += site.cancelled;
            stats.expired += site.expired;
            stats.rejected += site.rejected;
        }
        stats
    }

    /// Every site that has had a task, in no order.
    pub(crate) fn sites(&self, now: Instant) -> Vec<SiteStats> {
        let mut sites: BTreeMap<SiteId, SiteStats> = self
            .counters
            .sites()
            .map(|(site, stats)| (site.id, stats))
            .collect();
        for (_, node) in self
            .queue
            .nodes()
            .filter(|(_, node)| node.header().kind.is_task())
        {
            let header = node.header();
            let site = sites
                .entry(header.site.id)
                .or_insert_with(|| SiteStats::new(header.site));
            site.queued += usize::from(node.has_permit());
            site.waiting += usize::from(!node.has_permit());
            site.oldest_wait = site.oldest_wait.max(now.duration_since(header.joined));
        }
        let complete = |(id, site): (SiteId, SiteStats)| SiteStats {
            nature: self.limit.nature(id),
            running: self.limit.running_of(id),
            ..site
        };
        sites.into_iter().map(complete).collect()
    }

    pub(crate) fn running_tasks(&self, now: Instant) -> Vec<TaskSnapshot> {
        let snapshots = self.workers.work().map(|(worker, work)| TaskSnapshot {
            task: work.task.clone(),
            worker,
            age: now - work.started,
        });
        snapshots.collect()
    }

    /// Each task in the queue, in no order, with the time of its call and whether it has a permit.
    pub(crate) fn queued_tasks(&self) -> Vec<(Label, Instant, bool)> {
        let tasks = self
            .queue
            .nodes()
            .filter(|(_, node)| node.header().kind.is_task());
        tasks
            .map(|(_, node)| {
                (
                    node.header().label(),
                    node.header().joined,
                    node.has_permit(),
                )
            })
            .collect()
    }

    /// Calls a second, and the longest that the queue has been.
    pub(crate) fn call_rate_and_peak(&self) -> (f64, usize) {
        let rate = self
            .watchdog
            .call_rate(self.counters.submitted(), self.idle.last_start());
        (rate, self.counters.longest_queue())
    }

    /// The entries that the queue has memory for.
    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(crate) fn queue_capacity(&self) -> usize {
        self.queue.capacity()
    }
}
