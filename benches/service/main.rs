//! Offers the example service five times the logins that it can serve, on our pools, on tokio's
//! `spawn_blocking`, and on that behind a semaphore. All traffic stays on loopback.

#[path = "../examples/service/api.rs"]
mod api;
mod common;
#[allow(dead_code, reason = "the settings file is not used here")]
#[path = "../examples/service/settings.rs"]
mod settings;
#[path = "../examples/service/store.rs"]
mod store;

use api::Offload;
use clap::Parser;
use common::chart::{self, Panel};
use common::{Args, median, percentile, print_header, print_row, short};
use spawn_bounded::TaskError;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

const CONTENDERS: [&str; 3] = ["spawn-bounded", "spawn_blocking", "with a semaphore"];
const OVERLOAD: f64 = 5.0;
const LOAD_TIME: Duration = Duration::from_secs(6);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
const HEALTH_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
struct Tokio(Option<Arc<Semaphore>>);

impl Offload for Tokio {
    async fn hash<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R, TaskError> {
        let permit = match &self.0 {
            Some(permits) => Arc::clone(permits).acquire_owned().await.ok(),
            None => None,
        };
        self.query(move || {
            let _permit = permit;
            work()
        })
        .await
    }

    async fn query<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R, TaskError> {
        Ok(tokio::task::spawn_blocking(work).await.unwrap())
    }
}

/// Prints its address, and serves until it is killed or the load must be long over.
#[tokio::main]
async fn serve(contender: usize) {
    let store = store::Store::open(":memory:".into()).unwrap();
    let app = match contender {
        0 => api::routes(settings::Pools::new().unwrap(), store),
        1 => api::routes(Tokio(None), store),
        _ => api::routes(Tokio(Some(Arc::new(Semaphore::new(common::cpus())))), store),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("http://{}", listener.local_addr().unwrap());
    let _ = tokio::time::timeout(20 * LOAD_TIME, axum::serve(listener, app).into_future()).await;
}

struct Server {
    process: std::process::Child,
    client: Client,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[derive(Clone)]
struct Client(reqwest::Client, Arc<str>);

impl Client {
    /// The time to a successful answer in ms, or `None` for a refusal or a timeout.
    async fn call(self, path: &'static str, timeout: Duration) -> Option<f64> {
        let (url, start) = (format!("{}{path}", self.1), Instant::now());
        let request = match path {
            "/health" => self.0.get(url),
            _ => self
                .0
                .post(url)
                .json(&serde_json::json!({ "user": "ada", "password": "secret" })),
        };
        let answer = request.timeout(timeout).send().await.ok()?;
        let is_success = answer.status().is_success();
        answer.bytes().await.ok()?;
        is_success.then(|| start.elapsed().as_secs_f64() * 1e3)
    }

    /// Calls at a fixed rate, whatever comes back.
    async fn offer(
        &self,
        path: &'static str,
        pause: Duration,
        timeout: Duration,
    ) -> Vec<Option<f64>> {
        let (mut ticks, mut calls) = (tokio::time::interval(pause), tokio::task::JoinSet::new());
        for _ in 0..LOAD_TIME.div_duration_f64(pause) as usize {
            ticks.tick().await;
            calls.spawn(self.clone().call(path, timeout));
        }
        calls.join_all().await
    }
}

impl Server {
    async fn start(contender: usize) -> Self {
        let mut process = common::child(&contender, false)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let client = Client(
            reqwest::Client::builder().no_proxy().build().unwrap(),
            url.into(),
        );
        let server = Self { process, client };
        server
            .client
            .clone()
            .call("/signup", LOAD_TIME)
            .await
            .unwrap();
        server
    }

    /// Logins a second with just enough callers to keep the CPUs full.
    async fn capacity(&self) -> f64 {
        let (callers, logins, start) = (2 * common::cpus(), 60, Instant::now());
        let caller = async |_| {
            for _ in 0..logins {
                self.client.clone().call("/login", LOAD_TIME).await.unwrap();
            }
        };
        futures::future::join_all((0..callers).map(caller)).await;
        (callers * logins) as f64 / start.elapsed().as_secs_f64()
    }

    async fn under_load(&self, logins_per_second: f64) -> [f64; 5] {
        let (start, pause) = (
            Instant::now(),
            Duration::from_secs_f64(1.0 / logins_per_second),
        );
        let (logins, checks) = tokio::join!(
            self.client.offer("/login", pause, CLIENT_TIMEOUT),
            self.client.offer("/health", HEALTH_PAUSE, LOAD_TIME),
        );
        let served: Vec<f64> = logins.into_iter().flatten().collect();
        // The last calls may be answered up to a timeout after the load ends.
        let seconds = start
            .elapsed()
            .min(LOAD_TIME + CLIENT_TIMEOUT)
            .as_secs_f64();
        let checks = checks
            .into_iter()
            .map(|time| time.unwrap_or(LOAD_TIME.as_secs_f64() * 1e3));
        let status = |field: &str| {
            common::status_field(format!("/proc/{}/status", self.process.id()), field)
        };
        [
            served.len() as f64 / seconds,
            percentile(served, 99.0),
            percentile(checks, 99.0),
            status("Threads"),
            status("VmHWM") / 1024.0,
        ]
    }
}

const MEASURES: [&str; 5] = [
    "logins a second within the timeout",
    "p99 of those logins, ms",
    "p99 of /health, ms",
    "threads",
    "peak memory, MiB",
];

#[tokio::main(flavor = "current_thread")]
async fn compare(args: Args) -> anyhow::Result<()> {
    let capacity = Server::start(0).await.capacity().await;
    let mut readings = CONTENDERS.map(|_| Vec::new());
    for _ in 0..args.rounds.min(3) {
        for (contender, readings) in readings.iter_mut().enumerate() {
            readings.push(
                Server::start(contender)
                    .await
                    .under_load(OVERLOAD * capacity)
                    .await,
            );
        }
    }

    let title =
        format!("A login service that can serve {capacity:.0} a second, offered five times that");
    print_header(&title, &[&[""][..], &CONTENDERS].concat());
    let mut panels = Vec::new();
    for (measure, name) in MEASURES.into_iter().enumerate() {
        let values = readings
            .each_ref()
            .map(|runs| median(runs, |run| run[measure]));
        let text = |value: f64| {
            if value.is_nan() {
                "none".to_owned()
            } else if value < 10.0 && value.fract() != 0.0 {
                short(value)
            } else {
                format!("{value:.0}")
            }
        };
        print_row(&[&[name.to_owned()][..], &values.map(text)].concat());
        let bars = CONTENDERS
            .into_iter()
            .zip(values)
            .map(|(label, value)| (label.to_owned(), value, text(value)));
        panels.push(Panel {
            title: name.to_owned(),
            bars: bars.collect(),
        });
    }
    args.chart
        .map_or(Ok(()), |path| chart::draw(&path, &title, &panels))
}

fn main() -> anyhow::Result<()> {
    common::serve_child(serve);
    let args = Args::parse();
    if args.wants("service") {
        compare(args)
    } else {
        Ok(())
    }
}
