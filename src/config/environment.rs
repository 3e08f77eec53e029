//! Reads the `SPAWN_BOUNDED_*` variables, and reports those that cannot be used.

use super::{Config, ConfigPatch, Setting};
use crate::error::ConfigError;
use crate::sys::unwind::contain;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const PREFIX: &str = "SPAWN_BOUNDED_";

/// What the variables said when they were read.
#[derive(Default)]
pub(crate) struct Environment {
    /// The variables whose values are good, by the key of their setting.
    good: BTreeMap<&'static str, Variable>,
    /// One error for each bad value.
    bad: Vec<ConfigError>,
    /// One message for each variable that names no setting.
    unknown: Vec<String>,
}

struct Variable {
    /// `NAME=value`, for messages.
    assignment: String,
    patch: ConfigPatch,
}

impl Environment {
    pub(crate) fn read() -> Self {
        let mut environment = Self::default();
        let mut by_key = BTreeMap::<&str, Vec<Variable>>::new();
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let upper_case = name.to_ascii_uppercase();
            let Some(key) = upper_case.strip_prefix(PREFIX) else {
                continue;
            };
            match Setting::named(key) {
                Ok(setting) => match Variable::parse(setting, &name, &value) {
                    Ok(variable) if variable.patch == ConfigPatch::default() => {}
                    Ok(variable) => by_key.entry(setting.key()).or_default().push(variable),
                    Err(error) => environment.bad.push(error),
                },
                Err(error) => {
                    let name = name.escape_debug();
                    environment
                        .unknown
                        .push(format!("{name} is ignored: {error}"));
                }
            }
        }
        for (key, spellings) in by_key {
            environment.keep_if_agreed(key, spellings);
        }
        environment
    }

    /// Variables have no order, so of two spellings with different values neither can win.
    fn keep_if_agreed(&mut self, key: &'static str, mut spellings: Vec<Variable>) {
        if spellings.iter().all(|it| it.patch == spellings[0].patch) {
            self.good.insert(key, spellings.swap_remove(0));
        } else {
            let error = ConfigError::new(format!("{key} is set twice"));
            self.bad.push(blame(&error, &spellings));
        }
    }

    /// The variables' settings with `code` on top. Any bad value is an error.
    pub(crate) fn under(&self, code: &ConfigPatch) -> Result<ConfigPatch, ConfigError> {
        match self.bad.first() {
            Some(error) => Err(error.clone()),
            None => self.validated(self.patch().then(code)),
        }
    }

    /// The settings that can be used, and an error for each one that is left at its default.
    pub(crate) fn salvage(&self) -> (ConfigPatch, Vec<ConfigError>) {
        let (mut patch, mut errors) = (self.patch(), self.bad.clone());
        if let Err(error) = self.validated(patch.clone()) {
            // Each value is valid alone, so `core_threads` is above `max_threads`. The limit stays.
            patch.core_threads = None;
            errors.push(error);
        }
        (patch, errors)
    }

    fn patch(&self) -> ConfigPatch {
        let variables = self.good.values();
        variables.fold(ConfigPatch::default(), |all, it| all.then(&it.patch))
    }

    fn validated(&self, patch: ConfigPatch) -> Result<ConfigPatch, ConfigError> {
        match patch.over_defaults().validate() {
            Ok(()) => Ok(patch),
            Err(error) if self.good.is_empty() => Err(error),
            Err(error) => Err(blame(&error, self.good.values())),
        }
    }

    /// Warns of the variables that name no setting, once in the life of the process.
    pub(crate) fn report_unknown(&self) {
        static REPORTED: AtomicBool = AtomicBool::new(false);
        if self.unknown.is_empty() || REPORTED.swap(true, Relaxed) {
            return;
        }
        for message in &self.unknown {
            print("warning", message);
            contain(|| tracing::warn!(target: "spawn_bounded", "{message}"));
        }
    }
}

impl Variable {
    fn parse(setting: &Setting, name: &str, value: &str) -> Result<Self, ConfigError> {
        let mut variable = Self {
            assignment: format!("{name}={}", value.trim().escape_debug()),
            patch: ConfigPatch::default(),
        };
        setting.set(&mut variable.patch, name, value)?;
        // With no limit on threads, `core_threads` is judged apart from the other settings.
        let mut alone = Config {
            max_threads: usize::MAX,
            ..Config::default()
        };
        variable.patch.apply(&mut alone);
        alone.validate().map_err(|it| blame(&it, [&variable]))?;
        Ok(variable)
    }
}

fn blame<'a>(
    error: &ConfigError,
    variables: impl IntoIterator<Item = &'a Variable>,
) -> ConfigError {
    let assignments: Vec<&str> = variables.into_iter().map(|it| &*it.assignment).collect();
    ConfigError::new(format!("{error} (with {})", assignments.join(", ")))
}

/// Reports an error from [`Environment::salvage`], which has no caller to be returned to.
pub(crate) fn report_bad_variable(error: &ConfigError) {
    let message = format!("{error}; the default pool uses that setting's default");
    print("error", &message);
    contain(|| tracing::error!(target: "spawn_bounded", "{message}"));
}

/// A program may have no subscriber yet. `eprintln!` would panic if standard error is closed.
fn print(level: &str, message: &str) {
    let line = format!("spawn-bounded: {level}: {message}\n");
    let _ = std::io::stderr().write_all(line.as_bytes());
}
