//! The settings that can change while a pool runs.

mod declare;
mod environment;
mod parse;
mod setting;
mod sizing;
#[cfg(feature = "serde")]
mod stored;

pub(crate) use environment::{Environment, report_bad_variable};
pub use sizing::Load;

use crate::error::ConfigError;
use setting::Setting;
use std::time::Duration;

/// The CPUs that this process may use, container quotas and affinity included.
pub(crate) fn cpus() -> usize {
    crate::sys::cpus_or_estimate()
}

declare::settings! {
    /// A pool's limits and policies. [`Pool::reconfigure`](crate::Pool::reconfigure) changes any of
    /// them live.
    ///
    /// At most `max_threads + queue_capacity` tasks are admitted and unfinished at a time.
    ///
    /// ```
    /// use spawn_bounded::{Config, Pool};
    ///
    /// let config = Config { max_threads: 8, queue_capacity: 100, ..Config::default() };
    /// let pool = Pool::builder().config(config).build()?;
    /// assert_eq!(pool.config().max_threads, 8);
    /// # Ok::<(), spawn_bounded::ConfigError>(())
    /// ```
    ///
    /// With the `serde` feature it can be stored and loaded. Missing keys take their defaults, an
    /// unknown key is an error, and `keep_alive` is written like `"10s"`. The values are checked when
    /// they reach a pool, or by [`validate`](Self::validate). To change only the keys that a file
    /// names, load it as a [`ConfigPatch`].
    pub struct Config {
        /// Threads that are started on demand and then kept. The default, `None`, stands for the
        /// number of CPUs, at most `max_threads`, and so is valid on every machine.
        core_threads: Option<usize> = None => parse::count_or_auto,
        /// The most tasks that run at once. Default: 512, as in tokio.
        max_threads: usize = 512 => parse::count,
        /// Tasks admitted beyond `max_threads`. Default: 1024. May be 0.
        queue_capacity: usize = 1024 => parse::count,
        /// How long a thread above `core_threads` idles before it is retired. Default: 10 s.
        keep_alive: Duration = Duration::from_secs(10) => parse::time,
        /// Whether core threads are retired after `keep_alive` too. Default: false.
        core_timeout: bool = false => parse::flag,
        /// When to go above `core_threads`. Default: [`Growth::Adaptive`].
        growth: Growth = Growth::Adaptive => parse::growth,
        /// What a new `spawn_bounded` or `submit` call meets when no permit is free.
        /// Default: [`WhenFull::Wait`].
        when_full: WhenFull = WhenFull::Wait => parse::when_full,
        /// What becomes of a `spawn_bounded` call that is polled and then dropped, as when its caller
        /// times out. Default: [`WhenAbandoned::Run`].
        when_abandoned: WhenAbandoned = WhenAbandoned::Run => parse::when_abandoned,
        /// Whether tasks keep exact call order within a priority and tenant. By default a light task
        /// may pass one that is held back only because the CPUs are full. Default: false.
        strict_order: bool = false => parse::flag,
        /// The bound as a time. A call that is forecast to wait longer for its start is refused at
        /// once, and a `spawn_bounded` task that waits longer all the same is
        /// [`Expired`](crate::TaskError::Expired). A call that can start now is never refused.
        /// `spawn_blocking` is exempt; `reserve`, `map` and a tower service wait. Default: none.
        max_wait: Option<Duration> = None => parse::time_limit,
        /// The most bytes admitted at once. A task declares its size with `pool.task().bytes(..)`,
        /// which counts from its admission to its end. Default: none.
        max_bytes: Option<usize> = None => parse::size_limit,
        /// The most that one tenant may hold of the threads, the permits and the bytes, from 0 to 1.
        /// A tenant may always hold one task, and calls with no tenant are exempt. Default: 1.
        tenant_share: f64 = 1.0 => parse::share,
    }

    /// A change to some of a pool's settings. Those that it does not name stay as they are.
    ///
    /// With the `serde` feature it is read from the stored form of [`Config`]. The value `"none"`
    /// unsets an optional setting.
    ///
    /// ```
    /// use spawn_bounded::{ConfigPatch, Pool};
    ///
    /// let pool = Pool::builder().max_threads(2).build()?;
    /// let patch: ConfigPatch = serde_json::from_str(r#"{"queue_capacity": 50}"#)?;
    /// pool.reconfigure(|config| patch.apply(config))?;
    /// assert_eq!((pool.config().max_threads, pool.config().queue_capacity), (2, 50));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct ConfigPatch;
}

