//! SQLite queries on four connections, through a stateful pool and through its peers.

use crate::{Reading, Table, in_a_task, in_parallel, repeat};
use rusqlite::Connection;
use spawn_bounded::Pool;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::sync::Semaphore;

const CONNECTIONS: usize = 4;
const ROWS: i64 = 10_000;

pub const TABLE: Table = Table {
    name: "stateful",
    unit: "queries",
    contenders: &[
        "ours",
        "tokio, thread-locals",
        "deadpool-sqlite",
        "tokio-rusqlite",
    ],
    rows: &[
        ("1 caller, 1 row", |way| measure(way, 1, 1)),
        ("64 callers, 1 row", |way| measure(way, 64, 1)),
        ("1 caller, 100 rows", |way| measure(way, 1, 100)),
        ("64 callers, 100 rows", |way| measure(way, 64, 100)),
        ("8 callers, 5,000 rows", |way| measure(way, 8, 5_000)),
    ],
};

enum Database {
    Ours(spawn_bounded::StatefulPool<Connection>),
    /// The semaphore bounds the queries. Nothing bounds the connections.
    ThreadLocals(Semaphore, Arc<Path>),
    Deadpool(deadpool_sqlite::Pool),
    /// Each connection has a thread. Queries go to them in turn.
    TokioRusqlite(Vec<tokio_rusqlite::Connection>, AtomicUsize),
}

impl Database {
    async fn open(way: usize, path: PathBuf) -> Self {
        match way {
            0 => {
                let builder = Pool::builder().max_threads(CONNECTIONS);
                let pool = builder.build_stateful(move || Ok(Connection::open(&path)?));
                Self::Ours(pool.unwrap())
            }
            1 => Self::ThreadLocals(Semaphore::new(CONNECTIONS), path.into()),
            2 => {
                let config = deadpool_sqlite::Config::new(path);
                let builder = config.builder(deadpool_sqlite::Runtime::Tokio1).unwrap();
                Self::Deadpool(builder.max_size(CONNECTIONS).build().unwrap())
            }
            _ => {
                let opening = (0..CONNECTIONS).map(|_| tokio_rusqlite::Connection::open(&path));
                let connections = futures::future::try_join_all(opening).await.unwrap();
                Self::TokioRusqlite(connections, AtomicUsize::new(0))
            }
        }
    }

    async fn count(&self, first: i64, rows: i64) -> i64 {
        thread_local!(static CONNECTION: RefCell<Option<Connection>> = const { RefCell::new(None) });

        let query = move |connection: &mut Connection| -> rusqlite::Result<i64> {
            let sql = "SELECT sum(amount) FROM orders WHERE id >= ?1 AND id < ?2";
            let mut statement = connection.prepare_cached(sql)?;
            statement.query_row([first, first + rows], |row| row.get(0))
        };
        match self {
            Self::Ours(pool) => pool.spawn_bounded(query).await.unwrap().unwrap(),
            Self::ThreadLocals(semaphore, path) => {
                let (_permit, path) = (semaphore.acquire().await.unwrap(), Arc::clone(path));
                let task = tokio::task::spawn_blocking(move || {
                    let open = || Connection::open(path).unwrap();
                    CONNECTION.with_borrow_mut(|own| query(own.get_or_insert_with(open)))
                });
                task.await.unwrap().unwrap()
            }
            Self::Deadpool(pool) => {
                let connection = pool.get().await.unwrap();
                connection.interact(query).await.unwrap().unwrap()
            }
            Self::TokioRusqlite(connections, turn) => {
                let connection = &connections[turn.fetch_add(1, Relaxed) % CONNECTIONS];
                connection.call(query).await.unwrap()
            }
        }
    }
}

fn measure(way: usize, callers: usize, rows: i64) -> Reading {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("orders.db");
    let fill = format!(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = OFF;
         CREATE TABLE orders (id INTEGER PRIMARY KEY, amount INTEGER);
         WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids LIMIT {ROWS})
         INSERT INTO orders SELECT id, 1 FROM ids;"
    );
    let connection = Connection::open(&path).unwrap();
    connection.execute_batch(&fill).unwrap();
    drop(connection);

    let queries = (10_000 / rows as usize).clamp(4, 50);
    in_a_task(async move {
        let database = Arc::new(Database::open(way, path).await);
        let caller = |_| {
            let database = Arc::clone(&database);
            async move {
                for _ in 0..queries {
                    let first = fastrand::i64(0..ROWS - rows);
                    assert_eq!(database.count(first, rows).await, rows);
                }
                queries
            }
        };
        repeat(|| in_parallel(callers, caller)).await
    })
}
