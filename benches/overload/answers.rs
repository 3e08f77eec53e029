//! Poisson arrivals of CPU tasks at three times capacity, from clients that leave after 500 ms.

use crate::Run;
use crate::common::{self, Args, arrivals, compute, cpus, median, millis, percentile};
use crate::common::{print_header, print_row, short, verdict};
use crate::contender::{Contender, MAX_WAIT};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

/// A name, and a task's milliseconds before and after `MEASURED_FROM`.
const SCENES: [(&str, [u64; 2]); 3] = [
    ("2 ms", [2, 2]),
    ("40 ms", [40, 40]),
    ("2 ms, then 30 ms", [2, 30]),
];
const OVERLOAD: f64 = 3.0;
const CLIENT_TIMEOUT: Duration = Duration::from_millis(500);
/// Any pool answers its first clients in time, so those are left out.
const MEASURED_FROM: Duration = Duration::from_secs(1);
const LOAD_ENDS: Duration = Duration::from_secs(3);
const LONGEST_RECOVERY: Duration = Duration::from_millis(1_500);

#[derive(Serialize, Deserialize)]
pub struct Reading {
    share_of_capacity: f64,
    /// Of the answers that came in time, if any did.
    p99_ms: Option<f64>,
    recovery_ms: Option<f64>,
}

struct Answer {
    at: Instant,
    latency: Duration,
    length: Duration,
}

#[derive(Clone, Copy)]
struct Client {
    contender: Contender,
    steps_per_micro: f64,
}

impl Client {
    /// The task holds `token` until it has run or been dropped.
    async fn request(
        self,
        due: Instant,
        length: Duration,
        token: Option<mpsc::Sender<()>>,
    ) -> Option<Answer> {
        let steps = (common::micros(length) * self.steps_per_micro) as u64;
        let work = move || drop(std::hint::black_box((compute(steps), token)));
        let served = timeout_at(due + CLIENT_TIMEOUT, self.contender.serve(work)).await;
        let at = Instant::now();
        let latency = at - due;
        // A starved runtime may see the result before it sees that the time is up.
        (served == Ok(true) && latency <= CLIENT_TIMEOUT).then_some(Answer {
            at,
            latency,
            length,
        })
    }

    /// Service is normal from the first request that finds the backlog gone and is answered promptly.
    async fn recovery(self, mut backlog: mpsc::Receiver<()>, length: Duration) -> Instant {
        backlog.recv().await;
        let prompt = 2 * length + Duration::from_millis(5);
        loop {
            let due = Instant::now();
            match self.request(due, length, None).await {
                Some(answer) if answer.latency <= prompt => return due,
                _ => sleep(Duration::from_millis(5)).await,
            }
        }
    }

    async fn overload(self, lengths: [Duration; 2]) -> Reading {
        let (start, (token, backlog)) = (Instant::now(), mpsc::channel(1));
        let mut requests = tokio::task::JoinSet::new();
        for (length, phase) in lengths
            .into_iter()
            .zip([Duration::ZERO..MEASURED_FROM, MEASURED_FROM..LOAD_ENDS])
        {
            let capacity = cpus() as f64 / length.as_secs_f64();
            for time in arrivals::poisson(OVERLOAD * capacity, phase) {
                // The runtime's timer batches the arrivals of a millisecond, which leaves the CPUs to the tasks.
                sleep_until(start + time).await;
                requests.spawn(self.request(start + time, length, Some(token.clone())));
            }
        }
        drop(token);
        let end = start + LOAD_ENDS;
        sleep_until(end).await;
        let recovered =
            timeout_at(end + LONGEST_RECOVERY, self.recovery(backlog, lengths[1])).await;

        let answers = requests.join_all().await.into_iter().flatten();
        let answers: Vec<Answer> = answers
            .filter(|answer| (start + MEASURED_FROM..end).contains(&answer.at))
            .collect();
        let work: Duration = answers.iter().map(|answer| answer.length).sum();
        let p99 = percentile(answers.iter().map(|answer| millis(answer.latency)), 99.0);
        Reading {
            share_of_capacity: work.div_duration_f64(LOAD_ENDS - MEASURED_FROM) / cpus() as f64,
            p99_ms: (!answers.is_empty()).then_some(p99),
            recovery_ms: recovered.ok().map(|at| millis(at - end)),
        }
    }
}

pub fn measure(scene: usize, contender: Contender) -> Reading {
    let client = Client {
        contender,
        steps_per_micro: common::steps_per_micro_under_load(),
    };
    contender.set_up();
    let load = common::runtime().spawn(client.overload(SCENES[scene].1.map(Duration::from_millis)));
    common::runtime().block_on(load).unwrap()
}

pub fn print(args: &Args) {
    let contenders: Vec<Contender> = Contender::ALL
        .into_iter()
        .filter(|it| args.wants_peer(it.label()))
        .collect();
    let scenes = SCENES.into_iter().enumerate();
    let scenes = scenes.filter(|(_, (name, _))| args.wants(&format!("answers:{name}")));
    for (index, (scene, (name, lengths))) in scenes.enumerate() {
        if index == 0 {
            print_header(
                "answers: three times capacity, from clients that leave after 500 ms",
                &[
                    "tasks",
                    "pool",
                    "share of capacity answered in time",
                    "p99 of those, ms",
                    "ms to normal service",
                    "90%, a p99 within max_wait + a task + 20 ms, and 200 ms",
                ],
            );
        }
        let command =
            |&contender: &Contender| common::child(&Run::Answers { scene, contender }, false);
        let mut commands: Vec<_> = contenders.iter().map(command).collect();
        let readings = common::interleave::<Reading>(&mut commands, args.rounds);
        for (contender, runs) in contenders.iter().zip(readings) {
            let share = median(&runs, |run| run.share_of_capacity);
            let p99 = median(&runs, |run| run.p99_ms.unwrap_or(f64::NAN));
            let recovery = median(&runs, |run| run.recovery_ms.unwrap_or(f64::INFINITY));
            let longest_p99 = millis(MAX_WAIT) + lengths[1] as f64 + 20.0;
            print_row(&[
                name.to_owned(),
                contender.label().to_owned(),
                format!("{:.0}%", 100.0 * share),
                short(p99),
                if recovery.is_finite() {
                    format!("{recovery:.0}")
                } else {
                    format!("over {}", LONGEST_RECOVERY.as_millis())
                },
                verdict(share >= 0.9 && p99 <= longest_p99 && recovery <= 200.0),
            ]);
        }
    }
}
