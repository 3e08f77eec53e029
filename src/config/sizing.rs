//! Limits from Little's law.

use super::Config;
use crate::error::ConfigError;
use std::time::Duration;

const HEADROOM: usize = 2;

/// The work that a pool should be sized for. Describe it yourself, or get it from
/// [`Pool::measured_load`](crate::Pool::measured_load).
///
/// ```
/// use spawn_bounded::Load;
/// use std::time::Duration;
///
/// let config = Load {
///     tasks_per_second: 2_000.0,
///     mean_task_time: Duration::from_millis(20),
///     burst: 0,
///     pause: Duration::from_millis(100),
/// }
/// .to_config()?;
///
/// assert_eq!(config.core_threads, Some(40)); // busy on average
/// assert_eq!(config.max_threads, 80);
/// assert_eq!(config.queue_capacity, 400); // 200 arrive during the pause
/// # Ok::<(), spawn_bounded::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// The steady rate of arrivals.
    pub tasks_per_second: f64,
    /// How long a task holds its thread, on average.
    pub mean_task_time: Duration,
    /// Tasks that may arrive at once, on top of the steady rate.
    pub burst: usize,
    /// The longest time with no task finishing that callers should not feel.
    pub pause: Duration,
}

impl Load {
    /// Settings for this load: a core of the threads that it keeps busy, twice as many at most,
    /// and a queue for twice the burst and the arrivals of the pause.
    ///
    /// Little's law takes threads to be free. For CPU-bound work, more busy threads than CPUs
    /// means that the machine is too small for the load.
    ///
    /// # Errors
    ///
    /// `tasks_per_second` is negative, infinite or NaN.
    pub fn to_config(&self) -> Result<Config, ConfigError> {
        let rate = self.tasks_per_second;
        if !(rate.is_finite() && rate >= 0.0) {
            let why = "must be a finite number, 0 or more";
            return Err(ConfigError::invalid("tasks_per_second", rate, why));
        }
        // In nanoseconds, so that round figures multiply exactly. The cast saturates.
        let arrivals = |span: Duration| (rate * span.as_nanos() as f64 / 1e9).ceil() as usize;
        let busy = arrivals(self.mean_task_time).max(1);
        let backlog = arrivals(self.pause).saturating_add(self.burst);
        Ok(Config {
            core_threads: Some(busy),
            max_threads: busy.saturating_mul(HEADROOM),
            queue_capacity: backlog.saturating_mul(HEADROOM),
            ..Config::default()
        })
    }
}
