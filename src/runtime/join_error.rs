//! Gets a real `tokio::task::JoinError`, which has no constructor, out of tokio.
//!
//! A future spawned on a runtime that has shut down is dropped at once, and its handle gives a
//! cancelled error, or a panic error if that drop unwinds.

use crate::error::TaskError;
use crate::unwind::Payload;
use std::convert::Infallible;
use std::sync::LazyLock;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

static DEAD_RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().build();
    let runtime = runtime.expect("a runtime with no drivers asks nothing of the OS");
    let handle = runtime.handle().clone();
    runtime.shutdown_background();
    handle
});

struct RethrowOnDrop(Option<Payload>);

impl Drop for RethrowOnDrop {
    fn drop(&mut self) {
        if let Some(payload) = self.0.take() {
            std::panic::resume_unwind(payload);
        }
    }
}

/// A tokio handle that fails with the `JoinError` that stands for `error`.
#[cold]
pub(crate) fn failing_with(error: TaskError) -> JoinHandle<Infallible> {
    let rethrow = RethrowOnDrop(match error {
        TaskError::Panicked(payload) => Some(payload.into_inner()),
        _ => None,
    });
    DEAD_RUNTIME.spawn(async move {
        let _rethrow = rethrow;
        std::future::pending().await
    })
}
