//! Works out which CNIs run on this node, and how they are set up.
//!
//! Only an administrator can make an interface, mark a Node, or write in kube-system. An agent's
//! Pod in any other namespace may be a tenant's forgery. So it gives a further *reading* of the
//! node, and a pod is served only if every reading allows that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::policies::Policies;
use super::trust::Trust;
use crate::kube::args::SYSTEM;
use crate::kube::cni::{self, Agent, Evidence, Plugin};
use crate::kube::footprint::Footprint;
use crate::kube::limits::Allowance;
use crate::kube::object::Object;
use crate::kube::pods::Pod;
use crate::kube::query::{Detail, Query};
use crate::kube::resource::Kind;
use crate::kube::ruling::{Reason, Ruling};
use crate::kube::table::{Table, WatchState, Watches};
use crate::policy::{Aws, Cilium, Cnis, Labels, Vendor};

const CILIUM_CONFIG: &str = "cilium-config";
/// Each may cost a watch, and a pass over the policies.
const MAX_AGENTS: usize = 6;
/// In a rollout an agent's Pod goes just before its successor comes, and its rules hold meanwhile.
const GONE_AGENT_GRACE: Duration = Duration::from_secs(5);

pub struct CniWatches {
    watches: Watches,
    node: Table<Node>,
    /// By namespace.
    cilium_configs: BTreeMap<String, Table<Labels>>,
    /// Each with the time at which it went.
    agent_pods: Vec<(Pod, Option<Instant>)>,
}

#[derive(PartialEq)]
struct Node {
    labels: Labels,
    evidence: Evidence,
}

impl Footprint for Node {
    fn heap_bytes(&self) -> usize {
        let of_evidence = self.evidence.values().map(String::heap_bytes);
        self.labels.heap_bytes() + of_evidence.sum::<usize>()
    }
}

pub struct Detected {
    pub evidence: Evidence,
    /// The first rests on nothing that a tenant can forge.
    pub readings: Vec<Cnis>,
    /// What keeps us from judging any pod at all.
    pub doubt: Option<Ruling>,
}

impl CniWatches {
    pub fn start(watches: &Watches, node: &str) -> Self {
        let query = Query::all(Kind::Node).named(node).reading(Detail::Metadata);
        let allowance = Allowance::for_small_watch("The Node's labels count as unknown.");
        let read = |node: Object| {
            Some(Node {
                evidence: cni::on_node(&node.json),
                labels: node.metadata.labels.unwrap_or_default(),
            })
        };
        Self {
            watches: watches.clone(),
            node: watches.table(query.optional(), allowance, read),
            cilium_configs: BTreeMap::new(),
            agent_pods: Vec::new(),
        }
    }

    pub fn is_pending(&self) -> bool {
        let mut states = self.cilium_configs.values().map(Table::state);
        self.node.state() == WatchState::Unknown || states.any(|it| it == WatchState::Unknown)
    }

    pub fn missing_rights(&self) -> Vec<String> {
        let of_configs = self.cilium_configs.values();
        let of_configs = of_configs.flat_map(|table| table.rows().missing_rights());
        of_configs
            .chain(self.node.rows().missing_rights())
            .collect()
    }

    pub fn node_labels(&self, trust: Trust) -> Option<Labels> {
        let rows = self.node.rows();
        let node = rows.all().next().filter(|_| trust.knows(&rows, ""));
        node.map(|node| node.labels.clone())
    }

    pub fn detect(&mut self, pods: &[&Pod], policies: &Policies, trust: Trust) -> Detected {
        let mut evidence = Evidence::new();
        for node in self.node.rows().all() {
            evidence.extend(node.evidence.clone());
        }
        evidence.extend(cni::on_interfaces());
        let pods = self.recent_agent_pods(pods, &evidence);
        let mut agents =
            Vec::from_iter(pods.iter().filter_map(|it| Some((it, it.agent.as_ref()?))));
        let has_too_many = agents.len() > MAX_AGENTS;
        agents.truncate(MAX_AGENTS);
        self.watch_cilium_configs(&agents, &evidence, policies);

        let has = |plugin| evidence.contains_key(&plugin);
        let mut certain = Cnis {
            cilium: has(Plugin::Cilium).then(|| self.cilium(SYSTEM, Some(&Labels::new()), trust)),
            calico: has(Plugin::Calico),
            antrea: has(Plugin::Antrea),
            aws: has(Plugin::Aws).then_some(Aws { is_strict: None }),
        };
        for (pod, agent) in agents.iter().filter(|(pod, _)| pod.namespace == SYSTEM) {
            certain = self.with_agent(&certain, pod, agent, trust);
        }
        // Two of the same CNI overlap in a rollout, so each gets a reading even in kube-system.
        let mut readings = vec![certain];
        for (pod, agent) in &agents {
            let reading = self.with_agent(&readings[0], pod, agent, trust);
            if !readings.contains(&reading) {
                readings.push(reading);
            }
            let shown_by = format!("Pod {}", pod.full_name());
            evidence.entry(agent.plugin()).or_insert(shown_by);
        }
        // The ConfigMap is there before Cilium comes to this node, and may outlast it.
        if !evidence.contains_key(&Plugin::Cilium) && self.has_cilium_config(SYSTEM) {
            let cilium = Some(self.cilium(SYSTEM, Some(&Labels::new()), trust));
            readings.push(Cnis {
                cilium,
                ..readings[0].clone()
            });
            let shown_by = format!("ConfigMap {SYSTEM}/{CILIUM_CONFIG}");
            evidence.insert(Plugin::Cilium, shown_by);
        }
        let too_many = has_too_many.then(|| Reason::Unsure.because("too many CNI agents run here"));
        Detected {
            doubt: too_many.or_else(|| self.doubt(&agents, &evidence, policies, trust)),
            evidence,
            readings,
        }
    }

