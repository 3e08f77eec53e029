//! Whose turn it is: for a permit, for a thread, to pass the head, or to be displaced.

use super::node::{NodeId, Position};
use super::tenant::FlowId;
use super::{Queue, SiteBacklog, flow_of};
use crate::sched::tuning::MEMORY;
use crate::task::{Demand, Priority, SiteId};

impl Queue {
    /// The admitted task that is first in turn for a thread.
    #[inline]
    pub(crate) fn head(&self) -> Option<NodeId> {
        let flow = match self.is_plain() {
            true => FlowId::PLAIN,
            false => self.run_queue.next_runnable()?,
        };
        self.tenants.flow(flow).admitted().first(&self.nodes)
    }

    /// Whether a new call would be admitted at once, given that every waiter who could be has been.
    /// `withheld` permits are not for it.
    #[inline]
    pub(crate) fn has_room_for(&self, demand: Demand, withheld: usize) -> bool {
        self.free().permits > withheld
            && self.ledger.fits_bytes(demand.bytes)
            && ((self.counts.waiting == 0 && demand.tenant.is_none() && demand.key.is_none())
                || self.is_in_turn(demand))
    }

    /// Whether a tower service that was offered a permit can still have it. It has had its turn.
    pub(crate) fn has_room_for_offer(&self, demand: Demand) -> bool {
        let tenant = self.tenants.find(demand.tenant);
        self.in_use().fits(demand.bytes, self.limit())
            && tenant.is_none_or(|tenant| self.tenants.may_take(tenant, demand.bytes))
    }

    fn is_in_turn(&self, demand: Demand) -> bool {
        let Demand {
            priority, bytes, ..
        } = demand;
        let tenant = self.tenants.find(demand.tenant);
        if tenant.is_some_and(|tenant| !self.tenants.may_take(tenant, bytes)) {
            return false;
        }
        let permits = tenant.map_or(0, |tenant| self.tenants[tenant].permits());
        if bytes > 0 && self.has_claim_on_bytes(priority, permits) {
            return false;
        }
        let busy_key = demand.key.filter(|&key| self.keys.unfinished(key) > 0);
        if busy_key
            .is_some_and(|key| !self.ledger.fits_in_half(bytes) || self.keys.has_waiters(key))
        {
            return false;
        }
        let flow = tenant.map(|tenant| self.tenants.flow(FlowId { priority, tenant }));
        !self.has_firm_waiters() || flow.is_none_or(|flow| flow.waiting().is_empty())
    }

    fn has_claim_on_bytes(&self, priority: Priority, permits: usize) -> bool {
        if !self.is_plain() {
            return self.run_queue.has_claim_on_bytes(priority, permits);
        }
        // The run queue is not kept, and only the plain flow can have a waiter.
        let first = self
            .tenants
            .flow(FlowId::PLAIN)
            .waiting()
            .first(&self.nodes);
        first.is_some_and(|id| self.nodes[id].header().bytes() > 0)
            && (priority.rank(), permits)
                >= (
                    Priority::Normal.rank(),
                    self.tenants[FlowId::PLAIN.tenant].permits(),
                )
    }

    /// Whether any waiter keeps newer calls out. A tower service that is not ready does not.
    #[inline]
    pub(crate) fn has_firm_waiters(&self) -> bool {
        self.counts.waiting > self.counts.yielding
    }

    /// A key's next task that must be admitted now, even above the limit.
    #[inline]
    pub(crate) fn pop_overtaken(&mut self) -> Option<NodeId> {
        let nodes = &self.nodes;
        let mut keys = std::iter::from_fn(|| self.overtaken.pop());
        keys.find_map(|key| nodes.find(key).filter(|&id| !nodes[id].has_permit()))
    }

    /// The waiter that a free permit goes to.
    #[inline]
    pub(crate) fn next_waiter(&self) -> Option<NodeId> {
        let fits_bytes = |bytes: usize| self.ledger.fits_bytes(bytes);
        let in_flow = match self.is_plain() {
            true => {
                let first = self
                    .tenants
                    .flow(FlowId::PLAIN)
                    .waiting()
                    .first(&self.nodes);
                first.filter(|&id| fits_bytes(self.nodes[id].header().bytes()))
            }
            false => self
                .run_queue
                .next_waiter(&self.tenants, &self.nodes, fits_bytes),
        };
        in_flow.or_else(|| self.next_waiter_behind_key())
    }

    /// A task that cannot start yet takes only from the first half of the pool.
    fn next_waiter_behind_key(&self) -> Option<NodeId> {
        let id = self.behind_keys.first(&self.nodes)?;
        let node = &self.nodes[id];
        let Demand {
            priority,
            bytes,
            key,
            ..
        } = node.header().demand();
        let next_of_key = self.keys.next(key?, &self.nodes);
        let first_of_flow = self
            .tenants
            .flow(flow_of(node))
            .waiting()
            .first(&self.nodes);
        let may_take = next_of_key.is_none_or(|next| self.nodes[next].has_permit())
            && first_of_flow.is_none_or(|first| self.nodes[first].order > node.order)
            && self.ledger.fits_in_half(bytes)
            && self.tenants.may_take(node.tenant, bytes)
            && (bytes == 0 || !self.has_claim_on_bytes(priority, usize::MAX));
        may_take.then_some(id)
    }

