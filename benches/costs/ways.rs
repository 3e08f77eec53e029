//! Empty tasks, through each way in and with each feature on.

use crate::{Table, time_batches};
use futures::executor::block_on;
use futures::{StreamExt, stream};
use spawn_bounded::{Pool, spawn_blocking, spawn_bounded};
use std::time::Duration;
use tower::{Service, ServiceExt};
use tracing::{Instrument, Level};

const COLUMNS: &[&str] = &["1 handler", "64 handlers", "a plain thread"];

pub const WAYS: Table = Table {
    name: "ways in",
    title: "one task at a time: times the first row (ns)",
    rows: &[
        "spawn_bounded",
        "spawn_blocking",
        "submit",
        "try_submit",
        "reserve",
        "abort_on_drop",
        "name",
        "start_within",
        "cancel_after",
        "map",
        "map_unordered",
        "tower",
    ],
    columns: COLUMNS,
    measure: |way, column| measure(way, column),
    is_relative: true,
};

pub const FEATURES: Table = Table {
    name: "features",
    title: "times the first row (ns a task)",
    rows: &[
        "nothing on",
        "an unread event stream",
        "a Prometheus recorder",
        "both task hooks",
        "stats and running_tasks every ms",
        "a subscriber at INFO",
        "the same, inside a span",
        "a subscriber that takes our span",
    ],
    columns: COLUMNS,
    measure: with_feature,
    is_relative: true,
};

async fn call(way: usize, tasks: usize) {
    let (pool, far) = (Pool::global(), Duration::from_secs(60));
    macro_rules! each {
        ($task:expr) => {
            for _ in 0..tasks {
                $task.await.unwrap();
            }
        };
    }
    let check = async |result: Result<(), _>| result.unwrap();
    match WAYS.rows[way] {
        "spawn_blocking" => each!(spawn_blocking(|| ())),
        "submit" => each!(pool.submit(|| ()).await.unwrap()),
        "try_submit" => each!(pool.try_submit(|| ()).unwrap()),
        "reserve" => each!(pool.reserve().await.unwrap().spawn(|| ())),
        "abort_on_drop" => each!(pool.task().abort_on_drop().spawn_bounded(|| ())),
        "name" => each!(pool.task().name("a name").spawn_bounded(|| ())),
        "start_within" => each!(pool.task().start_within(far).spawn_bounded(|| ())),
        "cancel_after" => each!(pool.task().cancel_after(far).spawn_bounded(|| ())),
        "map" => {
            pool.map(stream::iter(0..tasks), drop)
                .window(1)
                .for_each(check)
                .await
        }
        "map_unordered" => {
            pool.map_unordered(stream::iter(0..tasks), drop)
                .window(1)
                .for_each(check)
                .await
        }
        "tower" => {
            let mut service = pool.service(|()| ());
            each!(service.ready().await.unwrap().call(()));
        }
        _ => each!(spawn_bounded(|| ())),
    }
}

fn measure(way: &str, column: usize) -> f64 {
    const TASKS: usize = 1_000;
    let way = WAYS.rows.iter().position(|&row| row == way).unwrap_or(0);
    let Some(&handlers) = [1, 64].get(column) else {
        return time_batches(|| {
            block_on(call(way, TASKS));
            TASKS
        });
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    time_batches(|| {
        let handler = |_| runtime.spawn(call(way, TASKS).in_current_span());
        runtime
            .block_on(futures::future::try_join_all((0..handlers).map(handler)))
            .unwrap();
        handlers * TASKS
    })
}

fn with_feature(feature: &str, column: usize) -> f64 {
    let subscribe = |level: Level| {
        tracing_subscriber::fmt()
            .with_max_level(level)
            .with_writer(std::io::sink)
            .init()
    };
    let _kept: Box<dyn std::any::Any> = match feature {
        "an unread event stream" => Box::new(Pool::global().events()),
        "a Prometheus recorder" => {
            Box::new(metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder())
        }
        "both task hooks" => Box::new(
            Pool::builder()
                .before_task(|_| ())
                .after_task(|_| ())
                .build_global(),
        ),
        "stats and running_tasks every ms" => Box::new(std::thread::spawn(|| {
            for _ in 0..10_000 {
                std::hint::black_box((Pool::global().stats(), Pool::global().running_tasks()));
                std::thread::sleep(Duration::from_millis(1));
            }
        })),
        "nothing on" => Box::new(()),
        _ => {
            subscribe(if feature.contains("our span") {
                Level::DEBUG
            } else {
                Level::INFO
            });
            Box::new(
                feature
                    .contains("inside")
                    .then(|| tracing::info_span!("request").entered()),
            )
        }
    };
    measure("spawn_bounded", column)
}
