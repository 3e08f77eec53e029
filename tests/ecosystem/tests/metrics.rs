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
        assert!(
            manual.contains(line.split(' ').nth(2).unwrap()),
            "undocumented: {line}"
        );
    }
}
