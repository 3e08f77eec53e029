//! Asks the OS whether a thread is asleep.
//!
//! CPU time cannot answer that: a thread that waits for a busy CPU uses none either, and would
//! draw still more threads onto it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The path of the thread's `stat` file, on a system with a Linux `/proc`.
pub(crate) struct Probe(Option<PathBuf>);

impl Probe {
    /// Asking for the thread's id would be quicker, but then argon2 tasks ran up to 40% slower:
    /// without these first allocations, glibc seems to give their large buffers back each time.
    pub(crate) fn for_this_thread() -> Self {
        let has_proc = cfg!(any(target_os = "linux", target_os = "android"));
        let own = (has_proc && !cfg!(spawn_bounded_loom))
            .then(|| std::fs::read_link("/proc/thread-self"));
        Self(
            own.and_then(Result::ok)
                .map(|own| Path::new("/proc").join(own).join("stat")),
        )
    }

    /// Takes about 6 µs. The file is not kept open, since a pool may have hundreds of threads.
    pub(crate) fn is_blocked(&self) -> Option<bool> {
        // "tid (name) S ...": the name has at most 15 bytes, and only numbers follow the state.
        let mut start = [0; 48];
        let length = File::open(self.0.as_ref()?).ok()?.read(&mut start).ok()?;
        let name_end = start[..length].iter().rposition(|&byte| byte == b')')?;
        Some(*start[..length].get(name_end + 2)? != b'R')
    }
}
