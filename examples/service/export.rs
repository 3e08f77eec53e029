//! A tenant's entries as CSV, sent while the cursor reads them.

use crate::failure::Failure;
use crate::pools::Pools;
use crate::request_id;
use crate::store::Store;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use futures::{StreamExt, TryStreamExt, stream};
use std::io::Write;
use std::time::Duration;

/// A download frees its worker once the client has taken nothing for this long.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// The same for a client that keeps taking a little.
const TIME_LIMIT: Duration = Duration::from_secs(600);

pub fn routes(pools: Pools) -> Router {
    let routes = Router::new().route("/tenants/{tenant}/export.csv", get(export));
    routes.with_state(pools)
}

async fn export(
    State(pools): State<Pools>,
    Path(tenant): Path<String>,
) -> Result<impl IntoResponse, Failure> {
    let task = pools
        .exports
        .task(|it| it.tenant(&tenant).run_within(TIME_LIMIT));
    let mut chunks = task.stream_bytes(move |store, out| {
        out.set_stall_limit(STALL_LIMIT);
        Ok(write_csv(store, &tenant, out).inspect_err(|error| {
            let (request, error) = (request_id::current(), error.to_string());
            tracing::warn!(request, tenant, error, "an export broke off");
        })?)
    });
    // The status waits for the first chunk, so that a refusal is a 503. A later error breaks the
    // download off, and the client cannot take a part for the whole.
    let first = chunks.try_next().await?;
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(chunks));
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], body))
}

fn write_csv(store: &Store, tenant: &str, out: impl Write) -> anyhow::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(["account", "amount", "balance", "memo"])?;
    store.for_each_entry(tenant, |account, entry, balance| {
        Ok(csv.serialize((as_text(account), entry.amount, balance, as_text(entry.memo)))?)
    })?;
    Ok(csv.flush()?)
}

/// Keeps a spreadsheet from running a user's text as a formula.
fn as_text(mut field: String) -> String {
    if field.trim_start().starts_with(['=', '+', '-', '@']) {
        field.insert(0, '\'');
    }
    field
}
