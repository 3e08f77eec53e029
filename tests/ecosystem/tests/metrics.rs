//! The `metrics` feature.

#[allow(dead_code, unused_imports, reason = "each test binary uses a part")]
#[path = "../../pool/support.rs"]
mod support;

use crate::support::*;
use metrics_exporter_prometheus::PrometheusBuilder;

#[apply(guarded)]
async fn the_series_follow_the_pool_even_if_the_recorder_comes_later() {
    if passed_alone(&[]) {
        return;
    }
    let pool = limits(1, 0).name("a \"b\"").build().unwrap();
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let shows = |series: &str, labels: &str, value: u32| {
        let line = format!("spawn_bounded_{series}{{pool=\"a \\\"b\\\"\"{labels}}} {value}");
        recorder.render().lines().any(|shown| shown == line)
    };
    let gate = Gate::holding(&pool, 1);
    pool.task()
        .name("not a label")
        .try_submit(|| ())
        .unwrap_err();
    until(|| {
        shows("running_tasks", "", 1) && shows("tasks_finished_total", ",outcome=\"rejected\"", 1)
    });
    gate.open();
    until(|| shows("running_tasks", "", 0) && shows("run_time_seconds_count", "", 1));

    pool.spawn_bounded(|| ()).await.unwrap();
    pool.shutdown();
    pool.terminated().await;
    until(|| {
        shows("threads", "", 0)
            && shows("tasks_submitted_total", "", 3)
            && shows("run_time_seconds_count", "", 2)
    });
    assert!(!recorder.render().contains("not a label"));

    let manual = include_str!("../../../docs/observability.md");
    for line in recorder
        .render()
        .lines()
        .filter(|line| line.starts_with("# TYPE"))
    {
        let series = line.split(' ').nth(2).unwrap();
        let histogram = ["_bucket", "_sum", "_count"]
            .iter()
            .find_map(|it| series.strip_suffix(it));
        let row = format!("| `{}` |", histogram.unwrap_or(series));
        assert!(manual.contains(&row), "undocumented: {line}");
    }
}

#[apply(guarded)]
async fn tasks_that_ended_before_the_recorder_came_are_counted_once() {
    if passed_alone(&[]) {
        return;
    }
    let pools = [pool(1, 10), pool(1, 10)];
    for pool in &pools {
        join_all((0..3).map(|_| pool.spawn_blocking(|| ()))).await;
        outcomes(pool);
        pool.publish_metrics();
    }
    // This naming adds suffixes, which must not reach the series of a histogram.
    let exporter = PrometheusBuilder::new().with_recommended_naming(true);
    let recorder = exporter.install_recorder().unwrap();
    for pool in pools.iter().chain(&pools) {
        pool.publish_metrics();
    }
    // Pools of one name add up.
    for line in [
        r#"spawn_bounded_tasks_submitted_total{pool="pool"} 6"#,
        r#"spawn_bounded_run_time_seconds_bucket{pool="pool",le="+Inf"} 6"#,
        r#"spawn_bounded_run_time_seconds_count{pool="pool"} 6"#,
    ] {
        until(|| recorder.render().lines().any(|shown| shown == line));
    }
}

#[apply(guarded)]
async fn publishing_keeps_no_memory_for_each_task() {
    let pool = pool(1, 1_000);
    let recorder = PrometheusBuilder::new().build_recorder();
    let publish = || metrics::with_local_recorder(&recorder, || pool.publish_metrics());
    publish();
    for _ in 0..20 {
        join_all((0..1_000).map(|_| pool.spawn_blocking(|| ()))).await;
    }
    outcomes(&pool);
    let cost = allocation_counter::measure(publish);
    assert!(cost.bytes_current < 4_096, "{cost:?}");
    let count = r#"spawn_bounded_run_time_seconds_count{pool="pool"} 20000"#;
    assert!(recorder.handle().render().contains(count));
}

#[apply(guarded)]
fn a_recorder_of_no_size_is_told_from_no_recorder() {
    use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    struct Stateless;
    impl metrics::Recorder for Stateless {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
            WAS_CALLED.store(true, SeqCst);
            Counter::noop()
        }
        fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::noop()
        }
        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::noop()
        }
    }
    if !passed_alone(&[]) {
        assert!(metrics::set_global_recorder(Stateless).is_ok());
        pool(1, 0).publish_metrics();
        assert!(WAS_CALLED.load(SeqCst));
    }
}

#[apply(guarded)]
fn a_reservation_on_an_idle_pool_shows() {
    if passed_alone(&[]) {
        return;
    }
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let pool = pool(1, 0);
    let _permit = pool.try_reserve().unwrap();
    let line = "spawn_bounded_reserved_permits{pool=\"pool\"} 1";
    until(|| recorder.render().contains(line));
}

#[apply(guarded)]
async fn the_gauges_are_true_after_a_burst_and_after_a_change_to_an_idle_pool() {
    if passed_alone(&[]) {
        return;
    }
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let pool = limits(50, 0)
        .core_threads(2)
        .keep_alive(300 * MS)
        .build()
        .unwrap();
    let shows = |series: &str, value: u32| {
        let line = format!("spawn_bounded_{series}{{pool=\"pool\"}} {value}");
        until(|| recorder.render().lines().any(|shown| shown == line));
    };
    let burst = Gate::holding(&pool, 50);
    let options = pool.task().tenant("secret").serial("secret").bytes(7);
    drop(pending(options.spawn_bounded(|| ())));
    for (series, value) in [
        ("threads", 50),
        ("tenants", 1),
        ("serial_keys", 1),
        ("abandoned_tasks", 1),
    ] {
        shows(series, value);
    }
    assert!(!recorder.render().contains("secret"));
    drop(burst);
    shows("threads", 2);
    std::thread::sleep(500 * MS);
    pool.reconfigure(|config| config.max_threads = 9).unwrap();
    shows("max_threads", 9);
}
