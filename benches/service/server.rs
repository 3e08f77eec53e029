//! The server, in a process of its own. Each contender compiles the example's own handlers.

use crate::{common, peer, pools, request_id};
use axum::Router;
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

pub use on_our_pools::uploads::MAX_WAIT;

/// A server exits once it has used this many MiB.
pub const MEMORY_CAP: f64 = 4096.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Contender {
    Ours,
    Tokio,
    Semaphore,
}

impl Contender {
    pub const ALL: [Self; 3] = [Self::Ours, Self::Tokio, Self::Semaphore];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "spawn-bounded",
            Self::Tokio => "spawn_blocking",
            Self::Semaphore => "with semaphores",
        }
    }
}

/// Builds the example's handlers on the given `Pools` type.
macro_rules! app_on {
    ($module:ident, $pools:ty) => {
        #[path = "../../examples/service"]
        #[allow(clippy::duplicate_mod, reason = "each copy has other pools")]
        mod $module {
            mod accounts;
            pub mod uploads;

            type Pools = $pools;

            pub fn app(pools: Pools, folder: &std::path::Path) -> axum::Router {
                tokio::spawn(accounts::audit(pools.clone()));
                accounts::routes(pools.clone()).merge(uploads::routes(pools, folder.into()))
            }
        }
    };
}

app_on!(on_our_pools, crate::pools::Pools);
app_on!(on_tokio, crate::peer::Pools);

async fn app(contender: Contender, folder: &Path) -> Router {
    let path = folder.join("service.db");
    let ours = pools::Pools::new(&path).unwrap();
    let peer = |uploads| peer::Pools::new(&path, ours.database.pool().config(), uploads);
    match contender {
        Contender::Tokio => on_tokio::app(peer(None), folder),
        Contender::Semaphore => on_tokio::app(peer(Some(ours.uploads.config())), folder),
        Contender::Ours => {
            ours.database.spawn_blocking(|_| ()).await.unwrap();
            on_our_pools::app(ours, folder)
        }
    }
}

/// Prints its address, and serves until it is killed, its parent has gone or it reaches the cap.
pub async fn serve((contender, folder): (Contender, PathBuf)) {
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(1);
    });
    std::thread::spawn(|| {
        while common::own_status("VmHWM") / 1024.0 < MEMORY_CAP {
            std::thread::sleep(Duration::from_millis(100));
        }
        std::process::exit(1);
    });
    let app = app(contender, &folder).await;
    let app = app.layer(axum::middleware::from_fn(request_id::assign));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    axum::serve(listener, app).await.unwrap();
}

pub struct Server {
    process: Child,
    pub address: SocketAddr,
    _folder: tempfile::TempDir,
}

impl Server {
    pub fn start(contender: Contender) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = common::child(&(contender, folder.path()), false);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = lines.next().unwrap().unwrap().parse().unwrap();
        Self {
            process,
            address,
            _folder: folder,
        }
    }

    /// In MiB. Only Linux tells it. It is infinite for a server that reached the cap.
    pub fn peak_memory(&mut self) -> f64 {
        match self.process.try_wait().unwrap() {
            Some(status) if status.code() == Some(1) => f64::INFINITY,
            Some(status) => panic!("the server failed: {status}"),
            None => {
                common::status_field(format!("/proc/{}/status", self.process.id()), "VmHWM")
                    / 1024.0
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
