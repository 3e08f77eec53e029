//! Tenants and their flows. A flow is the FIFO queue of one tenant at one priority.

use super::ledger::Usage;
use super::node::{List, NodeId, NodeKey, Nodes};
use crate::config::Config;
use crate::task::Priority;
use rustc_hash::FxHashMap;
use slab::Slab;
use std::ops::{Index, IndexMut};

pub(super) type TenantId = u32;
/// Calls with no tenant. It always exists, and no share limits it.
pub(super) const NO_TENANT: TenantId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FlowId {
    pub(super) priority: Priority,
    pub(super) tenant: TenantId,
}

impl FlowId {
    pub(super) const PLAIN: Self = Self {
        priority: Priority::Normal,
        tenant: NO_TENANT,
    };
}

#[derive(Default)]
pub(super) struct Flow {
    admitted: List,
    waiting: List,
    waiting_bytes: u128,
    /// Nothing up to this admitted node can be displaced, so no search passes it twice.
    spared_until: Option<NodeKey>,
}

impl Flow {
    #[inline]
    pub(super) fn admitted(&self) -> &List {
        &self.admitted
    }

    #[inline]
    pub(super) fn waiting(&self) -> &List {
        &self.waiting
    }

    pub(super) fn waiting_bytes(&self) -> u128 {
        self.waiting_bytes
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.admitted.len() + self.waiting.len()
    }

    #[inline]
    pub(super) fn insert(&mut self, nodes: &mut Nodes, id: NodeId) {
        if nodes[id].has_permit() {
            self.admitted.insert(nodes, id);
        } else {
            self.waiting_bytes += nodes[id].header().bytes() as u128;
            self.waiting.insert(nodes, id);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, nodes: &mut Nodes, id: NodeId) {
        if nodes[id].has_permit() {
            self.admitted.remove(nodes, id);
        } else {
            self.waiting_bytes -= nodes[id].header().bytes() as u128;
            self.waiting.remove(nodes, id);
        }
    }

    pub(super) fn oldest_displaceable(&mut self, nodes: &Nodes) -> Option<NodeId> {
        let after = self.spared_until.and_then(|key| nodes.find(key));
        for id in self.admitted.iter(nodes, after) {
            if nodes[id].header().kind.may_be_shed() {
                return Some(id);
            }
            self.spared_until = Some(NodeKey::of(nodes[id].header()));
        }
        None
    }
}

#[derive(Default)]
pub(super) struct Tenant {
    hash: u64,
    /// Its nodes, running tasks and reservations. It is forgotten with the last of them.
    references: usize,
    usage: Usage,
    /// The part of `usage` that unused permits hold.
    reserved: Usage,
    /// It is not counted for `NO_TENANT`, which has no share of the threads.
    running: usize,
    flows: [Flow; Priority::ALL.len()],
}

impl Tenant {
    pub(super) fn permits(&self) -> usize {
        self.usage.permits
    }
}

pub(super) struct Tenants {
    tenants: Slab<Tenant>,
    by_hash: FxHashMap<u64, TenantId>,
    /// The most that one tenant may hold.
    share: Usage,
    share_of_threads: usize,
}

impl Tenants {
    pub(super) fn new(config: &Config) -> Self {
        let mut tenants = Self {
            tenants: Slab::from_iter([(NO_TENANT as usize, Tenant::default())]),
            by_hash: FxHashMap::default(),
            share: Usage::default(),
            share_of_threads: 0,
        };
        tenants.set_share(config, true);
        tenants
    }

    /// A share of 1 is no limit of its own, so that loans may go above the pool's. Once the pool is
    /// no longer open, only threads are shared out: an unused permit must not keep a task waiting.
    pub(super) fn set_share(&mut self, config: &Config, is_open: bool) {
        let share = config.tenant_share;
        // The nudge keeps 0.29 of 100 from rounding down to 28.
        let part = |whole: u128| match share < 1.0 && whole < u128::MAX {
            true => ((whole as f64 * share * (1.0 + f64::EPSILON)) as u128).max(1),
            false => u128::MAX,
        };
        let count = |whole: usize| usize::try_from(part(whole as u128)).unwrap_or(usize::MAX);
        let limit = Usage::limit_of(config);
        self.share_of_threads = count(config.max_threads);
        self.share = Usage {
            permits: if is_open {
                count(limit.permits)
            } else {
                usize::MAX
            },
            bytes: if is_open {
                part(limit.bytes)
            } else {
                u128::MAX
            },
        };
    }

