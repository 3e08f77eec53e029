//! A span for each task.

use crate::logs::Written;
use crate::support::*;
use futures::executor::block_on;
use tracing::{Level, dispatcher};

// Each runs alone, because tracing caches the interest in a call site for the whole process.
#[apply(guarded)]
fn the_span_is_a_child_of_the_callers_and_closes_with_the_task() {
    if passed_alone(&[]) {
        return;
    }
    let (pool, written) = (
        limits(1, 0).name("images").build().unwrap(),
        Written::default(),
    );
    let (mut task, line) = dispatcher::with_default(&written.subscriber(Level::DEBUG), || {
        let _request = tracing::info_span!("request").entered();
        let named = pool.task().name("a\nb");
        (named.spawn_bounded(|| tracing::info!("inside")), line!())
    });
    block_on(&mut task).unwrap();
    let fields = format!(
        "pool=\"images\" task.id={} task.name=\"a\\nb\" location={}:{line}:",
        task.id(),
        file!()
    );
    assert!(written.lines_with("inside")[0].contains(&format!("request:task{{{fields}")));
    let closed = written.lines_with("close");
    assert!(
        closed.len() == 2 && closed[0].contains("waited_us=") && closed[0].contains("ran_us="),
        "{closed:?}"
    );

    let next = pool.spawn_bounded(|| (tracing::info!("next"), tracing::Span::current().is_none()));
    assert!(block_on(next).unwrap().1 && written.lines_with("next").is_empty());
}

#[apply(guarded)]
fn events_sit_under_the_callers_span_when_ours_is_filtered_out() {
    if passed_alone(&[]) {
        return;
    }
    let (pool, global, scoped) = (pool(1, 0), Written::default(), Written::default());
    dispatcher::set_global_default(global.subscriber(Level::INFO)).unwrap();
    let log = || block_on(pool.spawn_bounded(|| tracing::info!("inside"))).unwrap();
    for _ in 0..3 {
        tracing::info_span!("outer").in_scope(log);
        dispatcher::with_default(&scoped.subscriber(Level::INFO), || {
            log();
            tracing::info_span!("inner").in_scope(log);
        });
        log();
    }
    assert_eq!(
        [
            global.lines_with("inside").len(),
            scoped.lines_with("inside").len()
        ],
        [6, 6]
    );
    assert_eq!(
        [
            global.lines_with("outer: pool").len(),
            scoped.lines_with("inner: pool").len()
        ],
        [6, 6]
    );
}

#[apply(guarded)]
fn the_span_closes_when_the_task_is_withdrawn_aborted_or_refused() {
    if passed_alone(&[]) {
        return;
    }
    let (pool, written) = (pool(1, 0), Written::default());
    let _gate = Gate::holding(&pool, 1);
    let _default = dispatcher::set_default(&written.subscriber(Level::DEBUG));
    let (withdrawn, aborted) = (pending(pool.submit(|| ())), pool.spawn_bounded(|| ()));
    let _keeps_the_cell = aborted.abort_handle();
    assert_eq!(written.lines_with("close").len(), 0);
    drop(withdrawn);
    aborted.abort();
    let _refused = pool.try_submit(|| ()).unwrap_err();
    assert_eq!(written.lines_with("close").len(), 3);
}

#[apply(guarded)]
fn the_span_tells_how_the_task_ended() {
    if passed_alone(&[]) {
        return;
    }
    let (pool, written) = (pool(1, 1), Written::default());
    let _default = dispatcher::set_default(&written.subscriber(Level::DEBUG));
    let gate = Gate::holding(&pool, 1);
    pool.spawn_bounded(|| ()).abort();
    block_on(pool.task().start_within(MS).spawn_bounded(|| ())).unwrap_err();
    gate.open();
    block_on(pool.spawn_bounded(explode)).unwrap_err();
    for outcome in ["aborted", "expired", "completed", "panicked"] {
        assert_eq!(
            written.lines_with(&format!("outcome=\"{outcome}\"")).len(),
            1,
            "{outcome}"
        );
    }
}

