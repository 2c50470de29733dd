//! A client's search list, as far as its queries have shown it.
//!
//! Kernel hits hide some steps of a search, so this keeps only which domains are known to come after
//! which. A hidden step leaves that order incomplete.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::config::Zone;
use crate::wire::Name;

/// As many as Kubernetes allows a pod.
const MAX_DOMAINS: usize = 32;
/// The longest of the cluster's search domains is `NAMESPACE.svc.`, before the cluster's own.
const MAX_LABELS_BEFORE_CLUSTER_DOMAIN: usize = 2;

/// A position in [`SearchList`]. It says nothing about the order of a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DomainId(u8);

impl DomainId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DomainSet(u32);

impl DomainSet {
    pub fn insert(&mut self, id: DomainId) {
        self.0 |= 1 << id.0;
    }

    pub fn contains(self, id: DomainId) -> bool {
        self.0 & 1 << id.0 != 0
    }
}

struct Domain {
    name: Name,
    is_in_cluster: bool,
    later: DomainSet,
}

/// The root is a domain too: a resolver ends its search with the name as it was given.
#[derive(Default)]
pub(super) struct SearchList(Vec<Domain>);

impl SearchList {
    fn ids(&self) -> impl Iterator<Item = DomainId> + use<> {
        (0..self.0.len() as u8).map(DomainId)
    }

    fn find(&self, wire: &[u8]) -> Option<DomainId> {
        self.ids()
            .find(|id| self.0[id.index()].name.as_wire() == wire)
    }

    /// Each way to read `name` as a stem before a known domain, with the longest domain first.
    pub fn splits<'a>(&self, name: &'a Name) -> SmallVec<[(&'a [u8], DomainId); 4]> {
        let wire = name.as_wire();
        let split = |domain: &[u8]| Some((&wire[..wire.len() - domain.len()], self.find(domain)?));
        name.suffixes().skip(1).filter_map(split).collect()
    }

    /// `None` if the name would be too long.
    pub fn join(&self, stem: &[u8], id: DomainId) -> Option<Name> {
        Name::from_wire(&[stem, self.0[id.index()].name.as_wire()].concat()).ok()
    }

    pub fn is_before(&self, earlier: DomainId, later: DomainId) -> bool {
        self.0[earlier.index()].later.contains(later)
    }

    /// Like [`Self::is_before`], but it also takes the cluster's domains to come first, as kubelet has
    /// them. So whatever was learnt, a name that is found in the cluster does not leave it.
    pub fn outranks(&self, one: DomainId, other: DomainId) -> bool {
        let is_in_cluster = |id: DomainId| self.0[id.index()].is_in_cluster;
        self.is_before(one, other) || is_in_cluster(one) && !is_in_cluster(other)
    }

    /// The domains that a search tries after `id`, in its order.
    pub fn after(&self, id: DomainId) -> SmallVec<[DomainId; 8]> {
        let later = self.ids().filter(|&other| self.is_before(id, other));
        let mut later: SmallVec<[DomainId; 8]> = later.collect();
        later.sort_by_key(|id| Reverse(self.0[id.index()].later.0.count_ones()));
        later
    }

    /// Learns that a search went from one domain to another. `None` if no search list would, which
    /// means that two unrelated names happened to start alike.
    pub fn learn(&mut self, from: Name, to: Name, cluster: &Zone) -> Option<[DomainId; 2]> {
        if to.is_within(&from) || !may_be_domain(&from, cluster) || !may_be_domain(&to, cluster) {
            return None;
        }
        let (from, to) = (
            self.find_or_add(from, cluster)?,
            self.find_or_add(to, cluster)?,
        );
        // The client has started its search again.
        if self.outranks(to, from) {
            return None;
        }
        let mut added = self.0[to.index()].later;
        added.insert(to);
        for id in self.ids() {
            if id == from || self.is_before(id, from) {
                self.0[id.index()].later.0 |= added.0;
            }
        }
        Some([from, to])
    }

    fn find_or_add(&mut self, name: Name, cluster: &Zone) -> Option<DomainId> {
        let known = self.find(name.as_wire());
        if known.is_some() || self.0.len() == MAX_DOMAINS {
            return known;
        }
        self.0.push(Domain {
            is_in_cluster: cluster.contains(name.as_wire()),
            name,
            later: DomainSet::default(),
        });
        self.ids().last()
    }
}

fn may_be_domain(name: &Name, cluster: &Zone) -> bool {
    let labels_before = name.suffixes().position(|it| it == cluster.wire());
    labels_before.is_none_or(|labels| labels <= MAX_LABELS_BEFORE_CLUSTER_DOMAIN)
}
