//! What each way in, each feature and each control call costs, and how that scales.
//!
//! An argument picks tables or rows by name: `cargo bench --bench costs -- ways:submit`.

#[path = "../common/mod.rs"]
mod common;
mod controls;
mod features;
mod paired;
mod scaling;
mod ways;

use common::{Args, median, print_header, print_row, short};
use paired::Sampler;

pub struct Table {
    name: &'static str,
    title: &'static str,
    rows: fn() -> Vec<&'static str>,
    columns: &'static [&'static str],
    /// Gives nanoseconds, for a row and a column. Where rows are paired, it times one short slice.
    measure: fn(usize, usize) -> f64,
    pairing: Pairing,
}

/// Whether each row is shown as a multiple of the first. The first row is then the control: it is
/// paired with itself, and should read 1.00.
#[derive(PartialEq)]
enum Pairing {
    None,
    InOneProcess,
    /// For rows that change their process for good, as a global subscriber does.
    InTwoProcesses,
}

const TABLES: [Table; 6] = [
    ways::WAYS,
    features::FEATURES,
    scaling::ADAPTERS,
    scaling::LINE,
    scaling::SUBMITTERS,
    controls::CONTROLS,
];

impl Table {
    /// The machine's speed drifts within seconds, so the cells of a row run in turns.
    fn times(&self, row: usize, rounds: usize) -> Vec<String> {
        let columns = 0..self.columns.len();
        let round = |_| {
            Vec::from_iter(
                columns
                    .clone()
                    .map(|column| Sampler::start(self, column).sample(row)),
            )
        };
        let rounds: Vec<Vec<f64>> = (0..rounds).map(round).collect();
        columns
            .map(|column| short(median(&rounds, |times| times[column])))
            .collect()
    }

    fn ratios(&self, row: usize, rounds: usize) -> Vec<String> {
        let cell = |column: usize| {
            let (ratio, nanos) = paired::compare(self, row, column, 4 * rounds);
            format!("{ratio:.2} ({})", short(nanos))
        };
        (0..self.columns.len()).map(cell).collect()
    }
}

fn main() {
    common::serve_child(|(name, column): (String, usize)| {
        paired::serve(
            TABLES.iter().find(|table| table.name == name).unwrap(),
            column,
        );
    });
    let args: Args = clap::Parser::parse();
    for table in &TABLES {
        let mut rows: Vec<(usize, &str)> = (table.rows)().into_iter().enumerate().collect();
        rows.retain(|(_, name)| args.wants(&format!("{}:{name}", table.name)));
        if !rows.is_empty() {
            print_header(table.name, &[&[table.title], table.columns].concat());
        }
        for (row, name) in rows {
            let cells = match table.pairing {
                Pairing::None => table.times(row, args.rounds),
                _ => table.ratios(row, args.rounds),
            };
            print_row(&[vec![name.to_owned()], cells].concat());
        }
    }
}

/// Times `batch`, which gives its number of tasks, for about a millisecond. Gives nanoseconds a task.
pub fn time_slice(mut batch: impl FnMut() -> usize) -> f64 {
    // The workers have gone to sleep since the last slice.
    batch();
    time_for(1, batch)
}

/// Calls `batch`, which gives its number of tasks, for a while. Gives nanoseconds a task.
pub fn time_batches(mut batch: impl FnMut() -> usize) -> f64 {
    time_for(30, &mut batch);
    time_for(120, batch)
}

fn time_for(millis: u128, mut batch: impl FnMut() -> usize) -> f64 {
    let (start, mut tasks) = (std::time::Instant::now(), 0);
    while start.elapsed().as_millis() < millis {
        tasks += batch();
    }
    start.elapsed().as_nanos() as f64 / tasks as f64
}
