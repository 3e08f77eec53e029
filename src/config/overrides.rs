//! Settings that somebody chose, in code or in the environment, as against the defaults.

use super::{Config, Growth, WhenAbandoned, WhenFull};
use crate::error::ConfigError;
use std::fmt::Display;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) core_threads: Option<Option<usize>>,
    pub(crate) max_threads: Option<usize>,
    pub(crate) queue_capacity: Option<usize>,
    pub(crate) keep_alive: Option<Duration>,
    pub(crate) core_timeout: Option<bool>,
    pub(crate) growth: Option<Growth>,
    pub(crate) when_full: Option<WhenFull>,
    pub(crate) when_abandoned: Option<WhenAbandoned>,
    pub(crate) strict_order: Option<bool>,
    pub(crate) max_wait: Option<Option<Duration>>,
    pub(crate) max_bytes: Option<Option<usize>>,
    pub(crate) tenant_share: Option<f64>,
}

impl From<Config> for Overrides {
    fn from(config: Config) -> Self {
        Self {
            core_threads: Some(config.core_threads),
            max_threads: Some(config.max_threads),
            queue_capacity: Some(config.queue_capacity),
            keep_alive: Some(config.keep_alive),
            core_timeout: Some(config.core_timeout),
            growth: Some(config.growth),
            when_full: Some(config.when_full),
            when_abandoned: Some(config.when_abandoned),
            strict_order: Some(config.strict_order),
            max_wait: Some(config.max_wait),
            max_bytes: Some(config.max_bytes),
            tenant_share: Some(config.tenant_share),
        }
    }
}

impl Overrides {
    pub(crate) fn over(&self, base: Config) -> Config {
        Config {
            core_threads: self.core_threads.unwrap_or(base.core_threads),
            max_threads: self.max_threads.unwrap_or(base.max_threads),
            queue_capacity: self.queue_capacity.unwrap_or(base.queue_capacity),
            keep_alive: self.keep_alive.unwrap_or(base.keep_alive),
            core_timeout: self.core_timeout.unwrap_or(base.core_timeout),
            growth: self.growth.unwrap_or(base.growth),
            when_full: self.when_full.unwrap_or(base.when_full),
            when_abandoned: self.when_abandoned.unwrap_or(base.when_abandoned),
            strict_order: self.strict_order.unwrap_or(base.strict_order),
            max_wait: self.max_wait.unwrap_or(base.max_wait),
            max_bytes: self.max_bytes.unwrap_or(base.max_bytes),
            tenant_share: self.tenant_share.unwrap_or(base.tenant_share),
        }
    }

    /// These settings, then the environment's, then the defaults; validated. The flag says that
    /// nobody chose `max_threads`.
    pub(crate) fn over_env(&self) -> Result<(Config, bool), ConfigError> {
        let mut env = Environment::default();
        let from_env = Self {
            core_threads: env.read("CORE_THREADS", str::parse)?.map(Some),
            max_threads: env.read("MAX_THREADS", str::parse)?,
            queue_capacity: env.read("QUEUE_CAPACITY", str::parse)?,
            keep_alive: env.read("KEEP_ALIVE", humantime::parse_duration)?,
            core_timeout: env.read("CORE_TIMEOUT", str::parse)?,
            growth: env.read("GROWTH", parse_growth)?,
            when_full: env.read("WHEN_FULL", parse_when_full)?,
            when_abandoned: env.read("WHEN_ABANDONED", parse_when_abandoned)?,
            strict_order: env.read("STRICT_ORDER", str::parse)?,
            max_wait: env.read("MAX_WAIT", humantime::parse_duration)?.map(Some),
            max_bytes: env.read("MAX_BYTES", str::parse)?.map(Some),
            tenant_share: env.read("TENANT_SHARE", str::parse)?,
        };
        let config = self.over(from_env.over(Config::default()));
        match config.validate() {
            Ok(()) => Ok((config, self.max_threads.or(from_env.max_threads).is_none())),
            Err(error) if env.seen.is_empty() => Err(error),
            Err(error) => {
                let variables = env.seen.join(", ");
                Err(ConfigError::new(format!("{error} (with {variables})")))
            }
        }
    }
}

#[derive(Default)]
struct Environment {
    /// Each variable that was set, as `NAME=value`.
    seen: Vec<String>,
}

impl Environment {
    /// An empty variable counts as unset, since that is how templates leave one out.
    fn read<T, E: Display>(
        &mut self,
        suffix: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ConfigError> {
        let name = format!("SPAWN_BOUNDED_{suffix}");
        let value = std::env::var_os(&name).unwrap_or_default();
        let text = value.to_string_lossy();
        let text = text.trim();
        if text.is_empty() {
            return Ok(None);
        }
        self.seen.push(format!("{name}={text}"));
        let parsed = parse(text).map_err(|why| ConfigError::invalid(&name, text, why))?;
        Ok(Some(parsed))
    }
}

fn parse_growth(text: &str) -> Result<Growth, &'static str> {
    if text.eq_ignore_ascii_case("adaptive") {
        return Ok(Growth::Adaptive);
    }
    let share = text.parse().map(Growth::Threshold);
    share.map_err(|_| "expected `adaptive`, or a threshold between 0 and 1")
}

fn parse_when_full(text: &str) -> Result<WhenFull, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "wait" => Ok(WhenFull::Wait),
        "reject" => Ok(WhenFull::Reject),
        "drop_oldest" => Ok(WhenFull::DropOldest),
        _ => Err("expected `wait`, `reject` or `drop_oldest`"),
    }
}

fn parse_when_abandoned(text: &str) -> Result<WhenAbandoned, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "run" => Ok(WhenAbandoned::Run),
        "abort" => Ok(WhenAbandoned::Abort),
        _ => Err("expected `run` or `abort`"),
    }
}
