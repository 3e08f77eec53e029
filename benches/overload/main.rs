//! More work than the machine can do: what is still answered in time, and what the backlog holds.
//!
//! The tables are `answers` and `memory`. Arguments pick tables or rows, and contenders:
//! `cargo bench --bench overload -- "answers:40 ms" --peers max_wait`.

mod answers;
#[path = "../common/mod.rs"]
mod common;
mod contender;
mod memory;

use contender::Contender;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize)]
enum Run {
    Answers { scene: usize, contender: Contender },
    Memory { is_ours: bool, tasks: usize },
}

fn main() {
    common::serve_child(|run: Run| match run {
        Run::Answers { scene, contender } => json!(answers::measure(scene, contender)),
        Run::Memory { is_ours, tasks } => json!(memory::produce(is_ours, tasks)),
    });
    let args: common::Args = common::parse_with_rounds("3");
    answers::print(&args);
    if args.wants("memory:") {
        memory::print(&args);
    }
}
