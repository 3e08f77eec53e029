//! Real work, in other lengths, mixtures and arrival patterns than the eight main workloads.

use crate::common::peer::{Peer, run};
use crate::common::work::{TEXT, hash_password};
use crate::common::{compute, cpus};
use crate::harness::{Reading, bursts, closed_loop, measure, requests};
use rusqlite::Connection;
use sha2::{Digest, Sha256};
use std::hint::black_box;
use std::io::Write;
use std::sync::{LazyLock, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const ROWS: [&str; 17] = [
    "16 callers, deflate 4 KiB",
    "8 callers, JSON round trip",
    "32 callers, SQLite behind one mutex",
    "128 callers, read a file",
    "12 callers, argon2",
    "3 callers, SHA-256 of 256 bytes",
    "main future alone, 30 µs of CPU",
    "4 callers, fan-outs of 32 JSON tasks",
    "300 callers, JSON after a 1 ms pause",
    "200 callers, 20 µs of CPU or, 1 in 10, a 2 ms sleep",
    "100 callers, 0.5 ms sleep then 50 µs of CPU",
    "96 callers, sleeps and CPU in turns of 100 ms",
    "1 caller, JSON round trip",
    "4 callers, 2 µs of CPU",
    "1 caller, fan-outs of 64 sleeps of 1 ms",
    "beside CPU hogs: 64 callers, 1 ms sleep",
    "beside CPU hogs: 1 caller, JSON round trip",
];

static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let order = |id: u32| serde_json::json!({ "id": id, "item": format!("part {id}"), "price": 1.5 * f64::from(id) });
    serde_json::Value::from_iter((0..12).map(order)).to_string()
});

static DATABASE: LazyLock<Mutex<Connection>> = LazyLock::new(|| {
    let database = Connection::open_in_memory().unwrap();
    let fill = "CREATE TABLE parts (id INTEGER PRIMARY KEY, name TEXT);
        WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id < 9999)
        INSERT INTO parts SELECT id, 'part ' || id FROM ids";
    database.execute_batch(fill).unwrap();
    Mutex::new(database)
});

fn json(_: u64) -> usize {
    serde_json::from_str::<serde_json::Value>(&DOCUMENT)
        .unwrap()
        .to_string()
        .len()
}

fn deflate(_: u64) -> usize {
    let mut encoder =
        flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(&TEXT[..4096]).unwrap();
    encoder.finish().unwrap().len()
}

fn query(number: u64) -> String {
    let (database, id) = (DATABASE.lock().unwrap(), (number % 10_000) as u32);
    database
        .query_row("SELECT name FROM parts WHERE id = ?1", [id], |row| {
            row.get(0)
        })
        .unwrap()
}

/// They end with the process.
fn start_hogs() {
    for _ in 0..cpus() {
        std::thread::spawn(|| compute(u64::MAX));
    }
}

pub async fn row<P: Peer>(row: usize, steps_per_micro: f64) -> Reading {
    let burn = move |micros: f64| {
        black_box(compute((micros * steps_per_micro) as u64));
    };
    let nap = |micros: u64| sleep(Duration::from_micros(micros));
    let start = Instant::now();
    match row {
        0 => closed_loop::<P, _>(16, deflate).await,
        1 => closed_loop::<P, _>(8, json).await,
        2 => closed_loop::<P, _>(32, query).await,
        3 => closed_loop::<P, _>(128, |_| std::fs::read("LICENSE-APACHE").unwrap()).await,
        4 => closed_loop::<P, _>(12, hash_password).await,
        5 => closed_loop::<P, _>(3, |number| Sha256::digest([number as u8; 256])).await,
        6 => {
            measure(async |stop| {
                let mut done = 0;
                while !stop.is_set() {
                    run::<P, _>(move || burn(30.0)).await;
                    done += 1;
                }
                done
            })
            .await
        }
        7 => bursts::<P, _>(4, 32, json).await,
        8 => requests(300, paced::<P>).await,
        9 => {
            closed_loop::<P, _>(200, move |number| {
                if number % 10 == 0 {
                    nap(2_000)
                } else {
                    burn(20.0)
                }
            })
            .await
        }
        10 => closed_loop::<P, _>(100, move |_| (nap(500), burn(50.0))).await,
        11 => {
            let is_sleep_turn = move || start.elapsed().as_millis() % 200 < 100;
            closed_loop::<P, _>(96, move |_| {
                if is_sleep_turn() {
                    nap(2_000)
                } else {
                    burn(40.0)
                }
            })
            .await
        }
        12 => closed_loop::<P, _>(1, json).await,
        13 => closed_loop::<P, _>(4, move |_| burn(2.0)).await,
        14 => bursts::<P, _>(1, 64, move |_| nap(1_000)).await,
        15 => {
            start_hogs();
            closed_loop::<P, _>(64, move |_| nap(1_000)).await
        }
        _ => {
            start_hogs();
            closed_loop::<P, _>(1, json).await
        }
    }
}

async fn paced<P: Peer>() -> u64 {
    tokio::time::sleep(Duration::from_millis(1)).await;
    black_box(run::<P, _>(|| json(0)).await);
    1
}
