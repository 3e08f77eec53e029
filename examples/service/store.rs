//! The users, in SQLite. Every method blocks.

use anyhow::Context;
use rusqlite::{Connection, OptionalExtension};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

impl Store {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let create = "CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, hash TEXT NOT NULL)";
        let opened = Connection::open(&path)
            .and_then(|connection| connection.execute_batch(create).map(|()| connection));
        let connection = opened.with_context(|| format!("cannot open the database {path:?}"))?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// False if the user exists.
    pub fn add(&self, user: &str, hash: &str) -> rusqlite::Result<bool> {
        let insert = "INSERT INTO users VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.connection().execute(insert, [user, hash])? == 1)
    }

    pub fn hash_of(&self, user: &str) -> rusqlite::Result<Option<String>> {
        let select = "SELECT hash FROM users WHERE name = ?1";
        self.connection()
            .query_row(select, [user], |row| row.get(0))
            .optional()
    }
}
