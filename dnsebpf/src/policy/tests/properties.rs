//! What must hold for any mix of the vendors' objects.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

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
struct Shape {
    kind: usize,
    direction: &'static str,
    /// The label `app` of the pods that it selects.
    app: Option<&'static str>,
    tier: usize,
    order: u32,
    /// An action, as Allow, Deny or Pass, and a peer.
    rules: Vec<(usize, Peer)>,
}

#[derive(Clone, Copy, Debug)]
enum Peer {
    Team(&'static str),
    Cidr(&'static str),
    /// The group or set that [`definitions`] has.
    Reference,
}

const KINDS_OF_SHAPE: usize = 10;
const DENY: usize = 1;

fn shape() -> impl Strategy<Value = Shape> {
    let peer = prop_oneof![
        3 => select(&["platform", "sales"][..]).prop_map(Peer::Team),
        3 => select(&CIDRS[..]).prop_map(Peer::Cidr),
        1 => Just(Peer::Reference),
    ];
    let action = select(&[0, 0, 0, DENY, 2][..]);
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

    fn object(&self, index: usize) -> Value {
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
            8 => object(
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

fn definitions() -> Vec<Value> {
    vec![
        calico::tier("guard", 10, "Pass"),
        calico::network_set(json!({"nets": ["10.8.0.0/16"]})),
        calico::host_endpoint(NODE, json!(["projectcalico-default-allow"])),
        antrea::group("g", json!({"ipBlocks": [{"cidr": "10.8.1.0/24"}]})),
    ]
}

fn objects() -> impl Strategy<Value = Vec<Value>> {
    prop::collection::vec(shape(), 0..6).prop_map(|shapes| {
        let policies = shapes
            .iter()
            .enumerate()
            .map(|(index, shape)| shape.object(index));
        policies.chain(definitions()).collect()
    })
}

fn clusters() -> impl Strategy<Value = Cluster> {
    select(vec![
        cluster(),
        cluster(),
        cluster().with_dns_on_hosts(),
        cluster().on_cilium(&[]),
        cluster().on_cilium(&[("enable-policy", "always")]),
        cluster().on_calico(),
        cluster().on_antrea(),
        cluster().on_aws(Some(false)),
        cluster().on_calico().on_aws(Some(false)),
    ])
}

fn pods(cluster: &Cluster) -> Vec<Pod> {
    let pod = |namespace: &str, app| Pod {
        namespace: namespace.into(),
        labels: labels(&[("app", app)]),
        ..cluster.pod.clone()
    };
    vec![pod("shop", "web"), pod("shop", "db"), pod("bank", "web")]
}

/// For three pods, then the host, and then any pod.
fn served(cluster: &Cluster, objects: &[Value]) -> Vec<bool> {
    let Cluster { objects, facts, .. } = &cluster.clone().with(objects);
    let mut decisions = decide(objects, facts, &pods(cluster));
    decisions.push(decide_for_host(objects, facts));
    let served = decisions.iter().map(Decision::is_served);
    served.chain([allows_any_pod(objects, facts)]).collect()
}

fn is_no_more(after: &[bool], before: &[bool]) -> bool {
    after
        .iter()
        .zip(before)
        .all(|(after, before)| after <= before)
}

const WAYS_TO_FORGET: [fn(&mut Cluster); 13] = [
    |it| it.pod.namespace_labels = None,
    |it| it.pod.service_account = None,
    |it| it.pod.service_account_labels = None,
    |it| it.pod.ips.clear(),
    |it| it.facts.node_labels = None,
    |it| it.facts.dns.namespace_labels = None,
    |it| it.facts.dns.cluster_ips.clear(),
    |it| {
        it.facts
            .dns
            .backends
            .iter_mut()
            .for_each(|it| it.pod = None)
    },
    |it| {
        it.facts
            .dns
            .backends
            .iter_mut()
            .for_each(|it| it.port_names = None)
    },
    |it| it.facts.dns.backends.retain(|it| it.is_on_host_network),
    |it| it.facts.dns.target_port = None,
    |it| {
        it.facts
            .cnis
            .cilium
            .iter_mut()
            .for_each(|it| it.settings = None)
    },
    |it| {
        it.facts
            .cnis
            .aws
            .iter_mut()
            .for_each(|it| it.is_strict = None)
    },
];

/// The JSON pointers of `value` and of all that is in it.
fn pointers(value: &Value, own: String) -> Vec<String> {
    let parts: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, it)| (key.replace('/', "~1"), it))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, it)| (index.to_string(), it))
            .collect(),
        _ => Vec::new(),
    };
    let inner = parts
        .into_iter()
        .flat_map(|(key, it)| pointers(it, format!("{own}/{key}")));
    inner.chain([own.clone()]).collect()
}

fn any_object() -> impl Strategy<Value = Value> {
    let others = [
        cilium::redirect(
            "kube-system/r",
            json!({"addressMatcher": {"ip": "10.96.0.10", "toPorts": [{"port": "53"}]}}),
        ),
        cilium::allowing(
            json!({"toCIDRSet": [{"cidr": "::/0"}], "toPorts": [{"ports": [{"port": "53", "endPort": 54}]}]}),
        ),
        outside::firewall(
            json!([{"type": "Deny", "to": {"nodeSelector": {}}, "ports": [{"protocol": "UDP", "port": 53}]}]),
        ),
        outside::fqdn_policy("web"),
    ];
    prop_oneof![3 => shape().prop_map(|it| it.object(0)), 1 => select([definitions(), others.into()].concat())]
}

