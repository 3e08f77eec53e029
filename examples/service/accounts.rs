//! Quick reads, writes in order, and a background job that checks them.

use super::Pools;
use crate::failure::Failure;
use crate::store::Entry;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use std::time::Duration;

pub fn routes(pools: Pools) -> Router {
    let account = get(balance).post(add_entry);
    let routes = Router::new().route("/tenants/{tenant}/accounts/{account}", account);
    routes.with_state(pools)
}

async fn balance(
    State(pools): State<Pools>,
    Path((tenant, account)): Path<(String, String)>,
) -> Result<Json<Value>, Failure> {
    let balance = pools.read(tenant.clone(), move |store| {
        store.balance(&tenant, &account)
    });
    Ok(Json(json!({ "balance": balance.await?? })))
}

async fn add_entry(
    State(pools): State<Pools>,
    Path(key): Path<(String, String)>,
    Json(entry): Json<Entry>,
) -> Result<Json<Value>, Failure> {
    let added = pools.write(key.clone(), move |store| {
        store.add_entry(&key.0, &key.1, &entry)
    });
    match added.await?? {
        Some(balance) => Ok(Json(json!({ "balance": balance }))),
        None => Err(Failure::client(
            StatusCode::CONFLICT,
            "the balance is too low",
        )),
    }
}

/// Checks every entry once. Each batch is a task of its own, since a task that has started keeps
/// its worker whatever its priority.
pub async fn audit(pools: Pools) {
    let mut checked = 0;
    loop {
        let batch =
            async { Ok::<_, Failure>(pools.background(move |it| it.audit(checked)).await??) };
        let batch = batch
            .await
            .inspect_err(|error| tracing::error!(?error, "the audit failed"));
        let batch = batch.unwrap_or_default();
        for (entry, _) in batch.iter().filter(|(_, adds_up)| !adds_up) {
            tracing::error!(entry, "a balance does not add up");
        }
        match batch.last() {
            Some(&(entry, _)) => checked = entry,
            None => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}
