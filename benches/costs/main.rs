//! What each way in, each feature and each control call costs, and how that scales.
//!
//! An argument picks tables by name: `cargo bench --bench costs -- ways`.

#[path = "../common/mod.rs"]
mod common;
mod controls;
mod scaling;
mod ways;

use clap::Parser;
use common::{Args, median, print_header, print_row, short};

pub struct Table {
    name: &'static str,
    title: &'static str,
    rows: &'static [&'static str],
    columns: &'static [&'static str],
    /// Gives nanoseconds, for a row and a column.
    measure: fn(&str, usize) -> f64,
    /// Whether to show each row as a multiple of the first.
    is_relative: bool,
}

const TABLES: [Table; 6] = [
    ways::WAYS,
    ways::FEATURES,
    scaling::ADAPTERS,
    scaling::LINE,
    scaling::SUBMITTERS,
    controls::CONTROLS,
];

fn main() {
    common::serve_child(|(table, row, column): (usize, usize, usize)| {
        (TABLES[table].measure)(TABLES[table].rows[row], column)
    });
    let args = Args::parse();
    for (index, table) in TABLES
        .iter()
        .enumerate()
        .filter(|(_, table)| args.wants(table.name))
    {
        let cells = (0..table.rows.len())
            .flat_map(|row| (0..table.columns.len()).map(move |column| (index, row, column)));
        let mut commands: Vec<_> = cells.map(|cell| common::child(&cell, false)).collect();
        let readings = common::interleave::<f64>(&mut commands, args.rounds);
        let medians: Vec<f64> = readings
            .iter()
            .map(|times| median(times, |&time| time))
            .collect();

        print_header(table.name, &[&[table.title], table.columns].concat());
        for (name, times) in table.rows.iter().zip(medians.chunks(table.columns.len())) {
            let cell = |(&time, first): (&f64, &f64)| match table.is_relative {
                true => format!("{} ({:.2})", short(time), time / first),
                false => short(time),
            };
            print_row(
                &[name.to_string()]
                    .into_iter()
                    .chain(times.iter().zip(&medians).map(cell))
                    .collect::<Vec<_>>(),
            );
        }
    }
}

/// Calls `batch`, which gives its number of tasks, for a while. Gives nanoseconds a task.
pub fn time_batches(mut batch: impl FnMut() -> usize) -> f64 {
    let mut run_for = |millis: u128| {
        let (start, mut tasks) = (std::time::Instant::now(), 0);
        while start.elapsed().as_millis() < millis {
            tasks += batch();
        }
        start.elapsed().as_nanos() as f64 / tasks as f64
    };
    run_for(30);
    run_for(200)
}
