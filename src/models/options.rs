//! Priorities, serial keys and tenants' shares, alone and with every other option.

use super::model::{Log, Model, fire_after_a_while, limits, signal};
use super::{check, check_reaching};
use crate::sched::Timer;
use crate::{Priority, TaskError};
use loom::future::block_on;
use std::time::Duration;

#[test]
fn a_high_call_in_the_inject_queue_is_seen_by_a_worker_that_finishes() {
    check_reaching(3, || {
        let (model, log) = (Model::new(limits(1, 1, 2)), Log::default());
        let ((await_start, start), end) = (signal(), log.task("r"));
        // The worker of a detached task would drain the inject queue anyway.
        let _running = model.pool.spawn_blocking(|| (start(), end()));
        await_start();
        let normal = model.pool.spawn_blocking(log.task("n"));
        // This drains the inject queue, so that the worker has a head to go straight on to.
        model.pool.stats();
        let high = model.pool.task().priority(Priority::High);
        let high = high.spawn_blocking(log.task("h"));
        let was_in_time = log.get().is_empty();
        block_on(high).unwrap();
        block_on(normal).unwrap();
        assert!(!was_in_time || log.get().ends_with('n'));
        assert_eq!(model.finish(), 3);
        was_in_time
    });
}

#[test]
fn a_key_passes_from_each_task_to_the_next() {
    check(3, || {
        let (model, log) = (Model::new(limits(2, 2, 2)), Log::default());
        let spawn = |priority: Priority, steps: &'static str| {
            let task = model.pool.task().serial(0).priority(priority);
            task.spawn_bounded(log.task(steps))
        };
        spawn(Priority::Low, "aa");
        let aborted = spawn(Priority::Normal, "bb");
        let last = spawn(Priority::High, "cc");
        aborted.abort();
        block_on(last).unwrap();
        assert!(["aacc", "aabbcc"].contains(&&*log.get()));
        assert_eq!(model.finish(), log.get().len() as u64 / 2);
    });
}

#[test]
fn a_tenant_keeps_to_its_share_and_leaves_the_rest_to_others() {
    check(2, || {
        let model = Model::new(limits(2, 2, 2).tenant_share(0.5));
        let (log, (wait, release)) = (Log::default(), signal());
        let (flooder, end) = (model.pool.task().tenant("flooder"), log.task("a"));
        flooder.clone().spawn_blocking(|| (wait(), end()));
        let second = flooder.spawn_blocking(log.task("b"));
        model.pool.task().tenant("other").spawn_blocking(release);
        block_on(second).unwrap();
        assert_eq!(log.get(), "ab");
        assert_eq!(model.finish(), 3);
    });
}

/// Two callers' tasks share a key, a tenant and the bytes, one waits for a child, and time passes.
#[test]
fn every_option_together() {
    check_reaching(2, || {
        let settings = limits(2, 1, 1).max_bytes(10).tenant_share(0.5);
        let model = Model::new(settings.max_wait(Duration::from_secs(1)));
        let (log, inner) = (Log::default(), model.pool.clone());
        let options = model.pool.task().tenant(0).serial(0).bytes(4);
        let (begin, child, end) = (log.task("a"), log.task("c"), log.task("a"));
        let parent = options.clone().priority(Priority::Low);
        let parent = parent.spawn_blocking(move || {
            begin();
            block_on(inner.task().tenant(0).bytes(8).spawn_blocking(child)).unwrap();
            end();
        });
        let timer = model.meanwhile(|pool| fire_after_a_while(&pool, Timer::Expire));
        let next = options.priority(Priority::High).abort_on_drop();
        let outcome = block_on(next.spawn_bounded(log.task("b")).outcome());
        assert!(matches!(outcome, Ok(()) | Err(TaskError::Expired)));
        block_on(parent).unwrap();
        timer.join().unwrap();
        assert_eq!(log.get(), if outcome.is_ok() { "acab" } else { "aca" });
        assert_eq!(model.finish(), 2 + u64::from(outcome.is_ok()));
        outcome.is_err()
    });
}
