//! What tracing-opentelemetry exports.

#[allow(dead_code, unused_imports, reason = "each test binary uses a part")]
#[path = "../../pool/support.rs"]
mod support;

use crate::support::*;
use futures::executor::block_on;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

/// Installs the global subscriber. Gives a way to list the spans of one name that have ended.
fn export() -> impl Fn(&str) -> Vec<SpanData> {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone());
    let layer = tracing_opentelemetry::layer().with_tracer(provider.build().tracer("test"));
    tracing_subscriber::registry()
        .with(LevelFilter::DEBUG)
        .with(layer)
        .init();
    move |name| {
        let spans = exporter.get_finished_spans().unwrap();
        spans.into_iter().filter(|span| span.name == name).collect()
    }
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    let found = span.attributes.iter().find(|it| it.key.as_str() == key);
    found.map(|it| it.value.to_string())
}

#[apply(guarded)]
fn an_awaited_task_is_a_child_of_the_request_and_can_record_in_it() {
    if passed_alone(&[]) {
        return;
    }
    let (exported, pool) = (export(), pool(1, 0));
    let request = tracing::info_span!("request", rows = tracing::field::Empty);
    let span = request.clone();
    let record = move || {
        let _entered = span.enter();
        tracing::Span::current().record("rows", 7);
    };
    block_on(request.in_scope(|| pool.spawn_bounded(record))).unwrap();
    drop(request);

    let (request, task) = (&exported("request")[0], &exported("task")[0]);
    assert_eq!(task.parent_span_id, request.span_context.span_id());
    assert_eq!(attribute(request, "rows").as_deref(), Some("7"));
    assert_eq!(attribute(task, "outcome").as_deref(), Some("completed"));
}

#[apply(guarded)]
fn detached_work_is_linked_to_the_request_and_does_not_lengthen_it() {
    if passed_alone(&[]) {
        return;
    }
    let (exported, pool) = (export(), pool(1, 2));
    let gate = Gate::holding(&pool, 1);
    tracing::info_span!("request").in_scope(|| {
        drop(pool.task().name("dropped").spawn_blocking(|| ()));
        drop(
            pool.task()
                .name("asked")
                .detach_span()
                .spawn_blocking(|| ()),
        );
    });
    let trace = exported("request")[0].span_context.trace_id();
    gate.open();
    assert_eq!(outcomes(&pool), [3, 0, 0, 0]);

    let tasks = exported("task");
    for name in ["dropped", "asked"] {
        let is_run = |span: &&SpanData| {
            attribute(span, "task.name").as_deref() == Some(name)
                && attribute(span, "ran_us").is_some()
        };
        let run = tasks.iter().find(is_run).unwrap();
        assert_eq!(run.links[0].span_context.trace_id(), trace, "{name}");
    }
}

#[apply(guarded)]
fn opentelemetrys_own_context_follows_a_task() {
    use opentelemetry::trace::{TraceContextExt, Tracer};
    use opentelemetry::{Context, KeyValue, baggage::BaggageExt};

    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone());
    let tracer = provider.build().tracer("test");
    let pool = limits(1, 0).context(Context::current, |context, run| {
        let _attached = context.attach();
        run();
    });
    let pool = pool.build().unwrap();
    let user = || {
        Context::current()
            .baggage()
            .get("user")
            .map(ToString::to_string)
    };

    let in_task = tracer.clone();
    let task = tracer.in_span("request", |request| {
        let _attached = request.with_baggage([KeyValue::new("user", "7")]).attach();
        pool.spawn_bounded(move || in_task.in_span("query", |_| user()))
    });
    assert_eq!(block_on(task).unwrap().as_deref(), Some("7"));
    let next = pool.spawn_bounded(move || (user(), Context::current().has_active_span()));
    assert_eq!(block_on(next).unwrap(), (None, false));

    let spans = exporter.get_finished_spans().unwrap();
    let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    assert_eq!(
        named("query").parent_span_id,
        named("request").span_context.span_id()
    );
}
