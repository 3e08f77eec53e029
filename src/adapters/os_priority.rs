//! A worker's priority with the OS scheduler.

use thread_priority::{ThreadPriority, set_current_thread_priority};

/// Gives the calling thread the lowest ordinary priority.
pub(crate) fn lower() {
    if let Err(error) = set_current_thread_priority(ThreadPriority::Min) {
        let thread = std::thread::current();
        tracing::warn!(target: "spawn_bounded", thread = thread.name(), %error, "the OS refused to lower a worker's priority");
    }
}
