use std::collections::BTreeSet;

use crate::kube::resource::Kind;
use crate::policy::KINDS;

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
