//! What the crate asks of the operating system.

pub(crate) mod affinity;
#[cfg(target_os = "linux")]
mod cgroup;
pub(crate) mod cpu_clock;
pub(crate) mod fork;
pub(crate) mod priority;
pub(crate) mod sync;
pub(crate) mod time;
pub(crate) mod unwind;

/// The CPUs that the process may use now: its affinity, or its cgroup quota rounded up if that is
/// less. `None` if that cannot be told at the moment, as when no descriptor is free.
///
/// On Linux the first call opens a few small files, and keeps them open for the later ones.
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

#[cfg(all(test, target_os = "linux", not(spawn_bounded_loom)))]
mod tests {
    use super::*;
    use rustix::process::{Resource, Rlimit, getpid, getrlimit, setrlimit};
    use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

    /// It changes the whole process, so it runs again in one of its own.
    #[test]
    fn the_count_follows_the_process_and_needs_a_descriptor_only_at_first() {
        if std::env::var_os("TEST_IS_ALONE").is_none() {
            let mut again = std::process::Command::new(std::env::current_exe().unwrap());
            again.args(["--exact", std::thread::current().name().unwrap()]);
            let output = again.env("TEST_IS_ALONE", "1").output().unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            return assert!(report.contains("1 passed"), "{report}");
        }
        let (usual, current) = (getrlimit(Resource::Nofile), Some(0));
        setrlimit(Resource::Nofile, Rlimit { current, ..usual }).unwrap();
        assert_eq!(cpus(), None);
        assert_eq!(Some(cpus_or_estimate()), affinity::count());
        setrlimit(Resource::Nofile, usual).unwrap();
        let all = cpus().unwrap();

        setrlimit(Resource::Nofile, Rlimit { current, ..usual }).unwrap();
        let mut one_cpu = CpuSet::new();
        one_cpu.set(sched_getcpu());
        let on_pinned_thread = std::thread::spawn(move || {
            sched_setaffinity(None, &one_cpu).unwrap();
            cpus()
        });
        assert_eq!(on_pinned_thread.join().unwrap(), Some(all));
        sched_setaffinity(Some(getpid()), &one_cpu).unwrap();
        assert_eq!(cpus(), Some(1));
    }
}
