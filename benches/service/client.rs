//! The load generator. It shares the CPUs with the server, so it writes its HTTP by hand.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

/// Lines like those of a log. A longer body repeats them, further apart than gzip can see.
static TEXT: LazyLock<String> = LazyLock::new(|| {
    let (mut random, mut text) = (fastrand::Rng::with_seed(1), String::new());
    while text.len() < 256 << 10 {
        let (user, item, time) = (random.u32(..5000), random.u32(..200), random.u32(..900));
        writeln!(
            text,
            "user={user} GET /shop/items/{item} status=200 time={time}ms"
        )
        .unwrap();
    }
    text
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Read { account: u32 },
    Write { account: u32 },
    Upload { bytes: usize },
}

#[derive(Clone, Copy)]
pub struct Request {
    pub due: Duration,
    pub tenant: u32,
    pub action: Action,
    pub timeout: Duration,
}

pub struct Answer {
    pub request: Request,
    /// From when it was due to its success. `None` for a refusal, an error or a timeout.
    pub latency: Option<Duration>,
}

/// Sends each request when it is due, whatever became of the earlier ones.
#[tokio::main(flavor = "current_thread")]
pub async fn offer(server: SocketAddr, start: Instant, mut requests: Vec<Request>) -> Vec<Answer> {
    requests.sort_by_key(|request| request.due);
    let mut calls = JoinSet::new();
    for request in requests {
        let due = start + request.due;
        sleep_until(due).await;
        calls.spawn(async move {
            let sent = timeout_at(
                due + request.timeout,
                send(server, request.tenant, request.action),
            );
            let latency = matches!(sent.await, Ok(Ok(true))).then(|| due.elapsed());
            Answer {
                request,
                latency: latency.filter(|&it| it <= request.timeout),
            }
        });
    }
    calls.join_all().await
}

/// Tells whether the request succeeded. An upload waits for `100 Continue`, as curl's large ones do.
pub async fn send(server: SocketAddr, tenant: u32, action: Action) -> std::io::Result<bool> {
    let head = |method: &str, path: &str| {
        format!(
            "{method} /tenants/{tenant}/{path} HTTP/1.1\r\nhost: bench\r\nconnection: close\r\n"
        )
    };
    let message = match action {
        Action::Read { account } => head("GET", &format!("accounts/{account}")) + "\r\n",
        Action::Write { account } => {
            head("POST", &format!("accounts/{account}"))
                + "content-type: application/json\r\ncontent-length: 12\r\n\r\n{\"amount\":1}"
        }
        Action::Upload { bytes } => {
            head("POST", "uploads")
                + &format!("expect: 100-continue\r\ncontent-length: {bytes}\r\n\r\n")
        }
    };
    let mut socket = BufReader::new(TcpStream::connect(server).await?);
    socket.get_ref().set_nodelay(true)?;
    socket.write_all(message.as_bytes()).await?;
    let mut status = read_status(&mut socket).await?;
    if let (Action::Upload { bytes }, true) = (action, status.starts_with("HTTP/1.1 100")) {
        for sent in (0..bytes).step_by(TEXT.len()) {
            socket
                .write_all(&TEXT.as_bytes()[..TEXT.len().min(bytes - sent)])
                .await?;
        }
        status = read_status(&mut socket).await?;
    }
    Ok(status.starts_with("HTTP/1.1 2"))
}

/// Reads a response's head, which starts with its status.
async fn read_status(socket: &mut BufReader<TcpStream>) -> std::io::Result<String> {
    let mut head = String::new();
    while socket.read_line(&mut head).await? > "\r\n".len() {}
    Ok(head)
}
