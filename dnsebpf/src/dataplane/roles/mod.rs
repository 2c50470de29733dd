//! Decides each pod's role, also before its address is in its Pod's status.
//!
//! kubelet reports an address up to a second after the pod starts, and until then an earlier Pod
//! may still claim it. So a new veth is a *newcomer*, which may belong to any of the node's Pods
//! that has no veth yet. It is served if all of those may be. They are taken from a list that was
//! asked for after the veth appeared, since a watch may not have delivered the Pod yet.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::role::Role;
use super::settings::PodRules;

/// A claim that is older than the veth, and still stands after this long, is no leftover. The Pod
/// has got the same address again.
const LEFTOVER_CLAIM_LIFETIME: Duration = Duration::from_secs(30);

/// This node's Pods that have a network namespace of their own, or are about to.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Roster {
    pub pods: Vec<RosterPod>,
    /// Every Pod that existed at this time is known, unless `is_incomplete`.
    pub listed_at: Option<Instant>,
    pub is_incomplete: bool,
    /// The role of any pod that is not cluster DNS's and has not opted out, if its namespace and
    /// labels make no other difference.
    pub role_of_any_pod: Option<Role>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RosterPod {
    pub name: Arc<str>,
    pub addresses: Vec<IpAddr>,
    pub role: Role,
}

/// What takes the place of [`PodRules`] in the daemon.
pub(crate) struct RosterRules {
    pub roster: Roster,
    /// Asks for the Pods to be listed again.
    pub list_wanted: Arc<Notify>,
    /// Whether an interface's name shows a CNI that the roster does not reckon with. Such a CNI can
    /// start its first pod at once, so no pod is served until a roster does.
    pub shows_overlooked_cni: Box<dyn Fn(&str) -> bool + Send>,
    /// Asks for that roster.
    pub review_wanted: Arc<Notify>,
}

pub struct Veth<'a> {
    pub index: u32,
    pub peer_namespace: Option<i32>,
    pub addresses: &'a [IpAddr],
}

#[derive(Default)]
pub struct Roles {
    rules: PodRules,
    roster_rules: Option<RosterRules>,
    /// When each Pod was first seen with each of its addresses.
    claimed_at: HashMap<(Arc<str>, IpAddr), Instant>,
    /// The veths whose addresses say which Pod they belong to.
    identified: HashSet<u32>,
    newcomers: HashMap<u32, Newcomer>,
    /// Until the first assignment, veths are not new to the node, but only to us.
    has_seen_veths: bool,
    list_asked_at: Option<Instant>,
}

struct Newcomer {
    appeared_at: Instant,
    /// The Pods in the first list since then. A later Pod cannot be this veth's.
    suspects: Option<HashSet<Arc<str>>>,
}

pub struct Assignment {
    /// By the veths' indexes.
    pub roles: HashMap<u32, Role>,
    /// How soon to assign again, even if nothing changes.
    pub due: Option<Duration>,
}

impl Roles {
    pub fn set_rules(&mut self, rules: PodRules, roster_rules: Option<RosterRules>, now: Instant) {
        let earlier = std::mem::take(&mut self.claimed_at);
        for pod in roster_rules.iter().flat_map(|rules| &rules.roster.pods) {
            for &address in &pod.addresses {
                let claim = (pod.name.clone(), address);
                let since = earlier.get(&claim).copied().unwrap_or(now);
                self.claimed_at.insert(claim, since);
            }
        }
        (self.rules, self.roster_rules) = (rules, roster_rules);
    }

    pub fn forget_veths(&mut self) {
        self.identified.clear();
        self.newcomers.clear();
        self.has_seen_veths = false;
    }

    /// Another veth may take its index before the next assignment.
    pub fn forget_veth(&mut self, index: u32) {
        self.identified.remove(&index);
        self.newcomers.remove(&index);
    }

    /// `veths` are all of the pods' veths, hooked or not. `names` are those of all interfaces.
    pub fn assign(&mut self, veths: &[Veth], names: &[&str], now: Instant) -> Assignment {
        let roster_rules = self.roster_rules.take();
        let assignment = match &roster_rules {
            Some(rules) => {
                let pods = Pods::of(&rules.roster);
                self.identify(&pods, veths, now);
                let mut roles = self.roles(&pods, veths);
                if names.iter().any(|name| (rules.shows_overlooked_cni)(name)) {
                    let admitted = roles.values_mut().filter(|role| **role != Role::ClusterDns);
                    admitted.for_each(|role| *role = Role::LeftToCni);
                    rules.review_wanted.notify_one();
                }
                Assignment {
                    roles,
                    due: self.ask_for_list(rules, &pods, veths, now),
                }
            }
            None => {
                self.forget_veths();
                let role = |veth: &Veth| (veth.index, self.rules.role(veth.addresses).into());
                Assignment {
                    roles: veths.iter().map(role).collect(),
                    due: None,
                }
            }
        };
        self.roster_rules = roster_rules;
        assignment
    }

