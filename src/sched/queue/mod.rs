//! Everything that has been called and has not started, and the permits that bound it.
//!
//! This file has the transitions of a node: it is pushed, may be admitted, and then starts or is
//! removed. `choose` says whose turn it is, and `forecast` how long a new call would wait.

mod abandoned;
mod choose;
mod deadlines;
mod forecast;
mod keys;
mod ledger;
mod node;
mod postponed;
mod run_queue;
mod site_index;
mod tenant;

pub(crate) use forecast::Servers;
pub(crate) use ledger::Usage;
pub(crate) use node::{Node, NodeId, NodeKey};
pub(crate) use site_index::SiteBacklog;

use crate::config::Config;
use crate::sys::time::{Instant, Nanos};
use crate::task::{Demand, Header, Kind, Priority, TaskRef};
use node::{List, Nodes, Order, Position};
use run_queue::Charge;
use tenant::{FlowId, NO_TENANT, TenantId};

/// How an entry joins the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entrance {
    Admitted,
    Waiting,
    /// A claim that must first wait for the forecast to fall under `max_wait`.
    Postponed,
}

/// What a running task holds until it ends.
pub(crate) struct Grant {
    flow: FlowId,
    bytes: usize,
    key: Option<u64>,
    charge: Option<Charge>,
}

impl Grant {
    pub(crate) const PLAIN: Self = Self {
        flow: FlowId::PLAIN,
        bytes: 0,
        key: None,
        charge: None,
    };

    pub(crate) fn key(&self) -> Option<u64> {
        self.key
    }
}

/// The number of entries of each sort.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    /// Tasks that hold a permit.
    pub(crate) queued: usize,
    /// Those of them that are in a flow, and so wait only for a thread.
    pub(crate) runnable: usize,
    /// Entries without a permit.
    pub(crate) waiting: usize,
    /// Those of them that have no closure.
    pub(crate) claims: usize,
    /// Those of the claims that do not keep a newer call out: tower services that are not ready.
    yielding: usize,
}

pub(crate) struct Queue {
    nodes: Nodes,
    counts: Counts,
    next_order: Order,
    /// Nodes and running tasks outside the plain flow. The run queue is used only if there are any.
    non_plain: usize,
    ledger: ledger::Ledger,
    tenants: tenant::Tenants,
    sites: site_index::SiteIndex,
    deadlines: deadlines::Deadlines,
    run_queue: run_queue::RunQueue,
    keys: keys::Keys,
    /// The nodes that wait both for a permit and for an earlier task of their key.
    behind_keys: List,
    /// Keys' next tasks that must be admitted even above the limit.
    overtaken: Vec<NodeKey>,
    postponed: postponed::Postponed,
    abandoned: abandoned::Abandoned,
}

fn flow_of(node: &Node) -> FlowId {
    let (priority, tenant) = (node.header().priority, node.tenant);
    FlowId { priority, tenant }
}

impl Queue {
    pub(crate) fn new(config: &Config) -> Self {
        let mut queue = Self {
            nodes: Nodes::default(),
            counts: Counts::default(),
            next_order: 0,
            non_plain: 0,
            ledger: ledger::Ledger::new(config),
            tenants: tenant::Tenants::new(config),
            sites: site_index::SiteIndex::default(),
            deadlines: deadlines::Deadlines::default(),
            run_queue: run_queue::RunQueue::default(),
            keys: keys::Keys::default(),
            behind_keys: List::default(),
            overtaken: Vec::new(),
            postponed: postponed::Postponed::default(),
            abandoned: abandoned::Abandoned::default(),
        };
        queue.reconfigure(config, true);
        queue
    }

    /// A pool that is no longer open disregards reserved permits, in tenants' shares too.
    pub(crate) fn reconfigure(&mut self, config: &Config, is_open: bool) {
        self.ledger.reconfigure(config);
        if !is_open {
            self.ledger.ignore_reserved();
        }
        self.tenants.set_share(config, is_open);
        self.deadlines.reconfigure(config, &self.nodes);
        for tenant in self.tenants.ids().collect::<Vec<_>>() {
            self.refile(tenant);
        }
    }

