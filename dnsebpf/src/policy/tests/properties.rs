//! What must hold for any mix of the vendors' objects.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::shapes::{ALLOW, CALICO_GLOBAL, DENY, Peer, Shape, definitions, objects, shape};
use super::*;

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
        let ends_in_deny = !policies.is_empty() && (tier == 0 || !guard_passes);
        let mut rules = policies.iter().flat_map(|it| &it.rules);
        match rules.find(|(_, peer)| matches(*peer)) {
            Some((action @ (ALLOW | DENY), _)) => return *action != DENY,
            None if ends_in_deny => return false,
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
            (shape.kind, shape.direction) = (CALICO_GLOBAL, "egress");
        }
        let mut objects = Vec::from_iter(shapes.iter().enumerate().map(|(index, it)| it.object(index)));
        objects.extend(definitions().into_iter().skip(1));
        objects.push(calico::tier("guard", 10, if guard_passes { "Pass" } else { "Deny" }));
        let is_allowed = ["10.8.1.5", "10.8.2.5"].iter().all(|ip| calico_allows(&shapes, guard_passes, ip));
        prop_assert_eq!(cluster().pod(&Vec::from_iter(&objects)), if is_allowed { Served } else { Denied });
    }
}
