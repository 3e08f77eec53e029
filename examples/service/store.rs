//! One connection to SQLite. Every method blocks.

use anyhow::Context;
use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior, params};
use std::path::Path;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, hash TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS entries (
        id INTEGER PRIMARY KEY, tenant TEXT, account TEXT, amount INTEGER, balance INTEGER, memo TEXT
    ) STRICT;
    CREATE INDEX IF NOT EXISTS entries_by_account ON entries (tenant, account, id);";

pub struct Store(Connection);

#[derive(serde::Deserialize)]
pub struct Entry {
    pub amount: i32,
    #[serde(default)]
    pub memo: String,
}

impl Store {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let opened = Connection::open(path).and_then(|it| it.execute_batch(SCHEMA).map(|()| it));
        let connection = opened.with_context(|| format!("cannot open the database {path:?}"))?;
        Ok(Self(connection))
    }

    /// False if the user exists.
    pub fn add_user(&self, user: &str, hash: &str) -> Result<bool> {
        let insert = "INSERT INTO users VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.0.execute(insert, [user, hash])? == 1)
    }

    pub fn hash_of(&self, user: &str) -> Result<Option<String>> {
        let select = "SELECT hash FROM users WHERE name = ?1";
        self.0
            .query_row(select, [user], |row| row.get(0))
            .optional()
    }

    pub fn balance(&self, tenant: &str, account: &str) -> Result<i64> {
        balance(&self.0, tenant, account)
    }

    /// Gives the new balance, or `None` if the entry would overdraw the account.
    pub fn add_entry(&mut self, tenant: &str, account: &str, entry: &Entry) -> Result<Option<i64>> {
        let write = self
            .0
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let balance = balance(&write, tenant, account)? + i64::from(entry.amount);
        if balance < 0 {
            return Ok(None);
        }
        let insert = "INSERT INTO entries VALUES (NULL, ?1, ?2, ?3, ?4, ?5)";
        let values = params![tenant, account, entry.amount, balance, entry.memo];
        write.prepare_cached(insert)?.execute(values)?;
        write.commit().map(|()| Some(balance))
    }

    /// Calls `visit` with the account, entry and balance of each of the tenant's entries.
    pub fn for_each_entry(
        &self,
        tenant: &str,
        mut visit: impl FnMut(String, Entry, i64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut select = self.0.prepare_cached(
            "SELECT account, amount, memo, balance FROM entries
             WHERE tenant = ?1 ORDER BY account, id",
        )?;
        let mut rows = select.query([tenant])?;
        while let Some(row) = rows.next()? {
            let (account, amount, memo, balance) = row.try_into()?;
            visit(account, Entry { amount, memo }, balance)?;
        }
        Ok(())
    }

    /// The next entries after the id `after`, each with whether its balance adds up.
    pub fn audit(&self, after: i64) -> Result<Vec<(i64, bool)>> {
        let mut select = self.0.prepare_cached(
            "SELECT id, balance - amount = coalesce((
                 SELECT balance FROM entries
                 WHERE tenant = it.tenant AND account = it.account AND id < it.id
                 ORDER BY id DESC LIMIT 1
             ), 0) FROM entries AS it WHERE id > ?1 ORDER BY id LIMIT 500",
        )?;
        select.query_map([after], |row| row.try_into())?.collect()
    }
}

fn balance(connection: &Connection, tenant: &str, account: &str) -> Result<i64> {
    let mut select = connection.prepare_cached(
        "SELECT balance FROM entries WHERE tenant = ?1 AND account = ?2 ORDER BY id DESC LIMIT 1",
    )?;
    let latest = select.query_row([tenant, account], |row| row.get(0));
    Ok(latest.optional()?.unwrap_or(0))
}
