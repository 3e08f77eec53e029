//! The queue's entries, and the ordered lists that link them.

use super::tenant::TenantId;
use crate::sys::time::Instant;
use crate::task::{Header, TaskId, TaskRef};
use slab::Slab;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

pub(crate) type NodeId = u32;
/// A node's rank in its list. It is given at the call, and again at admission.
pub(super) type Order = u64;

const NONE: NodeId = NodeId::MAX;
/// As a link's `previous`, it says that the node is in its list's `late` map.
const LATE: NodeId = NONE - 1;
/// The most nodes whose memory an empty queue keeps.
const KEPT_NODES: usize = 2048;

/// Finds a node again, or shows that it has left, without keeping its task alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeKey {
    pub(crate) task: TaskId,
    node: NodeId,
}

impl NodeKey {
    pub(crate) fn of(header: &Header) -> Self {
        let (task, node) = (header.id, header.node());
        Self { task, node }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    InFlow,
    /// An earlier task of its serial key has yet to end.
    BehindKey,
    /// A claim that waits for the forecast to fall under `max_wait`.
    Postponed,
}

#[derive(Clone, Copy)]
struct Link {
    previous: NodeId,
    next: NodeId,
}

pub(crate) struct Node {
    pub(crate) task: TaskRef,
    /// `NEVER` while it waits for a permit.
    pub(super) admitted_at: Instant,
    pub(super) order: Order,
    pub(super) tenant: TenantId,
    pub(super) position: Position,
    pub(super) is_abandoned: bool,
    /// `max_wait` may end it.
    pub(super) is_timed: bool,
    links: [Link; 2],
}

impl Node {
    #[inline]
    pub(super) fn new(task: TaskRef, order: Order, tenant: TenantId) -> Self {
        let (previous, next) = (NONE, NONE);
        Self {
            task,
            admitted_at: Instant::NEVER,
            order,
            tenant,
            position: Position::InFlow,
            is_abandoned: false,
            is_timed: false,
            links: [Link { previous, next }; 2],
        }
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        &self.task.header
    }

    #[inline]
    pub(crate) fn has_permit(&self) -> bool {
        self.admitted_at != Instant::NEVER
    }

    #[inline]
    pub(crate) fn admitted_at(&self) -> Instant {
        self.admitted_at
    }

    pub(crate) fn is_behind_key(&self) -> bool {
        self.position == Position::BehindKey
    }
}

#[derive(Default)]
pub(super) struct Nodes(Slab<Node>);

impl Nodes {
    #[inline]
    pub(super) fn insert(&mut self, node: Node) -> NodeId {
        let id = NodeId::try_from(self.0.vacant_key()).expect("over 2^32 tasks in the queue");
        node.header().set_node(id);
        self.0.insert(node);
        id
    }

    #[inline]
    pub(super) fn remove(&mut self, id: NodeId) -> Node {
        self.0.remove(id as usize)
    }

    pub(super) fn find(&self, key: NodeKey) -> Option<NodeId> {
        let node = self.0.get(key.node as usize)?;
        (node.header().id == key.task).then_some(key.node)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.0.iter().map(|(id, node)| (id as NodeId, node))
    }

    /// Gives back the memory of a long queue that has gone.
    pub(super) fn trim(&mut self) {
        if self.0.is_empty() && self.0.capacity() > KEPT_NODES {
            self.0 = Slab::new();
        }
    }

    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(super) fn capacity(&self) -> usize {
        self.0.capacity()
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.0[id as usize]
    }
}

impl IndexMut<NodeId> for Nodes {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.0[id as usize]
    }
}

/// A node is in one list for its position, and may be in a second one for its serial key.
pub(super) type List = LinkedNodes<0>;
pub(super) type KeyList = LinkedNodes<1>;

/// A doubly linked list, from which any node leaves in constant time.
pub(super) struct LinkedNodes<const LINK: usize> {
    head: NodeId,
    tail: NodeId,
    len: u32,
    /// Nodes that came with an earlier order than the tail's, as a key's next task does.
    #[allow(clippy::box_collection, reason = "it is rare, and each tenant has six")]
    late: Option<Box<BTreeMap<Order, NodeId>>>,
}

impl<const LINK: usize> Default for LinkedNodes<LINK> {
    fn default() -> Self {
        Self {
            head: NONE,
            tail: NONE,
            len: 0,
            late: None,
        }
    }
}

impl<const LINK: usize> LinkedNodes<LINK> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn first(&self, nodes: &Nodes) -> Option<NodeId> {
        let linked = (self.head != NONE).then_some(self.head);
        match self.late.as_ref().and_then(|late| late.first_key_value()) {
            Some((&order, &late)) if linked.is_none_or(|id| order < nodes[id].order) => Some(late),
            _ => linked,
        }
    }

    /// The late nodes, which are usually the oldest, and then the linked ones that follow `after`.
    pub(super) fn iter<'a>(
        &'a self,
        nodes: &'a Nodes,
        after: Option<NodeId>,
    ) -> impl Iterator<Item = NodeId> + 'a {
        let link = |id: NodeId| nodes[id].links[LINK];
        let present = |id: NodeId| (id != NONE).then_some(id);
        let after = after.map(link).filter(|link| link.previous != LATE);
        let start = present(after.map_or(self.head, |link| link.next));
        let late = self.late.iter().flat_map(|late| late.values().copied());
        late.chain(std::iter::successors(start, move |&id| {
            present(link(id).next)
        }))
    }

    #[inline]
    pub(super) fn push_back(&mut self, nodes: &mut Nodes, id: NodeId) {
        let (previous, next) = (self.tail, NONE);
        nodes[id].links[LINK] = Link { previous, next };
        match previous {
            NONE => self.head = id,
            _ => nodes[previous].links[LINK].next = id,
        }
        self.tail = id;
        self.len += 1;
    }

    /// Adds a node at the rank that its order gives it.
    #[inline]
    pub(super) fn insert(&mut self, nodes: &mut Nodes, id: NodeId) {
        let order = nodes[id].order;
        if self.tail == NONE || nodes[self.tail].order < order {
            return self.push_back(nodes, id);
        }
        nodes[id].links[LINK].previous = LATE;
        self.late.get_or_insert_default().insert(order, id);
        self.len += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, nodes: &mut Nodes, id: NodeId) {
        let Link { previous, next } = nodes[id].links[LINK];
        self.len -= 1;
        match previous {
            LATE => return self.remove_late(nodes[id].order),
            NONE => self.head = next,
            _ => nodes[previous].links[LINK].next = next,
        }
        match next {
            NONE => self.tail = previous,
            _ => nodes[next].links[LINK].previous = previous,
        }
    }

    fn remove_late(&mut self, order: Order) {
        let removed = self.late.as_mut().and_then(|late| late.remove(&order));
        debug_assert!(removed.is_some(), "a late node is in its list's map");
    }
}