    /// Adds an entry. `cost` is the time that its site's tasks take, and `is_timed` says whether
    /// `max_wait` may end it.
    #[inline]
    pub(crate) fn push(
        &mut self,
        task: TaskRef,
        entrance: Entrance,
        cost: Nanos,
        is_timed: bool,
    ) -> NodeId {
        let (demand, joined) = (task.header.demand(), task.header.joined);
        let tenant = self.reference_tenant(demand.tenant);
        let mut node = Node::new(task, self.take_order(), tenant);
        node.is_timed = is_timed;
        match entrance {
            Entrance::Admitted => {
                node.admitted_at = joined;
                self.take_permit(tenant, demand.bytes);
            }
            Entrance::Postponed => node.position = Position::Postponed,
            Entrance::Waiting => {}
        }
        let flow = flow_of(&node);
        let id = self.nodes.insert(node);
        if flow != FlowId::PLAIN {
            self.non_plain += 1;
            if self.non_plain == 1 {
                self.refile(NO_TENANT);
            }
        }
        if self.non_plain > 0 && self.tenants.flow(flow).len() == 0 {
            self.run_queue.expect_cost(flow, cost);
        }
        let key = demand.key;
        if key.is_some_and(|key| !self.keys.push(key, &mut self.nodes, id)) {
            self.nodes[id].position = Position::BehindKey;
        }
        self.link(id);
        self.refile(tenant);
        self.deadlines.track(id, &self.nodes);
        key.inspect(|&key| self.note_if_overtaken(key));
        id
    }

    /// Gives a waiting task a permit, whether or not one is free. It goes behind all admitted tasks.
    #[inline]
    pub(crate) fn admit(&mut self, id: NodeId, now: Instant) {
        debug_assert!(!self.nodes[id].has_permit() && self.nodes[id].header().kind.is_task());
        self.unlink(id);
        self.forget_abandonment(id);
        let order = self.take_order();
        let node = &mut self.nodes[id];
        (node.admitted_at, node.order) = (now, order);
        let (tenant, demand) = (node.tenant, node.header().demand());
        self.take_permit(tenant, demand.bytes);
        self.link(id);
        self.refile(tenant);
        if let Some(key) = demand.key {
            self.keys.note_admission(key);
            self.note_if_overtaken(key);
        }
    }

    /// Lets a postponed claim wait for a permit like any other.
    pub(crate) fn resume(&mut self, id: NodeId) {
        debug_assert_eq!(self.nodes[id].position, Position::Postponed);
        self.move_to_flow(id);
    }

    /// Takes out an entry that will not run, and frees whatever it held.
    pub(crate) fn remove(&mut self, id: NodeId) -> Node {
        self.forget_abandonment(id);
        let (node, demand) = self.take_out(id, false);
        if node.has_permit() {
            self.release_permit(node.tenant, demand.bytes);
        }
        self.leave_flow(flow_of(&node));
        demand.key.inspect(|&key| self.advance_key(key));
        node
    }

    /// Takes out a task that starts. It keeps its permit until `finish`.
    #[inline]
    pub(crate) fn start(&mut self, id: NodeId, cost: Nanos, is_in_turn: bool) -> (Node, Grant) {
        debug_assert!(self.nodes[id].has_permit() && !self.nodes[id].is_behind_key());
        let (node, Demand { bytes, key, .. }) = self.take_out(id, true);
        let flow = flow_of(&node);
        if !is_in_turn {
            self.sites.note_turn(&node);
        }
        self.tenants.note_start(flow.tenant);
        let charge = (self.non_plain > 0).then(|| self.run_queue.charge(flow, cost, is_in_turn));
        self.refile(flow.tenant);
        let grant = Grant {
            flow,
            bytes,
            key,
            charge,
        };
        (node, grant)
    }

    /// Takes a permit for an arrival. If that starts without a node, its grant is `Grant::PLAIN`.
    #[inline]
    pub(crate) fn take_plain_permit(&mut self) {
        self.take_permit(NO_TENANT, 0);
    }

    /// Adds an arrival, which has its permit already unless `admitted_at` is `NEVER`.
    pub(crate) fn push_arrival(
        &mut self,
        task: TaskRef,
        admitted_at: Instant,
        cost: Nanos,
        is_timed: bool,
    ) {
        let entrance = if admitted_at == Instant::NEVER {
            Entrance::Waiting
        } else {
            self.release_permit(NO_TENANT, 0);
            Entrance::Admitted
        };
        let id = self.push(task, entrance, cost, is_timed);
        self.nodes[id].admitted_at = admitted_at;
    }

    #[inline]
    pub(crate) fn finish(&mut self, grant: &Grant, ran: Nanos) {
        let flow = grant.flow;
        self.tenants.note_end(flow.tenant);
        self.release_permit(flow.tenant, grant.bytes);
        if let Some(charge) = grant.charge {
            self.run_queue.correct(flow, charge, ran);
        }
        self.leave_flow(flow);
        if let Some(key) = grant.key {
            self.keys.note_end(key);
            self.advance_key(key);
        }
    }

    /// Takes a permit for a `Permit`, whether or not one is free.
    pub(crate) fn reserve(&mut self, demand: Demand) {
        let tenant = self.reference_tenant(demand.tenant);
        self.ledger.reserve(demand.bytes);
        self.tenants.reserve(tenant, demand.bytes);
        self.refile(tenant);
    }

