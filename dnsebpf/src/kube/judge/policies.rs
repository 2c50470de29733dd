//! Watches every kind of policy that the cluster has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing::info;

use super::store::{Location, PolicyStore, PolicyTable, StoredPolicy};
use super::trust::Trust;
use crate::kube::discovery::{Discovery, Interest, Offer};
use crate::kube::limits::Allowance;
use crate::kube::object::Object;
use crate::kube::query::{Detail, Query};
use crate::kube::resource::{self, Resource};
use crate::kube::ruling::{Reason, Ruling};
use crate::kube::table::{WatchState, Watches};
use crate::policy::{self, KINDS, Kind, Policy, Scope, Vendor};

const ALL_OVER_LIMIT: &str = "policy objects are over a limit";
/// Each takes a connection to the API.
const MAX_KINDS: usize = 100;

const INTEREST: Interest = Interest {
    is_kind: |group, plural| {
        may_be_policy(group, plural)
            // What `is_mirror` asks about.
            || (group, plural) == ("projectcalico.org", "profiles")
    },
    is_group: |group| KINDS.iter().any(|kind| kind.group == group),
};

pub struct Policies {
    watches: Watches,
    scope: Scope,
    discovery: Discovery,
    policies: PolicyTable,
    /// What policies refer to, in whichever namespace it is.
    supporting: PolicyTable,
    /// Of a kind that we do not know, only the objects' names.
    of_unknown_kinds: PolicyTable,
    /// By their qualified names.
    kinds: BTreeMap<String, Watched>,
    has_too_many_kinds: bool,
    needs_service_accounts: Arc<AtomicBool>,
}

struct Watched {
    /// `None` if we do not know it.
    kind: Option<&'static Kind>,
    /// As in `CiliumNetworkPolicy.cilium.io`.
    title: String,
    resource: Resource,
    table: PolicyTable,
    index: usize,
}

impl Policies {
    pub fn start(watches: &Watches, scope: Scope, memory_limit: usize) -> Self {
        let consequence = "Pods are left to the CNI.";
        let mut policies = Self {
            watches: watches.clone(),
            scope,
            discovery: Discovery::start(watches, INTEREST),
            policies: watches.empty_table("networkpolicies", Allowance::for_policies(memory_limit)),
            supporting: watches.empty_table(
                "policy_references",
                Allowance::for_references(
                    memory_limit,
                    "Pods whose policies may refer to them are left to the CNI.",
                ),
            ),
            of_unknown_kinds: watches
                .empty_table("unknown_policies", Allowance::for_small_watch(consequence)),
            kinds: BTreeMap::new(),
            has_too_many_kinds: false,
            needs_service_accounts: Arc::default(),
        };
        policies.add("NetworkPolicy", resource::Kind::NetworkPolicy.into());
        policies
    }

    /// Starts and ends watches, to match what discovery has found.
    pub fn follow_kinds(&mut self) {
        if self.discovery.is_pending() {
            return;
        }
        let offers = self.discovery.found().offers;
        let is_offered = |group: &str, plural: &str| {
            let mut resources = offers.iter().map(|offer| &offer.resource);
            resources.any(|it| it.group == group && it.plural == plural)
        };
        let mut wanted = BTreeMap::new();
        for offer in &offers {
            if !policy::is_mirror(&offer.resource.group, is_offered) && self.holds_policy(offer) {
                wanted.insert(offer.name(), (&offer.kind, readable_version(offer)));
            }
        }
        let discovery = &self.discovery;
        self.kinds.retain(|name, watched| {
            let stays = watched.resource.is(resource::Kind::NetworkPolicy)
                || match wanted.get(name) {
                    Some((_, resource)) => *resource == watched.resource,
                    // One API server's discovery may lag behind another's.
                    None => watched.is_in_use(discovery.has_crd(name)),
                };
            if !stays {
                info!("no longer watching {name}");
                watched.table.rows().remove(watched.index);
            }
            stays
        });
        wanted.retain(|name, _| !self.kinds.contains_key(name));
        self.has_too_many_kinds = self.kinds.len() + wanted.len() > MAX_KINDS;
        for (name, (kind, resource)) in wanted.into_iter().take(MAX_KINDS - self.kinds.len()) {
            info!("watching {name} at {}", resource.version);
            self.add(kind, resource);
        }
    }

