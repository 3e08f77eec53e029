//! A number for each request, which its tasks can read on the pools' workers.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use std::sync::atomic::{AtomicU64, Ordering};

tokio::task_local!(static REQUEST_ID: Option<u64>);

/// The middleware. The client gets the number as `x-request-id`.
pub async fn assign(request: Request, next: Next) -> Response {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    let mut response = REQUEST_ID.scope(Some(id), next.run(request)).await;
    response.headers_mut().insert("x-request-id", id.into());
    response
}

/// `None` outside a request.
pub fn current() -> Option<u64> {
    REQUEST_ID.try_with(|id| *id).ok().flatten()
}

pub fn restore(id: Option<u64>, run: &mut dyn FnMut()) {
    REQUEST_ID.sync_scope(id, run);
}