#[apply(guarded)]
fn a_task_can_ask_not_to_keep_the_request_open() {
    if passed_alone(&[]) {
        return;
    }
    let pool = pool(1, 0);
    for (level, context) in [(Level::INFO, "INFO pool::"), (Level::DEBUG, "INFO task{")] {
        let (written, gate) = (Written::default(), Gate::default());
        let _default = dispatcher::set_default(&written.subscriber(level));
        let (request, wait) = (tracing::info_span!("request").entered(), gate.task());
        let task = pool
            .task()
            .detach_span()
            .spawn_bounded(move || (wait(), tracing::info!("inside")));
        gate.arrived.reaches(1);
        drop(request);
        assert_eq!(written.lines_with("request: pool").len(), 1);
        gate.open();
        block_on(task).unwrap();
        assert!(written.lines_with("inside")[0].contains(context));
    }
}

#[apply(guarded)]
fn a_layer_that_filters_our_span_out_still_sees_the_callers() {
    use tracing_subscriber::{filter::LevelFilter, prelude::*};
    if passed_alone(&[]) {
        return;
    }
    let (pool, brief, verbose) = (pool(1, 0), Written::default(), Written::default());
    let layer = |written: Written| {
        let format = tracing_subscriber::fmt::layer().with_ansi(false);
        format.with_writer(move || written.clone())
    };
    tracing_subscriber::registry()
        .with(
            layer(brief.clone())
                .with_filter(LevelFilter::INFO)
                .and_then(layer(verbose.clone()).with_filter(LevelFilter::DEBUG)),
        )
        .init();
    let log = || block_on(pool.spawn_bounded(|| tracing::info!("inside"))).unwrap();
    (0..3).for_each(|_| tracing::info_span!("request").in_scope(log));
    assert_eq!(
        [brief, verbose].map(|it| it.lines_with("INFO request:").len()),
        [3, 3]
    );
}

#[apply(guarded)]
fn a_global_subscribers_span_is_released_once_however_the_task_ends() {
    if passed_alone(&[]) {
        return;
    }
    let (pool, written) = (pool(1, 8), Written::default());
    dispatcher::set_global_default(written.subscriber(Level::INFO)).unwrap();
    let in_request = || tracing::info_span!("request").in_scope(|| pool.spawn_bounded(|| ()));
    let closed = || written.lines_with("request: pool").len();
    (0..2).for_each(|_| block_on(in_request()).unwrap());
    let gate = Gate::holding(&pool, 1);
    let (awaited, aborted, detached) = (in_request(), in_request(), in_request());
    assert_eq!(closed(), 2);
    dispatcher::with_default(&Written::default().subscriber(Level::INFO), || {
        aborted.abort();
        drop(detached);
    });
    assert_eq!(closed(), 4);
    gate.open();
    block_on(awaited).unwrap();
    assert_eq!(closed(), 5);
}

#[apply(guarded)]
fn the_span_shows_the_tasks_options_but_not_the_text_of_its_keys() {
    if passed_alone(&[]) {
        return;
    }
    let (pool, written) = (pool(1, 0), Written::default());
    dispatcher::set_global_default(written.subscriber(Level::DEBUG)).unwrap();
    let options = pool.task().priority(spawn_bounded::Priority::High);
    let options = options.tenant("secret").serial("secret").bytes(123);
    for way in crate::ways::Way::ALL {
        block_on(way.call(options.clone(), || ())).unwrap();
    }
    block_on(pool.spawn_bounded(|| ())).unwrap();
    let count = |part: &str| written.lines_with(part).len();
    let fields = ["priority=\"high\"", "tenant=", "serial=", "bytes=123"];
    assert_eq!(
        (fields.map(count), count("close"), count("secret")),
        ([10; 4], 11, 0)
    );
}
