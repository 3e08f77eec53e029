//! Takes a loaded pool from core 10, max 15, queue 20 to 20, 20, 100 and back, and prints its state.

use spawn_bounded::Pool;
use std::time::Duration;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = Pool::builder()
        .core_threads(10)
        .max_threads(15)
        .queue_capacity(20)
        .build()?;
    for _ in 0..150 {
        let pool = pool.clone();
        let work = || std::thread::sleep(Duration::from_millis(20));
        tokio::spawn(async move { while pool.spawn_bounded(work).await.is_ok() {} });
    }

    println!("core  max  queue | threads  running  queued  waiting  completed");
    for (core, max, queue) in [(10, 15, 20), (20, 20, 100), (10, 15, 20)] {
        pool.reconfigure(|config| {
            config.core_threads = Some(core);
            config.max_threads = max;
            config.queue_capacity = queue;
        })?;
        for _ in 0..4 {
            tokio::time::sleep(Duration::from_millis(60)).await;
            let now = pool.stats();
            println!(
                "{core:4} {max:4} {queue:6} | {:7} {:8} {:7} {:8} {:10}",
                now.threads, now.running, now.queued, now.waiting, now.completed
            );
        }
    }

    pool.shutdown();
    pool.terminated().await;
    let end = pool.stats();
    println!(
        "{} completed, {} turned away after the shutdown",
        end.completed, end.cancelled
    );
    Ok(())
}
