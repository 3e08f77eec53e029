//! The one line: a linked list in a slab, in call order, with the admitted part at the front.
//!
//! Admission moves a cursor, not a task, so it cannot change the order. Any entry can leave in
//! constant time.

use crate::clock::{NEVER, Nanos};
use crate::task::{Header, TaskId, TaskRef};
use slab::Slab;
use std::sync::atomic::Ordering::Relaxed;

pub(super) type Slot = u32;
const NONE: Slot = Slot::MAX;
/// Places kept allocated while the pool is idle.
const KEPT_PLACES: usize = 2048;

/// Finds an entry again, or shows that it has left, without keeping it alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    pub(super) id: TaskId,
    slot: Slot,
}

impl Ticket {
    pub(super) fn of(header: &Header) -> Self {
        let (slot, id) = (header.slot.load(Relaxed), header.id);
        Self { slot, id }
    }
}

pub(super) struct Place {
    pub(super) task: TaskRef,
    /// `NEVER` while it waits for a permit.
    pub(super) admitted_at: Nanos,
    ahead: Slot,
    behind: Slot,
}

impl Place {
    pub(super) fn is_waiting(&self) -> bool {
        self.admitted_at == NEVER
    }
}

pub(super) struct Line {
    places: Slab<Place>,
    head: Slot,
    tail: Slot,
    first_waiting: Slot,
    /// Nothing ahead of this can be displaced, so no search passes the same entry twice.
    search_from: Slot,
    queued: usize,
}

impl Default for Line {
    fn default() -> Self {
        Self {
            places: Slab::new(),
            head: NONE,
            tail: NONE,
            first_waiting: NONE,
            search_from: NONE,
            queued: 0,
        }
    }
}

impl Line {
    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub(super) fn queued(&self) -> usize {
        self.queued
    }

    pub(super) fn waiting(&self) -> usize {
        self.len() - self.queued
    }

    pub(super) fn get(&self, slot: Slot) -> &Place {
        &self.places[slot as usize]
    }

    pub(super) fn find(&self, ticket: Ticket) -> Option<Slot> {
        let place = self.places.get(ticket.slot as usize)?;
        (place.task.header.id == ticket.id).then_some(ticket.slot)
    }

    pub(super) fn first(&self) -> Option<Slot> {
        (self.head != NONE).then_some(self.head)
    }

    pub(super) fn first_waiting(&self) -> Option<Slot> {
        (self.first_waiting != NONE).then_some(self.first_waiting)
    }

    pub(super) fn waiting_slots(&self) -> impl Iterator<Item = Slot> {
        let behind = |&slot: &Slot| Some(self.get(slot).behind).filter(|&next| next != NONE);
        std::iter::successors(self.first_waiting(), behind)
    }

    /// Adds a task that holds a permit, ahead of all that wait for one.
    #[inline]
    pub(super) fn push_admitted(&mut self, task: TaskRef, at: Nanos) -> Slot {
        self.queued += 1;
        self.insert(task, at, self.first_waiting)
    }

    #[inline]
    pub(super) fn push_waiting(&mut self, task: TaskRef) -> Slot {
        let slot = self.insert(task, NEVER, NONE);
        if self.first_waiting == NONE {
            self.first_waiting = slot;
        }
        slot
    }

    #[inline]
    fn insert(&mut self, task: TaskRef, admitted_at: Nanos, behind: Slot) -> Slot {
        let slot = Slot::try_from(self.places.vacant_key()).expect("over 2^32 tasks in line");
        task.header.slot.store(slot, Relaxed);
        let ahead = std::mem::replace(self.link_ahead_of(behind), slot);
        *self.link_behind(ahead) = slot;
        if self.search_from == behind {
            self.search_from = slot;
        }
        self.places.insert(Place {
            task,
            admitted_at,
            ahead,
            behind,
        });
        slot
    }

    /// Admits a waiter. Unless it was the first, it passes those ahead of it and gets a new slot.
    #[inline]
    pub(super) fn admit(&mut self, slot: Slot, now: Nanos) -> Slot {
        if slot != self.first_waiting {
            let task = self.remove(slot).task;
            return self.push_admitted(task, now);
        }
        let place = &mut self.places[slot as usize];
        place.admitted_at = now;
        self.first_waiting = place.behind;
        self.queued += 1;
        slot
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: Slot) -> Place {
        let place = self.places.remove(slot as usize);
        *self.link_behind(place.ahead) = place.behind;
        *self.link_ahead_of(place.behind) = place.ahead;
        for cursor in [&mut self.first_waiting, &mut self.search_from] {
            if *cursor == slot {
                *cursor = place.behind;
            }
        }
        self.queued -= usize::from(!place.is_waiting());
        place
    }

    /// The oldest queued task that may be displaced.
    pub(super) fn oldest_displaceable(&mut self) -> Option<Slot> {
        while self.search_from != self.first_waiting {
            let place = self.get(self.search_from);
            if place.task.header.kind.can_be_displaced() {
                return Some(self.search_from);
            }
            self.search_from = place.behind;
        }
        None
    }

    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(super) fn capacity(&self) -> usize {
        self.places.capacity()
    }

    /// Gives back the memory of a long line that has gone.
    pub(super) fn trim(&mut self) {
        if self.is_empty() && self.places.capacity() > KEPT_PLACES {
            self.places = Slab::new();
        }
    }

    #[inline]
    fn link_behind(&mut self, slot: Slot) -> &mut Slot {
        match slot {
            NONE => &mut self.head,
            _ => &mut self.places[slot as usize].behind,
        }
    }

    #[inline]
    fn link_ahead_of(&mut self, slot: Slot) -> &mut Slot {
        match slot {
            NONE => &mut self.tail,
            _ => &mut self.places[slot as usize].ahead,
        }
    }
}
