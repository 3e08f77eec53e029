//! One tenant floods the example service with uploads while others use it, on our pools, on
//! tokio's `spawn_blocking`, and on that behind semaphores. `docs/service.md` has the method.

mod client;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/service/failure.rs"]
mod failure;
mod peer;
#[allow(dead_code, reason = "logins and exports are not part of the load")]
#[path = "../../examples/service/pools.rs"]
mod pools;
#[path = "../../examples/service/request_id.rs"]
mod request_id;
#[path = "../../examples/service/runtime.rs"]
mod runtime;
mod server;
#[allow(dead_code, reason = "logins and exports are not part of the load")]
#[path = "../../examples/service/store.rs"]
mod store;

use client::{Action, Answer, Request};
use common::arrivals::{evenly, poisson};
use common::chart::{self, Panel};
use common::{Args, median, millis, percentile, print_header, print_row};
use server::{Contender, Server};
use std::time::Duration;
use tokio::time::Instant;

const MIB: f64 = (1 << 20) as f64;
const FLOODER: u32 = 0;
const OTHERS: u32 = 8;
/// The flood's uploads take these sizes in turn.
const SIZES: [usize; 5] = [10 << 10, 100 << 10, 1 << 20, 10 << 20, 50 << 20];
const OVERLOAD: f64 = 2.0;
const FLOOD_END: Duration = Duration::from_secs(7);
const RUN_END: Duration = Duration::from_secs(10);
const FLOOD_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(1);
/// The service has recovered once every request succeeds within this time.
const PROMPT: Duration = Duration::from_millis(100);
const PROBE_PAUSE: Duration = Duration::from_millis(50);

/// The flood's uploads a second that tokio serves with just enough callers to keep the CPUs full.
#[tokio::main(flavor = "current_thread")]
async fn capacity() -> f64 {
    let server = Server::start(Contender::Tokio);
    let (callers, turns, start) = (2 * common::cpus(), 2 * SIZES.len(), Instant::now());
    let caller = async |first: usize| {
        for bytes in SIZES.into_iter().cycle().skip(first).take(turns) {
            let sent = client::send(server.address, FLOODER, Action::Upload { bytes });
            assert!(sent.await.unwrap());
        }
    };
    futures::future::join_all((0..callers).map(caller)).await;
    (callers * turns) as f64 / start.elapsed().as_secs_f64()
}

fn flood(per_second: f64) -> Vec<Request> {
    let upload = |(due, bytes): (Duration, usize)| Request {
        due,
        tenant: FLOODER,
        action: Action::Upload { bytes },
        timeout: FLOOD_TIMEOUT,
    };
    let times = poisson(per_second, Duration::ZERO..FLOOD_END);
    times.zip(SIZES.into_iter().cycle()).map(upload).collect()
}

/// The other tenants' requests, and after the flood some small uploads of the flooder's own.
fn ordinary_use() -> Vec<Request> {
    let mut random = fastrand::Rng::with_seed(2);
    let others = poisson(250.0, Duration::ZERO..RUN_END).map(|due| {
        let account = random.u32(..10);
        let action = match random.u32(..25) {
            ..20 => Action::Read { account },
            20..24 => Action::Write { account },
            _ => Action::Upload {
                bytes: SIZES[random.usize(..3)],
            },
        };
        (due, random.u32(1..=OTHERS), action)
    });
    let probes = evenly(
        PROBE_PAUSE,
        (RUN_END - FLOOD_END).div_duration_f64(PROBE_PAUSE) as u32,
    );
    let probes = probes.map(|due| (FLOOD_END + due, FLOODER, Action::Upload { bytes: SIZES[0] }));
    let request = |(due, tenant, action)| Request {
        due,
        tenant,
        action,
        timeout: TIMEOUT,
    };
    others.chain(probes).map(request).collect()
}

struct Run {
    flood: Vec<Answer>,
    ordinary: Vec<Answer>,
    peak_memory: f64,
}

impl Run {
    /// The flood has a thread of its own, so that its writes do not delay the others' clients.
    fn of(contender: Contender, flood_per_second: f64) -> Self {
        let (mut server, ordinary) = (Server::start(contender), ordinary_use());
        let (address, start) = (server.address, Instant::now());
        let flood =
            std::thread::spawn(move || client::offer(address, start, flood(flood_per_second)));
        Self {
            ordinary: client::offer(address, start, ordinary),
            flood: flood.join().unwrap(),
            peak_memory: server.peak_memory(),
        }
    }

    fn during_flood(&self, is_wanted: fn(Action) -> bool) -> impl Iterator<Item = &Answer> {
        let answers = self.ordinary.iter();
        answers.filter(move |it| it.request.due < FLOOD_END && is_wanted(it.request.action))
    }

    fn percent_answered(&self, is_wanted: fn(Action) -> bool) -> f64 {
        let answered = self
            .during_flood(is_wanted)
            .filter(|it| it.latency.is_some());
        100.0 * answered.count() as f64 / self.during_flood(is_wanted).count() as f64
    }

    /// In ms. A read that failed counts as infinitely slow.
    fn p99_of_reads(&self) -> f64 {
        let time = |read: &Answer| read.latency.map_or(f64::INFINITY, millis);
        percentile(self.during_flood(is_read).map(time), 99.0)
    }

