//! Scenarios on machines of every size, in simulated time.

mod cpus;
mod growth;
mod load;
mod mixed;
mod sharing;
mod throughput;
mod world;

use super::CPU_COUNTS;
use super::harness::Os;
use world::{SourceId, World};

/// Runs a scenario on each of `systems`, at every size, and reports all of its faults.
fn on_machines(systems: &[Os], scenario: impl Fn(Os, usize) -> Result<(), String>) {
    let machines = systems
        .iter()
        .flat_map(|&os| CPU_COUNTS.map(|cpus| (os, cpus)));
    let faults: Vec<_> = machines
        .filter_map(|(os, cpus)| {
            Some(format!(
                "{os:?}, {cpus} CPUs: {}",
                scenario(os, cpus).err()?
            ))
        })
        .collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// Ends a scenario with a fault unless the comparison holds.
macro_rules! ensure {
    ($left:expr, $relation:tt, $right:expr) => {
        let (left, right) = ($left, $right);
        let holds = left $relation right;
        if !holds {
            return Err(format!("{} is {left:.2?}, against {right:.2?}", stringify!($left)));
        }
    };
}
use ensure;
