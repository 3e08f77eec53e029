//! Describing and building a pool.

use super::{Owner, Ownership, Pool, global};
use crate::config::{Config, ConfigPatch, Environment, Growth, WhenAbandoned, WhenFull};
use crate::engine::{Engine, Hooks, Setup, Worker};
use crate::error::ConfigError;
use crate::observe::{TaskEnd, TaskInfo, TaskReport};
use crate::sched::{Machine, Thresholds};
use crate::sys::cpu_clock::CpuClocks;
use crate::sys::time::nanos;
use crate::sys::unwind::contain;
use crate::task::Context;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};
use tokio_util::sync::CancellationToken;

/// Describes a [`Pool`]. The order of the calls does not matter, and none needs a runtime.
///
/// A hook that panics harms nothing else: the task still runs and the worker lives on.
///
/// ```
/// use spawn_bounded::{Pool, WhenFull};
///
/// let pool = Pool::builder()
///     .name("thumbnails")
///     .max_threads(4)
///     .queue_capacity(32)
///     .when_full(WhenFull::Reject)
///     .build()?;
/// # Ok::<(), spawn_bounded::ConfigError>(())
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until `build` or `build_global` is called"]
pub struct Builder {
    settings: ConfigPatch,
    name: Option<String>,
    stack_size: Option<usize>,
    prestart: bool,
    low_os_priority: bool,
    hooks: Hooks,
    thresholds: Thresholds,
    shutdown_token: Option<CancellationToken>,
    cpus: Option<usize>,
}

impl Builder {
    /// Sets every field of [`Config`] at once, replacing earlier calls for them.
    pub fn config(mut self, config: Config) -> Self {
        self.settings = config.into();
        self
    }

    /// Sets the fields of [`Config`] that `patch` names, replacing earlier calls for them. Put it
    /// last, so that a settings file overrides the program's own defaults.
    pub fn patch(mut self, patch: ConfigPatch) -> Self {
        self.settings = self.settings.then(&patch);
        self
    }

    /// Sets [`Config::core_threads`].
    pub fn core_threads(mut self, threads: usize) -> Self {
        self.settings.core_threads = Some(Some(threads));
        self
    }

    /// Sets [`Config::max_threads`].
    pub fn max_threads(mut self, threads: usize) -> Self {
        self.settings.max_threads = Some(threads);
        self
    }

    /// Sets [`Config::queue_capacity`].
    pub fn queue_capacity(mut self, tasks: usize) -> Self {
        self.settings.queue_capacity = Some(tasks);
        self
    }

    /// Sets [`Config::keep_alive`].
    pub fn keep_alive(mut self, idle_time: Duration) -> Self {
        self.settings.keep_alive = Some(idle_time);
        self
    }

    /// Sets [`Config::core_timeout`].
    pub fn core_timeout(mut self, enabled: bool) -> Self {
        self.settings.core_timeout = Some(enabled);
        self
    }

    /// Sets [`Config::growth`].
    pub fn growth(mut self, rule: Growth) -> Self {
        self.settings.growth = Some(rule);
        self
    }

    /// Sets [`Config::when_full`].
    pub fn when_full(mut self, policy: WhenFull) -> Self {
        self.settings.when_full = Some(policy);
        self
    }

    /// Sets [`Config::when_abandoned`].
    pub fn when_abandoned(mut self, policy: WhenAbandoned) -> Self {
        self.settings.when_abandoned = Some(policy);
        self
    }

    /// Sets [`Config::strict_order`].
    pub fn strict_order(mut self, enabled: bool) -> Self {
        self.settings.strict_order = Some(enabled);
        self
    }

