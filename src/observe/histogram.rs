//! Histograms of durations. Each worker records into its own, and a reader adds them up.

use crate::clock::Nanos;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Each doubling is split into `1 << SPLIT` buckets.
const SPLIT: u32 = 2;
/// Reaches 2^48 ns, about three days. Longer times share the last bucket.
const BUCKETS: usize = 47 << SPLIT;

#[inline]
fn bucket_of(time: Nanos) -> usize {
    let shift = (time | 1 << SPLIT).ilog2() - SPLIT;
    (((shift as usize) << SPLIT) + (time >> shift) as usize).min(BUCKETS - 1)
}

fn middle_of(bucket: usize) -> Nanos {
    let shift = (bucket >> SPLIT).saturating_sub(1);
    let low = ((bucket - (shift << SPLIT)) as Nanos) << shift;
    low + (1 << shift) / 2
}

/// How a duration was distributed over the tasks since the pool was built.
///
/// Percentiles are within 12.5% of the true value. The count, mean and maximum are exact.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = spawn_bounded::Pool::builder().build()?;
/// pool.spawn_bounded(|| ()).await?;
///
/// let run_time = pool.stats().run_time;
/// assert_eq!(run_time.count(), 1);
/// println!("p99 {:?}", run_time.percentile(99.0));
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Histogram {
    counts: Box<[u64; BUCKETS]>,
    total: u128,
    max: Nanos,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            counts: Box::new([0; BUCKETS]),
            total: 0,
            max: 0,
        }
    }
}

impl Histogram {
    /// The number of tasks recorded.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The mean, or zero if nothing was recorded.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos((self.total / u128::from(self.count().max(1))) as u64)
    }

    /// The longest time recorded.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.max)
    }

    /// The time that `percent` of the tasks did not exceed, or zero if nothing was recorded.
    /// `percent` is clamped to between 0 and 100: the median is `percentile(50.0)`.
    pub fn percentile(&self, percent: f64) -> Duration {
        let count = self.count();
        let rank = ((percent / 100.0 * count as f64).ceil() as u64).max(1);
        let mut seen = 0;
        let reached = self.buckets().find(|&(_, in_bucket)| {
            seen += in_bucket;
            seen >= rank
        });
        match reached {
            Some((middle, _)) if rank < count => middle.min(self.max()),
            _ => self.max(),
        }
    }

    /// The middle and the count of every bucket.
    pub(crate) fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let middles = (0..).map(|bucket| Duration::from_nanos(middle_of(bucket)));
        middles.zip(self.counts.iter().copied())
    }

    /// Adds one time, for a writer that has the histogram to itself.
    #[allow(dead_code)]
    pub(crate) fn record(&mut self, nanos: u64) {
        self.counts[bucket_of(nanos)] += 1;
        self.total += u128::from(nanos);
        self.max = self.max.max(nanos);
    }

    fn add(&mut self, tally: &Tally) {
        for (sum, count) in self.counts.iter_mut().zip(&tally.counts) {
            *sum += count.load(Relaxed);
        }
        self.total += u128::from(tally.micros.load(Relaxed)) * 1_000;
        self.total += u128::from(tally.spare_nanos.load(Relaxed));
        self.max = self.max.max(tally.max.load(Relaxed));
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histogram")
            .field("count", &self.count())
            .field("p50", &self.percentile(50.0))
            .field("p99", &self.percentile(99.0))
            .field("max", &self.max())
            .finish()
    }
}

/// A histogram with one writer, which therefore needs no atomic additions.
struct Tally {
    /// The total is split, because waits overlap: their sum can pass 2^64 ns within days.
    micros: AtomicU64,
    spare_nanos: AtomicU64,
    max: AtomicU64,
    counts: [AtomicU64; BUCKETS],
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            micros: AtomicU64::new(0),
            spare_nanos: AtomicU64::new(0),
            max: AtomicU64::new(0),
            counts: [const { AtomicU64::new(0) }; BUCKETS],
        }
    }
}

impl Tally {
    #[inline]
    fn record(&self, time: Nanos) {
        let add = |cell: &AtomicU64, more: u64| {
            cell.store(cell.load(Relaxed).saturating_add(more), Relaxed);
        };
        add(&self.counts[bucket_of(time)], 1);
        add(&self.micros, time / 1_000);
        add(&self.spare_nanos, time % 1_000);
        self.max.store(self.max.load(Relaxed).max(time), Relaxed);
    }
}

/// One worker's three histograms.
#[derive(Default)]
pub(crate) struct Recorder {
    admission_wait: Tally,
    queue_wait: Tally,
    run_time: Tally,
}

impl Recorder {
    #[inline]
    pub(crate) fn record_start(&self, joined: Nanos, admitted: Nanos, started: Nanos) {
        self.admission_wait.record(admitted.saturating_sub(joined));
        self.queue_wait.record(started.saturating_sub(admitted));
    }

    #[inline]
    pub(crate) fn record_run(&self, ran: Nanos) {
        self.run_time.record(ran);
    }
}

/// The sum of some workers' histograms.
#[derive(Clone, Default)]
pub(crate) struct Timings {
    pub(crate) admission_wait: Histogram,
    pub(crate) queue_wait: Histogram,
    pub(crate) run_time: Histogram,
}

impl Timings {
    pub(crate) fn add(&mut self, recorder: &Recorder) {
        self.admission_wait.add(&recorder.admission_wait);
        self.queue_wait.add(&recorder.queue_wait);
        self.run_time.add(&recorder.run_time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_stands_for_its_values_within_an_eighth() {
        for time in
            (0..5_000).chain((12..48).flat_map(|bit| [(1 << bit) - 1, 1 << bit, 5 << (bit - 2)]))
        {
            let middle = middle_of(bucket_of(time));
            assert!(middle.abs_diff(time) <= time / 8, "{time} became {middle}");
        }
        assert_eq!(bucket_of(Nanos::MAX), BUCKETS - 1);
    }

    #[test]
    fn percentiles_follow_the_recorded_times() {
        let (tally, mut histogram) = (Tally::default(), Histogram::default());
        assert_eq!(histogram.percentile(50.0), Duration::ZERO);
        (1..=1_000).for_each(|step| tally.record(step * 1_001));
        histogram.add(&tally);

        assert_eq!(histogram.count(), 1_000);
        assert_eq!(histogram.mean(), Duration::from_nanos(501_000));
        assert_eq!(histogram.percentile(100.0), Duration::from_nanos(1_001_000));
        for percent in [1, 50, 90, 99] {
            let found = histogram.percentile(percent as f64).as_nanos();
            assert!(found.abs_diff(percent * 10_010) <= percent * 10_010 / 8);
        }
    }
}
