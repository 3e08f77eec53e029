//! A sign-up and login service on two pools: one hashes passwords, one talks to SQLite.
//!
//! `cargo run --release --example service`; `docs/service.md` describes it.

mod api;
mod settings;
mod store;

use anyhow::Context;
use clap::Parser;
use metrics_exporter_prometheus::PrometheusBuilder;
use settings::Pools;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

/// How long open requests get to finish once the service is told to stop.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Parser)]
#[command(about = "A sign-up and login service")]
struct Args {
    /// Port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// Pool settings, reloaded when the file changes. Default: service.toml, if it exists.
    #[arg(long)]
    config: Option<PathBuf>,
    /// The SQLite file that holds the users.
    #[arg(long, default_value = "service.db")]
    database: PathBuf,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    let recorder = PrometheusBuilder::new().install_recorder()?;

    let pools = Pools::new()?;
    let mut watcher = settings::Watcher::new(args.config, pools.clone());
    watcher.reload().await?;
    let upkeep = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            upkeep.run_upkeep();
            if let Err(error) = watcher.reload().await {
                tracing::error!("{error:#}; the last good settings stay");
            }
        }
    });

    let store = pools
        .database
        .spawn_bounded(|| store::Store::open(args.database))
        .await??;
    let published = pools.clone();
    let metrics = async move || {
        published
            .both()
            .iter()
            .for_each(|pool| pool.publish_metrics());
        recorder.render()
    };
    let app = api::routes(pools.clone(), store).route("/metrics", axum::routing::get(metrics));

    let stop = spawn_bounded::CancellationToken::new();
    cancel_on_signal(stop.clone())?;
    let listener = tokio::net::TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", args.listen))?;
    println!("listening on http://{}", listener.local_addr()?);
    let server = axum::serve(listener, app).with_graceful_shutdown(stop.clone().cancelled_owned());
    let grace_ends = async {
        stop.cancelled().await;
        tracing::info!("stopping");
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        served = server => served?,
        () = grace_ends => tracing::warn!("closing slow connections"),
    }
    for pool in pools.both() {
        pool.shutdown();
        pool.terminated().await;
    }
    Ok(())
}

/// The handlers are in place when this returns.
fn cancel_on_signal(stop: spawn_bounded::CancellationToken) -> std::io::Result<()> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];
    for mut signal in signals {
        let stop = stop.clone();
        tokio::spawn(async move { signal.recv().await.inspect(|()| stop.cancel()) });
    }
    Ok(())
}
