//! Random objects of every vendor, from few enough choices that they bear on each other.

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const CIDRS: [&str; 5] = [
    "0.0.0.0/0",
    "10.8.0.0/16",
    "10.8.1.0/24",
    "10.8.2.0/24",
    "10.96.0.0/12",
];

/// The choices from which an object of any kind is made.
#[derive(Clone, Debug)]
pub struct Shape {
    pub kind: usize,
    pub direction: &'static str,
    /// The label `app` of the pods that it selects.
    pub app: Option<&'static str>,
    pub tier: usize,
    pub order: u32,
    /// An action, as Allow, Deny or Pass, and a peer.
    pub rules: Vec<(usize, Peer)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Peer {
    Team(&'static str),
    Cidr(&'static str),
    /// The group or set that [`definitions`] has.
    Reference,
}

const KINDS_OF_SHAPE: usize = 10;
/// The one of those kinds that is Calico's GlobalNetworkPolicy.
pub const CALICO_GLOBAL: usize = 8;

// Each action's position in a vendor's list of words for them.
pub const ALLOW: usize = 0;
pub const DENY: usize = 1;
const PASS: usize = 2;

pub fn shape() -> impl Strategy<Value = Shape> {
    let peer = prop_oneof![
        3 => select(&["platform", "sales"][..]).prop_map(Peer::Team),
        3 => select(&CIDRS[..]).prop_map(Peer::Cidr),
        1 => Just(Peer::Reference),
    ];
    let action = select(&[ALLOW, ALLOW, ALLOW, DENY, PASS][..]);
    let direction = select(&["egress", "egress", "ingress"][..]);
    let app = select(&[None, Some("web"), Some("db")][..]);
    let rules = prop::collection::vec((action, peer), 1..4);
    (0..KINDS_OF_SHAPE, direction, app, 0..2usize, 1..4u32, rules).prop_map(
        |(kind, direction, app, tier, order, rules)| Shape {
            kind,
            direction,
            app,
            tier,
            order,
            rules,
        },
    )
}

impl Shape {
    fn is_egress(&self) -> bool {
        self.direction == "egress"
    }

    fn pods(&self) -> Value {
        self.app
            .map_or(json!({}), |app| json!({"matchLabels": {"app": app}}))
    }

    fn rules(&self, make: impl Fn(usize, Peer, &str) -> Option<Value>) -> Value {
        let side = if self.is_egress() { "to" } else { "from" };
        Value::from_iter(
            self.rules
                .iter()
                .filter_map(|&(action, peer)| make(action, peer, side)),
        )
    }

    pub fn object(&self, index: usize) -> Value {
        let name = format!("p{index}");
        let own = format!(
            "{}/{name}",
            if self.is_egress() {
                "shop"
            } else {
                DNS_NAMESPACE
            }
        );
        let types = json!([if self.is_egress() {
            "Egress"
        } else {
            "Ingress"
        }]);
        let tier = ["Admin", "Baseline"][self.tier];
        match self.kind {
            0 => object(NETWORK_POLICY, &own, self.standard(types)),
            1 => object(
                "networking.k8s.aws/v1alpha1 ApplicationNetworkPolicy",
                &own,
                self.standard(types),
            ),
            2 => object(
                "policy.networking.k8s.io/v1alpha1 AdminNetworkPolicy",
                &name,
                self.admin("Allow", None),
            ),
            3 => object(
                "policy.networking.k8s.io/v1alpha2 ClusterNetworkPolicy",
                &name,
                self.admin("Accept", Some(tier)),
            ),
            4 => object(
                "networking.k8s.aws/v1alpha1 ClusterNetworkPolicy",
                &name,
                self.admin("Accept", Some(tier)),
            ),
            5 => object("cilium.io/v2 CiliumNetworkPolicy", &own, self.cilium()),
            6 => object(
                "cilium.io/v2 CiliumClusterwideNetworkPolicy",
                &name,
                self.cilium(),
            ),
            7 => object(
                "crd.projectcalico.org/v1 NetworkPolicy",
                &own,
                self.calico(types),
            ),
            CALICO_GLOBAL => object(
                "projectcalico.org/v3 GlobalNetworkPolicy",
                &name,
                self.calico(types),
            ),
            _ => object(
                "crd.antrea.io/v1beta1 ClusterNetworkPolicy",
                &name,
                self.antrea(),
            ),
        }
    }

    fn standard(&self, types: Value) -> Value {
        let rules = self.rules(|action, peer, side| {
            let ports =
                json!([{"protocol": "UDP", "port": "dns"}, {"protocol": "UDP", "port": 53}]);
            (action != DENY).then(|| json!({side: [standard_peer(peer)], "ports": ports}))
        });
        json!({"podSelector": self.pods(), "policyTypes": types, self.direction: rules})
    }

    fn admin(&self, allow: &str, tier: Option<&str>) -> Value {
        let rules = self.rules(|action, peer, side| {
            let peer = match peer {
                Peer::Team(team) => json!({"namespaces": {"matchLabels": {"team": team}}}),
                Peer::Cidr(cidr) if self.is_egress() => json!({"networks": [cidr]}),
                _ => json!({"namespaces": {}}),
            };
            Some(json!({"action": ([allow, "Deny", "Pass"][action]), side: [peer]}))
        });
        let subject = json!({"pods": {"namespaceSelector": {}, "podSelector": self.pods()}});
        json!({"tier": tier, "priority": self.order, "subject": subject, self.direction: rules})
    }

    fn cilium(&self) -> Value {
        let list = |is_deny| {
            self.rules(|action, peer, side| {
                let (field, peer) = match peer {
                    Peer::Team(team) => (
                        "Endpoints",
                        json!({"matchLabels": {"io.cilium.k8s.namespace.labels.team": team}}),
                    ),
                    Peer::Cidr(cidr) => ("CIDR", json!(cidr)),
                    Peer::Reference => ("Entities", json!("cluster")),
                };
                ((action == DENY) == is_deny).then(|| json!({format!("{side}{field}"): [peer]}))
            })
        };
        json!({
            "endpointSelector": self.pods(),
            "enableDefaultDeny": {self.direction: self.tier == 0},
            self.direction: list(false),
            format!("{}Deny", self.direction): list(true),
        })
    }

    fn calico(&self, types: Value) -> Value {
        let rules = self.rules(|action, peer, _| {
            let peer = match peer {
                Peer::Team(team) => json!({"namespaceSelector": format!("team == '{team}'")}),
                Peer::Cidr(cidr) => json!({"nets": [cidr]}),
                Peer::Reference => {
                    json!({"namespaceSelector": "global()", "selector": "has(zone)"})
                }
            };
            let end = if self.is_egress() {
                "destination"
            } else {
                "source"
            };
            Some(json!({"action": (["Allow", "Deny", "Pass"][action]), end: peer}))
        });
        json!({
            "tier": (["default", "guard"][self.tier]),
            "order": self.order * 500,
            "selector": self.app.map(|app| format!("app == '{app}'")),
            "serviceAccountSelector": (self.order == 3).then_some("trust != 'high'"),
            "types": types,
            self.direction: rules,
        })
    }

    fn antrea(&self) -> Value {
        let rules = self.rules(|action, peer, side| {
            let peer = if let Peer::Reference = peer {
                json!({"group": "g"})
            } else {
                standard_peer(peer)
            };
            Some(json!({"action": (["Allow", "Drop", "Pass"][action]), side: [peer]}))
        });
        let tier = ["platform", "baseline"][self.tier];
        json!({"tier": tier, "priority": self.order, "appliedTo": [{"podSelector": self.pods()}], self.direction: rules})
    }
}

fn standard_peer(peer: Peer) -> Value {
    match peer {
        Peer::Team(team) => json!({"namespaceSelector": {"matchLabels": {"team": team}}}),
        Peer::Cidr(cidr) => json!({"ipBlock": {"cidr": cidr}}),
        Peer::Reference => dns_pods(),
    }
}

pub fn definitions() -> Vec<Value> {
    vec![
        calico::tier("guard", 10, "Pass"),
        calico::network_set(json!({"nets": ["10.8.0.0/16"]})),
        calico::host_endpoint(NODE, json!(["projectcalico-default-allow"])),
        antrea::group("g", json!({"ipBlocks": [{"cidr": "10.8.1.0/24"}]})),
    ]
}

pub fn objects() -> impl Strategy<Value = Vec<Value>> {
    prop::collection::vec(shape(), 0..6).prop_map(|shapes| {
        let policies = shapes
            .iter()
            .enumerate()
            .map(|(index, shape)| shape.object(index));
        policies.chain(definitions()).collect()
    })
}
