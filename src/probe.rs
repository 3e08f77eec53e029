//! Asks the OS whether a thread is asleep.
//!
//! CPU time cannot answer that: a thread that waits for a busy CPU uses none either, and would
//! draw still more threads onto it.

use std::fs::File;
use std::io::Read;

/// The thread's id, on a system with a Linux `/proc`.
pub(crate) struct Probe(Option<i32>);

impl Probe {
    pub(crate) fn for_this_thread() -> Self {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        if !cfg!(spawn_bounded_loom) {
            return Self(Some(rustix::thread::gettid().as_raw_nonzero().get()));
        }
        Self(None)
    }

    /// Takes about 6 µs. The file is not kept open, since a pool may have hundreds of threads.
    pub(crate) fn is_blocked(&self) -> Option<bool> {
        // "tid (name) S ...": the name has at most 15 bytes, and only numbers follow the state.
        let mut start = [0; 48];
        let length = File::open(format!("/proc/self/task/{}/stat", self.0?))
            .ok()?
            .read(&mut start)
            .ok()?;
        let name_end = start[..length].iter().rposition(|&byte| byte == b')')?;
        Some(*start[..length].get(name_end + 2)? != b'R')
    }
}
