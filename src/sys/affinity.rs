//! The CPUs on which the process may run.
//!
//! Linux keeps an affinity for each thread, and a new thread inherits its creator's. The main
//! thread's stands for the process, as it does for `taskset -p`.

#[cfg(target_os = "linux")]
mod imp {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    fn of_process() -> Option<CpuSet> {
        sched_getaffinity(Some(rustix::process::getpid())).ok()
    }

    /// How many CPUs the process may run on. It takes no descriptor.
    pub(crate) fn count() -> Option<usize> {
        of_process().map(|cpus| cpus.count() as usize)
    }

    /// Gives the calling thread the process's affinity, in place of the one that it inherited.
    pub(crate) fn reset() {
        let own = sched_getaffinity(None).ok();
        if let Some(cpus) = of_process().filter(|&cpus| Some(cpus) != own) {
            // A thread that may not move still works where it is.
            let _ = sched_setaffinity(None, &cpus);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    /// How many CPUs the process may run on.
    pub(crate) fn count() -> Option<usize> {
        std::thread::available_parallelism().ok().map(usize::from)
    }

    /// Threads on macOS and Windows do not inherit an affinity from their creator.
    pub(crate) fn reset() {}
}

pub(crate) use imp::{count, reset};