    /// In ms, without the refusals, which have a measure of their own. These are too few for a p99.
    fn slowest_upload(&self) -> f64 {
        let times = self.during_flood(is_upload).filter_map(|it| it.latency);
        times.max().map_or(f64::INFINITY, millis)
    }

    /// The seconds from the flood's end to the answer of the last request that was not prompt.
    fn recovery(&self) -> f64 {
        let slow = self
            .ordinary
            .iter()
            .filter(|it| it.latency.is_none_or(|time| time > PROMPT));
        let ends = slow.map(|it| it.request.due + it.latency.unwrap_or(PROBE_PAUSE));
        match ends.max().unwrap_or_default() {
            last if last >= RUN_END => f64::INFINITY,
            last => last.saturating_sub(FLOOD_END).as_secs_f64(),
        }
    }

    /// The MiB a second of the flood that were answered, up to the last of those answers.
    fn flood_served(&self) -> f64 {
        let (mut total, mut end) = (0, FLOOD_END);
        for Answer { request, latency } in &self.flood {
            if let (Action::Upload { bytes }, Some(latency)) = (request.action, *latency) {
                (total, end) = (total + bytes, end.max(request.due + latency));
            }
        }
        total as f64 / MIB / end.as_secs_f64()
    }
}

fn is_read(action: Action) -> bool {
    matches!(action, Action::Read { .. })
}

fn is_upload(action: Action) -> bool {
    matches!(action, Action::Upload { .. })
}

/// A title, how to get the value from a run, and the most that a run can show of it.
type Measure = (&'static str, fn(&Run) -> f64, f64);

const MEASURES: [Measure; 6] = [
    (
        "others' uploads answered, %",
        |run| run.percent_answered(is_upload),
        100.0,
    ),
    (
        "the slowest of those uploads, ms",
        Run::slowest_upload,
        TIMEOUT.as_millis() as f64,
    ),
    (
        "others' reads at p99, ms",
        Run::p99_of_reads,
        TIMEOUT.as_millis() as f64,
    ),
    (
        "peak memory, MiB",
        |run| run.peak_memory,
        server::MEMORY_CAP,
    ),
    (
        "recovery after the flood, s",
        Run::recovery,
        (RUN_END.as_secs() - FLOOD_END.as_secs()) as f64,
    ),
    (
        "the flood's uploads served, MiB/s",
        Run::flood_served,
        f64::MAX,
    ),
];
const ALL_ANSWERS: Measure = (
    "all of the others' requests answered, %",
    |run| run.percent_answered(|_| true),
    100.0,
);

/// Prints a row of the table, and gives the same for the chart.
fn report((title, measure, limit): Measure, runs: &[(Contender, Vec<Run>)]) -> Panel {
    let bar = |(contender, runs): &(Contender, Vec<Run>)| {
        let value = median(runs, measure);
        let text = match value {
            _ if value > limit => format!("over {limit}"),
            ..1.0 => format!("{value:.2}"),
            ..100.0 => format!("{value:.1}"),
            _ => format!("{value:.0}"),
        };
        (contender.name().to_owned(), value.min(limit), text)
    };
    let (title, bars): (String, Vec<_>) = (title.into(), runs.iter().map(bar).collect());
    let texts = bars.iter().map(|(_, _, text)| text.clone());
    print_row(&[title.clone()].into_iter().chain(texts).collect::<Vec<_>>());
    Panel { title, bars }
}

/// The settings, read from the example's own pools.
fn caption() -> anyhow::Result<String> {
    let config = pools::Pools::new("unopened".as_ref())?.uploads.config();
    let (threads, share) = (config.max_threads, config.tenant_share);
    let bytes = config.max_bytes.unwrap_or_default() >> 20;
    Ok(format!(
        "The uploads pool: max_bytes {bytes} MiB, tenant_share {share}, max_threads {threads}, growth {:?}, low_os_priority.\n\
         The semaphores: {bytes} MiB and {threads} threads. Both refuse an upload that has waited {:?} for memory.",
        config.growth,
        server::MAX_WAIT,
    ))
}

fn main() -> anyhow::Result<()> {
    common::serve_child(|run| runtime::new().unwrap().block_on(server::serve(run)));
    let args: Args = common::parse_with_rounds("1");
    if !args.wants("service") {
        return Ok(());
    }
    let capacity = capacity();
    let contenders = Contender::ALL
        .into_iter()
        .filter(|it| args.wants_peer(it.name()));
    let mut runs: Vec<_> = contenders.map(|it| (it, Vec::new())).collect();
    for _ in 0..args.rounds {
        for (contender, runs) in &mut runs {
            runs.push(Run::of(*contender, OVERLOAD * capacity));
        }
    }

    let mean_size = SIZES.iter().sum::<usize>() as f64 / SIZES.len() as f64;
    let title = format!(
        "One tenant uploads twice the {:.0} MiB/s that {} CPUs can serve, beside {OTHERS} others",
        capacity * mean_size / MIB,
        common::cpus(),
    );
    let names = runs.iter().map(|(contender, _)| contender.name());
    print_header(&title, &[""].into_iter().chain(names).collect::<Vec<_>>());
    report(ALL_ANSWERS, &runs);
    let panels = MEASURES.map(|measure| report(measure, &runs));
    match args.chart {
        Some(path) => chart::draw(&path, &format!("{title}\n{}", caption()?), &panels),
        None => Ok(()),
    }
}
