//! Finds a setting by its key, and gives it a value that arrived as text.

use super::{ConfigPatch, KEYS, SETTINGS, parse};
use crate::error::ConfigError;

type Parser = fn(&mut ConfigPatch, &str) -> parse::Parsed<()>;

pub(super) struct Setting {
    key: &'static str,
    parser: Parser,
}

impl Setting {
    pub(super) const fn new(key: &'static str, parser: Parser) -> Self {
        Self { key, parser }
    }

    /// The setting that `key` names, in any case and with any separators.
    pub(super) fn named(key: &str) -> Result<&'static Self, ConfigError> {
        let word = parse::word(key);
        let found = SETTINGS.iter().find(|it| parse::word(it.key) == word);
        found.ok_or_else(|| {
            let (key, known) = (key.escape_debug(), KEYS.join(", "));
            ConfigError::new(format!("unknown setting `{key}`: expected one of {known}"))
        })
    }

    pub(super) fn key(&self) -> &'static str {
        self.key
    }

    /// Puts the value into `patch`. An error calls the setting `label`, as its author did.
    ///
    /// An empty value names nothing, since that is how templates leave a setting out.
    pub(super) fn set(
        &self,
        patch: &mut ConfigPatch,
        label: &str,
        value: &str,
    ) -> Result<(), ConfigError> {
        match parse::unquoted(value) {
            "" => Ok(()),
            text => {
                (self.parser)(patch, text).map_err(|why| ConfigError::invalid(label, text, why))
            }
        }
    }
}

impl ConfigPatch {
    /// Names one setting, with its key and value as text, as from a command line or a form.
    ///
    /// ```
    /// use spawn_bounded::{ConfigPatch, Pool};
    ///
    /// let mut patch = ConfigPatch::default();
    /// patch.set("max-bytes", "64MiB")?;
    /// let pool = Pool::builder().max_threads(2).patch(patch).build()?;
    /// assert_eq!(pool.config().max_bytes, Some(64 << 20));
    /// # Ok::<(), spawn_bounded::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// There is no such setting, or the value cannot be read. Ranges are checked when the patch
    /// reaches a pool.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        Setting::named(key)?.set(self, key, value)
    }
}
