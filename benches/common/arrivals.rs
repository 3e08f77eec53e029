//! Open-loop load: requests arrive when they are due, whatever became of the earlier ones.

use std::ops::Range;
use std::time::{Duration, Instant};

pub fn evenly(pause: Duration, count: u32) -> impl Iterator<Item = Duration> {
    (0..count).map(move |number| pause * number)
}

/// The seed is fixed, so every contender gets the same arrivals.
pub fn poisson(per_second: f64, span: Range<Duration>) -> impl Iterator<Item = Duration> {
    let mut random = fastrand::Rng::with_seed(1);
    let next = move |last: &Duration| {
        Some(*last + Duration::from_secs_f64(-(1.0 - random.f64()).ln() / per_second))
    };
    std::iter::successors(Some(span.start), next).take_while(move |time| *time < span.end)
}

/// Spawns a request on the runtime at each of `times`, and gives how long each took from the time
/// at which it was due. This thread keeps the time, since tokio's timer rounds to a millisecond.
pub fn offer<F: Future + Send + 'static>(
    times: impl Iterator<Item = Duration>,
    mut request: impl FnMut(u64) -> F,
) -> Vec<Duration> {
    let (runtime, start) = (super::runtime(), Instant::now());
    let spawn = |(number, time): (u64, Duration)| {
        let (due, request) = (start + time, request(number));
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        runtime.spawn(async move {
            std::hint::black_box(request.await);
            due.elapsed()
        })
    };
    let requests: Vec<_> = (0..).zip(times).map(spawn).collect();
    let answers = requests
        .into_iter()
        .map(|request| runtime.block_on(request));
    answers.map(Result::unwrap).collect()
}
