//! What the crate asks of the operating system.

pub(crate) mod affinity;
#[cfg(target_os = "linux")]
mod cgroup;
pub(crate) mod fork;
pub(crate) mod priority;

/// The CPUs that the process may use now: its affinity, or its cgroup quota rounded up if that is
/// less. `None` if that cannot be told at the moment, as when no descriptor is free.
///
/// On Linux it opens a few small files, one at a time, and keeps none open.
pub(crate) fn cpus() -> Option<usize> {
    let cpus = affinity::count()?;
    #[cfg(target_os = "linux")]
    let cpus = cpus.min(cgroup::quota().ok()?.unwrap_or(cpus));
    Some(cpus.max(1))
}

/// As [`cpus`], for a caller that has no earlier answer to keep.
pub(crate) fn cpus_or_estimate() -> usize {
    let of_this_thread = || std::thread::available_parallelism().map_or(1, usize::from);
    cpus()
        .or_else(affinity::count)
        .unwrap_or_else(of_this_thread)
}
