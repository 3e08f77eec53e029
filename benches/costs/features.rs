//! Empty tasks, with each feature of the pool or of the process on.

use crate::{Pairing, Table, ways};
use metrics_exporter_prometheus::PrometheusBuilder;
use spawn_bounded::Pool;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tracing::Level;

pub const FEATURES: Table = Table {
    name: "features",
    title: "times the first row (ns a task)",
    rows: || ROWS.iter().map(|row| row.0).collect(),
    columns: ways::COLUMNS,
    measure,
    pairing: Pairing::InTwoProcesses,
};

/// Each turns a feature on for the rest of the process.
const ROWS: &[(&str, fn())] = &[
    ("nothing on", || ()),
    ("an unread event stream", || {
        std::mem::forget(Pool::global().events())
    }),
    ("a Prometheus recorder", || {
        drop(PrometheusBuilder::new().install_recorder().unwrap())
    }),
    ("both task hooks", || {
        Pool::builder()
            .before_task(|_| ())
            .after_task(|_| ())
            .build_global()
            .unwrap();
    }),
    ("stats and running_tasks every ms", || {
        drop(std::thread::spawn(watch))
    }),
    ("a subscriber at INFO", || subscribe(Level::INFO)),
    ("the same, inside a span", || {
        subscribe(Level::INFO);
        std::mem::forget(tracing::info_span!("request").entered());
    }),
    ("a subscriber that takes our span", || {
        subscribe(Level::DEBUG)
    }),
];

static IS_MEASURING: AtomicBool = AtomicBool::new(false);

fn watch() {
    loop {
        // Outside this process's slices, the calls would slow the other process of the pair.
        if IS_MEASURING.load(Relaxed) {
            std::hint::black_box((Pool::global().stats(), Pool::global().running_tasks()));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn subscribe(level: Level) {
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::sink)
        .init();
}

fn measure(row: usize, column: usize) -> f64 {
    static TURN_ON: Once = Once::new();
    TURN_ON.call_once(ROWS[row].1);
    IS_MEASURING.store(true, Relaxed);
    let nanos = ways::measure(0, column);
    IS_MEASURING.store(false, Relaxed);
    nanos
}
