//! Histograms of durations. Each worker records into its own, and a reader adds them up.

use super::buckets::{BUCKETS, bucket_of, middle_of};
use crate::sys::time::{Nanos, nanos};
use std::fmt;
use std::ops::Sub;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Lets either side of a subtraction of references be a value.
macro_rules! subtract_by_value {
    ($type:ty) => {
        subtract_by_value!($type: $type, $type);
        subtract_by_value!($type: $type, &$type);
        subtract_by_value!($type: &$type, $type);
    };
    ($type:ty: $later:ty, $earlier:ty) => {
        impl std::ops::Sub<$earlier> for $later {
            type Output = $type;

            fn sub(self, earlier: $earlier) -> $type {
                <&$type as std::ops::Sub>::sub(&self, &earlier)
            }
        }
    };
}

pub(super) use subtract_by_value;

/// How a duration was distributed over the tasks since the pool was built.
///
/// Percentiles are within 12.5% of the true value. The count, mean and maximum are exact.
///
/// Subtract an earlier histogram of the same pool to get the tasks in between. The maximum of such
/// a difference is within 12.5% too.
///
/// With the `serde` feature it is written as a summary: `count`, `mean_seconds`, `p50_seconds`,
/// `p90_seconds`, `p99_seconds` and `max_seconds`.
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
        let reached = self.counts.iter().position(|in_bucket| {
            seen += in_bucket;
            seen >= rank
        });
        match reached {
            Some(bucket) if rank < count => Duration::from_nanos(middle_of(bucket).min(self.max)),
            _ => self.max(),
        }
    }

    /// The number of times of at most `bound`. It is exact if `bound` is where a bucket ends.
    #[cfg(any(test, feature = "metrics"))]
    pub(super) fn count_within(&self, bound: Nanos) -> u64 {
        self.counts[..=bucket_of(bound)].iter().sum()
    }

    #[cfg(feature = "metrics")]
    pub(super) fn total_seconds(&self) -> f64 {
        self.total as f64 / 1e9
    }

    /// Adds one time, for a writer that has the histogram to itself.
    pub(crate) fn record(&mut self, nanos: u64) {
        self.counts[bucket_of(nanos)] += 1;
        self.total += u128::from(nanos);
        self.max = self.max.max(nanos);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (sum, count) in self.counts.iter_mut().zip(other.counts.iter()) {
            *sum += count;
        }
        self.total += other.total;
        self.max = self.max.max(other.max);
    }

    fn add(&mut self, tally: &Tally) {
        for (sum, count) in self.counts.iter_mut().zip(&tally.counts) {
            *sum += count.load(Relaxed);
        }
        self.total += u128::from(tally.high.load(Relaxed)) << LOW_BITS;
        self.total += u128::from(tally.low.load(Relaxed));
        self.max = self.max.max(tally.max.load(Relaxed));
    }
}

/// The tasks that were recorded after `earlier` was taken.
impl Sub for &Histogram {
    type Output = Histogram;

    fn sub(self, earlier: Self) -> Histogram {
        let mut recent = Histogram::default();
        for (bucket, count) in recent.counts.iter_mut().enumerate() {
            *count = self.counts[bucket].saturating_sub(earlier.counts[bucket]);
        }
        let Some(highest) = recent.counts.iter().rposition(|&count| count > 0) else {
            return recent;
        };
        recent.total = self.total.saturating_sub(earlier.total);
        // Only a new record is known exactly. The longest time is never below the mean.
        recent.max = match self.max > earlier.max {
            true => self.max,
            false => middle_of(highest).max(nanos(recent.mean())).min(self.max),
        };
        recent
    }
}

subtract_by_value!(Histogram);

#[cfg(feature = "serde")]
impl serde::Serialize for Histogram {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let times = [
            ("mean_seconds", self.mean()),
            ("p50_seconds", self.percentile(50.0)),
            ("p90_seconds", self.percentile(90.0)),
            ("p99_seconds", self.percentile(99.0)),
            ("max_seconds", self.max()),
        ];
        let mut summary = serializer.serialize_struct("Histogram", 1 + times.len())?;
        summary.serialize_field("count", &self.count())?;
        for (name, time) in times {
            summary.serialize_field(name, &time.as_secs_f64())?;
        }
        summary.end()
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

/// Where a `Tally` splits its total.
const LOW_BITS: u32 = 10;

/// A histogram with one writer, which therefore needs no atomic additions.
struct Tally {
    /// The total is split, because waits overlap: their sum can pass 2^64 ns within days.
    high: AtomicU64,
    low: AtomicU64,
    max: AtomicU64,
    counts: [AtomicU64; BUCKETS],
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            high: AtomicU64::new(0),
            low: AtomicU64::new(0),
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
        if time > 0 {
            add(&self.high, time >> LOW_BITS);
            add(&self.low, time & ((1 << LOW_BITS) - 1));
            self.max.store(self.max.load(Relaxed).max(time), Relaxed);
        }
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
    pub(crate) fn record_start(&self, admission_wait: Nanos, queue_wait: Nanos) {
        self.admission_wait.record(admission_wait);
        self.queue_wait.record(queue_wait);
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

    use crate::sys::time::MILLI;

    fn with(mut histogram: Histogram, times: &[Nanos]) -> Histogram {
        times.iter().for_each(|&time| histogram.record(time));
        histogram
    }

    #[test]
    fn a_round_bound_holds_exactly() {
        let times = [237 * MILLI, 250 * MILLI, 250 * MILLI + 1];
        let histogram = with(Histogram::default(), &times);
        assert_eq!(histogram.count_within(100 * MILLI), 0);
        assert_eq!(histogram.count_within(250 * MILLI), 2);
        assert_eq!(histogram.count_within(Nanos::MAX), 3);
    }

    #[test]
    fn a_difference_holds_only_the_later_times() {
        let earlier = with(Histogram::default(), &[900 * MILLI; 50]);
        let later = with(earlier.clone(), &[MILLI, 2 * MILLI, 9 * MILLI]);
        let recent = &later - &earlier;
        assert_eq!(
            (recent.count(), recent.mean()),
            (3, Duration::from_millis(4))
        );
        assert!(recent.max.abs_diff(9 * MILLI) <= 9 * MILLI / 8);
        assert_eq!(recent.percentile(99.0), recent.max());

        let record = with(later.clone(), &[901 * MILLI]);
        assert_eq!((record - &later).max, 901 * MILLI);
        let one = with(later.clone(), &[5 * MILLI]) - &later;
        assert_eq!(one.max(), one.mean());
        assert_eq!(&later - later.clone(), Histogram::default());
        assert_eq!(earlier - later, Histogram::default());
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
