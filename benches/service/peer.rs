//! What the example's `pools.rs` offers its routes, on tokio's `spawn_blocking`.

use crate::failure::Failure;
use crate::store::Store;
use spawn_bounded::Config;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{Arc, Mutex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

/// Accounts share this many locks, by their hash.
const ACCOUNT_LOCKS: usize = 4096;

#[derive(Clone)]
pub struct Pools(Arc<Shared>);

struct Shared {
    /// There is one permit for each connection.
    free_connections: Arc<Semaphore>,
    connections: Mutex<Vec<Store>>,
    account_locks: Vec<Arc<Semaphore>>,
    hasher: RandomState,
    upload_bytes: Arc<Semaphore>,
    upload_threads: Arc<Semaphore>,
}

impl Pools {
    /// Takes its limits from the example's settings. Without `uploads`, nothing limits those.
    pub fn new(path: &Path, database: Config, uploads: Option<Config>) -> Self {
        let semaphore = |permits: Option<usize>| {
            Arc::new(Semaphore::new(permits.unwrap_or(Semaphore::MAX_PERMITS)))
        };
        let connections = (0..database.max_threads).map(|_| Store::open(path).unwrap());
        Self(Arc::new(Shared {
            free_connections: semaphore(Some(database.max_threads)),
            connections: Mutex::new(connections.collect()),
            account_locks: (0..ACCOUNT_LOCKS).map(|_| semaphore(Some(1))).collect(),
            hasher: RandomState::new(),
            upload_bytes: semaphore(uploads.as_ref().and_then(|it| it.max_bytes)),
            upload_threads: semaphore(uploads.map(|it| it.max_threads)),
        }))
    }

    pub async fn read<R: Send + 'static>(
        &self,
        _tenant: String,
        query: impl FnOnce(&mut Store) -> R + Send + 'static,
    ) -> Result<R, Failure> {
        self.background(query).await
    }

    pub async fn write<R: Send + 'static>(
        &self,
        key: (String, String),
        update: impl FnOnce(&mut Store) -> R + Send + 'static,
    ) -> Result<R, Failure> {
        let lock = &self.0.account_locks[self.0.hasher.hash_one(key) as usize % ACCOUNT_LOCKS];
        let turn = acquire(lock, 1).await;
        self.background(move |store| (update(store), drop(turn)).0)
            .await
    }

    pub async fn background<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Store) -> R + Send + 'static,
    ) -> Result<R, Failure> {
        let (permit, shared) = (
            acquire(&self.0.free_connections, 1).await,
            Arc::clone(&self.0),
        );
        run_with(permit, move || {
            let mut store = shared.connections.lock().unwrap().pop().unwrap();
            let result = job(&mut store);
            shared.connections.lock().unwrap().push(store);
            result
        })
        .await
    }

    pub async fn reserve_upload(&self, _tenant: &str, bytes: usize) -> Result<Permit, Failure> {
        Ok(Permit {
            bytes: acquire(&self.0.upload_bytes, bytes as u32).await,
            threads: Arc::clone(&self.0.upload_threads),
        })
    }
}

pub struct Permit {
    bytes: OwnedSemaphorePermit,
    threads: Arc<Semaphore>,
}

pub struct Task<F>(Permit, F);

impl Permit {
    pub fn spawn<F>(self, work: F) -> Task<F> {
        Task(self, work)
    }
}

impl<R: Send + 'static, F: FnOnce() -> R + Send + 'static> Task<F> {
    pub async fn outcome(self) -> Result<R, Failure> {
        let Self(permit, work) = self;
        run_with((acquire(&permit.threads, 1).await, permit.bytes), work).await
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, permits: u32) -> OwnedSemaphorePermit {
    let acquired = Arc::clone(semaphore).acquire_many_owned(permits).await;
    acquired.expect("no semaphore is closed")
}

/// The task holds its permits, so that a client that leaves does not free them early.
async fn run_with<R: Send + 'static>(
    permits: impl Send + 'static,
    work: impl FnOnce() -> R + Send + 'static,
) -> Result<R, Failure> {
    let task = spawn_blocking(move || (work(), drop(permits)).0);
    task.await.map_err(Failure::internal)
}
