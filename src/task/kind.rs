//! The ways into a pool, and the rules that go with each.

/// The call that made an entry of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// From `spawn_bounded`.
    Bounded,
    /// From `spawn_blocking`.
    Blocking,
    Submit,
    TrySubmit,
    /// It brings a reserved permit with it.
    Permitted,
    /// From a stream adapter, which has waited for a free permit.
    Adapted,
    /// It waits for a permit, and leaves the queue with it.
    Reserve,
    TryReserve,
    /// A stream adapter's wait. It waits until a permit is free, and leaves the queue without it.
    Turn,
    /// A tower service's wait. It leaves the queue with an offer that a newer call may take.
    Readiness,
    /// The same, for a service that came too late for its offer. Nobody else may take this offer.
    FirmReadiness,
}

/// What a call meets when the pool has no room for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoRoom {
    Wait,
    Refuse,
    /// `Config::when_full` decides.
    Policy,
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// It has a closure to run. An entry without one is a *claim*.
    pub(crate) is_task: bool,
    pub(crate) no_room: NoRoom,
    /// Its caller waits to hear whether it got in.
    pub(crate) awaits_admission: bool,
    /// A refusal gives its caller a `Refused`, and not a handle that fails.
    pub(crate) hands_back: bool,
}

impl Kind {
    #[inline]
    pub(crate) const fn rules(self) -> Rules {
        use NoRoom::{Policy, Refuse, Wait};
        let (is_task, no_room, awaits_admission, hands_back) = match self {
            Self::Bounded => (true, Policy, false, false),
            Self::Blocking | Self::Permitted | Self::Adapted => (true, Wait, false, false),
            Self::Submit => (true, Policy, true, true),
            Self::TrySubmit => (true, Refuse, false, true),
            Self::TryReserve => (false, Refuse, false, true),
            Self::Reserve | Self::Turn | Self::Readiness | Self::FirmReadiness => {
                (false, Wait, true, true)
            }
        };
        Rules {
            is_task,
            no_room,
            awaits_admission,
            hands_back,
        }
    }

    #[inline]
    pub(crate) const fn is_task(self) -> bool {
        self.rules().is_task
    }

    /// Whether overload may turn it away, or displace it.
    #[inline]
    pub(crate) fn may_be_shed(self) -> bool {
        self.rules().no_room != NoRoom::Wait
    }
}
