//! Rare meetings of options at the door.

use super::Stepper;
use crate::config::WhenFull;
use crate::error::RefusalKind;
use crate::sched::{Admission, Caller};
use crate::task::{Kind, Options};

#[test]
fn a_draining_pool_does_not_repeat_its_own_tasks_refusal_to_others() {
    let mut sim = Stepper::with_limits(1, 1, 0);
    sim.reconfigure(|config| config.when_full = WhenFull::Reject);
    sim.spawn(1);
    sim.pass(0);
    sim.change(|it, _| it.shutdown());
    for (is_worker, refusal) in [(true, RefusalKind::Full), (false, RefusalKind::Closed)] {
        let task = sim.entry(Kind::Bounded, Options::default());
        let claim = None;
        let answer = sim.call(&task, Caller { is_worker, claim });
        assert_eq!(answer, Admission::Refused(refusal));
    }
}