    fn identify(&mut self, pods: &Pods, veths: &[Veth], now: Instant) {
        let present: HashSet<_> = veths.iter().map(|veth| veth.index).collect();
        self.identified.retain(|index| present.contains(index));
        let were_there_before = !std::mem::replace(&mut self.has_seen_veths, true);
        for veth in veths {
            if self.identified.contains(&veth.index) {
                continue;
            }
            let newcomer = self.newcomers.entry(veth.index).or_insert(Newcomer {
                appeared_at: now,
                suspects: None,
            });
            let (roster, appeared_at) = (pods.roster, newcomer.appeared_at);
            if newcomer.suspects.is_none() && roster.listed_at >= Some(appeared_at) {
                let names = roster.pods.iter().map(|pod| pod.name.clone());
                newcomer.suspects = (!roster.is_incomplete).then(|| names.collect());
            }
            let believes_any_claim = were_there_before
                || roster.role_of_any_pod.is_some()
                || roster.listed_at >= Some(appeared_at + LEFTOVER_CLAIM_LIFETIME);
            let is_believed = |(address, pod): (IpAddr, &RosterPod)| {
                let claimed_at = self.claimed_at.get(&(pod.name.clone(), address));
                believes_any_claim || claimed_at > Some(&appeared_at)
            };
            if pods.claims(veth).any(is_believed) {
                self.identified.insert(veth.index);
            }
        }
        // A pod's second veth must not pass for the first of another pod.
        let identified = veths.iter().filter(|v| self.identified.contains(&v.index));
        let namespaces: HashSet<_> = identified.map(|veth| veth.peer_namespace).collect();
        let siblings = (veths.iter()).filter(|veth| namespaces.contains(&veth.peer_namespace));
        self.identified.extend(siblings.map(|veth| veth.index));
        (self.newcomers)
            .retain(|index, _| present.contains(index) && !self.identified.contains(index));
    }

    fn roles(&self, pods: &Pods, veths: &[Veth]) -> HashMap<u32, Role> {
        let identified = veths.iter().filter(|v| self.identified.contains(&v.index));
        let placed: HashSet<_> = identified.filter_map(|v| pods.sole_claimant(v)).collect();
        let is_awaited = |pod: &RosterPod| pod.role == Role::Excluded && pod.addresses.is_empty();
        let awaited_role = match pods.roster.pods.iter().any(is_awaited) {
            true => Role::Excluded,
            false => Role::Served,
        };
        let role = |veth: &Veth| {
            let claimed = pods.claims(veth).map(|(_, pod)| pod.role).max();
            if let Some(role) = pods.roster.role_of_any_pod {
                // No policy is at stake, so the watch will do to show a Pod that has opted out.
                return claimed.unwrap_or(role.max(awaited_role));
            }
            let Some(newcomer) = self.newcomers.get(&veth.index) else {
                return claimed.unwrap_or(Role::LeftToCni);
            };
            let is_suspect = |pod: &&RosterPod| {
                let suspects = newcomer.suspects.as_ref();
                suspects.is_some_and(|all| all.contains(&pod.name)) && !placed.contains(&*pod.name)
            };
            let suspects = pods.roster.pods.iter().filter(is_suspect);
            match suspects.map(|pod| pod.role).max() {
                _ if pods.roster.is_incomplete => Role::LeftToCni,
                // A pod of cluster DNS gets its own role only with its address, since another pod
                // would get wrong answers in that role.
                Some(Role::Served | Role::ClusterDns) => claimed.unwrap_or(Role::Served),
                Some(role) => role.max(claimed.unwrap_or(role)),
                None => Role::LeftToCni,
            }
        };
        veths.iter().map(|veth| (veth.index, role(veth))).collect()
    }

    /// Asks for a list if a newcomer needs one now. Returns how soon one will.
    fn ask_for_list(
        &mut self,
        rules: &RosterRules,
        pods: &Pods,
        veths: &[Veth],
        now: Instant,
    ) -> Option<Duration> {
        if rules.roster.role_of_any_pod.is_some() {
            return None;
        }
        let mut times = Vec::new();
        for veth in veths {
            if let Some(newcomer) = self.newcomers.get(&veth.index) {
                times.push(newcomer.appeared_at);
                if pods.claims(veth).next().is_some() {
                    times.push(newcomer.appeared_at + LEFTOVER_CLAIM_LIFETIME);
                }
            }
        }
        times.retain(|&time| Some(time) > rules.roster.listed_at.max(self.list_asked_at));
        if times.iter().any(|&time| time <= now) {
            self.list_asked_at = Some(now);
            rules.list_wanted.notify_one();
        }
        let later = times.into_iter().filter(|&time| time > now);
        later.min().map(|time| time - now)
    }
}

/// A roster, indexed by address.
struct Pods<'a> {
    roster: &'a Roster,
    by_address: HashMap<IpAddr, Vec<&'a RosterPod>>,
}

impl<'a> Pods<'a> {
    fn of(roster: &'a Roster) -> Self {
        let mut by_address = HashMap::<_, Vec<_>>::new();
        for pod in &roster.pods {
            for &address in &pod.addresses {
                by_address.entry(address).or_default().push(pod);
            }
        }
        Self { roster, by_address }
    }

    /// Each of the veth's addresses, with each Pod that lists it.
    fn claims(&self, veth: &Veth) -> impl Iterator<Item = (IpAddr, &'a RosterPod)> {
        veth.addresses.iter().flat_map(|&address| {
            let pods = self.by_address.get(&address).into_iter().flatten();
            pods.map(move |&pod| (address, pod))
        })
    }

    fn sole_claimant(&self, veth: &Veth) -> Option<&'a str> {
        let mut names = self.claims(veth).map(|(_, pod)| &*pod.name);
        let first = names.next()?;
        names.all(|name| name == first).then_some(first)
    }
}
