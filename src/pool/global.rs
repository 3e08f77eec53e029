//! The default pool, and the free functions that use it.

use super::{JoinHandle, Ownership, Pool};
use crate::config::{Environment, report_bad_variable};
use crate::engine::Engine;
use crate::error::ConfigError;
use std::sync::{Arc, OnceLock};

static DEFAULT: OnceLock<Pool> = OnceLock::new();

pub(super) fn install(engine: Arc<Engine>) -> Result<&'static Pool, ConfigError> {
    static ENGINE: OnceLock<Arc<Engine>> = OnceLock::new();
    let installed = ENGINE.get_or_init(|| Arc::clone(&engine));
    let pool = DEFAULT.get_or_init(|| Pool(Ownership::Static(installed)));
    let too_late =
        "the default pool exists already: call `build_global` once, before its first use";
    Arc::ptr_eq(installed, &engine)
        .then_some(pool)
        .ok_or_else(|| ConfigError::new(too_late.to_owned()))
}

impl Pool {
    /// The default pool. Unless [`build_global`](crate::Builder::build_global) installed one, it is
    /// built on first use, from [`Config::from_env`](crate::Config::from_env).
    ///
    /// If a `SPAWN_BOUNDED_*` variable then has a bad value, that setting keeps its default, and one
    /// error goes to standard error and to the log. Call `build_global` at start-up to have the
    /// error returned.
    #[inline]
    pub fn global() -> &'static Self {
        DEFAULT.get().unwrap_or_else(build_default)
    }
}

#[cold]
fn build_default() -> &'static Pool {
    let environment = Environment::read();
    let (settings, errors) = environment.salvage();
    // If another thread got there first, its pool will do, and that thread reports.
    if Pool::builder().install(&settings).is_ok() {
        errors.iter().for_each(report_bad_variable);
        environment.report_unknown();
    }
    DEFAULT
        .get()
        .expect("this thread or another installed the default pool")
}

/// Runs `f` on the [default pool](Pool::global), with backpressure. In a handler,
/// `spawn_bounded(f).await` replaces `tokio::task::spawn_blocking(f).await`.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let manifest = spawn_bounded::spawn_bounded(|| std::fs::read("Cargo.toml")).await??;
/// assert!(!manifest.is_empty());
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// The task runs even if its caller is cancelled, as with tokio. When too many such tasks wait, new
/// callers are refused instead, with an error. See [`Pool::spawn_bounded`].
#[must_use = "without an await there is no backpressure; to start a task and move on, use `Pool::global().submit(f).await`"]
#[track_caller]
#[inline]
pub fn spawn_bounded<F, R>(f: F) -> JoinHandle<R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    Pool::global().spawn_bounded(f)
}

/// Runs `f` on the [default pool](Pool::global), under the contract of
/// `tokio::task::spawn_blocking`: it runs however full the pool is, and whatever becomes of the
/// handle. See [`Pool::spawn_blocking`].
#[track_caller]
#[inline]
pub fn spawn_blocking<F, R>(f: F) -> JoinHandle<R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    Pool::global().spawn_blocking(f)
}
