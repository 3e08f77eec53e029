//! Which flow is next, for a thread and for a permit.
//!
//! A higher priority goes first, but a lower one that it passes is owed a sixteenth of the time.
//! Within a priority this is self-clocked fair queuing: a task is charged its site's estimate when
//! it starts, the charge is corrected when it ends, and the flow whose next task would end first in
//! virtual time is next. A permit goes to the tenant that holds the fewest.
//!
//! A pool whose tasks are all in the plain flow does not use any of this.

use super::node::{NodeId, Nodes, Order};
use super::tenant::{FlowId, TenantId, Tenants};
use crate::sched::tuning::{STALE, STANDBY_PERIOD};
use crate::sys::time::Nanos;
use crate::task::Priority;
use std::collections::BTreeMap;

const LEVELS: usize = Priority::ALL.len();
/// A higher priority gets this many times the time of a lower one that waits.
pub(crate) const PRIORITY_RATIO: i64 = 15;

/// Lower goes first. The order of the flow's first node breaks ties.
type Rank = (u64, Order);

#[derive(Default)]
struct Level {
    /// The virtual time at which the task that last started in its turn will end.
    clock: Nanos,
    /// Flows that could start a task, by that task's virtual end.
    runnable: BTreeMap<Rank, TenantId>,
    /// Flows that could take a permit, by their tenants' permits. The second map has those whose
    /// first waiter needs bytes too.
    admissible: [BTreeMap<Rank, TenantId>; 2],
    /// Time that it has earned by being passed, less what it has used ahead of a higher level.
    owed: i64,
}

impl Level {
    fn has_work(&self) -> bool {
        !(self.runnable.is_empty() && self.admissible.iter().all(BTreeMap::is_empty))
    }

    /// Whether the level is owed enough to go ahead of higher ones. The minimum lets a few quick
    /// tasks start in exact priority order.
    fn is_due(&self) -> bool {
        self.owed >= STANDBY_PERIOD as i64
    }
}

/// A flow's standing, and where it is filed in its level.
#[derive(Clone, Copy, Default)]
struct Account {
    virtual_time: Nanos,
    /// The estimate for its next task.
    cost: Nanos,
    runnable: Option<Rank>,
    admissible: Option<(usize, Rank)>,
}

/// What a running task was charged, so that its end can correct it.
#[derive(Clone, Copy)]
pub(super) struct Charge {
    estimate: Nanos,
    /// The other levels that had work when it started.
    passed: [bool; LEVELS],
}

#[derive(Default)]
pub(super) struct RunQueue {
    levels: [Level; LEVELS],
    /// By tenant and priority.
    accounts: Vec<[Account; LEVELS]>,
}

impl RunQueue {
    fn account(&mut self, flow: FlowId) -> &mut Account {
        let tenant = flow.tenant as usize;
        if tenant >= self.accounts.len() {
            self.accounts.resize(tenant + 1, Default::default());
        }
        &mut self.accounts[tenant][flow.priority.rank()]
    }

    /// Clears what the previous tenant with this id left.
    pub(super) fn open_accounts(&mut self, tenant: TenantId) {
        if let Some(accounts) = self.accounts.get_mut(tenant as usize) {
            *accounts = Default::default();
        }
    }

    pub(super) fn expect_cost(&mut self, flow: FlowId, cost: Nanos) {
        self.account(flow).cost = cost;
    }

    /// Files the tenant's flows again, after any change to them or to what the tenant holds.
    pub(super) fn refile(&mut self, tenant: TenantId, tenants: &Tenants, nodes: &Nodes) {
        for priority in Priority::ALL {
            let id = FlowId { priority, tenant };
            let (flow, account) = (tenants.flow(id), *self.account(id));
            if flow.len() > 0 || account.runnable.is_some() || account.admissible.is_some() {
                *self.account(id) = self.refile_flow(id, account, tenants, nodes);
            }
        }
    }

    fn refile_flow(
        &mut self,
        id: FlowId,
        old: Account,
        tenants: &Tenants,
        nodes: &Nodes,
    ) -> Account {
        let (flow, level) = (tenants.flow(id), &mut self.levels[id.priority.rank()]);
        let mut new = old;
        if old.runnable.is_none() {
            // Idling earns no credit.
            new.virtual_time = old.virtual_time.max(level.clock);
        }
        let head = flow.admitted().first(nodes);
        new.runnable = head
            .filter(|_| tenants.free_threads(id.tenant) > 0)
            .map(|head| (new.virtual_time.saturating_add(new.cost), nodes[head].order));
        new.admissible = flow.waiting().first(nodes).and_then(|waiter| {
            let bytes = nodes[waiter].header().bytes();
            let rank = (tenants[id.tenant].permits() as u64, nodes[waiter].order);
            let may_take = tenants.may_take(id.tenant, bytes);
            may_take.then_some((usize::from(bytes > 0), rank))
        });

        if new.runnable != old.runnable {
            old.runnable.map(|rank| level.runnable.remove(&rank));
            level.runnable.extend(new.runnable.zip(Some(id.tenant)));
        }
        if new.admissible != old.admissible {
            if let Some((sized, rank)) = old.admissible {
                level.admissible[sized].remove(&rank);
            }
            if let Some((sized, rank)) = new.admissible {
                level.admissible[sized].insert(rank, id.tenant);
            }
        }
        if !level.has_work() {
            level.owed = level.owed.min(0);
        }
        new
    }