    /// An aggregated API shows what is stored elsewhere, and may well be down.
    fn holds_policy(&self, offer: &Offer) -> bool {
        let Resource { group, plural, .. } = &offer.resource;
        let is_built_in = group == resource::Kind::NetworkPolicy.group();
        may_be_policy(group, plural)
            && (is_built_in || self.discovery.has_crd(&offer.name()) != Some(false))
    }

    fn add(&mut self, name: &str, resource: Resource) {
        let kind = Kind::find(&resource.group, &resource.plural)
            .filter(|kind| kind.is_namespaced == resource.is_namespaced);
        let query = Query::all(resource.clone());
        let (table, index) = if let Some(kind) = kind {
            let table = match kind.is_supporting {
                true => &self.supporting,
                false => &self.policies,
            };
            let (version, scope) = (resource.version.clone(), self.scope.clone());
            let needs_service_accounts = self.needs_service_accounts.clone();
            let read = move |object: Object| {
                let policy = policy::read(kind, &version, &object.json, &scope)?;
                needs_service_accounts.fetch_or(policy.needs_service_account_labels(), Relaxed);
                Some(StoredPolicy::new(&policy))
            };
            (
                table,
                self.watches.add(table, query.reading(Detail::Whole), read),
            )
        } else {
            let (table, query) = (&self.of_unknown_kinds, query.reading(Detail::Metadata));
            (
                table,
                self.watches.add(table, query, |_| {
                    Some(StoredPolicy::new(&Policy::default()))
                }),
            )
        };
        let watched = Watched {
            kind,
            title: format!("{name}.{}", resource.group),
            table: table.clone(),
            index,
            resource,
        };
        self.kinds
            .insert(watched.resource.qualified_name(), watched);
    }

    /// Other namespaces' policies are kept only while there is room. They serve to show that any
    /// new pod may ask, and spare a request when a pod comes to such a namespace.
    pub fn want(&self, namespaces: &BTreeSet<Box<str>>) {
        self.policies.rows().want(namespaces);
        self.of_unknown_kinds.rows().want(namespaces);
    }

    fn tables(&self) -> [&PolicyTable; 3] {
        [&self.policies, &self.supporting, &self.of_unknown_kinds]
    }

    /// How far the watch of NetworkPolicies has got. [`Self::start`] adds it first, and it never ends.
    pub fn standard_state(&self) -> WatchState {
        let rows = self.policies.rows();
        let first = rows.watches().next();
        first.map_or(WatchState::Unknown, |(_, _, progress)| progress.state)
    }

    /// Whether a request is still to be answered for the first time.
    pub fn is_pending(&self) -> bool {
        let is_unknown = |table: &&PolicyTable| table.state() == WatchState::Unknown;
        self.discovery.is_pending() || self.tables().iter().any(is_unknown)
    }

    pub fn is_following(&self) -> bool {
        self.tables().iter().all(|it| it.rows().is_following())
    }

    pub fn objects(&self) -> usize {
        self.tables().iter().map(|it| it.rows().count()).sum()
    }

    pub fn needs_service_accounts(&self) -> bool {
        self.needs_service_accounts.load(Relaxed)
    }

    pub fn has_kinds_of(&self, vendor: Vendor) -> bool {
        let mut kinds = self.kinds.values().filter_map(|watched| watched.kind);
        kinds.any(|kind| kind.vendor == vendor && !kind.is_supporting)
    }

    /// The name of some kind besides NetworkPolicy.
    pub fn other_kind(&self) -> Option<&String> {
        let mut kinds = self.kinds.iter();
        let other = kinds.find(|(_, it)| !it.resource.is(resource::Kind::NetworkPolicy));
        other.map(|(name, _)| name)
    }

