//! Paired timing. A task's cost can triple from one moment to the next, as the threads move between
//! CPUs. So a row and the first row take turns in short slices, and only neighbours are compared.

use crate::common::{self, percentile};
use crate::{Pairing, Table};
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

const PAIRS_IN_A_ROUND: usize = 48;
/// How closely the median ratio should be known, as a share of it.
const PRECISION: f64 = 0.02;

/// Nanoseconds a task, in two neighbouring slices.
struct Pair {
    row: f64,
    first_row: f64,
}

/// A child process that measures a row of one column each time it is asked.
pub struct Sampler {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Sampler {
    pub fn start(table: &Table, column: usize) -> Self {
        let mut command = common::child(&(table.name, column), false);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, answers }
    }

    pub fn sample(&mut self, row: usize) -> f64 {
        let requests = self.process.stdin.as_mut().unwrap();
        requests.write_all(format!("{row}\n").as_bytes()).unwrap();
        let answer = self.answers.next().expect("the child has failed");
        answer.unwrap().parse().unwrap()
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // Waiting closes the child's input, which ends `serve`.
        let _ = self.process.wait();
    }
}

/// The child's side of a `Sampler`.
pub fn serve(table: &Table, column: usize) {
    for row in std::io::stdin().lines() {
        println!("{}", (table.measure)(row.unwrap().parse().unwrap(), column));
    }
}

/// Gives the median of the paired ratios, and the row's median nanoseconds. A steady cell takes two
/// rounds, and a noisy one up to `most_rounds`.
pub fn compare(table: &Table, row: usize, column: usize, most_rounds: usize) -> (f64, f64) {
    let ratio = |pairs: &[Pair], percent: f64| {
        percentile(pairs.iter().map(|pair| pair.row / pair.first_row), percent)
    };
    let mut pairs = Vec::new();
    for rounds in 1..=most_rounds {
        pairs.extend(round(table, row, column));
        // These two percentiles enclose the true median 95 times in 100.
        let margin = 98.0 / (pairs.len() as f64).sqrt();
        let spread = ratio(&pairs, 50.0 + margin) / ratio(&pairs, 50.0 - margin) - 1.0;
        if rounds >= 2 && spread <= 2.0 * PRECISION {
            break;
        }
    }
    (ratio(&pairs, 50.0), common::median(&pairs, |pair| pair.row))
}

fn round(table: &Table, row: usize, column: usize) -> Vec<Pair> {
    // A process may stay in a fast or a slow state for all its life, so two are soon replaced.
    let starts = if table.pairing == Pairing::InTwoProcesses {
        12
    } else {
        1
    };
    (0..starts)
        .flat_map(|start| pairs(table, row, column, PAIRS_IN_A_ROUND / starts, start))
        .collect()
}

/// Measures `count` pairs in new processes. Which side goes first alternates from pair to pair, and
/// which has the older process from `start` to `start`.
fn pairs(table: &Table, row: usize, column: usize, count: usize, start: usize) -> Vec<Pair> {
    let processes = if table.pairing == Pairing::InTwoProcesses {
        2
    } else {
        1
    };
    let mut samplers: Vec<Sampler> = (0..processes)
        .map(|_| Sampler::start(table, column))
        .collect();
    let pair = |index: usize| {
        let mut nanos = [0.0; 2];
        for turn in [index, index + 1] {
            let side = (turn + start) % 2;
            nanos[side] = samplers[turn % processes].sample([row, 0][side]);
        }
        Pair {
            row: nanos[0],
            first_row: nanos[1],
        }
    };
    // The first pair starts the threads.
    (0..=count).map(pair).skip(1).collect()
}
