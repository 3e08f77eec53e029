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

impl Table {
    /// The medians of some cells, run in turns.
    fn medians(&self, cells: &[(usize, usize)], rounds: usize) -> Vec<f64> {
        let child =
            |&(row, column): &(usize, usize)| common::child(&(self.name, row, column), false);
        let mut commands: Vec<_> = cells.iter().map(child).collect();
        let readings = common::interleave::<f64>(&mut commands, rounds);
        readings
            .iter()
            .map(|times| median(times, |&time| time))
            .collect()
    }

    /// The machine's speed drifts within seconds, so only what is to be compared runs in turns:
    /// a cell with the first of its column, or else the cells of a row.
    fn row(&self, row: usize, rounds: usize) -> Vec<String> {
        let cells = (0..self.columns.len()).map(|column| (row, column));
        if !self.is_relative {
            return self
                .medians(&cells.collect::<Vec<_>>(), rounds)
                .into_iter()
                .map(short)
                .collect();
        }
        let against_first = |(row, column): (usize, usize)| {
            let times = self.medians(&[(row, column), (0, column)], rounds);
            format!("{:.2} ({})", times[0] / times[1], short(times[0]))
        };
        cells.map(against_first).collect()
    }
}

fn main() {
    common::serve_child(|(name, row, column): (String, usize, usize)| {
        let table = TABLES.iter().find(|table| table.name == name).unwrap();
        (table.measure)(table.rows[row], column)
    });
    let args = Args::parse();
    for table in TABLES.iter().filter(|table| args.wants(table.name)) {
        print_header(table.name, &[&[table.title], table.columns].concat());
        for (row, name) in table.rows.iter().enumerate() {
            print_row(&[vec![name.to_string()], table.row(row, args.rounds)].concat());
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
    run_for(120)
}
