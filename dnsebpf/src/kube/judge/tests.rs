use std::collections::BTreeSet;

use serde_json::json;

use super::facts::packed_labels;
use super::store::StoredPolicy;
use crate::kube::footprint::Footprint;
use crate::kube::resource::Kind;
use crate::policy::{self, KINDS, Labels, Scope};

fn many_labels(count: usize) -> Labels {
    Labels::from_iter((0..count).map(|it| (it.to_string(), String::new())))
}

#[test]
fn labels_that_are_too_many_to_copy_for_each_pod_are_not_known() {
    let kept = |count| packed_labels(&many_labels(count)).unpack().unwrap();
    assert_eq!(kept(0), Some(Labels::new()));
    assert_eq!(kept(90), Some(many_labels(90)));
    assert_eq!(kept(20_000), None);
}

#[test]
fn groups_and_sets_count_with_what_they_take_unpacked() {
    let counted = |group, plural, object| {
        let kind = policy::Kind::find(group, plural).unwrap();
        let policy = policy::read(kind, kind.versions[0], &object, &Scope::default());
        StoredPolicy::new(&policy.unwrap()).heap_bytes()
    };
    let values = vec!["a".to_owned(); 4000];
    let selector = json!({"matchExpressions": [{"key": "a", "operator": "In", "values": values}]});
    let selecting = json!({"spec": {"podSelector": selector}});
    assert!(counted("crd.antrea.io", "groups", selecting.clone()) > values.heap_bytes());

    let labels = many_labels(4000);
    let set = json!({"metadata": {"labels": labels}});
    assert!(counted("crd.projectcalico.org", "networksets", set) > labels.heap_bytes());

    let of_policy = counted("networking.k8s.io", "networkpolicies", selecting);
    assert!(of_policy < values.heap_bytes() / 10, "{of_policy}");
}

/// Another test holds the manifest equal to what the chart renders.
#[test]
fn the_manifest_grants_every_kind_of_policy_and_no_other() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/dnsebpf.yaml");
    let manifest = std::fs::read_to_string(path).unwrap();
    let mut objects = manifest.split("\n---\n");
    let role = objects.find(|object| object.contains("\nkind: ClusterRole\n"));
    let mut granted = BTreeSet::new();
    for rule in role.unwrap().split("- apiGroups: ").skip(1) {
        let mut lists = (rule.split('[').skip(1)).map(|rest| rest.split(']').next().unwrap());
        let (groups, plurals) = (lists.next().unwrap(), lists.next().unwrap());
        assert_eq!(lists.last(), Some("list, watch"), "{rule}");
        for group in groups.split(", ") {
            granted.extend(plurals.split(", ").map(|plural| (group, plural)));
        }
    }
    let crds = Kind::CustomResourceDefinition;
    assert!(granted.remove(&(crds.group(), crds.plural())));
    granted.retain(|(group, _)| *group != r#""""#);
    let known = KINDS.iter().map(|kind| (kind.group, kind.plural));
    assert_eq!(granted, known.collect());
}
