//! What Pods and Nodes say about the CNI. Calico for policy only, for one, makes no interface that
//! would show it.

use serde_json::Value;

use super::{Evidence, Plugin};
use crate::kube::footprint::Footprint;
use crate::policy::{Cilium, Labels};

/// The prefixes of the annotations and labels that a CNI puts on its Nodes.
const ON_NODES: [(&str, Plugin); 5] = [
    ("io.cilium.network.", Plugin::Cilium),
    ("k8s.ovn.org/", Plugin::Ovn),
    ("network.cilium.io/", Plugin::Cilium),
    ("node.antrea.io/", Plugin::Antrea),
    ("projectcalico.org/", Plugin::Calico),
];

/// The names of Cilium's annotation, whose value is a list such as `<Egress/53/UDP/DNS>`.
const VISIBILITY: [&str; 2] = [
    "io.cilium.proxy-visibility",
    "policy.cilium.io/proxy-visibility",
];

/// A CNI's own Pod on this node.
#[derive(Clone, Debug, PartialEq)]
pub enum Agent {
    Antrea,
    Aws {
        is_strict: Option<bool>,
    },
    Calico {
        stores_in_etcd: bool,
    },
    Cilium {
        /// What overrides cilium-config. `None` if a value comes from another object.
        settings: Option<Labels>,
    },
    Ovn,
}

/// What a Pod's annotations say. Its owner can write them, so they count for that pod alone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodMarks {
    pub has_calico: bool,
    /// It keeps them for life, whatever becomes of the SecurityGroupPolicy.
    pub has_security_groups: bool,
    /// It asks Cilium to send its DNS through the proxy, with no policy.
    pub has_visible_dns: bool,
}

impl PodMarks {
    pub fn of(pod: &Value) -> Self {
        let has = |prefix| keys(pod, "annotations").any(|key| key.starts_with(prefix));
        let shows_dns = |key: &&str| {
            let value = pod["metadata"]["annotations"][key].as_str();
            value.is_some_and(|value| value.to_uppercase().contains("/DNS>"))
        };
        Self {
            has_visible_dns: VISIBILITY.iter().any(shows_dns),
            has_calico: has("cni.projectcalico.org/"),
            has_security_groups: has("vpc.amazonaws.com/pod-eni"),
        }
    }
}

pub fn on_node(node: &Value) -> Evidence {
    let mut evidence = Evidence::new();
    for key in keys(node, "annotations").chain(keys(node, "labels")) {
        if let Some((_, plugin)) = ON_NODES.iter().find(|(start, _)| key.starts_with(start)) {
            evidence
                .entry(*plugin)
                .or_insert(format!("the Node's {key}"));
        }
    }
    // EKS Auto Mode runs the agent outside any Pod.
    if node["metadata"]["labels"]["eks.amazonaws.com/compute-type"] == "auto" {
        evidence.insert(Plugin::Aws, "the Node's label for Auto Mode".into());
    }
    evidence
}

impl Agent {
    /// `pod` is on the host's network.
    pub fn of(pod: &Value) -> Option<Self> {
        let containers = || items(&pod["spec"]["containers"]).map(Container);
        let running = |program| containers().find(|container| container.runs(program));
        if let Some(agent) = running("cilium-agent") {
            let settings = agent.cilium_settings();
            return Some(Self::Cilium { settings });
        }
        if let Some(node) = running("calico-node") {
            let stores_in_etcd = match node.variable("DATASTORE_TYPE") {
                Some(datastore) => datastore.is_some_and(|name| name != "kubernetes"),
                None => node.variable("ETCD_ENDPOINTS").is_some(),
            };
            return Some(Self::Calico { stores_in_etcd });
        }
        if let Some(agent) = running("aws-eks-nodeagent") {
            let is_off = (agent.flags()).any(|flag| flag == ("enable-network-policy", "false"));
            let mode = containers().find_map(|c| c.variable("NETWORK_POLICY_ENFORCING_MODE"));
            let is_strict = match mode {
                Some(mode) => mode.map(|mode| mode.eq_ignore_ascii_case("strict")),
                None => Some(false),
            };
            return (!is_off).then_some(Self::Aws { is_strict });
        }
        let ovn = running("ovnkube-node").or(running("ovnkube-controller"));
        (running("antrea-agent").map(|_| Self::Antrea)).or(ovn.map(|_| Self::Ovn))
    }

    pub fn plugin(&self) -> Plugin {
        match self {
            Self::Antrea => Plugin::Antrea,
            Self::Aws { .. } => Plugin::Aws,
            Self::Calico { .. } => Plugin::Calico,
            Self::Cilium { .. } => Plugin::Cilium,
            Self::Ovn => Plugin::Ovn,
        }
    }
}

impl Footprint for Agent {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Cilium { settings } => settings.heap_bytes(),
            _ => 0,
        }
    }
}

#[derive(Clone, Copy)]
struct Container<'a>(&'a Value);

impl<'a> Container<'a> {
    fn runs(self, program: &str) -> bool {
        let command = self.0["command"][0].as_str().unwrap_or_default();
        self.0["name"] == program || command.rsplit('/').next() == Some(program)
    }

