//! Real work that the pool is not tuned on. Once a change is made for one of these rows, move them
//! all to `varied` and write new ones.

use crate::common::peer::{Peer, run};
use crate::common::work::{
    TEXT, ask_name_server, blur, path_in, scratch, sort_words, start_name_server, words,
};
use crate::harness::{Reading, bursts, closed_loop, requests};
use rusqlite::Connection;
use std::collections::HashMap;
use std::hint::black_box;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

pub const ROWS: [&str; 9] = [
    "10 callers, total a CSV file of 300 lines",
    "56 callers, SQLite transactions on four shards",
    "5 callers, walk a tree of 60 files",
    "36 callers, a blocking look-up over loopback",
    "3 callers, fan-outs of 16 image tiles",
    "70 callers, read 4 KiB at a random offset and check its CRC",
    "14 callers, parse a TOML file",
    "28 callers, write, rename, then remove: three tasks a request",
    "200 callers, a 3 ms pause, then sort 20 to 2,000 words",
];

fn total_by_item(csv: &str) -> usize {
    let mut totals = HashMap::<&str, f64>::new();
    for (item, price) in csv.lines().filter_map(|line| line.rsplit_once(',')) {
        *totals.entry(item).or_default() += price.parse::<f64>().unwrap();
    }
    black_box(totals).len()
}

fn transfer(number: u64) {
    static SHARDS: LazyLock<[Mutex<Connection>; 4]> = LazyLock::new(|| {
        std::array::from_fn(|_| {
            let shard = Connection::open_in_memory().unwrap();
            let create = "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER)";
            shard.execute_batch(create).unwrap();
            Mutex::new(shard)
        })
    });
    let mut shard = SHARDS[number as usize % 4].lock().unwrap();
    let transaction = shard.transaction().unwrap();
    let add =
        "INSERT INTO accounts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET balance = balance + ?2";
    for (account, amount) in [(number % 5_000, -5), (number * 31 % 5_000, 5)] {
        transaction.execute(add, [account as i32, amount]).unwrap();
    }
    transaction.commit().unwrap();
}

fn plant_tree(root: &Path) {
    for file in 0..60 {
        let folder = root.join(format!("{}/{}", file % 3, file % 4));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(file.to_string()), &TEXT[..file]).unwrap();
    }
}

fn size_of_tree(root: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(root).into_iter();
    entries
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum()
}

fn check_block(path: &Path, number: u64) -> u32 {
    let (mut file, mut block) = (std::fs::File::open(path).unwrap(), [0; 4096]);
    file.seek(SeekFrom::Start(number * 613 % 1_000 * 4096))
        .unwrap();
    file.read_exact(&mut block).unwrap();
    let mut crc = flate2::Crc::new();
    crc.update(&block);
    crc.sum()
}

async fn publish<P: Peer>(folder: &'static Path) -> u64 {
    let draft = folder.join(fastrand::u64(..).to_string());
    let draft = run::<P, _>(move || std::fs::write(&draft, &TEXT[..600]).map(|()| draft))
        .await
        .unwrap();
    let done = draft.with_extension("done");
    let done = run::<P, _>(move || std::fs::rename(draft, &done).map(|()| done))
        .await
        .unwrap();
    run::<P, _>(move || std::fs::remove_file(done))
        .await
        .unwrap();
    3
}

async fn sort_after_a_pause<P: Peer>() -> u64 {
    tokio::time::sleep(Duration::from_millis(3)).await;
    let count = 2_000 / fastrand::usize(1..=100);
    black_box(run::<P, _>(move || sort_words(count, count as u64)).await);
    1
}

pub async fn row<P: Peer>(row: usize) -> Reading {
    let scratch = scratch();
    let (folder, file) = (path_in(&scratch, ""), path_in(&scratch, "data"));
    let lines = |count: usize, line: fn((usize, &str)) -> String| -> &'static str {
        String::from_iter(words(count, 0).into_iter().enumerate().map(line)).leak()
    };
    match row {
        0 => {
            let csv = lines(300, |(index, word)| format!("{word},{index}.25\n"));
            closed_loop::<P, _>(10, move |_| total_by_item(csv)).await
        }
        1 => closed_loop::<P, _>(56, transfer).await,
        2 => {
            plant_tree(folder);
            closed_loop::<P, _>(5, move |_| size_of_tree(folder)).await
        }
        3 => {
            let server = start_name_server();
            closed_loop::<P, _>(36, move |_| ask_name_server(server)).await
        }
        4 => bursts::<P, _>(3, 16, |number| blur(96, number)).await,
        5 => {
            std::fs::write(file, TEXT.repeat(400)).unwrap();
            closed_loop::<P, _>(70, move |number| check_block(file, number)).await
        }
        6 => {
            let text = lines(20, |(index, word)| {
                format!("[route{index}]\nname = {word:?}\nports = [80, {index}]\n")
            });
            closed_loop::<P, _>(14, move |_| text.parse::<toml::Table>().unwrap().len()).await
        }
        7 => requests(28, move || publish::<P>(folder)).await,
        _ => requests(200, sort_after_a_pause::<P>).await,
    }
}
