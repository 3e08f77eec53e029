//! Empty tasks, through each way in and with each option.

use crate::{Pairing, Table, common, time_slice};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use spawn_bounded::{Pool, Priority, spawn_blocking, spawn_bounded};
use std::time::Duration;
use tower::{Service, ServiceExt};
use tracing::Instrument;

pub const COLUMNS: &[&str] = &["1 handler", "64 handlers", "a plain thread"];

pub const WAYS: Table = Table {
    name: "ways",
    title: "one task at a time: times the first row (ns a task)",
    rows: || ROWS.iter().map(|row| row.0).collect(),
    columns: COLUMNS,
    measure,
    pairing: Pairing::InOneProcess,
};

/// Runs a number of tasks, one after another.
type Handler = fn(&'static Pool, usize) -> BoxFuture<'static, ()>;

/// A handler that awaits `$task` again and again.
macro_rules! each {
    (|$pool:pat_param| $task:expr) => {
        |$pool, tasks| {
            Box::pin(async move {
                for _ in 0..tasks {
                    $task.await.unwrap();
                }
            })
        }
    };
}

/// A handler whose tasks have one option.
macro_rules! with {
    ($option:ident($($value:expr)?)) => {
        each!(|pool| pool.task().$option($($value)?).spawn_bounded(|| ()))
    };
}

const FAR: Duration = Duration::from_secs(60);

const ROWS: &[(&str, Handler)] = &[
    ("spawn_bounded", each!(|_| spawn_bounded(|| ()))),
    ("spawn_blocking", each!(|_| spawn_blocking(|| ()))),
    ("submit", each!(|pool| pool.submit(|| ()).await.unwrap())),
    ("try_submit", each!(|pool| pool.try_submit(|| ()).unwrap())),
    (
        "reserve",
        each!(|pool| pool.reserve().await.unwrap().spawn(|| ())),
    ),
    ("abort_on_drop", with!(abort_on_drop())),
    ("name", with!(name("a name"))),
    ("start_within", with!(start_within(FAR))),
    ("cancel_after", with!(cancel_after(FAR))),
    ("priority", with!(priority(Priority::High))),
    ("tenant", with!(tenant(fastrand::u32(..16)))),
    ("serial", with!(serial(fastrand::u32(..)))),
    ("bytes", with!(bytes(1_024))),
    ("map", |pool, tasks| {
        let results = pool.map(stream::iter(0..tasks), drop).window(1);
        results.map(Result::unwrap).collect().boxed()
    }),
    ("map_unordered", |pool, tasks| {
        let results = pool.map_unordered(stream::iter(0..tasks), drop).window(1);
        results.map(Result::unwrap).collect().boxed()
    }),
    ("tower", |pool, tasks| {
        let mut service = pool.service(|()| ());
        Box::pin(async move {
            for _ in 0..tasks {
                service.ready().await.unwrap().call(()).await.unwrap();
            }
        })
    }),
];

pub fn measure(row: usize, column: usize) -> f64 {
    let handler = |tasks: usize| ROWS[row].1(Pool::global(), tasks).in_current_span();
    let (handlers, tasks) = [(1, 500), (64, 40), (1, 500)][column];
    time_slice(|| {
        if COLUMNS[column] == "a plain thread" {
            futures::executor::block_on(handler(tasks));
        } else {
            let runtime = common::runtime();
            let handlers = (0..handlers).map(|_| runtime.spawn(handler(tasks)));
            runtime
                .block_on(futures::future::try_join_all(handlers))
                .unwrap();
        }
        handlers * tasks
    })
}
