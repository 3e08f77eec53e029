//! The pool and the async tasks around it: neither keeps the other from its turn.

use crate::support::*;
use futures::FutureExt;
use futures::executor::block_on;
use spawn_bounded::Pool;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

fn paused() -> tokio::runtime::Runtime {
    current_thread().start_paused(true).build().unwrap()
}

#[apply(guarded)]
fn a_waiter_that_only_unused_permits_keep_out_does_not_hold_a_paused_clock() {
    paused().block_on(async {
        let pool = pool(1, 0);
        let permit = pool.reserve().await.unwrap();
        assert!(timeout(HOUR, pool.submit(|| ())).await.is_err());
        assert!(timeout(HOUR, pool.reserve()).await.is_err());
        let mut task = pool.spawn_bounded(linger);
        assert!(timeout(HOUR, &mut task).await.is_err());

        drop(permit);
        assert!(
            timeout(HOUR, task).await.is_ok(),
            "once admitted it holds the clock"
        );
    });
}

#[apply(guarded)]
fn nor_does_one_that_unused_permits_keep_from_its_bytes_or_its_share() {
    paused().block_on(async {
        let pool = limits(4, 4)
            .max_bytes(100)
            .tenant_share(0.0)
            .build()
            .unwrap();
        for options in [pool.task().bytes(60), pool.task().tenant("acme")] {
            let _permit = options.clone().reserve().await.unwrap();
            assert!(timeout(HOUR, options.submit(|| ())).await.is_err());
        }
    });
}

#[apply(guarded)]
fn a_waiter_behind_another_runtimes_task_holds_a_paused_clock() {
    let pool = pool(1, 0);
    let (gate, inner) = (Gate::holding(&pool, 1), pool.clone());
    let opener = std::thread::spawn(move || {
        until(|| inner.stats().waiting == 1);
        linger();
        gate.open();
    });
    let outcome = paused().block_on(async { timeout(MS, pool.spawn_bounded(|| ())).await });
    assert!(outcome.is_ok());
    opener.join().unwrap();
}

#[apply(guarded)]
fn a_waiter_that_does_not_hold_the_clock_still_holds_the_runtimes_drop() {
    let (pool, runtime, ran) = (pool(1, 0), paused(), Counter::default());
    let permit = pool.try_reserve().unwrap();
    runtime
        .block_on(async { assert!(timeout(HOUR, pool.spawn_bounded(ran.task())).await.is_err()) });
    std::thread::spawn(move || (linger(), drop(permit)));
    drop(runtime);
    assert_eq!(ran.get(), 1);
}

/// tokio polls for I/O at least once in this many polls of its tasks, and otherwise only when no
/// task is ready or one has yielded.
const EVENT_INTERVAL: u32 = u32::MAX;

#[apply(guarded)]
fn a_caller_that_loops_over_tiny_tasks_lets_io_and_timers_through() {
    let runtime = current_thread()
        .event_interval(EVENT_INTERVAL)
        .build()
        .unwrap();
    runtime.block_on(async {
        let (pool, calls) = (Pool::builder().build().unwrap(), Counter::default());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let mut server = listener.accept().await.unwrap().0;
        client.set_nodelay(true).unwrap();
        let counted = calls.clone();
        tokio::spawn(async move {
            while pool.spawn_bounded(|| ()).await.is_ok() {
                counted.add();
            }
        });
        let mut calls_meanwhile = Vec::new();
        for _ in 0..200 {
            tokio::time::sleep(MS).await;
            let before = calls.get();
            client.write_u8(1).await.unwrap();
            server.read_u8().await.unwrap();
            calls_meanwhile.push(calls.get() - before);
        }
        calls_meanwhile.sort_unstable();
        // One turn of the caller is at most a coop budget of 128 calls.
        assert!(calls_meanwhile[180] <= 3 * 128, "{calls_meanwhile:?}");
    });
}

