//! The record of this process's heavy tasks: how many ran at once, and how fast they went.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static MOST_RUNNING: AtomicUsize = AtomicUsize::new(0);
/// Each task's start, and its end once it has one.
static TIMES: Mutex<Vec<(Instant, Option<Instant>)>> = Mutex::new(Vec::new());

pub fn record<R>(work: impl FnOnce() -> R) {
    MOST_RUNNING.fetch_max(RUNNING.fetch_add(1, Relaxed) + 1, Relaxed);
    let index = {
        let mut times = TIMES.lock().unwrap();
        times.push((Instant::now(), None));
        times.len() - 1
    };
    std::hint::black_box(work());
    TIMES.lock().unwrap()[index].1 = Some(Instant::now());
    RUNNING.fetch_sub(1, Relaxed);
}

/// The most that ran at once since the last call.
pub fn take_most_at_once() -> usize {
    MOST_RUNNING.swap(0, Relaxed)
}

/// Tasks a second within `window`. A task that straddles an edge counts in part, so this waits a
/// while for those to end.
pub fn rate(window: Range<Instant>) -> f64 {
    let is_open = |&(start, end): &(Instant, Option<Instant>)| start < window.end && end.is_none();
    while TIMES.lock().unwrap().iter().any(is_open) && window.end.elapsed() < Duration::from_secs(2)
    {
        std::thread::sleep(Duration::from_millis(10));
    }
    let part = |&(start, end): &(Instant, Option<Instant>)| {
        let inside = end?
            .min(window.end)
            .checked_duration_since(start.max(window.start))?;
        Some(inside.div_duration_f64(end? - start))
    };
    let parts = TIMES
        .lock()
        .unwrap()
        .iter()
        .filter_map(part)
        .fold(0.0, |sum, part| sum + part);
    parts / (window.end - window.start).as_secs_f64()
}