    /// Each variable's value is `None` if it comes from another object.
    fn variables(self) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        items(&self.0["env"]).filter_map(|variable| {
            let value = variable["value"].as_str().unwrap_or_default();
            let is_literal = variable["valueFrom"].is_null();
            Some((variable["name"].as_str()?, is_literal.then_some(value)))
        })
    }

    fn variable(self, name: &str) -> Option<Option<&'a str>> {
        let named = self.variables().filter(|(known, _)| *known == name);
        named.last().map(|(_, value)| value)
    }

    /// Each `--name=value`, `--name value` or `--name`, also within a shell's script.
    fn flags(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let texts = items(&self.0["command"]).chain(items(&self.0["args"]));
        let words = (texts.filter_map(Value::as_str)).flat_map(str::split_whitespace);
        let mut words = words.peekable();
        std::iter::from_fn(move || {
            let flag = words.find_map(|word| word.strip_prefix("--"))?;
            Some(flag.split_once('=').unwrap_or_else(|| {
                let value = words.next_if(|word| !word.starts_with('-'));
                (flag, value.unwrap_or("true"))
            }))
        })
    }

    /// A flag beats a variable, as in the agent.
    fn cilium_settings(self) -> Option<Labels> {
        let variables = self.variables().filter_map(|(name, value)| {
            let key = name.strip_prefix("CILIUM_")?.replace('_', "-");
            Some((key.to_lowercase(), value))
        });
        let flags = (self.flags()).map(|(key, value)| (key.to_owned(), Some(value)));
        let mut settings = Labels::new();
        for (key, value) in variables.chain(flags) {
            if Cilium::is_setting(&key) {
                // kubelet or a shell would expand a `$`.
                let value = value.filter(|value| !value.contains('$'))?;
                settings.insert(key, value.trim_matches(['"', '\'']).to_owned());
            }
        }
        Some(settings)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn keys<'a>(object: &'a Value, map: &str) -> impl Iterator<Item = &'a String> + use<'a> {
    let map = object["metadata"][map].as_object();
    map.into_iter().flat_map(|map| map.keys())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn agent(containers: Value) -> Option<Agent> {
        Agent::of(&json!({ "spec": { "containers": containers } }))
    }

    #[test]
    fn ciliums_settings_are_read_from_flags_and_variables() {
        let always = Some(Labels::from([("enable-policy".into(), "always".into())]));
        let variable = |value| json!([{ "name": "CILIUM_ENABLE_POLICY", "value": value }]);
        let referred = json!([{ "name": "CILIUM_ENABLE_POLICY", "valueFrom": {} }]);
        for (args, env, settings) in [
            (
                json!(["--debug", "--enable-policy=always"]),
                json!([]),
                &always,
            ),
            (
                json!(["--enable-policy", "always"]),
                variable("never"),
                &always,
            ),
            (
                json!(["exec x --enable-policy='always'"]),
                json!([]),
                &always,
            ),
            (json!(["--config-dir=/tmp"]), variable("always"), &always),
            (json!(["--enable-policy=$(MODE)"]), json!([]), &None),
            (json!([]), referred, &None),
        ] {
            let command = ["/usr/bin/cilium-agent"];
            let found = agent(json!([{ "command": command, "args": args, "env": env }]));
            let settings = settings.clone();
            assert_eq!(found, Some(Agent::Cilium { settings }), "{args}");
        }
    }

    #[test]
    fn other_agents_are_known_by_their_containers() {
        let with = |name, variable, value| json!({ "name": name, "env": [{ "name": variable, "value": value }] });
        let calico = |stores_in_etcd| Some(Agent::Calico { stores_in_etcd });
        let canal = json!([{ "name": "kube-flannel" }, with("calico-node", "DATASTORE_TYPE", "kubernetes")]);
        assert_eq!(agent(canal), calico(false));
        let in_etcd = json!([with("calico-node", "ETCD_ENDPOINTS", "https://etcd")]);
        assert_eq!(agent(in_etcd), calico(true));

        let aws = |flag, mode| {
            let cni = with("aws-node", "NETWORK_POLICY_ENFORCING_MODE", mode);
            agent(json!([cni, { "name": "aws-eks-nodeagent", "args": [flag] }]))
        };
        let enforcing = |is_strict| Some(Agent::Aws { is_strict });
        let on = "--enable-network-policy=true";
        assert_eq!(aws(on, "strict"), enforcing(Some(true)));
        assert_eq!(aws(on, "standard"), enforcing(Some(false)));
        assert_eq!(aws("--enable-network-policy=false", "strict"), None);

        assert_eq!(
            agent(json!([{ "name": "antrea-agent" }])),
            Some(Agent::Antrea)
        );
        assert_eq!(agent(json!([{ "name": "ovnkube-node" }])), Some(Agent::Ovn));
        assert_eq!(agent(json!([{ "name": "kube-proxy" }])), None);
    }

    #[test]
    fn an_annotation_can_ask_cilium_to_see_a_pods_dns() {
        for key in VISIBILITY {
            let marks =
                |value| PodMarks::of(&json!({ "metadata": { "annotations": { key: value } } }));
            assert!(marks("<Ingress/80/TCP/HTTP>,<Egress/53/UDP/DNS>").has_visible_dns);
            assert!(!marks("<Egress/80/TCP/HTTP>").has_visible_dns);
        }
    }
}
