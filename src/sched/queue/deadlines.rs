//! The start deadlines of the queue's tasks.
//!
//! Nearly all tasks start in time, so they get no timer of their own and nothing to cancel. Only
//! the earliest deadline has a timer, and records of tasks that have left are dropped in bulk.

use super::node::{Node, NodeId, NodeKey, Nodes};
use crate::config::Config;
use crate::sys::time::{Instant, Nanos, nanos};
use crate::task::Kind;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Stale records that are not worth a pass over the heap.
const SLACK: usize = 64;

#[derive(Default)]
pub(super) struct Deadlines {
    heap: BinaryHeap<Reverse<(Instant, NodeKey)>>,
    max_wait: Option<Nanos>,
}

impl Deadlines {
    /// The instant from which the task may no longer start. Nothing else decides that.
    #[inline]
    pub(super) fn of(&self, node: &Node) -> Instant {
        let header = node.header();
        match self.max_wait {
            // Once `submit` has returned, its caller counts on the task.
            Some(max_wait)
                if node.is_timed && (header.kind == Kind::Bounded || !node.has_permit()) =>
            {
                header.start_by().min(header.joined + max_wait)
            }
            _ => header.start_by(),
        }
    }

    /// Records the deadline of a task that is new, or whose deadline has moved.
    #[inline]
    pub(super) fn track(&mut self, id: NodeId, nodes: &Nodes) {
        let deadline = self.of(&nodes[id]);
        if deadline == Instant::NEVER {
            return;
        }
        if self.heap.len() > 2 * nodes.len() + SLACK {
            self.heap
                .retain(|&Reverse((_, key))| nodes.find(key).is_some());
        }
        self.heap
            .push(Reverse((deadline, NodeKey::of(nodes[id].header()))));
    }

    pub(super) fn reconfigure(&mut self, config: &Config, nodes: &Nodes) {
        let max_wait = config.max_wait.map(nanos);
        if std::mem::replace(&mut self.max_wait, max_wait) != max_wait {
            self.heap.clear();
            nodes.iter().for_each(|(id, _)| self.track(id, nodes));
        }
    }

    #[inline]
    pub(super) fn earliest(&self) -> Instant {
        self.heap
            .peek()
            .map_or(Instant::NEVER, |&Reverse((at, _))| at)
    }

    /// A task whose deadline has passed. The caller must remove it.
    pub(super) fn pop_overdue(&mut self, nodes: &Nodes, now: Instant) -> Option<NodeId> {
        while let Some(&Reverse((at, key))) = self.heap.peek() {
            let present = nodes.find(key);
            if present.is_some() && at > now {
                break;
            }
            self.heap.pop();
            match present {
                Some(id) if self.of(&nodes[id]) <= now => return Some(id),
                Some(id) => self.track(id, nodes),
                None => {}
            }
        }
        None
    }

    pub(super) fn trim(&mut self, nodes: &Nodes) {
        if nodes.len() == 0 {
            self.heap = BinaryHeap::new();
        }
    }
}