    pub fn missing_rights(&self) -> Vec<String> {
        let of_tables = self.tables().map(|table| table.rows().missing_rights());
        [self.discovery.missing_rights(), of_tables.concat()].concat()
    }

    /// What keeps us from judging any pod at all.
    pub fn doubt(&self, trust: Trust) -> Option<Ruling> {
        let found = self.discovery.found();
        if found.state == WatchState::Refused {
            return Some(Reason::MissingRight.because("we may not read the API's discovery"));
        }
        if self.discovery.is_pending() {
            return Some(Reason::NotRead.because("the kinds of policy have not been found yet"));
        }
        if found.misses_a_crd {
            return Some(Reason::NotRead.because("a kind of policy is new, and discovery fails"));
        }
        if self.has_too_many_kinds {
            let cause = format!("there are more than {MAX_KINDS} kinds of policy");
            return Some(Reason::OverLimit.because(cause));
        }
        let dns_namespace = &self.scope.dns_namespace;
        let is_over_limit = !self.policies.rows().is_complete(dns_namespace)
            || !self.supporting.rows().is_complete("");
        (self.tables().iter())
            .find_map(|table| trust.doubt_about(&table.rows()))
            .or_else(|| is_over_limit.then(|| Reason::OverLimit.because(ALL_OVER_LIMIT)))
            .or_else(|| self.object_of_unknown_kind(""))
            .or_else(|| self.object_of_unknown_kind(dns_namespace))
    }

    /// An object of an unknown kind may govern any pod of its namespace.
    pub fn object_of_unknown_kind(&self, namespace: &str) -> Option<Ruling> {
        let rows = self.of_unknown_kinds.rows();
        let Some((id, _)) = rows.entries_within(namespace).next() else {
            let is_complete = rows.is_complete(namespace);
            return (!is_complete).then(|| Reason::OverLimit.because(ALL_OVER_LIMIT));
        };
        let mut kinds = self.kinds.values();
        let watched = kinds.find(|it| it.kind.is_none() && it.index == id.watch);
        let name = [namespace, id.name].join(if namespace.is_empty() { "" } else { "/" });
        Some(Ruling {
            object: watched.map(|watched| format!("{} {name}", watched.title)),
            ..Reason::Unsure.because("a kind of network policy is not known")
        })
    }

    pub fn has_objects_of_unknown_kind(&self) -> bool {
        let rows = self.of_unknown_kinds.rows();
        rows.count() > 0 || !rows.is_wholly_complete()
    }

    pub fn store(&self, trust: Trust) -> PolicyStore {
        let known = self.kinds.values().filter_map(|it| {
            let location = Location {
                table: it.table.clone(),
                index: it.index,
            };
            Some((it.kind?, location))
        });
        PolicyStore {
            tables: [self.policies.clone(), self.supporting.clone()],
            kinds: known.collect(),
            trust,
        }
    }
}

impl Watched {
    fn is_in_use(&self, has_crd: Option<bool>) -> bool {
        let rows = self.table.rows();
        let mut watches = rows.watches();
        let is_following = watches.any(|(index, _, it)| index == self.index && it.is_following);
        (is_following || has_crd == Some(true))
            && rows.entries().any(|(id, _)| id.watch == self.index)
    }
}

fn may_be_policy(group: &str, plural: &str) -> bool {
    Kind::find(group, plural).is_some() || policy::looks_like_policy(group, plural)
}

/// At any other version, the model leaves the pods that an object could govern.
fn readable_version(offer: &Offer) -> Resource {
    let mut resource = offer.resource.clone();
    let kind = Kind::find(&resource.group, &resource.plural);
    let mut known = kind.iter().flat_map(|kind| kind.versions);
    if let Some(version) = known.find(|known| offer.versions.iter().any(|it| it == *known)) {
        resource.version = (*version).to_owned();
    }
    resource
}
