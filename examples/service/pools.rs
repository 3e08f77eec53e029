//! The pools, and how each kind of work goes to them. The service has no other admission control.

use crate::failure::Failure;
use crate::request_id;
use crate::store::Store;
use spawn_bounded::{Builder, Config, Growth, Permit, Pool, Priority, WhenFull};
use spawn_bounded::{StatefulHandle, StatefulPool};
use std::path::Path;
use std::time::Duration;

#[derive(Clone)]
pub struct Pools {
    pub hashing: Pool,
    pub uploads: Pool,
    pub database: StatefulPool<Store>,
    /// A slow download holds a worker, so exports must not share the workers of `database`.
    pub exports: StatefulPool<Store>,
}

impl Pools {
    pub fn new(database: &Path) -> anyhow::Result<Self> {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        // A hash takes a CPU and 19 MiB, so more threads would only add memory.
        let hashing = Config {
            max_threads: cpus,
            queue_capacity: 16 * cpus,
            when_full: WhenFull::Reject,
            ..Config::default()
        };
        // One tenant can use every CPU, and the next still finds a thread and memory.
        let uploads = Config {
            max_threads: 2 * cpus,
            growth: Growth::Threshold(0.0),
            max_bytes: Some(256 << 20),
            tenant_share: 0.5,
            ..Config::default()
        };
        let sqlite = Config {
            max_threads: 8,
            max_wait: Some(Duration::from_secs(1)),
            tenant_share: 0.5,
            ..Config::default()
        };
        // SQLite gives names such as `:memory:` a meaning, and each worker would have its own.
        let path = std::path::absolute(database)?;
        let connect = move || Ok(Store::open(&path)?);
        Ok(Self {
            hashing: builder("hashing", hashing).build()?,
            uploads: builder("uploads", uploads).low_os_priority(true).build()?,
            database: builder("database", sqlite.clone()).build_stateful(connect.clone())?,
            exports: builder("exports", sqlite).build_stateful(connect)?,
        })
    }

    pub fn all(&self) -> [&Pool; 4] {
        let (database, exports) = (self.database.pool(), self.exports.pool());
        [&self.hashing, &self.uploads, database, exports]
    }

    /// Nobody wants the read of a client that has gone.
    #[track_caller]
    pub fn read<R: Send + 'static>(
        &self,
        tenant: String,
        query: impl FnOnce(&mut Store) -> R + Send + 'static,
    ) -> StatefulHandle<R> {
        let task = self.database.task(|it| it.tenant(tenant).abort_on_drop());
        task.spawn_bounded(query)
    }

    /// An account's writes run one at a time, in call order, even if their clients have gone.
    #[track_caller]
    pub fn write<R: Send + 'static>(
        &self,
        (tenant, account): (String, String),
        update: impl FnOnce(&mut Store) -> R + Send + 'static,
    ) -> StatefulHandle<R> {
        let key = (&tenant, &account);
        let task = self.database.task(|it| it.tenant(&tenant).serial(key));
        task.spawn_bounded(update)
    }

    /// Work that gives way to requests, and is never refused for them.
    #[track_caller]
    pub fn background<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Store) -> R + Send + 'static,
    ) -> StatefulHandle<R> {
        let task = self.database.task(|it| it.priority(Priority::Low));
        task.spawn_blocking(job)
    }

    /// Waits until `bytes` fit in the budget and in the tenant's share of it.
    pub async fn reserve_upload(&self, tenant: &str, bytes: usize) -> Result<Permit, Failure> {
        let task = self.uploads.task().tenant(tenant).bytes(bytes);
        Ok(task.abort_on_drop().reserve().await?)
    }
}

fn builder(name: &str, config: Config) -> Builder {
    let builder = Pool::builder().name(name).config(config);
    builder.context(request_id::current, request_id::restore)
}
