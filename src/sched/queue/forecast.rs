//! How much queued work a new call would have to wait for.

use super::Queue;
use super::node::NodeId;
use super::run_queue::PRIORITY_RATIO;
use super::tenant::FlowId;
use crate::sched::tuning::MEMORY;
use crate::sys::time::Nanos;
use crate::task::{Demand, Header, Priority, SiteId};

/// What serves a backlog.
#[derive(Clone, Copy)]
pub(crate) struct Servers {
    /// The thread time of one of the site's tasks.
    pub(crate) run_time: Nanos,
    /// How many of them may run at once.
    pub(crate) at_once: usize,
}

impl Servers {
    /// By how much one queued task delays the one behind it.
    pub(crate) fn delay(self) -> f64 {
        self.run_time as f64 / self.at_once.max(1) as f64
    }
}

impl Queue {
    /// The time to drain every flow.
    pub(crate) fn total_delay(&self, servers: impl Fn(SiteId) -> Servers) -> f64 {
        let backlogs = self.sites.backlogs();
        backlogs
            .map(|(site, backlog)| backlog.len() as f64 * servers(site).delay())
            .sum()
    }

    /// The time until the tasks that rank before `call` have started. If it `may_pass` the head,
    /// only its own site's tasks do.
    pub(crate) fn delay_before(
        &self,
        call: &Header,
        may_pass: bool,
        servers: impl Fn(SiteId) -> Servers,
    ) -> f64 {
        let (demand, own) = (call.demand(), servers(call.site.id));
        let mut delay = self.total_delay(&servers);
        if !self.is_plain() || !demand.is_in_plain_flow() {
            delay = delay.min(self.fair_delay(demand, own, &servers));
        }
        if may_pass {
            delay = delay.min(self.sites.backlog(call.site.id).len() as f64 * own.delay());
        }
        let own_flow = self
            .flow_for(demand)
            .map_or(0, |flow| self.tenants.flow(flow).len());
        let in_share = Servers {
            at_once: self.tenants.share_of_threads(demand.tenant),
            ..own
        };
        let in_key = demand.key.map_or(0, |key| self.keys.unfinished(key));
        delay
            .max(own_flow as f64 * in_share.delay())
            .max(in_key as f64 * own.run_time as f64)
    }

    /// Whether an unfinished task of the call's key, or its tenant's share, keeps it from starting.
    pub(crate) fn holds_back(&self, demand: Demand) -> bool {
        let tenant = self.tenants.find(demand.tenant);
        demand.key.is_some_and(|key| self.keys.unfinished(key) > 0)
            || tenant.is_some_and(|tenant| self.tenants.free_threads(tenant) == 0)
    }

    pub(crate) fn backlog_of(&self, site: SiteId) -> usize {
        self.sites.backlog(site).len()
    }

    /// How many reserved permits will bring tasks that start before that of a new claim. Each other
    /// tenant gets as many turns as the claim's own tenant needs.
    pub(crate) fn reserved_before(&self, demand: Demand) -> usize {
        let own = self.tenants.find(demand.tenant);
        let needed = own.map_or(0, |own| self.tenants[own].permits()) + 1;
        self.reserved()
            .min(needed.saturating_mul(self.tenants.len() + 1))
    }

    pub(super) fn flow_for(&self, demand: Demand) -> Option<FlowId> {
        let (priority, tenant) = (demand.priority, self.tenants.find(demand.tenant)?);
        Some(FlowId { priority, tenant })
    }

    /// Each other flow of the call's priority gets as much time as the call's own flow needs, and a
    /// higher priority gets `PRIORITY_RATIO` times that, if they have so much work.
    fn fair_delay(
        &self,
        demand: Demand,
        own: Servers,
        servers: &impl Fn(SiteId) -> Servers,
    ) -> f64 {
        let own_flow = self.flow_for(demand);
        let ahead = own_flow.map_or(0.0, |flow| self.flow_delay(flow, servers));
        let others = |priority: Priority, most_each: f64| {
            let plain = (self.is_plain() && priority == Priority::Normal).then_some(FlowId::PLAIN);
            let filed = (!self.is_plain()).then(|| self.run_queue.runnable(priority));
            let count = filed.as_ref().map_or(0, ExactSizeIterator::len).max(1);
            let sample = plain.into_iter().chain(filed.into_iter().flatten());
            let sample = sample
                .take(MEMORY as usize)
                .filter(|&flow| Some(flow) != own_flow);
            let delay: f64 = sample
                .map(|flow| self.flow_delay(flow, servers).min(most_each))
                .sum();
            delay * count as f64 / count.min(MEMORY as usize) as f64
        };
        let needed = ahead + own.delay();
        let level = others(demand.priority, needed);
        let most_above = (level + needed) * PRIORITY_RATIO as f64;
        let higher = &Priority::ALL[..demand.priority.rank()];
        let above: f64 = higher
            .iter()
            .map(|&priority| others(priority, most_above))
            .sum();
        ahead + level + above.min(most_above)
    }

    /// The time to drain a flow, if its first few tasks are like the rest.
    fn flow_delay(&self, flow: FlowId, servers: &impl Fn(SiteId) -> Servers) -> f64 {
        let flow = self.tenants.flow(flow);
        let lists = [flow.admitted(), flow.waiting()].into_iter();
        let sample = lists
            .flat_map(|list| list.iter(&self.nodes, None))
            .take(MEMORY as usize);
        let delay_of = |id: NodeId| servers(self.nodes[id].header().site.id).delay();
        let sampled = flow.len().clamp(1, MEMORY as usize);
        sample.map(delay_of).sum::<f64>() * flow.len() as f64 / sampled as f64
    }
}
