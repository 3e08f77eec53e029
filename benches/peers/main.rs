//! The free function `spawn_bounded`, with default settings, beside every peer.
//!
//! The tables are `main`, `varied`, `unseen`, `tiny`, `span`, `map`, `guards`, `one-cpu` and
//! `current-thread`. An argument picks tables or rows by name: `cargo bench --bench peers -- main:64`.

#[path = "../common/mod.rs"]
mod common;
mod guards;
mod harness;
mod services;
mod unseen;
mod varied;
mod workloads;

use clap::Parser;
use common::chart::{self, Panel};
use common::peer::{self, Name, Peer, WithSpan};
use common::{Args, geometric_mean, median, percentile, print_header, print_row, short, verdict};
use harness::Reading;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Table {
    Main,
    Varied,
    Unseen,
    Tiny,
    Span,
    Map,
    Guards,
    OneCpu,
    CurrentThread,
}

impl Table {
    fn name(self) -> &'static str {
        [
            "main",
            "varied",
            "unseen",
            "tiny",
            "span",
            "map",
            "guards",
            "one-cpu",
            "current-thread",
        ][self as usize]
    }

    fn rows(self) -> Vec<&'static str> {
        match self {
            Self::Varied => [&varied::ROWS[..], &services::ROWS].concat(),
            Self::Unseen => unseen::ROWS.into(),
            Self::Tiny => workloads::TINY.into(),
            Self::Span => workloads::IN_A_SPAN.into(),
            Self::Map => workloads::MAP.into(),
            Self::Guards => guards::GUARDS.map(|(name, _)| name).into(),
            Self::Main | Self::OneCpu | Self::CurrentThread => workloads::MAIN.into(),
        }
    }

    fn peers(self) -> &'static [Name] {
        match self {
            Self::Guards | Self::OneCpu | Self::CurrentThread => &[Name::Ours, Name::Tokio],
            Self::Map => &[Name::Ours, Name::Tokio, Name::Rayon],
            _ => &Name::ALL,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Run {
    table: Table,
    row: usize,
    peer: Name,
    /// Measured once, so that every contender gets the same work.
    steps_per_micro: f64,
}

impl Run {
    fn in_this_process(self) -> Reading {
        match (self.table, self.peer) {
            (Table::Guards, Name::Ours) => {
                return guards::guard::<peer::Ours>(self.row, self.steps_per_micro);
            }
            (Table::Guards, _) => {
                return guards::guard::<peer::Tokio>(self.row, self.steps_per_micro);
            }
            (Table::Span, _) => tracing_subscriber::fmt().with_writer(std::io::sink).init(),
            _ => {}
        }
        let mut builder = match self.table {
            Table::CurrentThread => tokio::runtime::Builder::new_current_thread(),
            _ => tokio::runtime::Builder::new_multi_thread(),
        };
        if self.peer == Name::TokioCpus {
            builder.max_blocking_threads(common::cpus());
        }
        let runtime = builder.enable_all().build().unwrap();
        match self.peer {
            Name::Ours => runtime.block_on(self.with::<peer::Ours>()),
            Name::TokioSemaphore => runtime.block_on(self.with::<peer::TokioSemaphore>()),
            Name::Blocking => runtime.block_on(self.with::<peer::Blocking>()),
            Name::Rayon => runtime.block_on(self.with::<peer::Rayon>()),
            Name::Affinity => runtime.block_on(self.with::<peer::Affinity>()),
            _ => runtime.block_on(self.with::<peer::Tokio>()),
        }
    }

    async fn with<P: Peer>(self) -> Reading {
        let (row, speed) = (self.row, self.steps_per_micro);
        match self.table {
            Table::Varied => match row.checked_sub(varied::ROWS.len()) {
                None => varied::row::<P>(row, speed).await,
                Some(row) => services::row::<P>(row).await,
            },
            Table::Unseen => unseen::row::<P>(row).await,
            Table::Tiny => workloads::tiny_row::<P>(row, speed).await,
            Table::Map => workloads::map_row::<P>(row, speed).await,
            // Our pool carries the span by itself.
            Table::Span if self.peer != Name::Ours => {
                workloads::main_row::<WithSpan<P>>(row, speed).await
            }
            _ => workloads::main_row::<P>(row, speed).await,
        }
    }

    fn command(self) -> std::process::Command {
        let mut command = common::child(&self, self.table == Table::OneCpu);
        if self.peer == Name::TokioSharded {
            command.env("TOKIO_UNSTABLE_SHARDED_BLOCKING_QUEUE", "1");
        }
        command
    }
}

/// The readings of one workload. Ours come first and tokio's second.
struct Row {
    name: &'static str,
    readings: Vec<(Name, Vec<Reading>)>,
}

impl Row {
    fn median(&self, contender: usize, field: fn(&Reading) -> f64) -> f64 {
        median(&self.readings[contender].1, field)
    }

    fn rate(&self, contender: usize) -> f64 {
        self.median(contender, |reading| reading.per_second)
    }

    fn best_peer(&self) -> usize {
        let peers = 1..self.readings.len();
        peers
            .max_by(|&a, &b| self.rate(a).total_cmp(&self.rate(b)))
            .unwrap()
    }

    /// The ratio of the medians, then the lowest and highest ratio within a round.
    fn lead_over(&self, peer: usize) -> String {
        let rounds = || {
            let pairs = self.readings[0].1.iter().zip(&self.readings[peer].1);
            pairs.map(|(ours, theirs)| ours.per_second / theirs.per_second)
        };
        let (low, high) = (percentile(rounds(), 0.0), percentile(rounds(), 100.0));
        format!("{:.2} ({low:.2}-{high:.2})", self.rate(0) / self.rate(peer))
    }

    fn versus_tokio(&self, field: fn(&Reading) -> f64) -> String {
        format!(
            "{} / {}",
            short(self.median(0, field)),
            short(self.median(1, field))
        )
    }
}

fn print_means(title: &str, rows: &[&Row]) {
    let leads = |peer: fn(&Row) -> usize| -> Vec<f64> {
        rows.iter()
            .map(|row| row.rate(0) / row.rate(peer(row)))
            .collect()
    };
    println!(
        "\n{title}: {:.2} times the best peer (lowest row {:.2}), {:.2} times tokio.",
        geometric_mean(&leads(Row::best_peer)),
        percentile(leads(Row::best_peer), 0.0),
        geometric_mean(&leads(|_| 1))
    );
}

fn print_rates(title: &str, rows: &[Row]) {
    let labels = rows[0].readings.iter().map(|(peer, _)| peer.label());
    let columns: Vec<&str> = ["tasks a second"].into_iter().chain(labels).collect();
    print_header(title, &columns);
    for row in rows {
        let rates = (0..row.readings.len()).map(|contender| short(row.rate(contender)));
        print_row(
            &[row.name.to_owned()]
                .into_iter()
                .chain(rates)
                .collect::<Vec<_>>(),
        );
    }

    let columns = [
        "workload",
        "best peer",
        "times best",
        "times tokio",
        "CPU µs a task, ours / tokio",
        "threads added",
    ];
    print_header(
        &format!("{title}: ratios of medians (range over the rounds)"),
        &columns,
    );
    for row in rows {
        print_row(&[
            row.name.to_owned(),
            row.readings[row.best_peer()].0.label().to_owned(),
            row.lead_over(row.best_peer()),
            row.lead_over(1),
            row.versus_tokio(|reading| reading.cpu_us),
            format!(
                "{} / {}",
                row.median(0, |it| it.threads),
                row.median(1, |it| it.threads)
            ),
        ]);
    }
    let all: Vec<&Row> = rows.iter().collect();
    print_means("Geometric mean", &all);
    let others: Vec<&Row> = rows
        .iter()
        .filter(|row| row.name != workloads::LONE_CALLER)
        .collect();
    if (1..all.len()).contains(&others.len()) {
        print_means("Without the lone caller", &others);
    }
    for row in rows
        .iter()
        .filter(|row| row.median(0, |it| it.latency_us) > 0.0)
    {
        let timer = |(contender, (peer, _)): (usize, &(Name, _))| {
            format!(
                "{} {:.1}",
                peer.label(),
                row.median(contender, |it| it.latency_us) / 1e3
            )
        };
        let timers: Vec<String> = row.readings.iter().enumerate().map(timer).collect();
        println!(
            "\np99 of a 1 ms timer under \"{}\", in ms: {}.",
            row.name,
            timers.join(", ")
        );
    }
}

fn print_guards(rows: &[Row]) {
    print_header(
        "guards",
        &["guard", "ours / tokio", "ratio", "limit", "holds"],
    );
    for row in rows {
        let (_, limit) = guards::GUARDS
            .into_iter()
            .find(|guard| guard.0 == row.name)
            .unwrap();
        let print = |name: &str, field: fn(&Reading) -> f64| {
            let (ours, tokios) = (row.median(0, field), row.median(1, field));
            let ratio = Some(ours / tokios).filter(|ratio| ratio.is_finite());
            print_row(&[
                name.to_owned(),
                row.versus_tokio(field),
                ratio.map_or(String::new(), |ratio| format!("{ratio:.2}")),
                limit.label(),
                verdict(limit.allows(ours, tokios)),
            ]);
        };
        print(row.name, |reading| reading.latency_us);
        if row.median(0, |reading| reading.cpu_us) > 0.0 {
            print("the same: CPU µs a task", |reading| reading.cpu_us);
        }
    }
}

fn panel(row: &Row) -> Panel {
    let bar = |contender: usize| {
        let rate = row.rate(contender);
        (
            row.readings[contender].0.label().to_owned(),
            rate,
            short(rate),
        )
    };
    let mut shown = vec![0, row.best_peer(), 1];
    shown.dedup();
    Panel {
        title: row.name.to_owned(),
        bars: shown.into_iter().map(bar).collect(),
    }
}

fn main() -> anyhow::Result<()> {
    common::serve_child(Run::in_this_process);
    let (args, steps_per_micro) = (Args::parse(), common::steps_per_micro());
    for table in [
        Table::Main,
        Table::Varied,
        Table::Unseen,
        Table::Tiny,
        Table::Span,
        Table::Map,
        Table::Guards,
        Table::OneCpu,
        Table::CurrentThread,
    ] {
        let is_wanted =
            |peer: &Name| matches!(peer, Name::Ours | Name::Tokio) || args.wants_peer(peer.label());
        let peers: Vec<Name> = table.peers().iter().copied().filter(is_wanted).collect();
        let mut rows = Vec::new();
        for (row, &name) in table.rows().iter().enumerate() {
            let needs_linux = table == Table::OneCpu || name.contains("wake-ups");
            if args.wants(&format!("{}:{name}", table.name()))
                && (cfg!(target_os = "linux") || !needs_linux)
            {
                let command = |&peer: &Name| {
                    Run {
                        table,
                        row,
                        peer,
                        steps_per_micro,
                    }
                    .command()
                };
                let readings = common::interleave(
                    &mut peers.iter().map(command).collect::<Vec<_>>(),
                    args.rounds,
                );
                rows.push(Row {
                    name,
                    readings: peers.iter().copied().zip(readings).collect(),
                });
            }
        }
        match table {
            _ if rows.is_empty() => continue,
            Table::Guards => print_guards(&rows),
            _ => print_rates(table.name(), &rows),
        }
        if let (Table::Main, Some(path)) = (table, &args.chart) {
            let title =
                "Tasks a second: default settings, beside the best peer and tokio's default";
            chart::draw(path, title, &rows.iter().map(panel).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}
