//! Calico: its tiers, and the network sets that its selectors match besides pods.

mod interface;
mod read;
mod selector;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

pub use interface::interfaces;
pub use read::{host_endpoint, network_set, policy, tier};

use self::interface::is_host_endpoint;
use super::admin;
use crate::policy::condition::Condition;
use crate::policy::decision::Decision;
use crate::policy::endpoint::{Context, Endpoint, Family, KnownLabels};
use crate::policy::enforcer::Enforcer;
use crate::policy::facts::Labels;
use crate::policy::form::{Definition, Section, Stage, Tier, TierSpec};
use crate::policy::kinds::{Kind, Vendor};
use crate::policy::meter::Meter;
use crate::policy::store::{Source, Store, each_definition};
use crate::policy::tally::{Place, Rank};
use crate::policy::truth::{Doubt, Truth};

const NAMESPACE_LABEL: &str = "projectcalico.org/namespace";
const ACCOUNT_LABEL: &str = "projectcalico.org/serviceaccount";

const NETWORK_POLICY_ORDER: f64 = 1000.0;

/// Each takes memory for each pod.
const MAX_TIERS: usize = 256;
/// An address that is in more sets, or takes more steps to look up, may be in any.
const MAX_SETS_PER_ADDRESS: usize = 256;
const STEPS_PER_ADDRESS: usize = 50_000;

#[derive(Default)]
pub struct Calico {
    /// `None` for one that could not be read.
    tiers: BTreeMap<String, Option<TierSpec>>,
    sets: Vec<NetworkSet>,
    /// The indexes of the sets that have domain names.
    domain_sets: Vec<usize>,
    /// Whether some namespace's sets are not known. Any selector may match them.
    lacks_sets: bool,
    has_host_endpoints: bool,
    memberships: RefCell<BTreeMap<Address, Option<Memberships>>>,
}

/// `None` is any address of the family.
type Address = (Family, Option<IpAddr>);
/// The indexes of the sets that an address may be in.
type Memberships = Rc<[(usize, Truth)]>;

struct NetworkSet {
    /// Empty for a global one.
    namespace: String,
    labels: Option<Labels>,
    addresses: Condition,
}

impl Calico {
    pub fn new(store: &dyn Store) -> Result<Self, Decision> {
        let kinds = || Vendor::Calico.supporting_kinds();
        let mut of_hosts = kinds().filter(is_host_endpoint);
        let mut calico = Self {
            has_host_endpoints: of_hosts.any(|kind| !store.namespaces(kind).is_empty()),
            lacks_sets: kinds().any(|kind| store.gap(kind, None).is_some()),
            ..Self::default()
        };
        let others = kinds().filter(|kind| !is_host_endpoint(kind));
        each_definition(store, others, |source, definition| match definition {
            Ok(Definition::Tier(tier)) => drop(calico.tiers.insert(source.name.into(), Some(tier))),
            Ok(Definition::NetworkSet {
                labels,
                addresses,
                has_domains,
            }) => calico.add_set(source, Some(labels), addresses, has_domains),
            _ if source.kind.name == "Tier" => drop(calico.tiers.insert(source.name.into(), None)),
            _ => calico.add_set(source, None, Condition::unknown_addresses(), true),
        });
        if calico.tiers.len() > MAX_TIERS {
            return Err(Decision::unsure(format!(
                "Calico has more than {MAX_TIERS} tiers"
            )));
        }
        Ok(calico)
    }

    fn add_set(
        &mut self,
        source: Source,
        labels: Option<Labels>,
        addresses: Condition,
        has_domains: bool,
    ) {
        self.domain_sets
            .extend(has_domains.then_some(self.sets.len()));
        let namespace = source.namespace.to_owned();
        self.sets.push(NetworkSet {
            namespace,
            labels,
            addresses,
        });
    }

    fn tier_name<'a>(&self, source: Source, section: &'a Section) -> Option<&'a str> {
        let is_cluster_policy = admin::is_cluster_policy(source.kind);
        Some(match &section.tier {
            Tier::Named(name) => name,
            Tier::Admin if is_cluster_policy => "kube-admin",
            Tier::Admin => "adminnetworkpolicy",
            Tier::Baseline if is_cluster_policy => "kube-baseline",
            Tier::Baseline => "baselineadminnetworkpolicy",
            Tier::Default => {
                // Older versions take the tier from the front of the name.
                let front = source.name.split_once('.').map(|(front, _)| front);
                let is_other = |it: &str| it != "default" && self.tiers.contains_key(it);
                if source.kind.vendor == Vendor::Calico
                    && section.unread.is_none()
                    && front.is_some_and(is_other)
                {
                    return None;
                }
                "default"
            }
        })
    }

    /// Whether the address of `at` belongs to something that meets `selector`.
    fn selects(&self, selector: &Condition, at: &Endpoint, context: Context) -> Truth {
        let mut truth = at.is_pod.and(at.holds(selector, context));
        if self.has_host_endpoints {
            truth = truth.or(at.is_node.and(Truth::Maybe(Doubt::Address)));
        }
        if truth == Truth::Yes || self.sets.is_empty() {
            return truth;
        }
        let Some(memberships) = self.memberships(at, context) else {
            return Truth::Maybe(Doubt::Complexity);
        };
        let each = memberships
            .iter()
            .map(|&(set, is_in)| is_in.and(self.sets[set].meets(selector, context)));
        truth.or(Truth::any(each))
    }

    fn memberships(&self, at: &Endpoint, context: Context) -> Option<Memberships> {
        let mut ips = at.ips.iter().filter(|ip| Family::of(ip) == context.family);
        let ip = ips.next().copied().filter(|_| ips.next().is_none());
        let look_up = || {
            let address = Endpoint {
                ips: ip.as_slice(),
                ..*at
            };
            let context = Context {
                meter: &Meter::new(STEPS_PER_ADDRESS),
                ..context
            };
            let each = self
                .sets
                .iter()
                .map(|set| address.holds(&set.addresses, context));
            let found = each.enumerate().filter(|(_, is_in)| is_in.is_possible());
            let found = Memberships::from_iter(found.take(MAX_SETS_PER_ADDRESS + 1));
            (found.len() <= MAX_SETS_PER_ADDRESS).then_some(found)
        };
        let mut known = self.memberships.borrow_mut();
        known
            .entry((context.family, ip))
            .or_insert_with(look_up)
            .clone()
    }
}