    pub(crate) fn unreserve(&mut self, demand: Demand) {
        let tenant = self.tenants.find(demand.tenant);
        let tenant = tenant.expect("a reservation keeps its tenant");
        self.ledger.unreserve(demand.bytes);
        self.tenants.unreserve(tenant, demand.bytes);
        self.refile(tenant);
        self.tenants.unreference(tenant);
    }

    /// In a forked child, takes over the `Permit`s that the parent's queue had given out.
    pub(crate) fn inherit_reservations(&mut self, parent: &Self) {
        self.ledger.inherit_reserved(&parent.ledger);
        self.tenants.inherit_reserved(&parent.tenants);
    }

    /// Notes that the caller of a task has gone. That matters only while the task has no permit.
    pub(crate) fn abandon(&mut self, id: NodeId) {
        let node = &mut self.nodes[id];
        if !node.has_permit() && !std::mem::replace(&mut node.is_abandoned, true) {
            self.abandoned.add(node.header());
        }
    }

    /// Spares a task from `max_wait`.
    pub(crate) fn stop_timing(&mut self, id: NodeId) {
        self.nodes[id].is_timed = false;
    }

    /// A task whose deadline has passed. The caller must remove it.
    pub(crate) fn pop_overdue(&mut self, now: Instant) -> Option<NodeId> {
        self.deadlines.pop_overdue(&self.nodes, now)
    }

    /// Gives back the memory of a backlog that has gone.
    pub(crate) fn trim(&mut self) {
        self.nodes.trim();
        self.deadlines.trim(&self.nodes);
        self.keys.trim();
        self.abandoned.trim();
        if self.tenants.len() < self.tenants.capacity() / 4 {
            self.tenants.trim();
            self.run_queue.trim(self.tenants.capacity());
        }
    }

    #[inline]
    fn take_order(&mut self) -> Order {
        self.next_order += 1;
        self.next_order
    }

    #[inline]
    fn reference_tenant(&mut self, hash: Option<u64>) -> TenantId {
        let before = self.tenants.len();
        let tenant = self.tenants.reference(hash);
        if self.tenants.len() > before {
            self.run_queue.open_accounts(tenant);
        }
        tenant
    }

    #[inline]
    fn take_permit(&mut self, tenant: TenantId, bytes: usize) {
        self.ledger.take(bytes);
        self.tenants.take(tenant, bytes);
    }

    #[inline]
    fn release_permit(&mut self, tenant: TenantId, bytes: usize) {
        self.ledger.release(bytes);
        self.tenants.release(tenant, bytes);
    }

    /// Puts a node in the list that its position and its permit call for.
    #[inline(always)]
    fn link(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        self.counts.add(node, 1);
        match node.position {
            Position::InFlow => {
                if node.header().kind.is_task() {
                    self.sites.insert(node, id);
                }
                self.tenants
                    .flow_mut(flow_of(node))
                    .insert(&mut self.nodes, id);
            }
            Position::BehindKey if node.has_permit() => {}
            Position::BehindKey => self.behind_keys.push_back(&mut self.nodes, id),
            Position::Postponed => self.postponed.push(&mut self.nodes, id),
        }
    }

    #[inline(always)]
    fn unlink(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        self.counts.add(node, -1);
        match node.position {
            Position::InFlow => {
                if node.header().kind.is_task() {
                    self.sites.remove(node);
                }
                self.tenants
                    .flow_mut(flow_of(node))
                    .remove(&mut self.nodes, id);
            }
            Position::BehindKey if node.has_permit() => {}
            Position::BehindKey => self.behind_keys.remove(&mut self.nodes, id),
            Position::Postponed => self.postponed.remove(&mut self.nodes, id),
        }
    }

    #[inline(always)]
    fn take_out(&mut self, id: NodeId, is_starting: bool) -> (Node, Demand) {
        self.unlink(id);
        let demand = self.nodes[id].header().demand();
        if let Some(key) = demand.key {
            self.keys.remove(key, &mut self.nodes, id, is_starting);
        }
        (self.nodes.remove(id), demand)
    }

    /// Updates the tenant's rank in the run queue, if that is in use.
    #[inline]
    fn refile(&mut self, tenant: TenantId) {
        if self.non_plain > 0 {
            self.run_queue.refile(tenant, &self.tenants, &self.nodes);
        }
    }

    /// The last step for every entry, whether it ran or not.
    #[inline]
    fn leave_flow(&mut self, flow: FlowId) {
        self.refile(flow.tenant);
        if flow != FlowId::PLAIN {
            self.non_plain -= 1;
            self.tenants.unreference(flow.tenant);
        }
    }

