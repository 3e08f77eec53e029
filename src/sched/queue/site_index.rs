//! The flows' tasks by site, for backfill and forecasts.
//!
//! The counts are always kept. The index of the tasks themselves is built when backfill first needs
//! it, and dropped once it has gone unused for as long as it would take to build again.

use super::node::{Node, NodeId, Nodes, Order, Position};
use super::tenant::{FlowId, TenantId};
use crate::task::{Priority, SiteId};
use std::collections::BTreeMap;

/// A site's tasks that are in flows.
#[derive(Clone, Copy, Default)]
pub(crate) struct SiteBacklog {
    pub(crate) admitted: usize,
    pub(crate) waiting: usize,
    is_listed: bool,
    /// The tenant whose task last passed the head, so that tenants take turns.
    last_tenant: TenantId,
}

impl SiteBacklog {
    pub(crate) fn len(self) -> usize {
        self.admitted + self.waiting
    }
}

/// Site, whether it has a permit, flow, order.
type IndexKey = (SiteId, bool, FlowId, Order);

fn key_of(node: &Node) -> IndexKey {
    let (header, tenant) = (node.header(), node.tenant);
    let priority = header.priority;
    let flow = FlowId { priority, tenant };
    (header.site.id, node.has_permit(), flow, node.order)
}

#[derive(Default)]
pub(super) struct SiteIndex {
    backlogs: Vec<SiteBacklog>,
    /// The sites with a backlog, and some that had one until lately.
    listed: Vec<SiteId>,
    /// The number of sites with a backlog.
    active: usize,
    index: Option<BTreeMap<IndexKey, NodeId>>,
    removals_since_use: usize,
}

impl SiteIndex {
    #[inline]
    pub(super) fn insert(&mut self, node: &Node, id: NodeId) {
        let site = node.header().site.id;
        if site >= self.backlogs.len() {
            self.backlogs.resize(site + 1, SiteBacklog::default());
        }
        let backlog = &mut self.backlogs[site];
        if backlog.len() == 0 {
            self.active += 1;
            if !std::mem::replace(&mut backlog.is_listed, true) {
                self.listed.push(site);
            }
        }
        match node.has_permit() {
            true => backlog.admitted += 1,
            false => backlog.waiting += 1,
        }
        if let Some(index) = &mut self.index {
            index.insert(key_of(node), id);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, node: &Node) {
        let backlog = &mut self.backlogs[node.header().site.id];
        match node.has_permit() {
            true => backlog.admitted -= 1,
            false => backlog.waiting -= 1,
        }
        if backlog.len() == 0 {
            self.active -= 1;
        }
        if let Some(index) = &mut self.index {
            index.remove(&key_of(node));
            self.removals_since_use += 1;
            if self.removals_since_use > index.len() {
                self.index = None;
            }
        }
    }

    #[inline]
    pub(super) fn active_sites(&self) -> usize {
        self.active
    }

    pub(super) fn backlog(&self, site: SiteId) -> SiteBacklog {
        self.backlogs.get(site).copied().unwrap_or_default()
    }

    pub(super) fn backlogs(&self) -> impl Iterator<Item = (SiteId, SiteBacklog)> {
        let listed = self.listed.iter().map(|&site| (site, self.backlogs[site]));
        listed.filter(|(_, backlog)| backlog.len() > 0)
    }

    /// Keeps scans of the sites short.
    pub(super) fn prune(&mut self) {
        if self.listed.len() > 2 * self.active {
            self.listed.retain(|&site| {
                let backlog = &mut self.backlogs[site];
                backlog.is_listed = backlog.len() > 0;
                backlog.is_listed
            });
        }
    }

    /// Makes sure that `oldest` can answer.
    pub(super) fn build(&mut self, nodes: &Nodes) {
        self.removals_since_use = 0;
        self.index.get_or_insert_with(|| {
            let is_indexed =
                |node: &Node| node.position == Position::InFlow && node.header().kind.is_task();
            let indexed = nodes.iter().filter(|(_, node)| is_indexed(node));
            indexed.map(|(id, node)| (key_of(node), id)).collect()
        });
    }

    /// The site's oldest task in each flow of this priority, starting after the tenant that had the
    /// last turn.
    pub(super) fn oldest(
        &self,
        site: SiteId,
        has_permit: bool,
        priority: Priority,
    ) -> impl Iterator<Item = NodeId> {
        let key = move |tenant: TenantId, order: Order| {
            (site, has_permit, FlowId { priority, tenant }, order)
        };
        let first_from = move |tenant: TenantId| {
            let range = key(tenant, 0)..=key(TenantId::MAX, Order::MAX);
            let (&(_, _, flow, _), &id) = self.index.as_ref()?.range(range).next()?;
            Some((flow.tenant, id))
        };
        let from = move |tenant: TenantId| {
            std::iter::successors(first_from(tenant), move |&(tenant, _)| {
                first_from(tenant + 1)
            })
        };
        let last = self.backlogs[site].last_tenant;
        let wrapped = from(0).take_while(move |&(tenant, _)| tenant <= last);
        from(last + 1).chain(wrapped).map(|(_, id)| id)
    }

    pub(super) fn note_turn(&mut self, node: &Node) {
        self.backlogs[node.header().site.id].last_tenant = node.tenant;
    }
}
