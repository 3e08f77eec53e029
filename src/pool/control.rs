//! Configuring, stopping and watching a pool.

use super::{Pool, UnstartedTask};
use crate::config::{Config, Load};
use crate::error::ConfigError;
use crate::observe::{Events, QueuedTask, RunningTask, SiteTable, State, Stats};
use crate::sys::time::Instant;
use crate::task::Label;
use std::time::Duration;

impl Pool {
    /// The current settings.
    pub fn config(&self) -> Config {
        self.engine().read(|scheduler| scheduler.config().clone())
    }

    /// Changes any of the settings in one step, and loses no task.
    ///
    /// Higher limits serve the backlog and the waiters at once. Lower ones take effect as tasks end.
    /// `edit` works on a copy with no lock held. If another change gets in first, it is called again
    /// on the newer settings, so neither change is lost.
    ///
    /// ```
    /// let pool = spawn_bounded::Pool::builder().core_threads(2).max_threads(4).build()?;
    /// pool.reconfigure(|config| {
    ///     config.core_threads = Some(8);
    ///     config.max_threads = 16;
    /// })?;
    /// assert!(pool.reconfigure(|config| config.max_threads = 1).is_err());
    /// assert_eq!(pool.config().max_threads, 16);
    /// # Ok::<(), spawn_bounded::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The edited settings are not [valid](Config::validate). Nothing has changed.
    pub fn reconfigure(&self, mut edit: impl FnMut(&mut Config)) -> Result<(), ConfigError> {
        loop {
            let before = self.config();
            let mut after = before.clone();
            edit(&mut after);
            after.validate()?;
            let applied = self.engine().change(|scheduler, _| {
                (*scheduler.config() == before).then(|| scheduler.reconfigure(after))
            });
            if applied.is_some() {
                return Ok(());
            }
        }
    }

    /// Refuses new calls and runs every task that is queued or waiting. It does not wait; see
    /// [`terminated`](Self::terminated).
    ///
    /// Until the pool has drained, it still accepts calls from its own workers and from permits
    /// already held. A `reserve` that is still waiting is refused.
    pub fn shutdown(&self) {
        self.engine().shutdown();
    }

    /// Refuses all new calls, asks running tasks to [stop](crate::is_cancelled), and returns the
    /// unstarted tasks in call order. A waiting `submit` gets its closure back instead.
    pub fn shutdown_now(&self) -> Vec<UnstartedTask> {
        let unstarted = self.engine().shutdown_now().into_iter();
        unstarted
            .map(|task| UnstartedTask::new(task, &self.engine().setup.hooks))
            .collect()
    }

    /// Ends when the pool has shut down and its threads are gone. The future does not keep the pool
    /// open, so it can be made before the last `Pool` is dropped.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = spawn_bounded::Pool::builder().build()?;
    /// use std::time::Duration;
    ///
    /// pool.shutdown();
    /// if tokio::time::timeout(Duration::from_secs(30), pool.terminated()).await.is_err() {
    ///     eprintln!("giving up on {:?}", pool.running_tasks());
    ///     pool.shutdown_now();
    /// }
    /// # Ok(()) }
    /// ```
    pub fn terminated(&self) -> impl Future<Output = ()> + Send + Sync + 'static + use<> {
        self.engine().terminated.clone().cancelled_owned()
    }

    /// Where the pool is in its life.
    pub fn state(&self) -> State {
        self.engine().read(|scheduler| scheduler.state())
    }

    /// The counts at this instant, and the time histograms. Workers wait only while the counts are
    /// copied.
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// The tasks that are running, oldest first.
    pub fn running_tasks(&self) -> Vec<RunningTask> {
        self.engine().running_tasks()
    }

    /// The tasks that have not started, oldest first. Workers wait while they are copied, which
    /// takes about ten nanoseconds for each.
    pub fn queued_tasks(&self) -> Vec<QueuedTask> {
        let (queued, now) = self
            .engine()
            .change(|scheduler, now| (scheduler.queued_tasks(), now));
        let describe = |(task, called, is_admitted): &(Label, Instant, bool)| {
            QueuedTask::new(task, now.duration_since(*called), *is_admitted)
        };
        let mut tasks: Vec<QueuedTask> = queued.iter().map(describe).collect();
        tasks.sort_by_key(|task| std::cmp::Reverse(task.age));
        tasks
    }

    /// Who uses the pool: the counts and times of each site that has had a task, as a table.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = spawn_bounded::Pool::builder().build()?;
    /// pool.spawn_bounded(|| std::fs::metadata(".")).await??;
    ///
    /// let sites = pool.sites();
    /// assert_eq!((sites.len(), sites[0].completed), (1, 1));
    /// println!("{sites}");
    /// # Ok(()) }
    /// ```
    pub fn sites(&self) -> SiteTable {
        SiteTable::new(self.engine().change(|scheduler, now| scheduler.sites(now)))
    }

    /// A stream of what happens from now on. Every reader gets every event, but one that falls
    /// behind loses the oldest and is [told how many](crate::Event::Lagged), so no reader can slow
    /// the pool.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use futures::StreamExt;
    /// use spawn_bounded::{Event, Pool};
    ///
    /// let pool = Pool::builder().build()?;
    /// let mut events = pool.events();
    /// pool.reconfigure(|config| config.max_threads = 8)?;
    /// assert!(matches!(events.next().await, Some(Event::Reconfigured(_))));
    /// # Ok(()) }
    /// ```
    pub fn events(&self) -> Events {
        self.engine().events.subscribe()
    }

    /// The load that this pool has seen, for [`Load::to_config`]: the rate of its busiest second,
    /// the mean run time, and its longest queue as the burst. Set `pause` yourself.
    ///
    /// `None` until a task has ended.
    pub fn measured_load(&self) -> Option<Load> {
        let run_time = self.stats().run_time;
        let (tasks_per_second, burst) = self
            .engine()
            .read(|scheduler| scheduler.call_rate_and_peak());
        (run_time.count() > 0).then(|| Load {
            tasks_per_second,
            mean_task_time: run_time.mean(),
            burst,
            pause: Duration::ZERO,
        })
    }

    /// Brings the pool's series in the `metrics` recorder up to date now. The pool does this by
    /// itself every 100 ms while it is in use.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        self.engine().publish_metrics();
    }
}
