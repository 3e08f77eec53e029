//! Serial keys. Only a key's oldest task is in a flow, and only once the one before it has ended.

use super::node::{KeyList, NodeId, Nodes};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Key {
    /// Its tasks that have not started, in call order.
    tasks: KeyList,
    /// How many of those hold a permit.
    permits: usize,
    is_running: bool,
}

/// The keys that have a task, by hash.
#[derive(Default)]
pub(super) struct Keys(FxHashMap<u64, Key>);

impl Keys {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// How many of the key's tasks are unfinished.
    pub(super) fn unfinished(&self, hash: u64) -> usize {
        let count = |key: &Key| key.tasks.len() + usize::from(key.is_running);
        self.0.get(&hash).map_or(0, count)
    }

    pub(super) fn has_waiters(&self, hash: u64) -> bool {
        let key = self.0.get(&hash);
        key.is_some_and(|key| key.permits < key.tasks.len())
    }

    /// The key's next task, unless one of its tasks is running.
    pub(super) fn next(&self, hash: u64, nodes: &Nodes) -> Option<NodeId> {
        let key = self.0.get(&hash).filter(|key| !key.is_running)?;
        key.tasks.first(nodes)
    }

    /// The key's next task, if it lacks a permit while a later one holds one. That permit could be
    /// the very one that it waits for.
    pub(super) fn overtaken(&self, hash: u64, nodes: &Nodes) -> Option<NodeId> {
        let is_overtaken = |&id: &NodeId| !nodes[id].has_permit() && self.0[&hash].permits > 0;
        self.next(hash, nodes).filter(is_overtaken)
    }

    pub(super) fn oldest_of_each(&self, nodes: &Nodes) -> impl Iterator<Item = NodeId> {
        self.0.values().filter_map(|key| key.tasks.first(nodes))
    }

    /// Adds a task, and tells whether it is the key's only unfinished one.
    pub(super) fn push(&mut self, hash: u64, nodes: &mut Nodes, id: NodeId) -> bool {
        let key = self.0.entry(hash).or_default();
        key.tasks.push_back(nodes, id);
        key.permits += usize::from(nodes[id].has_permit());
        key.tasks.len() == 1 && !key.is_running
    }

    pub(super) fn note_admission(&mut self, hash: u64) {
        self.key(hash).permits += 1;
    }

    /// Takes a task off its key, to start it or to end it unrun.
    pub(super) fn remove(&mut self, hash: u64, nodes: &mut Nodes, id: NodeId, is_starting: bool) {
        let key = self.key(hash);
        debug_assert!(!(is_starting && key.is_running), "one task at a time");
        key.tasks.remove(nodes, id);
        key.permits -= usize::from(nodes[id].has_permit());
        key.is_running |= is_starting;
        if key.tasks.is_empty() && !key.is_running {
            self.0.remove(&hash);
        }
    }

    pub(super) fn note_end(&mut self, hash: u64) {
        let key = self.key(hash);
        key.is_running = false;
        if key.tasks.is_empty() {
            self.0.remove(&hash);
        }
    }

    fn key(&mut self, hash: u64) -> &mut Key {
        self.0
            .get_mut(&hash)
            .expect("a key lives as long as its tasks")
    }

    /// Gives back the memory of keys that have gone.
    pub(super) fn trim(&mut self) {
        self.0.shrink_to(2 * self.0.len());
    }
}
