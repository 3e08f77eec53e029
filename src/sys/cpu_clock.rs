//! How much CPU time the process and its threads have used. Nothing here opens a file.

use super::time::{MILLI, Nanos, nanos};

/// What the platform's CPU clocks can tell.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuClocks {
    /// One thread can read another's clock.
    pub(crate) reads_other_threads: bool,
    /// The step in which the clocks advance.
    pub(crate) resolution: Nanos,
}

impl CpuClocks {
    pub(crate) const NATIVE: Self = Self {
        reads_other_threads: cfg!(any(target_os = "linux", spawn_bounded_loom)),
        resolution: if cfg!(windows) { 16 * MILLI } else { 0 },
    };
}

/// The CPU time of all the process's threads. The cost grows with their number.
pub(crate) fn process_time() -> Nanos {
    let time = cpu_time::ProcessTime::try_now().ok();
    real_only(time.map_or(0, |time| nanos(time.as_duration())))
}

fn own_time() -> Nanos {
    let time = cpu_time::ThreadTime::try_now().ok();
    real_only(time.map_or(0, |time| nanos(time.as_duration())))
}

/// A model must run the same way each time, so there no thread uses any CPU.
fn real_only(time: Nanos) -> Nanos {
    if cfg!(spawn_bounded_loom) { 0 } else { time }
}

/// What a thread did while a [`Stopwatch`] ran.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuUse {
    pub(crate) cpu: Nanos,
    /// False if the thread is known to have left its CPU only because it was preempted.
    pub(crate) may_have_slept: bool,
}

/// Measures the calling thread, for about a microsecond in system calls.
pub(crate) struct Stopwatch {
    cpu: Nanos,
    sleeps: Option<u64>,
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        let sleeps = platform::own_sleeps();
        let cpu = own_time();
        Self { cpu, sleeps }
    }

    /// `elapsed` is the real time since the start.
    pub(crate) fn stop(self, elapsed: Nanos) -> CpuUse {
        let cpu = own_time().saturating_sub(self.cpu);
        let has_slept = || self.sleeps.is_none() || self.sleeps != platform::own_sleeps();
        CpuUse {
            cpu,
            may_have_slept: cpu < elapsed && has_slept(),
        }
    }
}

pub(crate) use platform::ThreadClock;

#[cfg(all(target_os = "linux", not(spawn_bounded_loom)))]
mod platform {
    use super::{Nanos, nanos};
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::time::ClockId;

    /// One thread's CPU clock, which any thread of the process may read.
    #[derive(Clone, Copy)]
    pub(crate) struct ThreadClock(ClockId);

    impl ThreadClock {
        pub(crate) fn of_this_thread() -> Self {
            // This is the kernel's encoding of a thread's clock, as `pthread_getcpuclockid` gives it.
            let thread = nix::unistd::gettid().as_raw();
            Self(ClockId::from_raw((!thread << 3) | 6))
        }

        pub(crate) fn read(self) -> Option<Nanos> {
            self.0.now().ok().map(|time| nanos(time.into()))
        }
    }

    pub(super) fn own_sleeps() -> Option<u64> {
        let usage = getrusage(UsageWho::RUSAGE_THREAD).ok()?;
        Some(usage.voluntary_context_switches() as u64)
    }
}

#[cfg(not(all(target_os = "linux", not(spawn_bounded_loom))))]
mod platform {
    use super::Nanos;

    /// No safe crate reads another thread's clock here.
    #[derive(Clone, Copy)]
    pub(crate) struct ThreadClock;

    impl ThreadClock {
        pub(crate) fn of_this_thread() -> Self {
            Self
        }

        pub(crate) fn read(self) -> Option<Nanos> {
            cfg!(spawn_bounded_loom).then_some(0)
        }
    }

    pub(super) fn own_sleeps() -> Option<u64> {
        None
    }
}
