//! Uploads, which are compressed into files. A body is read only once its memory is reserved.

use super::Pools;
use crate::failure::Failure;
use crate::request_id;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use flate2::{Compression, write::GzEncoder};
use futures::TryStreamExt;
use serde_json::{Value, json};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

const LARGEST: u64 = 50 << 20;
/// How long an upload waits for its reservation.
pub const MAX_WAIT: Duration = Duration::from_millis(250);
/// A client loses its reservation once it is `MAX_LAG` behind this many bytes a second.
const SLOWEST_RATE: u32 = 64 << 10;
const MAX_LAG: Duration = Duration::from_secs(5);

pub fn routes(pools: Pools, folder: PathBuf) -> Router {
    let routes = Router::new().route("/tenants/{tenant}/uploads", post(upload));
    routes.with_state((pools, folder))
}

async fn upload(
    State((pools, folder)): State<(Pools, PathBuf)>,
    Path(tenant): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Value>), Failure> {
    let size = declared_size(&body)?;
    let permit = timeout(MAX_WAIT, pools.reserve_upload(&tenant, size)).await;
    let permit = permit.map_err(|_| Failure::Overloaded)??;
    let data = receive(body, size).await?;
    let stored = permit.spawn(move || {
        let file = compress(&data, &folder)?;
        tracing::info!(
            request = request_id::current(),
            tenant,
            file,
            size,
            "stored an upload"
        );
        io::Result::Ok(file)
    });
    let file = stored.outcome().await?.map_err(Failure::internal)?;
    Ok((StatusCode::CREATED, Json(json!({ "file": file }))))
}

/// The size that hyper holds the body to. Unlike the header, it is absent for a chunked body.
fn declared_size(body: &Body) -> Result<usize, Failure> {
    match body.size_hint().exact() {
        Some(size @ ..=LARGEST) => Ok(size as usize),
        Some(size) => Err(Failure::client(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("{size} bytes are above the limit of {LARGEST}"),
        )),
        None => Err(Failure::client(
            StatusCode::LENGTH_REQUIRED,
            "an upload needs a Content-Length",
        )),
    }
}

async fn receive(body: Body, size: usize) -> Result<Vec<u8>, Failure> {
    let (mut chunks, mut data) = (body.into_data_stream(), Vec::with_capacity(size));
    let mut deadline = Instant::now() + MAX_LAG;
    loop {
        let next = timeout_at(deadline, chunks.try_next()).await;
        let next =
            next.map_err(|_| Failure::client(StatusCode::REQUEST_TIMEOUT, "the upload stalled"))?;
        let Some(chunk) = next.map_err(|error| Failure::client(StatusCode::BAD_REQUEST, error))?
        else {
            return Ok(data);
        };
        data.extend_from_slice(&chunk);
        let earned = Duration::from_secs(chunk.len() as u64) / SLOWEST_RATE;
        deadline = (deadline + earned).min(Instant::now() + MAX_LAG);
    }
}

/// Gives the new file's name, which is random. After an error no file is left.
fn compress(data: &[u8], folder: &std::path::Path) -> io::Result<String> {
    std::fs::create_dir_all(folder)?;
    let file = tempfile::Builder::new()
        .prefix("upload-")
        .suffix(".gz")
        .tempfile_in(folder)?;
    let mut encoder = GzEncoder::new(file, Compression::fast());
    encoder.write_all(data)?;
    let (_, path) = encoder.finish()?.keep()?;
    Ok(path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned())
}
