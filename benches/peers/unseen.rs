//! Requests as services make them, kept apart from the workloads that the pool is tuned on.

use crate::harness::{Reading, bursts, closed_loop, requests, run};
use crate::peer::Peer;
use crate::varied::hash_password;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use rusqlite::Connection;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::hint::black_box;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

pub const ROWS: [&str; 9] = [
    "24 callers, gunzip 11 KiB",
    "48 callers, JSON of 1 to 1,000 records, mostly few",
    "40 callers, SQLite file, a connection for each thread",
    "20 callers, read, then hash, then JSON: three tasks a request",
    "6 callers, list a folder and read each file in a task",
    "32 callers, write a file and sync it",
    "80 callers, a look-up or, 1 in 2,000, argon2",
    "500 callers, random pauses of up to 8 ms, then gunzip",
    "2 callers, fan-outs of 500 hashes of 1 KiB",
];

const TEXT: &[u8] = include_bytes!("../../LICENSE-APACHE");

static GZIPPED: LazyLock<Vec<u8>> =
    LazyLock::new(|| read_all(GzEncoder::new(TEXT, Compression::default())));

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gunzip(_: u64) -> usize {
    read_all(GzDecoder::new(&GZIPPED[..])).len()
}

fn json_records(count: u64) -> usize {
    let record = |id: u64| json!({ "id": id, "tags": ["a", "b"], "ok": id % 2 == 0 });
    let text = Value::from_iter((0..count).map(record)).to_string();
    black_box(serde_json::from_str::<Value>(&text).unwrap());
    text.len()
}

fn fill_database(path: &Path) {
    let fill = "CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER);
        WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id < 49999)
        INSERT INTO orders SELECT id, id % 97 FROM ids";
    Connection::open(path).unwrap().execute_batch(fill).unwrap();
}

fn sum_orders(path: &Path, number: u64) -> u32 {
    thread_local!(static OWN: std::cell::OnceCell<Connection> = const { std::cell::OnceCell::new() });
    OWN.with(|own| {
        let database = own.get_or_init(|| Connection::open(path).unwrap());
        let query = "SELECT sum(total) FROM orders WHERE id BETWEEN ?1 AND ?1 + 100";
        let mut statement = database.prepare_cached(query).unwrap();
        let first = (number * 131 % 49_000) as u32;
        statement.query_row([first], |row| row.get(0)).unwrap()
    })
}

fn write_durably(folder: &Path) {
    let mut file = tempfile::tempfile_in(folder).unwrap();
    file.write_all(&TEXT[..2048]).unwrap();
    file.sync_data().unwrap();
}

async fn three_stages<P: Peer>() -> u64 {
    let bytes = run::<P, _>(|| std::fs::read("LICENSE-MIT").unwrap()).await;
    let digest = run::<P, _>(move || Sha256::digest(bytes)).await;
    black_box(run::<P, _>(move || json_records(u64::from(digest[0] % 2) + 8)).await);
    3
}

async fn read_folder<P: Peer>() -> u64 {
    let list = || Vec::from_iter(std::fs::read_dir("docs").unwrap().map(Result::unwrap));
    let mut reads = Vec::new();
    for entry in run::<P, _>(list).await {
        reads.push(P::start(move || std::fs::read(entry.path()).unwrap().len()).await);
    }
    1 + futures::future::join_all(reads).await.len() as u64
}

async fn after_a_pause<P: Peer>() -> u64 {
    tokio::time::sleep(Duration::from_micros(fastrand::u64(..8_000))).await;
    black_box(run::<P, _>(|| gunzip(0)).await);
    1
}

pub async fn row<P: Peer>(row: usize) -> Reading {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let in_scratch = |name: &str| &*Box::leak(scratch.path().join(name).into_boxed_path());
    let (folder, database) = (in_scratch(""), in_scratch("orders.db"));
    match row {
        0 => closed_loop::<P, _>(24, gunzip).await,
        1 => {
            closed_loop::<P, _>(48, |number| json_records(1_000 / (1 + number * 37 % 1_000))).await
        }
        2 => {
            fill_database(database);
            closed_loop::<P, _>(40, move |number| sum_orders(database, number)).await
        }
        3 => requests(20, three_stages::<P>).await,
        4 => requests(6, read_folder::<P>).await,
        5 => closed_loop::<P, _>(32, move |_| write_durably(folder)).await,
        6 => {
            let look_up = |number: u64| match number % 2_000 {
                1_999 => hash_password(number).len(),
                _ => json_records(1),
            };
            closed_loop::<P, _>(80, look_up).await
        }
        7 => requests(500, after_a_pause::<P>).await,
        _ => bursts::<P, _>(2, 500, |_| Sha256::digest(&TEXT[..1024])).await,
    }
}
