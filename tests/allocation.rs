//! What a plain task costs in memory. A binary of its own, since it replaces the allocator.

use spawn_bounded::Pool;
use std::sync::mpsc;

#[test]
fn a_plain_task_is_one_allocation_and_at_most_256_bytes() {
    const TASKS: u64 = 5_000;
    let pool = Pool::builder()
        .max_threads(1)
        .queue_capacity(usize::MAX)
        .build()
        .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let (_gate, closed) = mpsc::channel::<()>();
    pool.spawn_blocking(move || closed.recv());

    let cost =
        allocation_counter::measure(|| (0..TASKS).for_each(|_| drop(pool.spawn_bounded(|| ()))));
    // The rest is the queues' growth and the runtime's guards, of which a slow run has more.
    assert!(
        (TASKS..TASKS + TASKS / 10).contains(&cost.count_total),
        "{cost:?}"
    );
    assert!(cost.bytes_current as u64 <= 256 * TASKS, "{cost:?}");
}