    fn move_to_flow(&mut self, id: NodeId) {
        self.unlink(id);
        self.nodes[id].position = Position::InFlow;
        self.link(id);
        self.refile(self.nodes[id].tenant);
    }

    /// Lets the key's next task into its flow, at the rank of its call.
    fn advance_key(&mut self, key: u64) {
        let next = self.keys.next(key, &self.nodes);
        if let Some(id) = next.filter(|&id| self.nodes[id].is_behind_key()) {
            self.move_to_flow(id);
            self.note_if_overtaken(key);
        }
    }

    fn note_if_overtaken(&mut self, key: u64) {
        if let Some(id) = self.keys.overtaken(key, &self.nodes) {
            self.overtaken.push(NodeKey::of(self.nodes[id].header()));
        }
    }

    #[inline]
    fn forget_abandonment(&mut self, id: NodeId) {
        let node = &mut self.nodes[id];
        if std::mem::take(&mut node.is_abandoned) {
            self.abandoned.remove(node.header());
        }
    }
}

impl Counts {
    #[inline(always)]
    fn add(&mut self, node: &Node, change: isize) {
        let add = |count: &mut usize, applies: bool| {
            *count = count.wrapping_add_signed(if applies { change } else { 0 });
        };
        if node.has_permit() {
            add(&mut self.queued, true);
            add(&mut self.runnable, node.position == Position::InFlow);
        } else {
            let kind = node.header().kind;
            add(&mut self.waiting, true);
            add(&mut self.claims, !kind.is_task());
            add(&mut self.yielding, kind == Kind::Readiness);
        }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.queued + self.waiting
    }
}

/// What others may read of the queue.
impl Queue {
    #[inline]
    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    pub(crate) fn find(&self, entry: &Header) -> Option<NodeId> {
        self.locate(NodeKey::of(entry))
    }

    pub(crate) fn locate(&self, key: NodeKey) -> Option<NodeId> {
        self.nodes.find(key)
    }

    /// In no order.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter()
    }

    /// The entries for which `is_wanted` holds, the admitted ones first, each in their order.
    pub(crate) fn select(&self, is_wanted: impl Fn(&Node) -> bool) -> Vec<NodeId> {
        let wanted = self.nodes.iter().filter(|(_, node)| is_wanted(node));
        let mut ranked: Vec<_> = wanted
            .map(|(id, node)| (!node.has_permit(), node.order, id))
            .collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, _, id)| id).collect()
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.len() == 0
    }

    /// Whether the queue is one FIFO list, so that no newer call can rank before its head.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.non_plain == 0
    }

    #[inline]
    pub(crate) fn free(&self) -> Usage {
        self.ledger.free()
    }

    #[inline]
    pub(crate) fn in_use(&self) -> Usage {
        self.ledger.in_use()
    }

    #[inline]
    pub(crate) fn limit(&self) -> Usage {
        self.ledger.limit()
    }

    pub(crate) fn reserved(&self) -> usize {
        self.ledger.reserved().permits
    }

    pub(crate) fn tenants(&self) -> usize {
        self.tenants.len()
    }

    pub(crate) fn keys(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn abandoned(&self) -> usize {
        self.abandoned.len()
    }

    #[inline]
    pub(crate) fn has_too_many_abandoned(&self) -> bool {
        self.abandoned.reach(1, self.limit())
    }

    pub(crate) fn abandoned_calls_refuse(&self, call: &Header) -> bool {
        self.abandoned.refuse(call, self.limit())
    }

    #[inline]
    pub(crate) fn deadline(&self, id: NodeId) -> Instant {
        self.deadlines.of(&self.nodes[id])
    }

    #[inline]
    pub(crate) fn earliest_deadline(&self) -> Instant {
        self.deadlines.earliest()
    }

    /// When the oldest entry was called.
    pub(crate) fn oldest_call(&self) -> Option<Instant> {
        let flows_of = |tenant: TenantId| Priority::ALL.map(|priority| FlowId { priority, tenant });
        let flows = self
            .tenants
            .ids()
            .flat_map(flows_of)
            .map(|id| self.tenants.flow(id));
        let lists = flows.flat_map(|flow| [flow.admitted(), flow.waiting()]);
        let firsts = lists
            .filter_map(|list| list.first(&self.nodes))
            .chain(self.postponed.firsts().next());
        let candidates = firsts.chain(self.keys.oldest_of_each(&self.nodes));
        candidates.map(|id| self.nodes[id].header().joined).min()
    }

    #[cfg(all(test, not(spawn_bounded_loom)))]
    pub(crate) fn capacity(&self) -> usize {
        self.nodes.capacity() + self.tenants.capacity()
    }
}