impl NetworkSet {
    fn meets(&self, selector: &Condition, context: Context) -> Truth {
        let mut set = labelled(self.labels.as_ref());
        if !self.namespace.is_empty() {
            let is_known = self.namespace == context.dns.namespace;
            set.namespace = Some(&self.namespace);
            set.namespace_labels =
                KnownLabels::all(context.dns.namespace_labels.as_ref().filter(|_| is_known));
        }
        set.holds(selector, context)
    }
}

/// A tier that Calico makes, as it is if it has no object.
fn built_in_tier(name: &str) -> Option<TierSpec> {
    let order = Some(match name {
        "adminnetworkpolicy" | "kube-admin" => 1e3,
        "default" => 1e6,
        "baselineadminnetworkpolicy" | "kube-baseline" => 1e7,
        _ => return None,
    });
    let isolates = name == "default";
    Some(TierSpec { order, isolates })
}

/// Something other than a pod, as selectors see it. It may bear the labels that Calico gives pods.
fn labelled(labels: Option<&Labels>) -> Endpoint<'_> {
    let value = |key| labels?.get(key).map(String::as_str);
    Endpoint {
        labels: KnownLabels::all(labels),
        namespace: value(NAMESPACE_LABEL),
        account: value(ACCOUNT_LABEL),
        ..Endpoint::other(false)
    }
}

impl Enforcer for Calico {
    /// A version that enforces the kinds of policy.networking.k8s.io makes tiers for them. The one
    /// that brought ClusterNetworkPolicy dropped the older two.
    fn enforces(&self, kind: &Kind) -> Truth {
        let has = |tier: &str| self.tiers.contains_key(tier);
        let has_tier = || match admin::is_cluster_policy(kind) {
            true => has("kube-admin"),
            false => has(&kind.name.to_lowercase()) && !has("kube-admin"),
        };
        match kind.vendor {
            Vendor::Admin => Truth::from(has_tier()).or(Truth::Maybe(Doubt::Implementation)),
            vendor => matches!(vendor, Vendor::Kubernetes | Vendor::Calico).into(),
        }
    }

    fn place(&self, source: Source, section: &Section) -> Result<Place, &'static str> {
        let unknown = "its tier is not known";
        let name = self.tier_name(source, section).ok_or(unknown)?;
        let stored = self.tiers.get(name).copied();
        let tier = stored
            .unwrap_or_else(|| built_in_tier(name))
            .ok_or(unknown)?;
        // Versions differ in how they break a tie between policies of different kinds.
        let (series, order) = match source.kind.vendor {
            Vendor::Kubernetes => (0, Some(NETWORK_POLICY_ORDER)),
            Vendor::Calico => (1 + u8::from(source.kind.is_namespaced), section.order),
            _ => (3, section.order),
        };
        Ok(Place {
            tier: Rank {
                name: name.to_owned(),
                ..Rank::at(tier.order)
            },
            rank: Rank {
                series,
                name: source.name.to_owned(),
                ..Rank::at(order)
            },
            isolates: tier.isolates && section.isolates,
        })
    }

    fn test(&self, leaf: &Condition, at: &Endpoint, context: Context) -> Truth {
        let in_missing_set = Truth::Maybe(Doubt::Reference).and(self.lacks_sets.into());
        match leaf {
            Condition::Selects(selector) => self.selects(selector, at, context).or(in_missing_set),
            Condition::SelectsDomains(selector) => {
                let sets = self
                    .domain_sets
                    .iter()
                    .take_while(|_| context.meter.left() > 0);
                Truth::any(sets.map(|&set| self.sets[set].meets(selector, context)))
                    .or(in_missing_set)
            }
            _ => at.test(leaf, context),
        }
    }

    fn governs(&self, section: &Section, subject: &Endpoint, context: Context) -> Truth {
        match section.stage {
            Stage::Local | Stage::Forward => {
                subject.is_pod.and(subject.holds(&section.subject, context))
            }
            Stage::PreDnat | Stage::Untracked => Truth::No,
        }
    }

    fn definitions(&self) -> Vec<&Condition> {
        self.sets.iter().map(|set| &set.addresses).collect()
    }
}