    /// Sets [`Config::max_wait`].
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.settings.max_wait = Some(Some(time));
        self
    }

    /// Sets [`Config::max_bytes`].
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_bytes = Some(Some(bytes));
        self
    }

    /// Sets [`Config::tenant_share`].
    pub fn tenant_share(mut self, share: f64) -> Self {
        self.settings.tenant_share = Some(share);
        self
    }

    /// Names the pool in spans, warnings and metrics. Its threads are `name-0`, `name-1` and so on.
    /// Default: `pool`, or `default` for the default pool.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The stack size of each worker, in bytes. Default: 8 MiB on 64-bit systems, or
    /// `RUST_MIN_STACK` if that is more; elsewhere that of `std::thread`.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Starts the core threads when the pool is built, not on demand. Default: false.
    pub fn prestart(mut self, enabled: bool) -> Self {
        self.prestart = enabled;
        self
    }

    /// Gives the workers the OS's lowest ordinary priority, so that their work yields the CPUs to
    /// the rest of the program. That is a nice value of 19 on Linux, where a thread that a task
    /// starts inherits it. A refusal by the OS is logged as a warning. Default: false.
    #[cfg(feature = "os-priority")]
    pub fn low_os_priority(mut self, enabled: bool) -> Self {
        self.low_os_priority = enabled;
        self
    }

    /// Runs on each new worker thread before its first task.
    pub fn on_thread_start(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.on_thread_start = Some(Box::new(hook));
        self
    }

    /// Runs on each worker thread after its last task.
    pub fn on_thread_stop(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.on_thread_stop = Some(Box::new(hook));
        self
    }

    /// Runs `start` and `stop` on each worker, each just before the user's hook of that kind.
    pub(crate) fn add_thread_hooks(
        mut self,
        start: impl Fn() + Send + Sync + 'static,
        stop: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let then_start = self.hooks.on_thread_start.take();
        let then_stop = self.hooks.on_thread_stop.take();
        self.on_thread_start(move || {
            start();
            then_start.iter().for_each(|hook| hook());
        })
        .on_thread_stop(move || {
            stop();
            then_stop.iter().for_each(|hook| hook());
        })
    }

    /// Runs on the worker just before each task, inside the task's span.
    pub fn before_task(mut self, hook: impl Fn(&TaskInfo<'_>) + Send + Sync + 'static) -> Self {
        self.hooks.before_task = Some(Box::new(hook));
        self
    }

    /// Runs on the worker just after each task that ran, before the caller sees the result.
    pub fn after_task(mut self, hook: impl Fn(&TaskReport<'_>) + Send + Sync + 'static) -> Self {
        self.hooks.after_task = Some(Box::new(hook));
        self
    }

    /// Runs once for every task, however it ends, before the caller sees that. For a task that ran
    /// it is on the worker, after `after_task`. Otherwise it is on whichever thread ends the task.
    ///
    /// ```
    /// use spawn_bounded::{Ending, Pool};
    ///
    /// let pool = Pool::builder()
    ///     .on_task_end(|task| {
    ///         if task.ending != Ending::Completed {
    ///             eprintln!("{} at {}: {}", task.function, task.location, task.ending);
    ///         }
    ///     })
    ///     .build()?;
    /// # Ok::<(), spawn_bounded::ConfigError>(())
    /// ```
    pub fn on_task_end(mut self, hook: impl Fn(&TaskEnd<'_>) + Send + Sync + 'static) -> Self {
        self.hooks.on_task_end = Some(Box::new(hook));
        self
    }

    /// Makes a value follow each task. `capture` runs on the caller's thread, at the call. `restore`
    /// runs on the worker with that value, and calls `run` inside whatever scope it sets up. The task
    /// and its `before_task` and `after_task` hooks run there.
    ///
    /// Each call of this method adds a context, inside the earlier ones. The task runs exactly once,
    /// even if `restore` panics or never calls `run`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// tokio::task_local!(static REQUEST_ID: u64);
    ///
    /// let pool = spawn_bounded::Pool::builder()
    ///     .context(
    ///         || REQUEST_ID.try_with(|id| *id),
    ///         |id, run| match id {
    ///             Ok(id) => REQUEST_ID.sync_scope(id, run),
    ///             Err(_outside_a_request) => run(),
    ///         },
    ///     )
    ///     .build()?;
    ///
    /// let handler = async { pool.spawn_bounded(|| REQUEST_ID.get()).await };
    /// assert_eq!(REQUEST_ID.scope(7, handler).await?, 7);
    /// # Ok(()) }
    /// ```
    pub fn context<C: Send + 'static>(
        mut self,
        capture: impl Fn() -> C + Send + Sync + 'static,
        restore: impl Fn(C, &mut dyn FnMut()) + Send + Sync + 'static,
    ) -> Self {
        self.hooks
            .contexts
            .push(Context::capturing(capture, restore));
        self
    }

    /// Calls [`shutdown`](Pool::shutdown) soon after `token` is cancelled.
    pub fn shutdown_on(mut self, token: CancellationToken) -> Self {
        self.shutdown_token = Some(token);
        self
    }

    /// How long work may wait, with every worker blocked and nothing moving, before the pool reports
    /// a [stall](crate::Event::Stalled). Default: 5 s.
    pub fn stall_after(mut self, time: Duration) -> Self {
        self.thresholds.stall = nanos(time);
        self
    }

    /// How long a task may run before the pool [reports](crate::Event::LongRunning) it.
    /// Default: 30 s.
    pub fn long_task_after(mut self, time: Duration) -> Self {
        self.thresholds.long_task = nanos(time);
        self
    }

    /// Creates the pool's threads with `handler`, which must have another thread call
    /// [`Worker::run`]. It may be called on an async thread, so it should not block.
    ///
    /// After an error the work stays queued, and the pool tries again with back-off. An error of
    /// kind `InvalidInput` or `Unsupported` says that trying again is useless: if the pool has no
    /// thread, the queued tasks then fail with that error's message.
    ///
    /// ```
    /// let pool = spawn_bounded::Pool::builder()
    ///     .spawn_handler(|worker| {
    ///         let thread = std::thread::Builder::new().name(worker.name().to_owned());
    ///         thread.spawn(|| worker.run()).map(drop)
    ///     })
    ///     .build()?;
    /// # Ok::<(), spawn_bounded::ConfigError>(())
    /// ```
    pub fn spawn_handler(
        mut self,
        handler: impl Fn(Worker) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.spawn_handler = Some(Box::new(handler));
        self
    }

    #[cfg(all(test, spawn_bounded_loom))]
    pub(crate) fn cpus(mut self, cpus: usize) -> Self {
        self.cpus = Some(cpus);
        self
    }

    /// Builds the pool. The environment variables have no effect on it.
    ///
    /// # Errors
    ///
    /// The settings are not [valid](Config::validate), the name holds a NUL, or no thread can have
    /// the stack size.
    pub fn build(self) -> Result<Pool, ConfigError> {
        let config = self.settings.over_defaults();
        config.validate()?;
        let (engine, start) = self.assemble(config, "pool", false)?;
        let pool = Pool(Ownership::Shared(Arc::new(Owner(engine))));
        start(&pool);
        Ok(pool)
    }

    /// Builds the pool and makes it the default one, which the free functions use. Settings that
    /// this builder leaves unset come from the `SPAWN_BOUNDED_*` environment variables.
    ///
    /// # Errors
    ///
    /// Those of [`build`](Self::build) and [`Config::from_env`], or the default pool exists already,
    /// because it was installed or used before.
    pub fn build_global(self) -> Result<(), ConfigError> {
        let environment = Environment::read();
        let settings = environment.under(&self.settings);
        let installed = settings.and_then(|settings| self.install(&settings));
        // A subscriber may use the default pool, so nothing is logged before it exists.
        environment.report_unknown();
        installed
    }

    /// Makes the default pool from settings that are valid and include the environment's.
    pub(super) fn install(self, settings: &ConfigPatch) -> Result<(), ConfigError> {
        let (config, max_threads_unset) =
            (settings.over_defaults(), settings.max_threads.is_none());
        let (engine, start) = self.assemble(config, "default", max_threads_unset)?;
        start(global::install(engine)?);
        Ok(())
    }

    /// Gives the engine and the step that starts its pool, which runs user code that may use it.
    fn assemble(
        #[allow(unused_mut, reason = "a feature changes it")] mut self,
        config: Config,
        default_name: &str,
        max_threads_unset: bool,
    ) -> Result<(Arc<Engine>, impl FnOnce(&Pool) + use<>), ConfigError> {
        #[cfg(feature = "os-priority")]
        if self.low_os_priority {
            self = self.add_thread_hooks(crate::adapters::os_priority::lower, || ());
        }
        let name = self.name.unwrap_or_else(|| default_name.to_owned());
        if name.contains('\0') {
            let why = "a thread's name cannot hold a NUL";
            return Err(ConfigError::invalid("name", name, why));
        }
        if let Some(bytes) = self.stack_size {
            check_stack_size(bytes)?;
        }
        let setup = Setup {
            name,
            stack_size: self.stack_size,
            low_os_priority: self.low_os_priority,
            hooks: self.hooks,
            machine: Machine {
                cpus: self.cpus.unwrap_or_else(crate::sys::cpus_or_estimate),
                clocks: CpuClocks::NATIVE,
                thresholds: self.thresholds,
                replaces_tokios_pools: max_threads_unset,
            },
            launches: 0.into(),
        };
        let (prestart, token) = (self.prestart, self.shutdown_token);
        let start = move |pool: &Pool| {
            match token {
                Some(token) if token.is_cancelled() => return pool.shutdown(),
                Some(token) => pool.engine().shutdown_on(token),
                None => {}
            }
            if prestart {
                pool.engine().change(|scheduler, _| scheduler.prestart());
            }
            pool.engine().start_metrics();
        };
        Ok((Engine::new(config, setup), start))
    }
}

/// The OS gives the same error for a stack that is too large as for a passing shortage of threads.
/// Only a comparison tells them apart.
fn check_stack_size(bytes: usize) -> Result<(), ConfigError> {
    let spawn = |thread: thread::Builder| contain(|| thread.spawn(|| ()).map(drop));
    let why = match spawn(thread::Builder::new().stack_size(bytes)) {
        Some(Ok(())) => return Ok(()),
        Some(Err(error)) => format!("no thread can have this stack: {error}"),
        None => "no thread can have this stack".to_owned(),
    };
    match spawn(thread::Builder::new()) {
        Some(Ok(())) => Err(ConfigError::invalid("stack_size", bytes, why)),
        _ => Ok(()),
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("config", &self.settings.over_defaults())
            .finish_non_exhaustive()
    }
}