fn junk() -> impl Strategy<Value = Value> {
    select(vec![
        json!(null),
        json!(true),
        json!(-1),
        json!(70_000),
        json!(1e308),
        json!(""),
        json!("é".repeat(99)),
        json!("(("),
        json!([]),
        json!([null]),
        json!([[{}]]),
        json!({}),
        json!({"matchExpressions": [{}]}),
    ])
}

/// What Calico does with policies that are all in a known order, worked out the plain way.
fn calico_allows(shapes: &[Shape], guard_passes: bool, ip: &str) -> bool {
    let matches = |peer| match peer {
        Peer::Team(team) => team == "platform",
        Peer::Cidr(cidr) => cidr
            .parse::<ipnet::IpNet>()
            .unwrap()
            .contains(&ip.parse::<std::net::IpAddr>().unwrap()),
        Peer::Reference => true,
    };
    for tier in [1, 0] {
        let mut policies = Vec::from_iter(
            shapes
                .iter()
                .filter(|it| it.tier == tier && it.app != Some("db")),
        );
        policies.sort_by_key(|it| it.order);
        let mut rules = policies.iter().flat_map(|it| &it.rules);
        match rules.find(|(_, peer)| matches(*peer)) {
            Some((action @ (0 | DENY), _)) => return *action != DENY,
            None if !policies.is_empty() && !(tier == 1 && guard_passes) => return false,
            _ => {}
        }
    }
    true
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(53), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn adding_a_deny_never_serves_more(cluster in clusters(), mut objects in objects(), mut deny in shape()) {
        let before = served(&cluster, &objects);
        deny.rules.iter_mut().for_each(|rule| rule.0 = DENY);
        objects.push(deny.object(9));
        prop_assert!(is_no_more(&served(&cluster, &objects), &before));
    }

    #[test]
    fn knowing_less_never_serves_more(
        cluster in clusters(),
        objects in objects(),
        ways in prop::collection::vec(select(&WAYS_TO_FORGET[..]), 1..4),
    ) {
        let forgetful = ways.into_iter().fold(cluster.clone(), Cluster::changed);
        prop_assert!(is_no_more(&served(&forgetful, &objects), &served(&cluster, &objects)));
    }

    #[test]
    fn the_order_of_objects_does_not_matter(
        cluster in clusters(),
        (objects, shuffled) in objects().prop_flat_map(|it| (Just(it.clone()), Just(it).prop_shuffle())),
    ) {
        prop_assert_eq!(served(&cluster, &shuffled), served(&cluster, &objects));
    }

    #[test]
    fn the_questions_agree_with_each_other(cluster in clusters(), objects in objects()) {
        let Cluster { objects, facts, .. } = &cluster.clone().with(&objects);
        let pods = pods(&cluster);
        let together = decide(objects, facts, &pods);
        let alone = pods.chunks(1).flat_map(|pod| decide(objects, facts, pod));
        prop_assert_eq!(&Vec::from_iter(alone), &together);
        prop_assert!(!allows_any_pod(objects, facts) || together.iter().all(Decision::is_served));

        let at_each = facts.dns.backends.iter().all(|backend| {
            let mut facts = facts.clone();
            facts.dns.backends = vec![backend.clone()];
            decide(objects, &facts, &pods[..1])[0].is_served()
        });
        prop_assert_eq!(together[0].is_served(), at_each);
    }

    #[test]
    fn an_unknown_field_never_serves_more(cluster in clusters(), mut objects in objects(), which: Index, place: Index) {
        let before = served(&cluster, &objects);
        let object = which.get_mut(&mut objects);
        let mut places = pointers(&object["spec"], "/spec".into());
        places.retain(|it| object.pointer(it).is_some_and(Value::is_object) && !it.ends_with("matchLabels"));
        *object = edited(object, &format!("{}/novel", place.get(&places)), json!(true));
        prop_assert!(is_no_more(&served(&cluster, &objects), &before));
    }

    #[test]
    fn whatever_is_read_can_be_stored_and_weighed(mut object in any_object(), place: Index, junk in junk(), kind: Index) {
        let places = pointers(&object["spec"], "/spec".into());
        *object.pointer_mut(place.get(&places).as_str()).unwrap() = junk;
        let kind = kind.get(KINDS);
        let mut disguised = edited(&object, "/kind", json!(kind.name));
        disguised["apiVersion"] = json!(format!("{}/{}", kind.group, kind.versions[0]));
        for object in [object, disguised] {
            let policy = compile(&object);
            prop_assert_eq!(&serde_json::from_str::<Option<Policy>>(&serde_json::to_string(&policy)?)?, &policy);
            prop_assert!(policy.is_some() || cluster().pod(&[&object]) == Served);
            let served = served(&cluster(), &[object]);
            prop_assert!(!served[4] || served[..3] == [true; 3]);
        }
    }

    #[test]
    fn calico_is_followed_exactly(mut shapes in prop::collection::vec(shape(), 0..8), guard_passes: bool) {
        for shape in &mut shapes {
            (shape.kind, shape.direction) = (8, "egress");
        }
        let mut objects = Vec::from_iter(shapes.iter().enumerate().map(|(index, it)| it.object(index)));
        objects.extend(definitions().into_iter().skip(1));
        objects.push(calico::tier("guard", 10, if guard_passes { "Pass" } else { "Deny" }));
        let is_allowed = ["10.8.1.5", "10.8.2.5"].iter().all(|ip| calico_allows(&shapes, guard_passes, ip));
        prop_assert_eq!(cluster().pod(&Vec::from_iter(&objects)), if is_allowed { Served } else { Denied });
    }
}
