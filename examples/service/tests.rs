//! Runs the service as a user would.

#[path = "../../tests/examples/launch.rs"]
mod launch;

use launch::{example, unless_it_hangs};
use reqwest::StatusCode;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

struct Service {
    process: Child,
    url: String,
    client: reqwest::Client,
}

impl Service {
    async fn start(folder: &Path) -> Self {
        let mut command = example("service", folder);
        command
            .args(["--listen", "127.0.0.1:0"])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = command.spawn().expect("the example is not built");
        let line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next_line()
            .await;
        let url = line
            .unwrap()
            .unwrap()
            .strip_prefix("listening on ")
            .unwrap()
            .to_owned();
        Self {
            process,
            url,
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
        }
    }

    async fn post(&self, path: &str, user: &str, password: &str) -> reqwest::Response {
        let body = serde_json::json!({ "user": user, "password": password });
        self.client
            .post(format!("{}{path}", self.url))
            .json(&body)
            .send()
            .await
            .unwrap()
    }

    async fn shows(&self, series: &str) -> bool {
        let page = self
            .client
            .get(format!("{}/metrics", self.url))
            .send()
            .await
            .unwrap();
        page.text()
            .await
            .unwrap()
            .lines()
            .any(|line| line == series)
    }

    async fn until_it_shows(&self, series: &str) {
        while !self.shows(series).await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

#[tokio::test]
async fn the_service_signs_up_logs_in_reloads_and_sheds_load() {
    let folder = tempfile::tempdir().unwrap();
    unless_it_hangs(async {
        let mut service = Service::start(folder.path()).await;
        let user = "o'brien; --";
        for (path, user, password, status) in [
            ("/signup", user, "secret", StatusCode::CREATED),
            ("/signup", user, "other", StatusCode::CONFLICT),
            ("/signup", "", "secret", StatusCode::BAD_REQUEST),
            ("/login", user, "secret", StatusCode::OK),
            ("/login", user, "other", StatusCode::UNAUTHORIZED),
            ("/login", "nobody", "secret", StatusCode::UNAUTHORIZED),
        ] {
            assert_eq!(service.post(path, user, password).await.status(), status);
        }
        service
            .until_it_shows(r#"spawn_bounded_run_time_seconds_count{pool="hashing"} 5"#)
            .await;

        let write = |text: &str| {
            std::fs::write(folder.path().join("next"), text).unwrap();
            std::fs::rename(
                folder.path().join("next"),
                folder.path().join("service.toml"),
            )
            .unwrap();
        };
        let one_permit = r#"spawn_bounded_permits{pool="hashing"} 1"#;
        write("[hashing]\nmax_threads = 1\nqueue_capacity = 0");
        service.until_it_shows(one_permit).await;
        write("[hashing]\nmax_threads = 5\n[database]\nmax_threads = 0");
        let mut log = BufReader::new(service.process.stderr.take().unwrap()).lines();
        while !log
            .next_line()
            .await
            .unwrap()
            .unwrap()
            .contains("in [database]: invalid max_threads = 0")
        {}
        assert!(service.shows(one_permit).await);

        let shed = loop {
            let answers =
                futures::future::join_all((0..20).map(|_| service.post("/login", user, "secret")))
                    .await;
            assert!(
                answers
                    .iter()
                    .any(|answer| answer.status() == StatusCode::OK)
            );
            if let Some(shed) = answers
                .into_iter()
                .find(|answer| answer.status() != StatusCode::OK)
            {
                break shed;
            }
        };
        assert_eq!(shed.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(shed.headers()["retry-after"], "1");
    })
    .await;
}

#[cfg(unix)]
#[tokio::test]
async fn the_service_drains_on_a_signal_and_keeps_its_users() {
    let folder = tempfile::tempdir().unwrap();
    for (signal, path, status) in [
        ("-TERM", "/signup", StatusCode::CREATED),
        ("-INT", "/login", StatusCode::OK),
    ] {
        unless_it_hangs(async {
            let mut service = Service::start(folder.path()).await;
            let stop = async {
                service
                    .until_it_shows(r#"spawn_bounded_tasks_submitted_total{pool="hashing"} 1"#)
                    .await;
                let id = service.process.id().unwrap().to_string();
                assert!(
                    tokio::process::Command::new("kill")
                        .args([signal, &id])
                        .status()
                        .await
                        .unwrap()
                        .success()
                );
            };
            assert_eq!(
                tokio::join!(service.post(path, "ada", "secret"), stop)
                    .0
                    .status(),
                status
            );
            assert_eq!(service.process.wait().await.unwrap().code(), Some(0));
        })
        .await;
    }
}
