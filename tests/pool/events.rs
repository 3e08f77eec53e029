//! The event stream and the warnings.

use crate::logs::Written;
use crate::support::*;
use futures::executor::{block_on, block_on_stream};
use spawn_bounded::{Event, RefusalKind, WhenFull};
use tracing::Level;

#[apply(guarded)]
fn every_reader_gets_the_events_and_the_end() {
    let pool = limits(1, 0).when_full(WhenFull::Reject).build().unwrap();
    let readers = [pool.events(), pool.events()];
    let gate = Gate::holding(&pool, 1);
    drop(pool.task().name("late").spawn_bounded(|| ()));
    gate.open();
    outcomes(&pool);
    pool.reconfigure(|config| config.queue_capacity = 9)
        .unwrap();
    pool.shutdown();
    for reader in readers {
        let events: Vec<Event> = block_on_stream(reader).collect();
        let has =
            |wanted: fn(&Event) -> bool| events.iter().filter(|event| wanted(event)).count() == 1;
        assert!(has(|it| matches!(it, Event::Grown { threads: 1, .. })));
        assert!(
            has(|it| matches!(it, Event::Saturated)) && has(|it| matches!(it, Event::Recovered))
        );
        assert!(has(
            |it| matches!(it, Event::Rejected { name: Some(name), displaced: false, reason: RefusalKind::Full, .. } if name == "late")
        ));
        assert!(has(
            |it| matches!(it, Event::Reconfigured(config) if config.queue_capacity == 9)
        ));
        assert!(
            has(|it| matches!(it, Event::Shrunk { threads: 0, .. })),
            "{events:?}"
        );
    }
    assert_eq!(block_on_stream(pool.events()).count(), 0);
}

#[apply(guarded)]
fn a_slow_reader_keeps_the_latest_events_and_learns_how_many_it_lost() {
    let pool = pool(1, 0);
    let reader = pool.events();
    (1..=5_000).for_each(|size| {
        pool.reconfigure(|config| config.queue_capacity = size)
            .unwrap()
    });
    drop(pool);
    let events: Vec<Event> = block_on_stream(reader).collect();
    assert_eq!(events.len(), 1 + 256);
    assert!(matches!(events[0], Event::Lagged { missed: 4_744, .. }));
    assert!(matches!(&events[1], Event::Reconfigured(config) if config.queue_capacity == 4_745));
    assert!(matches!(&events[256], Event::Reconfigured(config) if config.queue_capacity == 5_000));
}

#[apply(guarded)]
fn a_reader_that_always_lags_still_gets_events() {
    let pool = pool(1, 0);
    let mut reader = block_on_stream(pool.events());
    let mut flood_then_read = || {
        for _ in 0..300 {
            pool.reconfigure(|config| config.queue_capacity += 1)
                .unwrap();
        }
        reader.next().unwrap()
    };
    for _ in 0..3 {
        assert!(matches!(flood_then_read(), Event::Lagged { .. }));
        assert!(matches!(flood_then_read(), Event::Reconfigured(_)));
    }
}

#[apply(guarded)]
fn a_stall_names_the_call_sites_that_hold_the_workers() {
    let (pool, gate) = (
        limits(2, 1).stall_after(MS).build().unwrap(),
        Gate::default(),
    );
    let mut events = block_on_stream(pool.events());
    let (_, line) = ([(); 3].map(|()| pool.spawn_blocking(gate.task())), line!());
    let holders = events.find_map(|event| match event {
        Event::Stalled {
            in_line: 1,
            holders,
            ..
        } => Some(holders),
        _ => None,
    });
    let sites: Vec<_> = holders
        .unwrap()
        .iter()
        .map(|it| (it.location.file(), it.location.line()))
        .collect();
    assert_eq!(sites, [(file!(), line); 2]);
}

/// Telling the two apart takes the clock of the task's thread.
#[cfg(target_os = "linux")]
#[apply(guarded)]
fn an_endless_loop_is_reported_as_long_and_not_as_a_stall() {
    let pool = limits(1, 1)
        .stall_after(50 * MS)
        .long_task_after(400 * MS)
        .build()
        .unwrap();
    let (mut events, started) = (block_on_stream(pool.events()), Counter::default());
    let start = started.task();
    let spin = move || (start(), while !spawn_bounded::is_cancelled() {});
    let _looping = pool.task().name("loop").abort_on_drop().spawn_bounded(spin);
    started.reaches(1);
    pool.spawn_blocking(|| ());
    let event = events.find(|it| matches!(it, Event::LongRunning(_) | Event::Stalled { .. }));
    assert!(
        matches!(event, Some(Event::LongRunning(task)) if task.name.as_deref() == Some("loop"))
    );
}

#[apply(guarded)]
fn a_healthy_pool_is_silent_and_warnings_are_rate_limited() {
    if passed_alone(&[]) {
        return;
    }
    let written = Written::default();
    tracing::dispatcher::set_global_default(written.subscriber(Level::INFO)).unwrap();
    let pool = limits(2, 2).name("busy").build().unwrap();
    block_on(warm_up(&pool));
    assert_eq!(written.lines_with(""), [""; 0]);

    let _gate = Gate::holding(&pool, 2);
    (0..1_000).for_each(|_| drop(pool.try_submit(|| ())));
    let warnings = written.lines_with("WARN");
    assert!(
        (1..20).contains(&warnings.len())
            && warnings[0].contains("pool=\"busy\"")
            && warnings[0].contains("reason=Full"),
        "{warnings:?}"
    );
}
