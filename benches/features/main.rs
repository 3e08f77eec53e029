//! Streams, worker state, context and the blocking calls, each beside what a program would use instead.

mod blocking;
#[path = "../common/mod.rs"]
mod common;
mod context;
mod stateful;
mod streams;

use clap::Parser;
use common::{Args, geometric_mean, median, micros, print_header, print_row, short};
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const WARM_UP: Duration = Duration::from_millis(30);
const RUN_TIME: Duration = Duration::from_millis(150);

const TABLES: [Table; 5] = [
    streams::ITEMS,
    streams::BYTES,
    stateful::TABLE,
    context::TABLE,
    blocking::TABLE,
];

pub struct Table {
    name: &'static str,
    unit: &'static str,
    /// Ours comes first.
    contenders: &'static [&'static str],
    /// Each takes the index of a contender.
    rows: &'static [(&'static str, Measure)],
}

type Measure = fn(usize) -> Reading;

#[derive(Serialize, Deserialize)]
pub struct Reading {
    per_second: f64,
    cpu_micros_each: f64,
}

/// Times `round`, which gives the number of units that it did, over and over.
async fn repeat<F: Future<Output = usize>>(round: impl Fn() -> F) -> Reading {
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        round().await;
    }
    let (start, cpu_start, mut units) = (Instant::now(), ProcessTime::now(), 0.0);
    while start.elapsed() < RUN_TIME {
        units += round().await as f64;
    }
    Reading {
        per_second: units / start.elapsed().as_secs_f64(),
        cpu_micros_each: micros(cpu_start.elapsed()) / units,
    }
}

/// Runs `future` as a task of a multi-thread runtime, as a request handler would be run.
fn in_a_task<R: Send + 'static>(future: impl Future<Output = R> + Send + 'static) -> R {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(future)).unwrap()
}

/// Runs `callers` tasks at once, and adds up their units.
async fn in_parallel<F>(callers: usize, caller: impl Fn(usize) -> F) -> usize
where
    F: Future<Output = usize> + Send + 'static,
{
    let tasks = (0..callers).map(|index| tokio::spawn(caller(index)));
    let units = futures::future::try_join_all(tasks).await.unwrap();
    units.into_iter().sum()
}

fn main() {
    common::serve_child(|(table, row, contender): (usize, usize, usize)| {
        TABLES[table].rows[row].1(contender)
    });
    let args = Args::parse();
    for (index, table) in TABLES.iter().enumerate() {
        print_table(index, table, &args);
    }
}

fn print_table(index: usize, table: &Table, args: &Args) {
    let is_wanted = |&row: &usize| args.wants(table.name) || args.wants(table.rows[row].0);
    let rows: Vec<_> = (0..table.rows.len()).filter(is_wanted).collect();
    if rows.is_empty() {
        return;
    }
    let summary = ["times the best peer", "CPU, times that peer's"];
    let title = format!("{}: {} a second", table.name, table.unit);
    print_header(&title, &[&[""], table.contenders, &summary].concat());
    let mut leads = Vec::new();
    for row in rows {
        let child = |contender| common::child(&(index, row, contender), false);
        let mut children: Vec<_> = (0..table.contenders.len()).map(child).collect();
        let readings = common::interleave::<Reading>(&mut children, args.rounds);
        let rate = |contender: usize| median(&readings[contender], |it| it.per_second);
        let cpu = |contender: usize| median(&readings[contender], |it| it.cpu_micros_each);
        let peers = 1..table.contenders.len();
        let best = peers.max_by(|&a, &b| rate(a).total_cmp(&rate(b))).unwrap();
        let lead = rate(0) / rate(best);
        leads.push(lead);

        let mut cells = vec![table.rows[row].0.to_owned()];
        cells.extend((0..table.contenders.len()).map(|contender| short(rate(contender))));
        cells.extend([lead, cpu(0) / cpu(best)].map(short));
        print_row(&cells);
    }
    println!("\nGeometric mean: {}", short(geometric_mean(&leads)));
}
