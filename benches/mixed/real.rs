//! Scenes from real work.

use crate::common::peer::Work;
use crate::common::work::{
    TEXT, ask_name_server, blur, fill_database, gunzip, gzip, hash_password, json_records, path_in,
    sort_words, start_name_server, sum_orders, words,
};
use crate::contender::Weight;
use crate::heavy;
use crate::stage::{Reading, Scene, Stage, time_requests};
use crate::synthetic::stat;
use rayon::prelude::*;
use rusqlite::Connection;
use sha2::{Digest, Sha256};
use std::hint::black_box;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

pub const REAL: &[Scene] = &[
    ("SQLite queries beside 8 callers of gzip", |stage| {
        let (orders, upload) = (orders(stage), upload());
        stage
            .heavy_callers(8, move |_| gzip(upload))
            .light(move |number| sum_orders(orders, number))
    }),
    ("file reads beside 16 callers of argon2", |stage| {
        stage
            .heavy_callers(16, hash_password)
            .light(|_| std::fs::read("LICENSE-APACHE").unwrap())
    }),
    ("one closure, JSON of 1 to 120,000 records", |stage| {
        let weight = |number: u64| match records(number) {
            ..=100 => Weight::Light,
            _ => Weight::Heavy,
        };
        stage.one_closure(weight, |number| json_records(records(number)))
    }),
    ("a stat beside 24 callers of par_iter", |stage| {
        let tiles =
            |_: u64| Vec::from_par_iter((0..64).into_par_iter().map(|tile| blur(128, tile)));
        stage.heavy_callers(24, tiles).light(stat)
    }),
    ("small JSON beside a batch map of gzip", |stage| {
        let chunk = &upload()[..100_000];
        let batch = move |_: u64| {
            stage
                .contender
                .map(1_000, move |_| heavy::record(|| gzip(chunk)))
        };
        stage.callers(1, batch).light(|_| json_records(10))
    }),
    (
        "log appends under a mutex beside 12 callers of a sort",
        |stage| {
            let file = std::fs::File::create(stage.folder.join("log")).unwrap();
            let log = &*Box::leak(Box::new(Mutex::new(file)));
            let append = move |_: u64| log.lock().unwrap().write_all(&TEXT[..200]).unwrap();
            stage
                .heavy_callers(12, |number| sort_words(200_000, number))
                .light(append)
        },
    ),
    ("token checks beside 6 callers of SQLite reports", |stage| {
        let orders = orders(stage);
        stage
            .heavy_callers(6, move |_| report(orders))
            .light(|_| Sha256::digest(&TEXT[..512]))
    }),
    (
        "loopback look-ups beside 2 fan-outs of 48 images",
        |stage| {
            let server = start_name_server();
            let album = move |_: u64| {
                futures::future::join_all(
                    (0..48).map(move |image| stage.heavy_task(|seed| blur(1_000, seed), image)),
                )
            };
            stage
                .callers(2, album)
                .light(move |_| ask_name_server(server))
        },
    ),
    (
        "boxed closures: folder listings beside 4 callers of JSON exports",
        boxed,
    ),
    (
        "gunzip beside 32 callers that read, gzip and sync a file",
        |stage| {
            let source = path_in(stage.folder, "source");
            std::fs::write(source, &upload()[..200_000]).unwrap();
            stage
                .heavy_callers(32, move |_| archive(source, stage.folder))
                .light(gunzip)
        },
    ),
];

fn orders(stage: Stage) -> &'static Path {
    let path = path_in(stage.folder, "orders.db");
    fill_database(path);
    path
}

/// About 650 KB of text.
fn upload() -> &'static [u8] {
    words(100_000, 0).join(" ").leak().as_bytes()
}

/// Most documents are small, and most of the bytes are in a few large ones.
fn records(number: u64) -> u64 {
    let mut random = fastrand::Rng::with_seed(number);
    match random.u32(..100) {
        0..4 => random.u64(20_000..=120_000),
        4..14 => random.u64(500..=3_000),
        _ => random.u64(1..=30),
    }
}

fn report(orders: &Path) -> u32 {
    let query = "SELECT count(*) FROM (SELECT sum(id) FROM orders GROUP BY total, id % 50)";
    let database = Connection::open(orders).unwrap();
    database.query_row(query, [], |row| row.get(0)).unwrap()
}

fn archive(source: &Path, folder: &Path) {
    let mut file = tempfile::tempfile_in(folder).unwrap();
    file.write_all(&gzip(&std::fs::read(source).unwrap()))
        .unwrap();
    file.sync_data().unwrap();
}

/// A layer that boxes its jobs hides their types from the pool.
fn boxed(stage: Stage) -> Reading {
    let offload =
        move |weight: Weight, work: Box<dyn Work<()>>| stage.contender.offload(weight, work);
    let export = || heavy::record(|| json_records(20_000));
    let list = || _ = black_box(std::fs::read_dir("docs").unwrap().count());
    stage.callers(4, move |_| offload(Weight::Heavy, Box::new(export)));
    time_requests(
        4,
        375,
        |_| Weight::Light,
        |_| offload(Weight::Light, Box::new(list)),
    )
}
