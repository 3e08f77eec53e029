//! A pool's timer task. It sleeps until a timer is due and tells the scheduler, so it is the reaper too.

use super::Command;
use crate::engine::Engine;
use crate::sched::Timer;
use crate::sched::tuning::STALE;
use crate::sys::time::Instant;
use async_channel::Receiver;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, Stream, StreamExt};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio_util::time::{DelayQueue, delay_queue::Key};

/// `DelayQueue` panics on delays of years. A timer that fires early is simply set again.
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
struct Timers {
    queue: DelayQueue<Timer>,
    set: [Option<(Key, Instant)>; Timer::ALL.len()],
}

impl Timers {
    /// Commands can overtake each other, so the earlier time wins.
    fn set(&mut self, timer: Timer, at: Instant) {
        let delay = at.duration_since(Instant::now()).min(LONGEST_DELAY);
        match &mut self.set[timer as usize] {
            Some((_, earlier)) if *earlier <= at => {}
            Some((key, later)) => {
                self.queue.reset(key, delay);
                *later = at;
            }
            unset => {
                if self.queue.is_empty() {
                    // An idle queue's clock stands still, which counts towards its longest delay.
                    self.queue = DelayQueue::new();
                }
                *unset = Some((self.queue.insert(timer, delay), at));
            }
        }
    }

    fn poll_due(&mut self, cx: &mut Context<'_>) -> Option<Timer> {
        let Poll::Ready(Some(due)) = self.queue.poll_expired(cx) else {
            return None;
        };
        self.set[*due.get_ref() as usize] = None;
        Some(due.into_inner())
    }
}

/// Ends when the pool terminates, which closes `commands`.
pub(super) async fn run(engine: &Arc<Engine>, commands: Receiver<Command>) {
    let mut commands = pin!(commands);
    let mut timers = Timers::default();
    let mut waits = FuturesUnordered::<BoxFuture<'_, ()>>::new();
    let mut cpus_read_at = Instant::now();
    poll_fn(|cx| {
        while let Poll::Ready(command) = commands.as_mut().poll_next(cx) {
            match command {
                Some(Command::Set(timer, at)) => timers.set(timer, at),
                Some(Command::ShutDownOn(token)) => waits.push(Box::pin(async {
                    token.cancelled_owned().await;
                    engine.offload(Engine::shutdown);
                })),
                #[cfg(feature = "metrics")]
                Some(Command::AwaitRecorder) => waits.push(Box::pin(await_recorder(engine))),
                None => return Poll::Ready(()),
            }
        }
        while let Poll::Ready(Some(())) = waits.poll_next_unpin(cx) {}
        while let Some(timer) = timers.poll_due(cx) {
            // The watchdog runs only while the pool is in use, which is when the CPUs matter.
            if timer == Timer::Watchdog && Instant::now() - cpus_read_at >= STALE / 2 {
                cpus_read_at = Instant::now();
                engine.follow_cpus();
            }
            engine.fire(timer);
        }
        Poll::Pending
    })
    .await;
}

/// The `metrics` facade tells nobody when a recorder is installed. A pool that is in use publishes
/// anyway, and an unused one looks at lengthening intervals for its first minutes.
#[cfg(feature = "metrics")]
async fn await_recorder(engine: &Arc<Engine>) {
    for doublings in 0..10 {
        tokio::time::sleep(Duration::from_nanos(
            crate::sched::tuning::PATIENCE << doublings,
        ))
        .await;
        if crate::observe::has_recorder() {
            return engine.publish_metrics_later();
        }
        if engine.read(|scheduler| scheduler.has_been_used()) {
            return;
        }
    }
}
