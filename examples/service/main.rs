//! A multi-tenant service whose only admission control is its pools. Start reading at `pools.rs`.
//!
//! `cargo run --release --example service`; `docs/service.md` describes it.

mod accounts;
mod export;
mod failure;
mod pools;
mod request_id;
mod runtime;
mod settings;
mod store;
mod uploads;
mod users;

use anyhow::Context;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::get;
use axum::{Router, middleware};
use clap::Parser;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use pools::Pools;
use spawn_bounded::{CancellationToken, Pool};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

/// How long open requests get to finish once the service is told to stop.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Parser)]
#[command(about = "A multi-tenant service")]
struct Args {
    /// Port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// Pool settings, reloaded when the file changes. Default: service.toml, if it exists.
    #[arg(long)]
    config: Option<PathBuf>,
    /// The SQLite file that holds the users and accounts.
    #[arg(long, default_value = "service.db")]
    database: PathBuf,
    /// The folder for compressed uploads.
    #[arg(long, default_value = "uploads")]
    uploads: PathBuf,
}

fn main() -> anyhow::Result<()> {
    runtime::new()?.block_on(serve(Args::parse()))
}

async fn serve(args: Args) -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    let recorder = PrometheusBuilder::new().install_recorder()?;

    let pools = Pools::new(&args.database)?;
    let mut watcher = settings::Watcher::new(args.config, &pools.all());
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

    // The first task opens the database, so that a bad one stops the service here.
    pools.database.spawn_blocking(|_| ()).await?;
    let audit = tokio::spawn(accounts::audit(pools.clone()));
    let app = users::routes(pools.clone())
        .merge(accounts::routes(pools.clone()))
        .merge(export::routes(pools.clone()))
        .merge(uploads::routes(pools.clone(), args.uploads))
        .merge(operator_routes(pools.clone(), recorder))
        .layer(DefaultBodyLimit::max(16 << 10))
        .layer(middleware::from_fn(request_id::assign));

    let stop = CancellationToken::new();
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
    audit.abort();
    // Downloads that are still open break off. Every other task runs to its end.
    pools.exports.pool().shutdown_now();
    for pool in pools.all() {
        pool.shutdown();
        pool.terminated().await;
    }
    Ok(())
}

fn operator_routes(pools: Pools, recorder: PrometheusHandle) -> Router {
    let metrics = async move |State(pools): State<Pools>| {
        pools.all().into_iter().for_each(Pool::publish_metrics);
        recorder.render()
    };
    let sites = async |State(pools): State<Pools>| {
        let table = |pool: &Pool| format!("[{}]\n{}\n", pool.name(), pool.sites());
        pools.all().map(table).join("\n")
    };
    Router::new()
        .route("/health", get(async || "ok\n"))
        .route("/metrics", get(metrics))
        .route("/sites", get(sites))
        .with_state(pools)
}

/// The handlers are in place when this returns.
fn cancel_on_signal(stop: CancellationToken) -> std::io::Result<()> {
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
