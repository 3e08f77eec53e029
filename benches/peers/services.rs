//! Requests as services make them: the second part of the `varied` table.

use crate::common::peer::{Peer, run};
use crate::common::work::{
    TEXT, fill_database, gunzip, hash_password, json_records, path_in, scratch, sum_orders,
};
use crate::harness::{Reading, bursts, closed_loop, requests};
use sha2::{Digest, Sha256};
use std::hint::black_box;
use std::io::Write;
use std::path::Path;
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
    let scratch = scratch();
    let (folder, database) = (path_in(&scratch, ""), path_in(&scratch, "orders.db"));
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
