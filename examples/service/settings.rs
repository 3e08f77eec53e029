//! The two pools, and the file that sets them.

use crate::api::Offload;
use anyhow::Context;
use spawn_bounded::{Config, ConfigPatch, Pool, TaskError, WhenFull};
use std::io::ErrorKind;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Pools {
    pub hashing: Pool,
    pub database: Pool,
}

/// A hash takes a CPU and 19 MiB, so more threads would only add memory. The queue holds a few
/// tenths of a second of work; a caller behind that is better told to come back.
fn hashing_defaults() -> Config {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    Config {
        max_threads: cpus,
        queue_capacity: 16 * cpus,
        when_full: WhenFull::Reject,
        ..Config::default()
    }
}

/// One thread for the one connection.
fn database_defaults() -> Config {
    Config {
        max_threads: 1,
        when_full: WhenFull::Reject,
        ..Config::default()
    }
}

impl Pools {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            hashing: Pool::builder()
                .name("hashing")
                .config(hashing_defaults())
                .build()?,
            database: Pool::builder()
                .name("database")
                .config(database_defaults())
                .build()?,
        })
    }

    pub fn both(&self) -> [&Pool; 2] {
        [&self.hashing, &self.database]
    }
}

/// With `track_caller`, spans and warnings name the route and not this file.
impl Offload for Pools {
    /// Nobody wants the hash of a request whose client has gone.
    #[track_caller]
    fn hash<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, TaskError>> {
        self.hashing
            .task()
            .abort_on_drop()
            .spawn_bounded(work)
            .outcome()
    }

    #[track_caller]
    fn query<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, TaskError>> {
        self.database.spawn_bounded(work).outcome()
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    hashing: ConfigPatch,
    database: ConfigPatch,
}

/// Keys that the section leaves out keep this service's defaults, not the crate's.
fn overlay(section: ConfigPatch, mut config: Config) -> anyhow::Result<Config> {
    section.apply(&mut config);
    config.validate()?;
    Ok(config)
}

pub struct Watcher {
    path: PathBuf,
    pools: Pools,
    /// What the last look found, so that each change is applied or reported once.
    seen: Option<Result<String, ErrorKind>>,
}

impl Watcher {
    /// A file that the user named must exist. The default one need not.
    pub fn new(path: Option<PathBuf>, pools: Pools) -> Self {
        let seen = path.is_none().then_some(Err(ErrorKind::NotFound));
        let path = path.unwrap_or_else(|| "service.toml".into());
        Self { path, pools, seen }
    }

    /// Applies the file if it has changed: to both pools, or on any error to neither.
    pub async fn reload(&mut self) -> anyhow::Result<()> {
        let found = tokio::fs::read_to_string(&self.path).await;
        let seen = found.as_ref().cloned().map_err(std::io::Error::kind);
        if self.seen.replace(seen) == self.seen {
            return Ok(());
        }
        let applied = found
            .map_err(anyhow::Error::from)
            .and_then(|text| self.apply(&text));
        applied.with_context(|| format!("cannot use {:?}", self.path))
    }

    fn apply(&self, text: &str) -> anyhow::Result<()> {
        let file: File = toml::from_str(text)?;
        let hashing = overlay(file.hashing, hashing_defaults()).context("in [hashing]")?;
        let database = overlay(file.database, database_defaults()).context("in [database]")?;
        self.pools
            .hashing
            .reconfigure(|config| *config = hashing.clone())?;
        self.pools
            .database
            .reconfigure(|config| *config = database.clone())?;
        tracing::info!(?hashing, ?database, "settings loaded");
        Ok(())
    }
}
