//! Runs the service as a user would.

#[path = "../../tests/examples/launch.rs"]
mod launch;

use launch::{example, unless_it_hangs};
use reqwest::StatusCode;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStderr};

struct Service {
    process: Child,
    log: Lines<BufReader<ChildStderr>>,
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
            log: BufReader::new(process.stderr.take().unwrap()).lines(),
            process,
            url,
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
        }
    }

    async fn post(&self, path: &str, user: &str, password: &str) -> reqwest::Response {
        let body = json!({ "user": user, "password": password });
        self.client
            .post(format!("{}{path}", self.url))
            .json(&body)
            .send()
            .await
            .unwrap()
    }

    async fn get(&self, path: &str) -> reqwest::Response {
        self.client
            .get(format!("{}{path}", self.url))
            .send()
            .await
            .unwrap()
    }

    async fn text(&self, path: &str) -> String {
        self.get(path).await.text().await.unwrap()
    }

    async fn upload(&self, tenant: &str, text: &str) -> reqwest::Response {
        let upload = self
            .client
            .post(format!("{}/tenants/{tenant}/uploads", self.url));
        upload.body(text.to_owned()).send().await.unwrap()
    }

    /// Sends only the head of an upload for the tenant `a`. A status of 100 says that it is admitted.
    async fn begin_upload(&self, header: &str) -> BufReader<TcpStream> {
        let mut socket = TcpStream::connect(&self.url["http://".len()..])
            .await
            .unwrap();
        let head = format!(
            "POST /tenants/a/uploads HTTP/1.1\r\nhost: test\r\nexpect: 100-continue\r\n{header}\r\n\r\n"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        BufReader::new(socket)
    }

    /// The next line of the log that contains `text`.
    async fn log_line(&mut self, text: &str) -> String {
        loop {
            let line = self.log.next_line().await.unwrap().unwrap();
            if line.contains(text) {
                return line;
            }
        }
    }

    /// The running and queued tasks of `function`, from the site table.
    async fn unfinished(&self, function: &str) -> u32 {
        let sites = self.text("/sites").await;
        let row = sites.lines().find(|row| row.contains(function));
        let counts = row
            .unwrap_or("")
            .split_whitespace()
            .flat_map(str::parse::<u32>);
        counts.take(2).sum()
    }

    async fn shows(&self, series: &str) -> bool {
        self.text("/metrics")
            .await
            .lines()
            .any(|line| line == series)
    }

    async fn until_it_shows(&self, series: &str) {
        while !self.shows(series).await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// Replaces the file in one step, so that the service never reads half of it.
fn settings(folder: &Path, text: &str) {
    std::fs::write(folder.join("next"), text).unwrap();
    std::fs::rename(folder.join("next"), folder.join("service.toml")).unwrap();
}

fn database(folder: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(folder.join("service.db")).unwrap()
}

/// Reads the head of the next response.
async fn status_of(socket: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while socket.read_line(&mut head).await.unwrap() > "\r\n".len() {}
    head.split(' ').nth(1).unwrap().to_owned()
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

        let write = |text: &str| settings(folder.path(), text);
        let one_permit = r#"spawn_bounded_permits{pool="hashing"} 1"#;
        write("[hashing]\nmax_threads = 1\nqueue_capacity = 0");
        service.until_it_shows(one_permit).await;
        write("[hashing]\nmax_threads = 5\n[database]\nmax_threads = 0");
        service
            .log_line("in [database]: invalid max_threads = 0")
            .await;
        write("[hashing]\nmax_threads = 5\n[upload]");
        service
            .log_line(r#"no pool has the name of the sections ["upload"]"#)
            .await;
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

#[tokio::test]
async fn accounts_are_kept_for_each_tenant_and_exported_as_text() {
    let folder = tempfile::tempdir().unwrap();
    unless_it_hangs(async {
        let service = Service::start(folder.path()).await;
        let add = async |account: &str, amount: i32, memo: &str| {
            let url = format!("{}/tenants/o'brien/accounts/{account}", service.url);
            let entry = json!({ "amount": amount, "memo": memo });
            service.client.post(url).json(&entry).send().await.unwrap()
        };
        assert_eq!(add("@a", 5, "=1+1").await.status(), StatusCode::OK);
        assert_eq!(add("@a", -6, "").await.status(), StatusCode::CONFLICT);
        assert_eq!(
            add("@a", -2, "'); --,\"é\"\n").await.status(),
            StatusCode::OK
        );
        let account = async |tenant: &str| {
            service
                .text(&format!("/tenants/{tenant}/accounts/@a"))
                .await
        };
        assert_eq!(account("o'brien").await, r#"{"balance":3}"#);
        assert_eq!(account("another").await, r#"{"balance":0}"#);
        assert_eq!(
            service.text("/tenants/o'brien/export.csv").await,
            "account,amount,balance,memo\n'@a,5,5,'=1+1\n'@a,-2,3,\"'); --,\"\"é\"\"\n\"\n"
        );

        let sites = service.text("/sites").await;
        for function in [
            "accounts::balance",
            "accounts::add_entry",
            "accounts::audit",
            "export::export",
        ] {
            assert!(sites.contains(function), "{function} is not in\n{sites}");
        }
    })
    .await;
}

#[tokio::test]
async fn writes_that_wait_for_the_database_keep_their_order() {
    let folder = tempfile::tempdir().unwrap();
    settings(folder.path(), "[database]\nmax_wait = 'none'");
    unless_it_hangs(async {
        let service = Service::start(folder.path()).await;
        let gate = database(folder.path());
        gate.execute_batch("BEGIN IMMEDIATE").unwrap();
        let mut writes = Vec::new();
        for amount in 1..=4 {
            let url = format!("{}/tenants/a/accounts/cash", service.url);
            let write = service.client.post(url).json(&json!({ "amount": amount }));
            writes.push(tokio::spawn(write.send()));
            while service.unfinished("accounts::add_entry").await < amount {}
        }
        assert_eq!(
            service.text("/tenants/a/accounts/cash").await,
            r#"{"balance":0}"#
        );
        drop(gate);
        for (write, balance) in writes.into_iter().zip([1, 3, 6, 10]) {
            let answer: Value = write.await.unwrap().unwrap().json().await.unwrap();
            assert_eq!(answer["balance"], balance);
        }
    })
    .await;
}

#[tokio::test]
async fn an_upload_is_compressed_and_logged_with_its_request() {
    let folder = tempfile::tempdir().unwrap();
    unless_it_hangs(async {
        let mut service = Service::start(folder.path()).await;
        let text = "a line of text\n".repeat(10_000);
        let answer = service.upload("two%0Alines", &text).await;
        assert_eq!(answer.status(), StatusCode::CREATED);
        let id = answer.headers()["x-request-id"].to_str().unwrap();
        let line = service.log_line("stored an upload").await;
        assert!(
            line.contains(&format!(r#"request={id} tenant="two\nlines""#)),
            "{line}"
        );

        let answer: Value = answer.json().await.unwrap();
        let path = folder
            .path()
            .join("uploads")
            .join(answer["file"].as_str().unwrap());
        let file = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
        assert_eq!(std::io::read_to_string(file).unwrap(), text);
    })
    .await;
}

#[tokio::test]
async fn an_upload_with_a_missing_or_false_size_stores_nothing() {
    let folder = tempfile::tempdir().unwrap();
    settings(folder.path(), "[uploads]\nmax_bytes = 1000");
    unless_it_hangs(async {
        let service = Service::start(folder.path()).await;
        for (header, status) in [
            ("transfer-encoding: chunked", "411"),
            ("content-length: 1001", "413"),
            ("content-length: 999999999999999", "413"),
        ] {
            assert_eq!(
                status_of(&mut service.begin_upload(header).await).await,
                status
            );
        }
        let mut short = service.begin_upload("content-length: 1000").await;
        assert_eq!(status_of(&mut short).await, "100");
        short.write_all(b"only this").await.unwrap();
        short.shutdown().await.unwrap();
        assert_eq!(status_of(&mut short).await, "400");
        assert!(!folder.path().join("uploads").exists());
    })
    .await;
}

#[tokio::test]
async fn a_stalled_upload_holds_only_its_tenants_share_and_then_loses_it() {
    let folder = tempfile::tempdir().unwrap();
    settings(folder.path(), "[uploads]\nmax_bytes = 1000");
    unless_it_hangs(async {
        let service = Service::start(folder.path()).await;
        let status = async |tenant: &str| service.upload(tenant, "some text").await.status();
        // On a slow machine the reservation may be lost before the tenant's next upload comes.
        let mut while_stalled = StatusCode::CREATED;
        while while_stalled == StatusCode::CREATED {
            let mut stalled = service.begin_upload("content-length: 500").await;
            assert_eq!(status_of(&mut stalled).await, "100");
            assert_eq!(status("b").await, StatusCode::CREATED);
            while_stalled = status("a").await;
            assert_eq!(status_of(&mut stalled).await, "408");
        }
        assert_eq!(while_stalled, StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(status("a").await, StatusCode::CREATED);
    })
    .await;
}

#[tokio::test]
async fn a_stalled_download_is_broken_off_and_frees_its_worker() {
    let folder = tempfile::tempdir().unwrap();
    settings(
        folder.path(),
        "[exports]\nmax_threads = 1\nmax_wait = 'none'",
    );
    unless_it_hangs(async {
        let mut service = Service::start(folder.path()).await;
        // 32 MB is more than the sockets' buffers hold.
        let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 2000)
            INSERT INTO entries SELECT NULL, 'a', 'cash', 1, i, hex(zeroblob(8000)) FROM n";
        database(folder.path()).execute_batch(fill).unwrap();

        let stalled = service.get("/tenants/a/export.csv").await;
        assert_eq!(
            service.text("/tenants/a/accounts/cash").await,
            r#"{"balance":2000}"#
        );
        assert_eq!(
            service.text("/tenants/b/export.csv").await,
            "account,amount,balance,memo\n"
        );
        let id = stalled.headers()["x-request-id"].to_str().unwrap();
        let line = service.log_line("an export broke off").await;
        assert!(line.contains(&format!("request={id} ")), "{line}");
        assert!(stalled.bytes().await.is_err());
    })
    .await;
}

#[tokio::test]
async fn the_audit_finds_a_wrong_balance() {
    let folder = tempfile::tempdir().unwrap();
    unless_it_hangs(async {
        let mut service = Service::start(folder.path()).await;
        let fill = "INSERT INTO entries VALUES
            (1, 'a', 'cash', 5, 5, ''), (2, 'b', 'cash', 1, 1, ''), (3, 'a', 'cash', 1, 7, '')";
        database(folder.path()).execute_batch(fill).unwrap();
        assert!(
            service
                .log_line("does not add up")
                .await
                .ends_with("entry=3")
        );
    })
    .await;
}

#[tokio::test]
async fn a_database_with_only_users_opens() {
    let folder = tempfile::tempdir().unwrap();
    settings(
        folder.path(),
        "[hashing]\nmax_threads = 4\nqueue_capacity = 100\n[database]\nwhen_full = 'wait'",
    );
    let users = "CREATE TABLE users (name TEXT PRIMARY KEY, hash TEXT NOT NULL);
        INSERT INTO users VALUES ('ada', '')";
    database(folder.path()).execute_batch(users).unwrap();
    unless_it_hangs(async {
        let service = Service::start(folder.path()).await;
        assert_eq!(
            service.post("/signup", "ada", "secret").await.status(),
            StatusCode::CONFLICT
        );
        assert_eq!(
            service.text("/tenants/a/accounts/cash").await,
            r#"{"balance":0}"#
        );
        service
            .until_it_shows(r#"spawn_bounded_permits{pool="hashing"} 104"#)
            .await;
    })
    .await;
}
