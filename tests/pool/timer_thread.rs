//! Every pool's timers share one thread, which no user code may run on or hold up.

use crate::support::*;
use spawn_bounded::TaskError;

#[apply(guarded)]
fn a_hook_whose_destructor_blocks_holds_up_no_timer() {
    let (other, stuck) = (pool(1, 1), Gate::default());
    let _busy = Gate::holding(&other, 1);
    let capture = OnDrop(stuck.task());
    let hooked = limits(1, 0).on_thread_stop(move || _ = &capture);
    let hooked = hooked.shutdown_on(Default::default()).build().unwrap();
    // Either this thread or the pool's timer task lets go of the pool last.
    std::thread::spawn(|| drop(hooked));
    stuck.arrived.reaches(1);

    let late = other.task().start_within(MS).spawn_bounded(|| ());
    let outcome = futures::executor::block_on(late.outcome());
    assert!(matches!(outcome, Err(TaskError::Expired)));
}