    /// A CNI that shows by other signs goes on enforcing its last agent's settings.
    fn recent_agent_pods(&mut self, pods: &[&Pod], evidence: &Evidence) -> Vec<Pod> {
        let present = Vec::from_iter(pods.iter().filter(|pod| pod.agent.is_some()));
        let plugin = |pod: &Pod| pod.agent.as_ref().map(Agent::plugin);
        self.agent_pods.retain_mut(|(earlier, gone_at)| {
            let peers = || present.iter().filter(|pod| plugin(pod) == plugin(earlier));
            let is_succeeded = peers().any(|pod| pod.namespace == earlier.namespace);
            let is_still_shown = plugin(earlier).is_some_and(|it| evidence.contains_key(&it));
            let is_recent = gone_at.get_or_insert_with(Instant::now).elapsed() < GONE_AGENT_GRACE;
            !is_succeeded && (is_recent || (is_still_shown && peers().next().is_none()))
        });
        (self.agent_pods).extend(present.into_iter().map(|&pod| (pod.clone(), None)));
        self.agent_pods.truncate(MAX_AGENTS + 1);
        self.agent_pods.iter().map(|(pod, _)| pod.clone()).collect()
    }

    fn doubt(
        &self,
        agents: &[(&Pod, &Agent)],
        evidence: &Evidence,
        policies: &Policies,
        trust: Trust,
    ) -> Option<Ruling> {
        let in_etcd = Agent::Calico {
            stores_in_etcd: true,
        };
        if let Some((pod, _)) = agents.iter().find(|(_, agent)| **agent == in_etcd) {
            let cause = Reason::Unsure.because("Calico keeps its policies in etcd");
            return Some(cause.about(format!("Pod {}", pod.full_name())));
        }
        if evidence.contains_key(&Plugin::Calico) && !policies.has_kinds_of(Vendor::Calico) {
            return Some(calico_without_crds());
        }
        let mut configs = self.cilium_configs.values();
        if let Some(doubt) = configs.find_map(|table| trust.doubt_about(&table.rows())) {
            return Some(doubt);
        }
        let has_config = (self.cilium_configs.keys()).any(|it| self.has_cilium_config(it));
        let is_lost = !has_config && !policies.has_kinds_of(Vendor::Cilium);
        (is_lost && evidence.contains_key(&Plugin::Cilium)).then(|| {
            Reason::Unsure.because("Cilium runs here with neither its CRDs nor cilium-config")
        })
    }

    fn watch_cilium_configs(
        &mut self,
        agents: &[(&Pod, &Agent)],
        evidence: &Evidence,
        policies: &Policies,
    ) {
        let of_cilium = agents
            .iter()
            .filter(|(_, it)| it.plugin() == Plugin::Cilium);
        let mut namespaces = BTreeSet::from_iter(of_cilium.map(|(pod, _)| &*pod.namespace));
        if evidence.contains_key(&Plugin::Cilium) || policies.has_kinds_of(Vendor::Cilium) {
            namespaces.insert(SYSTEM);
        }
        (self.cilium_configs).retain(|it, _| namespaces.contains(&**it));
        for namespace in namespaces {
            let start = || {
                let query = Query::all(Kind::ConfigMap).within(namespace);
                let allowance = Allowance::for_small_watch("Pods are left to Cilium.");
                (self.watches).table(query.named(CILIUM_CONFIG), allowance, |mut map: Object| {
                    map.data.retain(|key, _| Cilium::is_setting(key));
                    Some(map.data)
                })
            };
            (self.cilium_configs.entry(namespace.to_owned())).or_insert_with(start);
        }
    }

    fn has_cilium_config(&self, namespace: &str) -> bool {
        let table = self.cilium_configs.get(namespace);
        table.is_some_and(|table| table.rows().count() > 0)
    }

    fn cilium(&self, namespace: &str, overrides: Option<&Labels>, trust: Trust) -> Cilium {
        let read = || {
            let rows = self.cilium_configs.get(namespace)?.rows();
            trust.knows(&rows, namespace).then_some(())?;
            let mut settings = rows.all().next().cloned().unwrap_or_default();
            settings.extend(overrides?.clone());
            Some(settings)
        };
        Cilium { settings: read() }
    }

    fn with_agent(&self, cnis: &Cnis, pod: &Pod, agent: &Agent, trust: Trust) -> Cnis {
        let mut cnis = cnis.clone();
        match agent {
            Agent::Antrea => cnis.antrea = true,
            &Agent::Aws { is_strict } => cnis.aws = Some(Aws { is_strict }),
            Agent::Calico { .. } => cnis.calico = true,
            Agent::Cilium { settings } => {
                cnis.cilium = Some(self.cilium(&pod.namespace, settings.as_ref(), trust));
            }
            Agent::Ovn => {}
        }
        cnis
    }
}

pub fn calico_without_crds() -> Ruling {
    Reason::Unsure.because("Calico runs here without its CRDs, so its policies cannot be read")
}
