//! Light requests beside heavy work, on one pool with default settings.
//!
//! Requests arrive open loop, and each is timed from the moment at which it was due. The tables are
//! `main`, `edges`, `real` and `growth`. Arguments pick tables or rows, and peers:
//! `cargo bench --bench mixed -- main:40 real: --peers tokio,split --rounds 1`.

#[path = "../common/mod.rs"]
mod common;
mod contender;
mod growth;
mod heavy;
mod real;
mod report;
mod stage;
mod synthetic;

use common::{print_header, print_row, verdict, work};
use contender::Contender;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use stage::{Scene, Stage};
use std::path::PathBuf;

const TABLES: [(&str, &[Scene]); 3] = [
    ("main", synthetic::MAIN),
    ("edges", synthetic::EDGES),
    ("real", real::REAL),
];

#[derive(clap::Parser)]
#[group(skip)]
struct Args {
    #[command(flatten)]
    common: common::Args,
    /// Run with /proc hidden, as on other platforms. Needs Linux and `unshare`.
    #[arg(long)]
    hide_proc: bool,
}

#[derive(Serialize, Deserialize)]
struct Run {
    row: String,
    contender: Contender,
    steps_per_micro: f64,
    scratch: PathBuf,
}

impl Run {
    fn in_this_process(self) -> serde_json::Value {
        let stage = Stage {
            contender: self.contender,
            steps_per_micro: self.steps_per_micro,
            folder: Box::leak(tempfile::tempdir_in(self.scratch).unwrap().keep().into()),
        };
        if let Some(row) = growth::ROWS.iter().find(|row| row.name == self.row) {
            return serde_json::json!((row.measure)(stage));
        }
        let mut scenes = TABLES.iter().flat_map(|(_, scenes)| *scenes);
        let (_, measure) = scenes.find(|(name, _)| *name == self.row).unwrap();
        serde_json::json!(measure(stage))
    }
}

struct Bench {
    args: Args,
    /// Measured once, so that every contender gets the same work.
    steps_per_micro: f64,
}

impl Bench {
    fn wanted(&self, contenders: &[Contender]) -> Vec<Contender> {
        let is_wanted =
            |it: &Contender| *it == Contender::Ours || self.args.common.wants_peer(it.label());
        contenders.iter().copied().filter(is_wanted).collect()
    }

    fn wants(&self, table: &str, row: &str) -> bool {
        self.args.common.wants(&format!("{table}:{row}"))
    }

    fn title(&self, table: &str) -> String {
        let note = if self.args.hide_proc {
            ", with /proc hidden"
        } else {
            ""
        };
        format!("{table}{note}")
    }

    fn measure<R: DeserializeOwned>(
        &self,
        row: &str,
        launcher: &[&str],
        contenders: &[Contender],
    ) -> Vec<Vec<R>> {
        let scratch = work::scratch();
        let hiding = if self.args.hide_proc {
            common::WITHOUT_PROC
        } else {
            &[]
        };
        let command = |&contender: &Contender| {
            let run = Run {
                row: row.to_owned(),
                contender,
                steps_per_micro: self.steps_per_micro,
                scratch: scratch.path().to_owned(),
            };
            common::child_through(
                if launcher.is_empty() {
                    hiding
                } else {
                    launcher
                },
                &run,
            )
        };
        let mut commands: Vec<_> = contenders.iter().map(command).collect();
        common::interleave(&mut commands, self.args.common.rounds)
    }

    fn print_latencies(&self, table: &str, scenes: &[Scene]) {
        let contenders = self.wanted(&Contender::ALL);
        let names = scenes.iter().map(|scene| scene.0);
        let names: Vec<&str> = names.filter(|name| self.wants(table, name)).collect();
        if !names.is_empty() {
            let measure = |name: &'static str| {
                report::Row::new(name, &contenders, &self.measure(name, &[], &contenders))
            };
            report::print(
                &self.title(table),
                &contenders,
                names.into_iter().map(measure),
            );
        }
    }

    fn print_growth(&self) {
        // These rows list the process's threads in /proc.
        let can_run =
            |row: &growth::Row| !(self.args.hide_proc && row.name.starts_with("affinity"));
        let rows = growth::ROWS
            .iter()
            .filter(|row| self.wants("growth", row.name) && can_run(row));
        let contenders = self.wanted(&[Contender::Ours, Contender::Tokio]);
        for (index, row) in rows.enumerate() {
            if index == 0 {
                let title = self.title("growth")
                    + ": most tasks at once, in a first backlog and then in a second";
                let labels: Vec<&str> = contenders.iter().map(|it| it.label()).collect();
                print_header(
                    &title,
                    &[&["tasks"], &labels[..], &["limit for the last", "holds"]].concat(),
                );
            }
            let worst = |runs: Vec<Vec<usize>>| -> Vec<usize> {
                let most = |backlog: usize| runs.iter().map(|run| run[backlog]).max().unwrap();
                (0..runs[0].len()).map(most).collect()
            };
            let readings = self.measure(row.name, row.launcher, &contenders);
            let counts: Vec<Vec<usize>> = readings.into_iter().map(worst).collect();
            let limit = (row.limit)(common::cpus());
            let mut cells = vec![row.name.to_owned()];
            cells.extend(
                counts.iter().map(|counts| {
                    Vec::from_iter(counts.iter().map(usize::to_string)).join(", then ")
                }),
            );
            cells.push(format!("{} to {}", limit.start(), limit.end()));
            cells.push(verdict(limit.contains(counts[0].last().unwrap())));
            print_row(&cells);
        }
    }
}

fn main() {
    common::serve_child(Run::in_this_process);
    let bench = Bench {
        args: common::parse_with_rounds("3"),
        steps_per_micro: common::steps_per_micro(),
    };
    for (table, scenes) in TABLES {
        bench.print_latencies(table, scenes);
    }
    bench.print_growth();
}
