//! The default pool, and the free functions that use it.

use super::{JoinHandle, Ownership, Pool};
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
    /// # Panics
    ///
    /// If it has to be built and a `SPAWN_BOUNDED_*` variable has a bad value, as tokio does for
    /// its own variables. Call `build_global` at start-up to get that as an error.
    #[inline]
    pub fn global() -> &'static Self {
        DEFAULT.get().unwrap_or_else(build_default)
    }
}

#[cold]
fn build_default() -> &'static Pool {
    let built = Pool::builder().build_global();
    // If another thread got there first, its pool will do.
    DEFAULT.get().unwrap_or_else(|| match built {
        Err(error) => panic!("cannot build the default pool: {error}"),
        Ok(()) => unreachable!("the default pool was just installed"),
    })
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
/// A caller that is cancelled while it awaits admission withdraws its task, which then never
/// runs. Work that must outlive its caller uses [`spawn_blocking`]. See [`Pool::spawn_bounded`].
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
