//! Beside tokio-console's subscriber, which needs `RUSTFLAGS="--cfg tokio_unstable"`.

#![cfg(tokio_unstable)]

#[allow(dead_code, unused_imports, reason = "each test binary uses a part")]
#[path = "../../pool/support.rs"]
mod support;

use crate::support::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tracing::span::{Attributes, Id};
use tracing::{Span, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

static JOBS: AtomicUsize = AtomicUsize::new(0);
static DEEPEST: AtomicUsize = AtomicUsize::new(0);
static OPEN_REQUESTS: AtomicUsize = AtomicUsize::new(0);

struct Census;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Census {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if span.metadata().name() == "request" {
            OPEN_REQUESTS.fetch_add(1, SeqCst);
        } else if span.metadata().name() == "runtime.spawn" && span.fields().field("fn").is_some() {
            JOBS.fetch_add(1, SeqCst);
            DEEPEST.fetch_max(context.span_scope(id).unwrap().count(), SeqCst);
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if context.metadata(&id).unwrap().name() == "request" {
            OPEN_REQUESTS.fetch_sub(1, SeqCst);
        }
    }
}

/// True in the parent, once the test has passed in a process with the console's server on loopback.
fn passed_under_console() -> bool {
    if passed_alone(&[]) {
        return true;
    }
    let console = console_subscriber::ConsoleLayer::builder().server_addr(([127, 0, 0, 1], 0));
    let is_counted = filter_fn(|it| it.is_span() && it.target() != "spawn_bounded");
    let layers = tracing_subscriber::registry().with(console.spawn());
    layers.with(Census.with_filter(is_counted)).init();
    false
}

#[apply(guarded)]
fn a_long_task_costs_few_jobs_and_none_is_anothers_parent() {
    if passed_under_console() {
        return;
    }
    let (runtime, gate) = (current_thread().build().unwrap(), Gate::default());
    runtime.block_on(async {
        let pool = spawn_bounded::Pool::global();
        tracing::info_span!("request")
            .in_scope(|| pool.task().detach_span().spawn_blocking(gate.task()));
        tokio::time::sleep(2_000 * MS).await;
    });
    assert_eq!(OPEN_REQUESTS.load(SeqCst), 0);
    gate.open();
    drop(runtime);
    assert!((2..30).contains(&JOBS.load(SeqCst)), "{JOBS:?} jobs");
    assert_eq!(DEEPEST.load(SeqCst), 2);
}

#[apply(guarded)]
fn a_closure_has_a_task_id_and_no_span_of_tokios() {
    if passed_under_console() {
        return;
    }
    let facts = || {
        (
            tokio::task::try_id().is_some(),
            Span::current().metadata().map(|it| it.name()),
        )
    };
    let task = spawn_bounded::spawn_bounded(facts);
    assert_eq!(futures::executor::block_on(task).unwrap(), (true, None));
}
