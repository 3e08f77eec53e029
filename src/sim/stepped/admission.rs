//! Rare meetings of options at the door.

use super::Stepper;
use crate::config::WhenFull;
use crate::error::RefusalKind;
use crate::sched::{Admission, Caller};
use crate::sys::time::MILLI;
use crate::task::{Demand, Kind, Options};
use std::time::Duration;

fn call(sim: &mut Stepper, kind: Kind, demand: Demand) -> Admission {
    let options = Options {
        demand,
        ..Options::default()
    };
    let entry = sim.entry(kind, options);
    sim.call(&entry, Caller::default())
}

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

#[test]
fn a_call_behind_its_key_does_not_pass_a_waiter_for_bytes() {
    let mut sim = Stepper::with_limits(1, 1, 20);
    sim.reconfigure(|config| config.max_bytes = Some(10));
    let calls = [(Some(1), 6), (None, 6), (Some(1), 0)];
    for (key, bytes) in calls {
        let demand = Demand {
            key,
            bytes,
            ..Demand::default()
        };
        call(&mut sim, Kind::Submit, demand);
    }
    assert_eq!((sim.stats().queued, sim.stats().waiting), (1, 2));
    sim.drain();
    assert_eq!(sim.stats().completed, 3);
}

#[test]
fn a_reservation_may_follow_a_serial_call_that_took_the_last_of_its_half() {
    let mut sim = Stepper::with_limits(1, 1, 3);
    let demand = Demand {
        key: Some(1),
        ..Demand::default()
    };
    call(&mut sim, Kind::Bounded, demand);
    sim.pass(0);
    for kind in [Kind::Bounded, Kind::Reserve] {
        assert_eq!(call(&mut sim, kind, demand), Admission::Admitted);
    }
    assert_eq!((sim.stats().queued, sim.stats().reserved), (1, 1));
}

#[test]
fn a_postponed_claim_does_not_wait_behind_one_whose_tenant_is_at_its_share() {
    let mut sim = Stepper::with_limits(1, 1, 10);
    sim.reconfigure(|config| (config.max_wait, config.tenant_share) = (Some(Duration::ZERO), 0.0));
    sim.spawn(1);
    sim.pass(MILLI);
    sim.drain();
    let of_tenant = |tenant: u64| Demand {
        tenant: Some(tenant),
        ..Demand::default()
    };
    assert_eq!(
        call(&mut sim, Kind::Reserve, of_tenant(1)),
        Admission::Admitted
    );
    sim.spawn(1);
    sim.pass(0);
    for tenant in [1, 1, 1, 1, 1, 1, 1, 1, 2] {
        assert_eq!(
            call(&mut sim, Kind::Reserve, of_tenant(tenant)),
            Admission::Waiting
        );
    }
    sim.drain();
    assert_eq!(sim.stats().reserved, 2);
}
