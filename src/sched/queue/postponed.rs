//! Claims that wait for their forecast to fall under `max_wait`. Each flow has a list of its own,
//! so that one tenant's backlog does not keep another tenant's claims waiting.

use super::flow_of;
use super::node::{List, NodeId, Nodes, Order};
use super::tenant::FlowId;
use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Postponed {
    /// No list is empty.
    flows: BTreeMap<FlowId, List>,
    /// The first claim of each list.
    firsts: BTreeMap<Order, NodeId>,
}

impl Postponed {
    pub(super) fn push(&mut self, nodes: &mut Nodes, id: NodeId) {
        let list = self.flows.entry(flow_of(&nodes[id])).or_default();
        if list.is_empty() {
            self.firsts.insert(nodes[id].order, id);
        }
        list.push_back(nodes, id);
    }

    pub(super) fn remove(&mut self, nodes: &mut Nodes, id: NodeId) {
        let flow = flow_of(&nodes[id]);
        let list = self.flows.get_mut(&flow);
        let list = list.expect("a postponed claim is in its flow's list");
        list.remove(nodes, id);
        self.firsts.remove(&nodes[id].order);
        match list.first(nodes) {
            Some(first) => drop(self.firsts.insert(nodes[first].order, first)),
            None => drop(self.flows.remove(&flow)),
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.firsts.is_empty()
    }

    pub(super) fn has(&self, flow: FlowId) -> bool {
        self.flows.contains_key(&flow)
    }

    /// The first claim of each flow, oldest first.
    pub(super) fn firsts(&self) -> impl Iterator<Item = NodeId> {
        self.firsts.values().copied()
    }
}