#[apply(guarded)]
async fn a_waiter_that_is_first_polled_with_no_coop_budget_keeps_its_turn() {
    let pool = pool(1, 0);
    for is_full in [true, false] {
        let held = is_full.then(|| pool.try_reserve().unwrap());
        let mut first = pool.reserve();
        assert!(poll_without_budget(&mut first).await.is_pending());
        let second = pending(pool.reserve());
        drop(held);
        let second = pending(second);
        drop(first.await.unwrap());
        drop(second.await.unwrap());
    }

    let (log, held) = (Log::default(), pool.try_reserve().unwrap());
    let mut first = pool.submit(log.task(0));
    assert!(poll_without_budget(&mut first).await.is_pending());
    let second = pool.spawn_bounded(log.task(1));
    drop(held);
    second.await.unwrap();
    assert_eq!(log.get(), [0, 1]);
}

#[apply(guarded)]
async fn one_poll_of_a_child_does_not_break_the_limit() {
    let (pool, peak) = (pool(1, 10), Peak::default());
    for _ in 0..5 {
        let (inner, peak) = (pool.clone(), peak.clone());
        let parent = pool.spawn_bounded(move || {
            let (_running, peak) = (peak.enter(1), peak.clone());
            let mut child = inner.spawn_bounded(move || drop(peak.enter(1)));
            let _ = (&mut child).now_or_never();
            block_on(async { drop(futures::poll!(&mut child)) });
            linger();
            [child]
        });
        join_all(parent.await.unwrap()).await;
    }
    assert_eq!(peak.highest(), 1);
}

#[apply(guarded)]
fn one_tower_clone_is_ready_for_each_free_permit() {
    use tower::Service;
    let pool = pool(1, 0);
    let mut clones = vec![pool.service(|()| ()); 1_000];
    let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
    for _ in 0..30 {
        let mut ready = Vec::new();
        until(|| {
            ready = (0..clones.len())
                .filter(|&it| clones[it].poll_ready(&mut cx).is_ready())
                .collect();
            !ready.is_empty()
        });
        assert_eq!(ready.len(), 1);
        block_on(clones.remove(ready[0]).call(())).unwrap();
    }
}

#[apply(guarded)]
async fn a_tower_wake_up_that_a_shed_clone_never_uses_passes_on() {
    use tower::ServiceExt;
    let pool = pool(1, 0);
    let (permit, mut shed) = (pool.try_reserve().unwrap(), vec![pool.service(|()| ()); 5]);
    assert!(
        shed.iter_mut()
            .all(|clone| clone.ready().now_or_never().is_none())
    );
    let waiting = pending(pool.service(|()| ()).oneshot(()));
    drop(permit);
    waiting.await.unwrap();
    assert_eq!(gauges(&pool), [0; 4]);
}

#[apply(guarded)]
async fn an_expired_tasks_destructor_that_blocks_does_not_hold_up_the_next_task() {
    let (pool, stuck) = (pool(1, 10), Gate::default());
    let (gate, capture) = (Gate::holding(&pool, 1), OnDrop(stuck.task()));
    drop(
        pool.task()
            .start_within(MS)
            .spawn_bounded(move || drop(capture)),
    );
    let next = pool.spawn_bounded(|| ());
    stuck.arrived.reaches(1);
    gate.open();
    next.await.unwrap();
}

#[apply(guarded)]
fn a_subscriber_that_blocks_in_one_pools_warning_delays_no_other_pools_deadline() {
    if passed_alone(&[]) {
        return;
    }
    let stuck = Gate::default();
    let block = stuck.task();
    let writer = move || (block(), std::io::sink()).1;
    tracing_subscriber::fmt().with_writer(writer).init();
    let warning = limits(1, 0).long_task_after(MS).build().unwrap();
    let _long = Gate::holding(&warning, 1);
    stuck.arrived.reaches(1);

    let other = pool(1, 1);
    let _gate = Gate::holding(&other, 1);
    let task = other.task().start_within(10 * MS).spawn_bounded(|| ());
    assert!(block_on(task).unwrap_err().is_cancelled());
}
