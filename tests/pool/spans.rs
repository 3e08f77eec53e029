//! A span for each task.

use crate::support::*;
use futures::executor::block_on;
use std::sync::{Arc, Mutex};
use tracing::{Dispatch, Level, dispatcher};
use tracing_subscriber::fmt::format::FmtSpan;

/// What a formatting subscriber wrote.
#[derive(Clone, Default)]
pub struct Written(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Written {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }
    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Written {
    pub fn subscriber(&self, level: Level) -> Dispatch {
        let written = self.clone();
        let format = tracing_subscriber::fmt()
            .with_ansi(false)
            .without_time()
            .with_span_events(FmtSpan::CLOSE);
        format
            .with_max_level(level)
            .with_writer(move || written.clone())
            .finish()
            .into()
    }

    pub fn lines_with(&self, part: &str) -> Vec<String> {
        let text = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        text.lines()
            .filter(|line| line.contains(part))
            .map(str::to_owned)
            .collect()
    }
}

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
    let (withdrawn, aborted) = (
        pending(pool.spawn_bounded(|| ())),
        pool.spawn_bounded(|| ()),
    );
    let _keeps_the_cell = withdrawn.abort_handle();
    assert_eq!(written.lines_with("close").len(), 0);
    drop(withdrawn);
    aborted.abort();
    let _refused = pool.try_submit(|| ()).unwrap_err();
    assert_eq!(written.lines_with("close").len(), 3);
}
