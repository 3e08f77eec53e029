//! What the benchmarks share: a process for each run, medians, and readings of the process.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod arrivals;
pub mod chart;
pub mod peer;
pub mod work;

use clap::{CommandFactory, FromArgMatches};
use serde::{Serialize, de::DeserializeOwned};
use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Tells a child which run to make.
const RUN: &str = "BENCH_RUN";

pub const ON_ONE_CPU: &[&str] = &["taskset", "-c", "0"];
/// Covers /proc in a mount namespace of the child's own.
pub const WITHOUT_PROC: &[&str] = &[
    "unshare",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    r#"mount -t tmpfs none /proc && exec "$0""#,
];

#[derive(clap::Parser)]
pub struct Args {
    /// Only the tables or rows whose name contains one of these.
    pub only: Vec<String>,
    /// Runs of each case.
    #[arg(long, default_value_t = 5)]
    pub rounds: usize,
    /// Only the contenders whose name contains one of these.
    #[arg(long, value_delimiter = ',')]
    pub peers: Vec<String>,
    /// Also draw the result to this SVG file.
    #[arg(long)]
    pub chart: Option<std::path::PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Reads the arguments of a benchmark whose runs are too long for the usual number of rounds.
pub fn parse_with_rounds<A: CommandFactory + FromArgMatches>(rounds: &'static str) -> A {
    let command = A::command().mut_arg("rounds", |arg| arg.default_value(rounds));
    A::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

impl Args {
    pub fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }

    pub fn wants_peer(&self, name: &str) -> bool {
        self.peers.is_empty() || self.peers.iter().any(|part| name.contains(part))
    }
}

/// In a child process, makes the run that the parent asked for, prints its result and exits.
pub fn serve_child<Run: DeserializeOwned, Reading: Serialize>(run: impl FnOnce(Run) -> Reading) {
    if let Ok(request) = std::env::var(RUN) {
        let reading = run(serde_json::from_str(&request).unwrap());
        println!("{}", serde_json::to_string(&reading).unwrap());
        std::process::exit(0);
    }
}

/// The command for a child that makes `run`, optionally pinned to one CPU.
pub fn child(run: &impl Serialize, pinned: bool) -> Command {
    child_through(if pinned { ON_ONE_CPU } else { &[] }, run)
}

/// The command for a child that makes `run`, started by `launcher` unless that is empty.
pub fn child_through(launcher: &[&str], run: &impl Serialize) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut words = launcher.iter().map(OsStr::new).chain([program.as_os_str()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command.env(RUN, serde_json::to_string(run).unwrap());
    // Some workloads read the repository's own files.
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    command.stderr(Stdio::inherit());
    command
}

/// Runs every command once in each round, so that drift in the machine falls on all alike.
pub fn interleave<Reading: DeserializeOwned>(
    commands: &mut [Command],
    rounds: usize,
) -> Vec<Vec<Reading>> {
    let mut readings: Vec<Vec<Reading>> = commands.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for step in 0..commands.len() {
            let index = (round + step) % commands.len();
            let output = commands[index].output().unwrap();
            assert!(output.status.success(), "failed: {:?}", commands[index]);
            readings[index].push(serde_json::from_slice(&output.stdout).unwrap());
        }
    }
    readings
}

pub fn percentile(values: impl IntoIterator<Item = f64>, percent: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let index = (values.len().saturating_sub(1) as f64 * percent / 100.0).round();
    values.get(index as usize).copied().unwrap_or(f64::NAN)
}

pub fn median<T>(readings: &[T], field: impl Fn(&T) -> f64) -> f64 {
    percentile(readings.iter().map(field), 50.0)
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// Three digits, with k or M.
pub fn short(value: f64) -> String {
    if value.is_nan() {
        return "none".to_owned();
    }
    let (value, unit) = match value {
        1e6.. => (value / 1e6, " M"),
        1e3.. => (value / 1e3, " k"),
        _ => (value, ""),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}{unit}")
}

pub fn verdict(holds: bool) -> String {
    if holds { "yes" } else { "**no**" }.to_owned()
}

pub fn print_header(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |", columns.join(" | "));
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn print_row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

/// A number from a Linux `status` file, such as `Threads` or `VmHWM` (in KiB). 0 elsewhere.
pub fn status_field(path: impl AsRef<std::path::Path>, field: &str) -> f64 {
    let status = std::fs::read_to_string(path).unwrap_or_default();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.and_then(|rest| rest.split_whitespace().next()?.parse().ok())
        .unwrap_or(0.0)
}

pub fn own_status(field: &str) -> f64 {
    status_field("/proc/self/status", field)
}

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A fixed amount of arithmetic. Unlike a wait on the clock, it takes longer on a shared CPU.
#[inline(never)]
pub fn compute(steps: u64) -> u64 {
    (0..std::hint::black_box(steps)).fold(1u64, |state, step| {
        (state ^ (state >> 29) ^ step).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    })
}

/// How many steps of `compute` this machine does in a microsecond.
pub fn steps_per_micro() -> f64 {
    let time = |_| {
        let start = Instant::now();
        std::hint::black_box(compute(1_000_000));
        start.elapsed()
    };
    1e6 / micros((0..30).map(time).min().unwrap())
}

pub fn micros(span: Duration) -> f64 {
    span.as_secs_f64() * 1e6
}

pub fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}

/// Like `steps_per_micro`, but as a mean over plain threads that keep every CPU busy. Capacity is
/// reckoned from this, since CPUs that share a core slow each other.
pub fn steps_per_micro_under_load() -> f64 {
    let rate = || {
        let (start, mut steps) = (Instant::now(), 0.0);
        while start.elapsed() < Duration::from_millis(50) {
            std::hint::black_box(compute(100_000));
            steps += 100_000.0;
        }
        steps / micros(start.elapsed())
    };
    // The median leaves out the first moments, in which new threads may share a CPU.
    let typical = || percentile((0..5).map(|_| rate()), 50.0);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cpus()).map(|_| scope.spawn(typical)).collect();
        let rates = threads.into_iter().map(|thread| thread.join().unwrap());
        rates.sum::<f64>() / cpus() as f64
    })
}

/// A runtime that is never dropped, so that a child can exit without running its backlog.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: std::sync::OnceLock<tokio::runtime::Runtime> = std::sync::OnceLock::new();
    RUNTIME.get_or_init(|| tokio::runtime::Runtime::new().unwrap())
}
