//! The tables of light latency and heavy throughput.

use crate::common::{geometric_mean, median, print_header, print_row, short, verdict};
use crate::contender::Contender;
use crate::stage::Reading;

pub struct Row {
    name: &'static str,
    /// The medians of the rounds, but the highest count of tasks at once. Ours come first.
    readings: Vec<(Contender, Reading)>,
}

impl Row {
    pub fn new(name: &'static str, contenders: &[Contender], runs: &[Vec<Reading>]) -> Self {
        let summary = |runs: &Vec<Reading>| Reading {
            p50_ms: median(runs, |run| run.p50_ms),
            p99_ms: median(runs, |run| run.p99_ms),
            heavy_per_second: median(runs, |run| run.heavy_per_second),
            heavy_at_once: runs.iter().map(|run| run.heavy_at_once).fold(0.0, f64::max),
        };
        let readings = contenders
            .iter()
            .copied()
            .zip(runs.iter().map(summary))
            .collect();
        Self { name, readings }
    }

    fn ours(&self) -> &Reading {
        &self.readings[0].1
    }

    fn of(&self, peers: &[Contender]) -> impl Iterator<Item = &Reading> {
        let readings = self
            .readings
            .iter()
            .filter(|(peer, _)| peers.contains(peer));
        readings.map(|(_, reading)| reading)
    }

    /// How many times lower our p99 is than the best among those of `peers` that ran.
    fn lead_over(&self, peers: &[Contender]) -> Option<f64> {
        let best = self.of(peers).map(|peer| peer.p99_ms).reduce(f64::min)?;
        Some(best / self.ours().p99_ms)
    }

    fn print(&self, cell: fn(&Reading) -> String, last: &[Option<String>]) {
        let mut cells = vec![self.name.to_owned()];
        cells.extend(self.readings.iter().map(|(_, reading)| cell(reading)));
        cells.extend(last.iter().map(|text| text.clone().unwrap_or_default()));
        print_row(&cells);
    }

    fn print_light(&self) {
        let tokios = self.of(&[Contender::Tokio]).next();
        self.print(
            |reading| format!("{} ({})", short(reading.p99_ms), short(reading.p50_ms)),
            &[
                self.lead_over(&Contender::UNTUNED_PEERS).map(short),
                tokios.map(|tokios| verdict(self.ours().p99_ms <= 1.5 * tokios.p99_ms + 1.0)),
            ],
        );
    }

    fn print_heavy(&self) {
        let rates = self
            .of(&Contender::ALL[1..])
            .map(|peer| peer.heavy_per_second);
        let best = rates.reduce(f64::max).filter(|&rate| rate > 0.0);
        self.print(
            |reading| {
                format!(
                    "{} ({})",
                    short(reading.heavy_per_second),
                    reading.heavy_at_once
                )
            },
            &[best.map(|best| format!("{:.0}%", 100.0 * self.ours().heavy_per_second / best))],
        );
    }
}

/// Prints each row's latencies as soon as it has been measured.
pub fn print(title: &str, contenders: &[Contender], rows: impl Iterator<Item = Row>) {
    let labels: Vec<&str> = contenders
        .iter()
        .map(|contender| contender.label())
        .collect();
    let header = |measure: &str, last: &[&str]| {
        print_header(
            &format!("{title}: {measure}"),
            &[&["scene"], &labels[..], last].concat(),
        );
    };
    header(
        "light p99 (and p50), ms",
        &[
            "times better than the best untuned peer",
            "within 1.5 times tokio's plus 1 ms",
        ],
    );
    let rows: Vec<Row> = rows.inspect(Row::print_light).collect();
    for (name, peers) in [
        ("the best untuned peer", &Contender::UNTUNED_PEERS[..]),
        ("the split pools", &[Contender::Split]),
    ] {
        let leads: Option<Vec<f64>> = rows.iter().map(|row| row.lead_over(peers)).collect();
        if let Some(leads) = leads {
            println!(
                "\nGeometric mean at p99: {:.2} times as good as {name}.",
                geometric_mean(&leads)
            );
        }
    }
    header(
        "heavy tasks a second (and the most at once)",
        &["share of the best peer's rate"],
    );
    rows.iter().for_each(Row::print_heavy);
}