    /// The tenants that users have named.
    pub(super) fn len(&self) -> usize {
        self.by_hash.len()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = TenantId> {
        self.tenants.iter().map(|(id, _)| id as TenantId)
    }

    #[inline]
    pub(super) fn find(&self, hash: Option<u64>) -> Option<TenantId> {
        hash.map_or(Some(NO_TENANT), |hash| self.by_hash.get(&hash).copied())
    }

    /// Finds or makes the tenant, and keeps it until `unreference`.
    #[inline]
    pub(super) fn reference(&mut self, hash: Option<u64>) -> TenantId {
        let Some(hash) = hash else {
            return NO_TENANT;
        };
        let id = *self.by_hash.entry(hash).or_insert_with(|| {
            self.tenants.insert(Tenant {
                hash,
                ..Tenant::default()
            }) as TenantId
        });
        self[id].references += 1;
        id
    }

    #[inline]
    pub(super) fn unreference(&mut self, id: TenantId) {
        if id == NO_TENANT {
            return;
        }
        self[id].references -= 1;
        if self[id].references == 0 {
            let tenant = self.tenants.remove(id as usize);
            debug_assert!(tenant.usage == Usage::default() && tenant.running == 0);
            self.by_hash.remove(&tenant.hash);
        }
    }

    #[inline]
    pub(super) fn take(&mut self, id: TenantId, bytes: usize) {
        self[id].usage.take(bytes);
    }

    #[inline]
    pub(super) fn release(&mut self, id: TenantId, bytes: usize) {
        self[id].usage.release(bytes);
    }

    pub(super) fn reserve(&mut self, id: TenantId, bytes: usize) {
        self[id].reserved.take(bytes);
        self.take(id, bytes);
    }

    pub(super) fn unreserve(&mut self, id: TenantId, bytes: usize) {
        self[id].reserved.release(bytes);
        self.release(id, bytes);
    }

    pub(super) fn inherit_reserved(&mut self, parent: &Self) {
        for (id, tenant) in parent
            .tenants
            .iter()
            .filter(|(_, it)| it.reserved.permits > 0)
        {
            let own = self.reference((id != NO_TENANT as usize).then_some(tenant.hash));
            let own = &mut self[own];
            (own.usage, own.reserved, own.references) =
                (tenant.reserved, tenant.reserved, tenant.reserved.permits);
        }
    }

    #[inline]
    pub(super) fn note_start(&mut self, id: TenantId) {
        if id != NO_TENANT {
            self[id].running += 1;
        }
    }

    #[inline]
    pub(super) fn note_end(&mut self, id: TenantId) {
        if id != NO_TENANT {
            self[id].running -= 1;
        }
    }

    /// Whether its share has room for another task of this size.
    #[inline]
    pub(super) fn may_take(&self, id: TenantId, bytes: usize) -> bool {
        id == NO_TENANT || self[id].usage.fits(bytes, self.share)
    }

    /// How many more threads its share allows.
    pub(super) fn free_threads(&self, id: TenantId) -> usize {
        match id {
            NO_TENANT => usize::MAX,
            _ => self.share_of_threads.saturating_sub(self[id].running),
        }
    }

    pub(super) fn share_of_threads(&self, hash: Option<u64>) -> usize {
        hash.map_or(usize::MAX, |_| self.share_of_threads)
    }

    #[inline]
    pub(super) fn flow(&self, id: FlowId) -> &Flow {
        &self[id.tenant].flows[id.priority.rank()]
    }

    #[inline]
    pub(super) fn flow_mut(&mut self, id: FlowId) -> &mut Flow {
        &mut self[id.tenant].flows[id.priority.rank()]
    }

    /// Gives back the memory of tenants that have gone.
    pub(super) fn trim(&mut self) {
        self.tenants.shrink_to_fit();
        self.by_hash.shrink_to(2 * self.by_hash.len());
    }

    /// One more than the highest id that is in use or kept ready.
    pub(super) fn capacity(&self) -> usize {
        self.tenants.capacity()
    }
}

impl Index<TenantId> for Tenants {
    type Output = Tenant;

    #[inline]
    fn index(&self, id: TenantId) -> &Tenant {
        &self.tenants[id as usize]
    }
}

impl IndexMut<TenantId> for Tenants {
    #[inline]
    fn index_mut(&mut self, id: TenantId) -> &mut Tenant {
        &mut self.tenants[id as usize]
    }
}
