//! What has been decided about each of this node's pods and about the host, and why.

use std::collections::btree_map::Entry;
use std::net::IpAddr;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::cni::{self, Evidence};
use super::ruling::{Reason, Ruling};
use super::selectors::Selection;
use super::verdicts::{PodVerdict, Policy, Verdicts};
use crate::dataplane::{Role, Roster, RosterPod};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub policy: Policy,
    pub pods: Vec<PodFinding>,
    /// For a pod that is not among `pods`. A cause that leaves every pod shows here.
    pub others: Ruling,
    pub host: Ruling,
    /// The CNIs that were taken into account.
    pub cnis: Evidence,
    #[serde(default)]
    pub selection: Selection,
    #[serde(skip)]
    pub missing_rights: Vec<String>,
    /// The host's name, if it was taken for the Node's and no Pod is found by it.
    #[serde(skip)]
    pub wrong_node_name: Option<String>,
    #[serde(skip)]
    pub new_pods: NewPods,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodFinding {
    /// `namespace/name`
    pub name: String,
    pub ips: Vec<IpAddr>,
    pub ruling: Ruling,
    /// Whether nothing but the selectors or the opt-out label keeps it from being served.
    #[serde(default)]
    pub is_excluded: bool,
}

impl PodFinding {
    pub fn new(name: String, ips: Vec<IpAddr>, reason: Reason) -> Self {
        Self {
            name,
            ips,
            ruling: reason.into(),
            is_excluded: false,
        }
    }

    /// `ruling` is shown in place of a policy's, which still holds. Cluster DNS keeps its role.
    pub(super) fn exclude(&mut self, ruling: Ruling) {
        if self.ruling.reason != Reason::ClusterDns {
            self.is_excluded |= self.ruling.reason.is_served();
            self.ruling = ruling;
        }
    }

    /// Forgets that policy would have let it be served.
    pub(super) fn without_policy(mut self) -> Self {
        self.is_excluded = false;
        self
    }

    fn role(&self) -> Role {
        match self.is_excluded {
            true => Role::Excluded,
            false => self.ruling.reason.role().into(),
        }
    }
}

/// What it takes to serve a pod before its Pod has an address. See [`Roster`].
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NewPods {
    pub listed_at: Option<Instant>,
    pub is_incomplete: bool,
    pub are_all_allowed: bool,
}

impl Findings {
    /// For a node of which nothing is known.
    pub fn new(policy: Policy) -> Self {
        let (others, host) = match policy {
            Policy::Respected => (
                Reason::UnknownPod.into(),
                Reason::NotRead.because("the API has not been read yet"),
            ),
            Policy::Ignored | Policy::Bypassed => {
                (Reason::Unchecked.into(), Reason::Unchecked.into())
            }
        };
        Self {
            policy,
            pods: Vec::new(),
            others,
            host,
            cnis: Evidence::new(),
            selection: Selection::default(),
            missing_rights: Vec::new(),
            wrong_node_name: None,
            new_pods: NewPods::default(),
        }
    }

    /// The most cautious finding on a pod that lists one of these addresses.
    pub fn pod_with(&self, addresses: &[IpAddr]) -> Option<&PodFinding> {
        let has_one = |pod: &&PodFinding| pod.ips.iter().any(|ip| addresses.contains(ip));
        (self.pods.iter().filter(has_one)).max_by_key(|pod| pod.ruling.reason)
    }

    /// The cause for which every pod is left to the CNI, if there is one.
    pub fn cause_to_leave_all(&self) -> Option<&Ruling> {
        (self.others.reason > Reason::UnknownPod).then_some(&self.others)
    }

    /// Cluster DNS keeps its role, without which its queries could loop.
    pub(super) fn leave_all(&mut self, cause: &Ruling) {
        let of_pods = self.pods.iter_mut().map(|pod| &mut pod.ruling);
        for ruling in of_pods.chain([&mut self.host]) {
            if ruling.reason < Reason::ClusterDns {
                ruling.clone_from(cause);
            }
        }
        self.pods.iter_mut().for_each(|pod| pod.is_excluded = false);
        self.others.clone_from(cause);
        self.new_pods.are_all_allowed = false;
    }

    /// For when the selectors cannot be applied.
    pub(super) fn choose_none(&mut self, cause: &Ruling) {
        self.selection.is_unread = true;
        (self.pods.iter_mut()).for_each(|pod| pod.exclude(cause.clone()));
        (self.host, self.others) = (cause.clone(), cause.clone());
    }

    /// Whether no pod is chosen only because a list has not come yet.
    pub fn awaits_labels(&self) -> bool {
        self.selection.is_unread && self.others.reason == Reason::NotRead
    }

    /// Makes saved findings fit today's selectors. Until the API has been read, a change of those
    /// serves no pod that was not served before.
    pub(super) fn adopt(&mut self, selection: Selection) {
        if self.selection.has_selectors_of(&selection) {
            return;
        }
        self.selection = selection;
        if !self.selection.is_everyone() {
            self.choose_none(&Reason::NotRead.because("labels have not been read yet"));
        }
    }

    /// Leaves every pod to a CNI that has come since these findings were made.
    pub(super) fn note_interfaces(&mut self, evidence: Evidence) {
        let (reason, state) = match self.policy {
            Policy::Ignored => return,
            Policy::Respected => (Reason::NotRead, "have not been read yet"),
            Policy::Bypassed => (Reason::MissingRight, "cannot be read"),
        };
        for (plugin, shown_by) in evidence {
            if let Entry::Vacant(entry) = self.cnis.entry(plugin) {
                entry.insert(shown_by);
                let cause = format!("{plugin} runs here, and its policies {state}");
                self.leave_all(&reason.because(cause));
            }
        }
    }

    pub(super) fn verdicts(&self) -> Verdicts {
        let with_address = self.pods.iter().filter(|pod| !pod.ips.is_empty());
        let pods = with_address.map(|pod| PodVerdict {
            name: pod.name.clone(),
            ips: pod.ips.clone(),
            verdict: pod.ruling.reason.verdict(),
        });
        let cni = self.cnis.keys().find_map(|plugin| plugin.cni());
        Verdicts {
            policy: self.policy,
            cni: cni.filter(|_| self.cause_to_leave_all().is_some()),
            pods: pods.collect(),
        }
    }

    pub fn roster(&self) -> Roster {
        let pods = self.pods.iter().map(|pod| RosterPod {
            name: pod.name.as_str().into(),
            addresses: pod.ips.clone(),
            role: pod.role(),
        });
        Roster {
            pods: pods.collect(),
            listed_at: self.new_pods.listed_at,
            is_incomplete: self.new_pods.is_incomplete,
            role_of_any_pod: match self.policy {
                _ if !self.selection.is_everyone() => None,
                Policy::Respected => self.new_pods.are_all_allowed.then_some(Role::Served),
                Policy::Ignored | Policy::Bypassed => Some(self.others.reason.role().into()),
            },
        }
    }

    /// Returns a test of whether an interface shows a CNI that these findings do not reckon with.
    pub fn overlooked_cni(&self) -> impl Fn(&str) -> bool + Send + use<> {
        let (known, policy) = (Vec::from_iter(self.cnis.keys().copied()), self.policy);
        move |interface| {
            let plugin = cni::maker_of(interface).filter(|_| policy != Policy::Ignored);
            plugin.is_some_and(|plugin| !known.contains(&plugin))
        }
    }
}
