//! The settings file, which has a section for each pool.

use anyhow::{Context, ensure};
use spawn_bounded::{Config, ConfigPatch, Pool};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

pub struct Watcher {
    path: PathBuf,
    /// Each pool with the settings that it was built with, for the keys that the file leaves out.
    pools: Vec<(Pool, Config)>,
    /// What the last look found, so that each change is applied or reported once.
    seen: Option<Result<String, ErrorKind>>,
}

impl Watcher {
    /// A file that the user named must exist. The default one need not.
    pub fn new(path: Option<PathBuf>, pools: &[&Pool]) -> Self {
        let seen = path.is_none().then_some(Err(ErrorKind::NotFound));
        let path = path.unwrap_or_else(|| "service.toml".into());
        let pools = pools.iter().map(|&it| (it.clone(), it.config())).collect();
        Self { path, pools, seen }
    }

    /// Applies the file if it has changed: to every pool, or on any error to none.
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
        let mut sections: BTreeMap<String, ConfigPatch> = toml::from_str(text)?;
        let mut changes = Vec::new();
        for (pool, defaults) in &self.pools {
            let (name, mut config) = (pool.name(), defaults.clone());
            sections.remove(name).unwrap_or_default().apply(&mut config);
            config.validate().with_context(|| format!("in [{name}]"))?;
            changes.push((pool, config));
        }
        ensure!(
            sections.is_empty(),
            "no pool has the name of the sections {:?}",
            sections.keys()
        );
        for (pool, config) in changes {
            pool.reconfigure(|old| *old = config.clone())?;
            tracing::info!(pool = pool.name(), ?config, "settings loaded");
        }
        Ok(())
    }
}
