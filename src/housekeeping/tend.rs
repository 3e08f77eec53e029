//! A pool's housekeeping task: it sleeps until an alarm is due and has the scheduler do that chore.

use super::{Command, Office};
use crate::clock::{self, Nanos};
use crate::engine::Engine;
use crate::runtime::undocumented::spawn_blocking_may_abort;
use crate::sched::Chore;
use crate::unwind::contain;
use async_channel::Receiver;
use futures_util::Stream;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::time::{DelayQueue, delay_queue::Key};

/// `DelayQueue` panics on delays of years. An alarm that rings early is simply set again.
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
struct Alarms {
    queue: DelayQueue<Chore>,
    set: [Option<(Key, Nanos)>; Chore::ALL.len()],
}

impl Alarms {
    /// Commands can overtake each other, so the earlier time wins.
    fn set(&mut self, chore: Chore, at: Nanos) {
        let delay = clock::between(clock::now(), at).min(LONGEST_DELAY);
        match &mut self.set[chore as usize] {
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
                *unset = Some((self.queue.insert(chore, delay), at));
            }
        }
    }

    fn poll_due(&mut self, cx: &mut Context<'_>) -> Option<Chore> {
        let Poll::Ready(Some(due)) = self.queue.poll_expired(cx) else {
            return None;
        };
        self.set[*due.get_ref() as usize] = None;
        Some(due.into_inner())
    }
}

/// Ends when the pool terminates, which closes `commands`.
pub(super) async fn tend(engine: Arc<Engine>, commands: Receiver<Command>, _office: Arc<Office>) {
    let mut commands = pin!(commands);
    let mut alarms = Alarms::default();
    let mut shutdown: Option<Pin<Box<WaitForCancellationFutureOwned>>> = None;
    poll_fn(|cx| {
        while let Poll::Ready(command) = commands.as_mut().poll_next(cx) {
            match command {
                Some(Command::Alarm(chore, at)) => alarms.set(chore, at),
                Some(Command::ShutDownOn(token)) => {
                    shutdown = Some(Box::pin(CancellationToken::cancelled_owned(token)));
                }
                None => return Poll::Ready(()),
            }
        }
        if shutdown
            .take_if(|token| token.as_mut().poll(cx).is_ready())
            .is_some()
        {
            engine.shutdown();
        }
        while let Some(chore) = alarms.poll_due(cx) {
            // With no thread to spare, even a chore that may block must be done here.
            let own = Arc::clone(&engine);
            let offload = || tokio::task::spawn_blocking(move || own.do_chore(chore));
            if !chore.may_block() || spawn_blocking_may_abort() || contain(offload).is_none() {
                engine.do_chore(chore);
            }
        }
        Poll::Pending
    })
    .await;
}
