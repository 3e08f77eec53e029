//! Keeps one thread's lowered priority from spreading to the workers.
//!
//! On Linux a new thread inherits its creator's nice value, and only a privileged thread can raise
//! its priority again. Once a worker has been caught that way, a *spawner* thread of normal priority
//! creates threads on behalf of lowered ones. No other program has that thread.

use super::fork::PerProcess;
use crate::sys::unwind::contain;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Spawner {
    is_needed: AtomicBool,
    jobs: OnceLock<mpsc::Sender<Job>>,
}

static SPAWNER: PerProcess<Spawner> = PerProcess::new();

/// Gives the calling thread the process's priority, if its own is lower. False if it may not.
pub(crate) fn restore() -> bool {
    let is_restored = os::process_nice_if_lowered().is_none_or(os::set_nice);
    if !is_restored {
        SPAWNER.is_needed.store(true, Relaxed);
    }
    is_restored
}

/// Starts the spawner, if it is needed and the calling thread has the priority to pass on. Tells
/// whether there is one.
pub(crate) fn ensure_spawner() -> bool {
    let is_missing = SPAWNER.is_needed.load(Relaxed) && SPAWNER.jobs.get().is_none();
    if is_missing && os::process_nice_if_lowered().is_none() {
        let (sender, jobs) = mpsc::channel::<Job>();
        let thread = std::thread::Builder::new().name("spawner".to_owned());
        let serve = move || {
            for job in jobs {
                contain(job);
            }
        };
        if thread.spawn(serve).is_ok() {
            // The loser of a race drops its sender, which ends its thread.
            let _ = SPAWNER.jobs.set(sender);
        }
    }
    SPAWNER.jobs.get().is_some()
}

/// Calls `create_thread` here, or on the spawner if this thread's priority is lowered. With no
/// spawner it is called here all the same, since a slow worker is better than none.
pub(crate) fn at_normal_priority(create_thread: impl FnOnce() + Send + 'static) {
    let is_delegated = ensure_spawner() && os::process_nice_if_lowered().is_some();
    match SPAWNER.jobs.get().filter(|_| is_delegated) {
        Some(jobs) => {
            if let Err(mpsc::SendError(job)) = jobs.send(Box::new(create_thread)) {
                job();
            }
        }
        None => create_thread(),
    }
}

#[cfg(target_os = "linux")]
mod os {
    use rustix::process::{getpid, getpriority_process, setpriority_process};

    /// The main thread's nice value, if the calling thread's is higher.
    pub(super) fn process_nice_if_lowered() -> Option<i32> {
        let process = getpriority_process(Some(getpid())).ok()?;
        (getpriority_process(None).ok()? > process).then_some(process)
    }

    pub(super) fn set_nice(nice: i32) -> bool {
        setpriority_process(None, nice).is_ok()
    }
}

/// Elsewhere the nice value belongs to the whole process.
#[cfg(not(target_os = "linux"))]
mod os {
    pub(super) fn process_nice_if_lowered() -> Option<i32> {
        None
    }

    pub(super) fn set_nice(_: i32) -> bool {
        false
    }
}