impl ConfigPatch {
    pub(crate) fn over_defaults(&self) -> Config {
        let mut config = Config::default();
        self.apply(&mut config);
        config
    }
}

impl Config {
    /// The defaults, overridden by the `SPAWN_BOUNDED_*` environment variables: what the default
    /// pool starts with. A variable that names no setting gets a warning, on standard error and
    /// in the log.
    ///
    /// # Errors
    ///
    /// A value that cannot be read or is out of range. The message names the variable.
    pub fn from_env() -> Result<Self, ConfigError> {
        let environment = Environment::read();
        environment.report_unknown();
        Ok(environment.under(&ConfigPatch::default())?.over_defaults())
    }

    /// Checks the settings, as building or reconfiguring a pool does.
    ///
    /// # Errors
    ///
    /// `max_threads` or `max_bytes` is 0, `core_threads` is above `max_threads`, or a threshold
    /// or share is not between 0 and 1.
    pub fn validate(&self) -> Result<(), ConfigError> {
        let max = self.max_threads;
        if max == 0 {
            let why = "must be at least 1";
            return Err(ConfigError::invalid("max_threads", max, why));
        }
        if let Some(core) = self.core_threads.filter(|&core| core > max) {
            let why = format!("must not be above max_threads = {max}");
            return Err(ConfigError::invalid("core_threads", core, why));
        }
        if self.max_bytes == Some(0) {
            return Err(ConfigError::invalid("max_bytes", 0, "must be at least 1"));
        }
        if !(0.0..=1.0).contains(&self.tenant_share) {
            let why = "must be between 0 and 1";
            return Err(ConfigError::invalid("tenant_share", self.tenant_share, why));
        }
        match self.growth {
            Growth::Threshold(share) if !(0.0..=1.0).contains(&share) => {
                let why = "the threshold must be between 0 and 1";
                Err(ConfigError::invalid("growth", self.growth, why))
            }
            _ => Ok(()),
        }
    }

    /// The number of core threads that these settings give on this machine.
    pub fn effective_core_threads(&self) -> usize {
        self.core_threads_given(cpus())
    }

    pub(crate) fn core_threads_given(&self, cpus: usize) -> usize {
        self.core_threads.unwrap_or(cpus.min(self.max_threads))
    }

    pub(crate) fn permits(&self) -> usize {
        self.max_threads.saturating_add(self.queue_capacity)
    }
}

/// When a pool goes above `core_threads`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Growth {
    /// Adds threads when workers are blocked, and not when they keep the CPUs full.
    ///
    /// Only Linux tells the two apart. Elsewhere a task that has run for 100 µs counts as
    /// blocked, so a pool for CPU work should set `max_threads`.
    #[default]
    Adaptive,
    /// Adds a thread once more than this share of `queue_capacity` is queued with no idle worker
    /// for it. `0.0` is tokio's rule and `1.0` is the JDK's.
    Threshold(f64),
}

/// What a new `spawn_bounded` or `submit` call meets when no permit is free.
///
/// [`Pool::stream`](crate::Pool::stream) counts as `spawn_bounded`. No other call is affected:
/// `spawn_blocking`, `reserve`, `map` and a tower service wait, and the `try_` calls are refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum WhenFull {
    /// It waits its turn for a permit.
    #[default]
    Wait,
    /// It is turned away.
    Reject,
    /// It takes the permit of the oldest queued task, which resolves as displaced. Tasks from
    /// `spawn_blocking`, a permit or `map` are spared. If displacing a task would not get the
    /// newcomer a permit, the newcomer is turned away.
    DropOldest,
}

/// What becomes of a `spawn_bounded` call that is polled and then dropped. The load on the pool
/// makes no difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum WhenAbandoned {
    /// Its task runs, as with tokio.
    ///
    /// The pool stays bounded by refusing new callers, who are there to hear it, once as many
    /// abandoned calls wait as it has permits (at least 64), or their bytes reach `max_bytes`.
    #[default]
    Run,
    /// Its task is aborted, as with `abort_on_drop`.
    Abort,
}