    #[inline]
    pub(crate) fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    /// Whether a claim of the call's own priority and tenant is postponed.
    pub(crate) fn has_postponed_before(&self, demand: Demand) -> bool {
        let flow = self.flow_for(demand);
        flow.is_some_and(|flow| self.postponed.has(flow))
    }

    /// The first postponed claims of the few flows that have waited longest.
    pub(crate) fn next_postponed(&self) -> impl Iterator<Item = NodeId> {
        self.postponed.firsts().take(MEMORY as usize)
    }

    /// The task that must start before this one can: itself, or its key's next task. `None` while
    /// a task of its key runs.
    pub(crate) fn first_of_its_key(&self, id: NodeId) -> Option<NodeId> {
        match self.nodes[id].position {
            Position::BehindKey => self
                .keys
                .next(self.nodes[id].header().demand().key?, &self.nodes),
            _ => Some(id),
        }
    }

    pub(crate) fn tenant_has_free_thread(&self, id: NodeId) -> bool {
        self.tenants.free_threads(self.nodes[id].tenant) > 0
    }

    /// Whether the task's bytes fit, or are counted already.
    pub(crate) fn fits_bytes(&self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        node.has_permit() || self.ledger.fits_bytes(node.header().bytes())
    }

    /// Whether tasks of several sites are in flows. Otherwise none can pass the head.
    #[inline]
    pub(crate) fn has_several_sites(&self) -> bool {
        self.sites.active_sites() > 1
    }

    /// The best task that may pass the head, of the sites and priorities for which `may_pass` holds.
    /// It is an admitted task if `has_permit`, and otherwise a waiter that could take a free permit.
    pub(crate) fn next_to_pass(
        &mut self,
        has_permit: bool,
        may_pass: impl Fn(SiteId, Priority) -> bool,
    ) -> Option<NodeId> {
        self.sites.prune();
        let is_candidate = |&(site, backlog): &(SiteId, SiteBacklog), priority: Priority| {
            (backlog.admitted > 0) == has_permit && may_pass(site, priority)
        };
        self.sites
            .backlogs()
            .find(|it| is_candidate(it, Priority::High))?;
        self.sites.build(&self.nodes);

        self.run_queue
            .start_order()
            .into_iter()
            .find_map(|priority| {
                let oldest_of = |(site, _): (SiteId, SiteBacklog)| {
                    let flows = self.sites.oldest(site, has_permit, priority);
                    flows
                        .take(MEMORY as usize)
                        .find(|&id| self.flow_lets_pass(id))
                };
                let rank = |&id: &NodeId| {
                    let node = &self.nodes[id];
                    (self.run_queue.virtual_time(flow_of(node)), node.order)
                };
                let candidates = self
                    .sites
                    .backlogs()
                    .filter(|it| is_candidate(it, priority));
                candidates.filter_map(oldest_of).min_by_key(rank)
            })
    }

    fn flow_lets_pass(&self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        let flow = self.tenants.flow(flow_of(node));
        // A task that passes others of its tenant leaves them a thread, since it may wait for one.
        let is_first = flow
            .admitted()
            .first(&self.nodes)
            .is_none_or(|first| first == id);
        let has_thread = self.tenants.free_threads(node.tenant) > usize::from(!is_first);
        let bytes = node.header().bytes();
        has_thread
            && (node.has_permit()
                || (flow.waiting_bytes() <= self.free().bytes
                    && self.tenants.may_take(node.tenant, bytes)))
    }

    /// The task to displace for a new call: the oldest of the longest flow at the lowest priority,
    /// which is not above the call's. `None` unless that would get the call a permit.
    pub(crate) fn victim_for(&mut self, demand: Demand) -> Option<NodeId> {
        let is_behind_key = demand.key.is_some_and(|key| self.keys.unfinished(key) > 0);
        if self.has_firm_waiters() || is_behind_key || self.in_use().permits > self.limit().permits
        {
            return None;
        }
        let own = self.tenants.find(demand.tenant);
        let at_share = own.filter(|&tenant| !self.tenants.may_take(tenant, demand.bytes));
        let victim = Priority::ALL[demand.priority.rank()..]
            .iter()
            .rev()
            .find_map(|&priority| {
                let flow = match at_share {
                    Some(tenant) => FlowId { priority, tenant },
                    None if self.is_plain() => {
                        Some(FlowId::PLAIN).filter(|it| it.priority == priority)?
                    }
                    None => {
                        let flows = self.run_queue.runnable(priority);
                        flows.max_by_key(|&flow| self.tenants.flow(flow).len())?
                    }
                };
                self.tenants.flow_mut(flow).oldest_displaceable(&self.nodes)
            })?;

        let (tenant, bytes) = (
            self.nodes[victim].tenant,
            self.nodes[victim].header().bytes(),
        );
        self.release_permit(tenant, bytes);
        let has_room = self.has_room_for(demand, 0);
        self.take_permit(tenant, bytes);
        has_room.then_some(victim)
    }
}
