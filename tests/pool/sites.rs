//! Who uses the pool: the table of sites, and the queued tasks.

use crate::support::*;
use crate::ways::*;
use crate::work::*;
use spawn_bounded::{Nature, Pool, SiteStats, WhenFull};
use std::time::Duration;

#[apply(guarded)]
async fn a_sites_row_names_it_and_counts_each_outcome() {
    let (pool, gate) = (
        limits(1, 1).when_full(WhenFull::Reject).build().unwrap(),
        Gate::default(),
    );
    let call = |start_within: Duration, f: Box<dyn FnOnce() + Send>| {
        let options = pool.task().start_within(start_within);
        (options.spawn_bounded(move || (f(), ()).1), line!())
    };
    assert!(call(HOUR, Box::new(explode)).0.await.is_err());
    let (running, line) = call(HOUR, Box::new(gate.task()));
    gate.arrived.reaches(1);
    assert!(call(5 * MS, Box::new(|| ())).0.await.is_err());
    call(HOUR, Box::new(|| ())).0.abort();
    let queued = call(HOUR, Box::new(|| ())).0;
    assert!(call(HOUR, Box::new(|| ())).0.await.is_err());
    linger();

    let site = pool.sites()[0].clone();
    assert!(
        site.function
            .ends_with("a_sites_row_names_it_and_counts_each_outcome"),
        "{site:?}"
    );
    assert_eq!(
        (site.location.file(), site.location.line()),
        (file!(), line)
    );
    assert_eq!([site.running, site.queued, site.waiting], [1, 1, 0]);
    assert!(site.oldest_wait >= 30 * MS);

    gate.open();
    join_all([running, queued]).await;
    let [site]: [SiteStats; 1] = pool.sites().to_vec().try_into().unwrap();
    let counts = [
        site.completed,
        site.panicked,
        site.cancelled,
        site.expired,
        site.rejected,
    ];
    assert_eq!(
        (counts, site.oldest_wait),
        ([2, 1, 2, 1, 1], Duration::ZERO)
    );
    assert!(site.max_wait >= 30 * MS && site.max_wait > site.mean_wait);
    assert!(site.max_run_time >= 30 * MS && site.max_run_time > site.mean_run_time);
}

#[apply(guarded)]
async fn every_way_in_is_listed_under_its_caller_and_the_rows_add_up() {
    let pool = pool(2, 0);
    for way in Way::ALL {
        way.call(pool.task(), || ()).await.unwrap();
    }
    let _gate = Gate::holding(&pool, 2);
    let _calls = Way::ALL.map(|way| way.call(pool.task(), || ()));
    let (sites, stats) = (pool.sites(), pool.stats());
    assert!(
        sites
            .iter()
            .all(|site| site.location.file().contains("tests")),
        "{sites}"
    );
    let sum = |count: fn(&SiteStats) -> u64| sites.iter().map(count).sum::<u64>();
    assert_eq!(
        [sum(|it| it.completed), sum(|it| it.rejected)],
        [stats.completed, stats.rejected]
    );
    assert_eq!(sites[0].running, 2, "the busiest comes first");
}

#[apply(guarded)]
async fn a_row_names_the_function_that_the_closure_was_written_in() {
    let pool = pool(2, 10);
    drop(pool.stream(|sender| Ok(sender.send(())?)));
    drop(pool.stream_bytes(|_| Ok(())));
    pool.reserve().await.unwrap().spawn(|| ());
    let stateful = Pool::builder().build_stateful(|| Ok(())).unwrap();
    stateful.spawn_bounded(|()| ()).await.unwrap();
    stateful.submit(|()| (0, 0)).await.unwrap();
    stateful.try_submit(|()| ()).unwrap();
    drop(stateful.stream(|(), sender| Ok(sender.send(())?)));
    for site in pool.sites().into_iter().chain(stateful.pool().sites()) {
        assert!(
            site.function.starts_with(module_path!()),
            "{}",
            site.function
        );
    }
}

#[apply(guarded)]
fn the_table_tells_light_from_heavy_and_prints_in_columns() {
    let pool = Pool::builder().build().unwrap();
    teach(&pool, Nature::Heavy, || {
        pool.spawn_bounded(|| compute(5 * MS))
    });
    teach(&pool, Nature::Light, || pool.spawn_bounded(|| ()));
    let table = pool.sites().to_string();
    let column = |line: &str, word: &str| line.split(word).next().unwrap().chars().count();
    let [header, rows @ ..] = &table.lines().collect::<Vec<_>>()[..] else {
        panic!("{table}");
    };
    assert!(
        rows.len() == 2 && table.contains("heavy") && table.contains("light"),
        "{table}"
    );
    assert!(
        rows.iter()
            .all(|row| column(row, module_path!()) == column(header, "site")),
        "{table}"
    );

    let json = serde_json::to_value(pool.sites()).unwrap();
    assert!(
        json[0]["location"].as_str().unwrap().starts_with(file!()),
        "{json}"
    );
    assert!(
        json[0]["mean_run_time_seconds"].is_f64(),
        "times are as in `Stats`: {json}"
    );
}

#[apply(guarded)]
fn queued_tasks_are_listed_oldest_first() {
    let pool = pool(1, 1);
    let gate = Gate::holding(&pool, 1);
    let (first, line) = (pool.task().name("a\nb").spawn_bounded(|| ()), line!());
    linger();
    let second = pool
        .task()
        .tenant("acme")
        .serial("key")
        .spawn_bounded(|| ());
    let _no_task_yet = pending(pool.reserve());

    let tasks = pool.queued_tasks();
    let listed: Vec<_> = tasks
        .iter()
        .map(|task| (task.id, task.is_admitted))
        .collect();
    assert_eq!(listed, [(first.id(), true), (second.id(), false)]);
    assert!(tasks[0].age >= 30 * MS && tasks[0].function.ends_with("listed_oldest_first"));
    let start = format!("task {} \"a\\nb\" from {}:{line}:", first.id(), file!());
    assert!(tasks[0].to_string().starts_with(&start), "{}", tasks[0]);
    gate.open();
    until(|| pool.queued_tasks().is_empty());
}
