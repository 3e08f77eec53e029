//! A producer that outruns four workers: peak memory, beside tokio's unbounded queue.

use crate::Run;
use crate::common::{self, Args, median, print_header, print_row};
use std::time::Duration;

/// Gives the peak resident memory in MiB.
#[tokio::main]
pub async fn produce(is_ours: bool, tasks: usize) -> f64 {
    let pool = spawn_bounded::Pool::builder()
        .max_threads(4)
        .queue_capacity(64)
        .build()
        .unwrap();
    let tokios = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(4)
        .build()
        .unwrap();
    for _ in 0..tasks {
        let payload = vec![1u8; 64 << 10];
        let task = move || {
            std::thread::sleep(Duration::from_micros(200));
            std::hint::black_box(payload);
        };
        match is_ours {
            true => drop(pool.submit(task).await.unwrap()),
            false => drop(tokios.spawn_blocking(task)),
        }
    }
    // The peak is behind us, so tokio's backlog need not be run.
    tokios.shutdown_background();
    common::own_status("VmHWM") / 1024.0
}

pub fn print(args: &Args) {
    let cases = [(true, 20_000), (true, 200_000), (false, 20_000)];
    let mut commands =
        cases.map(|(is_ours, tasks)| common::child(&Run::Memory { is_ours, tasks }, false));
    let readings = common::interleave::<f64>(&mut commands, args.rounds.min(3));
    print_header(
        "memory: tasks that hold 64 KiB, 4 workers",
        &["pool", "tasks", "peak MiB"],
    );
    for ((is_ours, tasks), peaks) in cases.into_iter().zip(readings) {
        let name = if is_ours {
            "spawn-bounded, queue of 64"
        } else {
            "tokio"
        };
        print_row(&[
            name.to_owned(),
            tasks.to_string(),
            format!("{:.1}", median(&peaks, |&peak| peak)),
        ]);
    }
}
