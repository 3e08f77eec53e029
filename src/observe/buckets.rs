//! The buckets of a histogram. They end at round times, so that "at most 250 ms" has an exact count.

use crate::sys::time::Nanos;

/// Where the buckets of each power of ten end, in hundredths. No step is above a quarter, so a
/// bucket's middle is within an eighth of its times.
const STEPS: [Nanos; 13] = [
    100, 125, 150, 175, 200, 250, 300, 350, 400, 500, 600, 700, 800,
];
/// Fifteen powers of ten reach about a week. Longer times share the last bucket.
pub(super) const BUCKETS: usize = 15 * STEPS.len();

/// The longest time in each bucket.
static ENDS: [Nanos; BUCKETS] = {
    let mut ends = [0; BUCKETS];
    let mut bucket = 1;
    while bucket < BUCKETS {
        let power = Nanos::pow(10, (bucket / STEPS.len()) as u32);
        ends[bucket] = STEPS[bucket % STEPS.len()] * power / 100;
        bucket += 1;
    }
    ends[BUCKETS - 1] = Nanos::MAX;
    ends
};

/// A search of `ENDS` would slow tiny tasks. So each doubling is split into `1 << SPLIT` slices,
/// which a shift finds. A slice is narrower than any bucket, and so reaches into two at most.
const SPLIT: u32 = 3;
const SLICES: usize = ((Nanos::BITS - SPLIT + 1) as usize) << SPLIT;

/// The bucket of the shortest time in each slice, and its end, which saves a dependent load.
static FIRST_BUCKETS: [(usize, Nanos); SLICES] = {
    let mut first_buckets = [(0, 0); SLICES];
    let (mut slice, mut bucket) = (0, 0);
    while slice < SLICES {
        let shift = (slice >> SPLIT).saturating_sub(1);
        let shortest = ((slice - (shift << SPLIT)) as Nanos) << shift;
        while ENDS[bucket] < shortest {
            bucket += 1;
        }
        first_buckets[slice] = (bucket, ENDS[bucket]);
        slice += 1;
    }
    first_buckets
};

#[inline]
pub(super) fn bucket_of(time: Nanos) -> usize {
    let shift = (time | 1 << SPLIT).ilog2() - SPLIT;
    let slice = ((shift as usize) << SPLIT) + (time >> shift) as usize;
    let (first, end) = FIRST_BUCKETS[slice];
    first + usize::from(time > end)
}

pub(super) fn middle_of(bucket: usize) -> Nanos {
    let shortest = bucket.checked_sub(1).map_or(0, |below| ENDS[below] + 1);
    shortest + ENDS[bucket].saturating_sub(shortest) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both sides of every boundary between buckets or slices.
    fn boundaries() -> impl Iterator<Item = Nanos> {
        let slices = (0..=60).flat_map(|shift| (8..16).map(move |top: Nanos| top << shift));
        let boundaries = slices.chain(ENDS).chain(0..5_000);
        boundaries.flat_map(|time| [time.saturating_sub(1), time, time.saturating_add(1)])
    }

    #[test]
    fn the_tables_agree_with_a_search() {
        for time in boundaries() {
            assert_eq!(bucket_of(time), ENDS.partition_point(|&end| end < time));
        }
    }

    #[test]
    fn a_bucket_stands_for_its_times_within_an_eighth() {
        for time in boundaries().filter(|&time| time <= ENDS[BUCKETS - 2]) {
            let middle = middle_of(bucket_of(time));
            assert!(middle.abs_diff(time) <= time / 8, "{time} became {middle}");
        }
    }
}