    /// The priorities for which `is_owed` holds, and then the others, each from the highest.
    fn in_turn(&self, is_owed: impl Fn(&Level) -> bool) -> [Priority; LEVELS] {
        let mut priorities = Priority::ALL;
        if self.levels.iter().any(&is_owed) {
            priorities.sort_by_key(|priority| !is_owed(&self.levels[priority.rank()]));
        }
        priorities
    }

    /// The priorities in the order in which they get threads.
    pub(super) fn start_order(&self) -> [Priority; LEVELS] {
        self.in_turn(Level::is_due)
    }

    /// A level that is due needs one permit to collect its time, and then waits its turn again.
    fn admission_order(&self) -> [Priority; LEVELS] {
        self.in_turn(|level| level.is_due() && level.runnable.is_empty())
    }

    pub(super) fn next_runnable(&self) -> Option<FlowId> {
        let first_of = |priority: Priority| self.runnable(priority).next();
        self.start_order().into_iter().find_map(first_of)
    }

    /// The level's flows that could start a task, in their turn.
    pub(super) fn runnable(&self, priority: Priority) -> impl ExactSizeIterator<Item = FlowId> {
        let tenants = self.levels[priority.rank()].runnable.values();
        tenants.map(move |&tenant| FlowId { priority, tenant })
    }

    pub(super) fn virtual_time(&self, flow: FlowId) -> Nanos {
        let accounts = self.accounts.get(flow.tenant as usize);
        accounts.map_or(0, |accounts| accounts[flow.priority.rank()].virtual_time)
    }

    /// The waiter whose turn it is. One whose bytes do not fit keeps those behind it from taking
    /// bytes, or small tasks would starve it.
    pub(super) fn next_waiter(
        &self,
        tenants: &Tenants,
        nodes: &Nodes,
        fits_bytes: impl Fn(usize) -> bool,
    ) -> Option<NodeId> {
        let mut bytes_are_claimed = false;
        self.admission_order().into_iter().find_map(|priority| {
            let first = |flows: &BTreeMap<Rank, TenantId>| {
                let (&rank, &tenant) = flows.first_key_value()?;
                let flow = tenants.flow(FlowId { priority, tenant });
                Some((rank, flow.waiting().first(nodes)?))
            };
            let [without_bytes, with_bytes] = &self.levels[priority.rank()].admissible;
            let sized = first(with_bytes);
            bytes_are_claimed |=
                sized.is_some_and(|(_, id)| !fits_bytes(nodes[id].header().bytes()));
            let candidates = [first(without_bytes), sized.filter(|_| !bytes_are_claimed)];
            candidates.into_iter().flatten().min().map(|(_, id)| id)
        })
    }

    /// Whether a waiter for bytes ranks before a new call whose tenant holds `permits`.
    pub(super) fn has_claim_on_bytes(&self, priority: Priority, permits: usize) -> bool {
        let first = |priority: Priority| {
            let [_, with_bytes] = &self.levels[priority.rank()].admissible;
            with_bytes.keys().next().map(|&(held, _)| held as usize)
        };
        let mut earlier = self
            .admission_order()
            .into_iter()
            .take_while(|&it| it != priority);
        earlier.any(|it| first(it).is_some()) || first(priority).is_some_and(|held| held <= permits)
    }

    /// Charges a task that starts. The flow must be filed again afterwards.
    pub(super) fn charge(&mut self, flow: FlowId, estimate: Nanos, is_in_turn: bool) -> Charge {
        let account = *self.account(flow);
        let level = &mut self.levels[flow.priority.rank()];
        if let (true, Some((virtual_end, _))) = (is_in_turn, account.runnable) {
            level.clock = level.clock.max(virtual_end);
        }
        let passed = self.levels.each_ref().map(Level::has_work);
        self.account(flow).cost = estimate;
        self.add_time(flow, passed, estimate as i64);
        Charge { estimate, passed }
    }

    /// Replaces the estimate with the real time. The flow must be filed again afterwards.
    pub(super) fn correct(&mut self, flow: FlowId, charge: Charge, ran: Nanos) {
        self.add_time(flow, charge.passed, ran as i64 - charge.estimate as i64);
    }

    fn add_time(&mut self, flow: FlowId, passed: [bool; LEVELS], time: i64) {
        let account = self.account(flow);
        account.virtual_time = account.virtual_time.saturating_add_signed(time);
        let mut owe = |rank: usize, time: i64| {
            let owed = &mut self.levels[rank].owed;
            *owed = (*owed + time).clamp(-(STALE as i64), STALE as i64);
        };
        let own = flow.priority.rank();
        if passed[..own].contains(&true) {
            owe(own, -time);
        }
        for lower in (own + 1..LEVELS).filter(|&lower| passed[lower]) {
            owe(lower, time / PRIORITY_RATIO);
        }
    }

    pub(super) fn trim(&mut self, tenants: usize) {
        self.accounts.truncate(tenants);
        self.accounts.shrink_to(2 * tenants);
    }
}
