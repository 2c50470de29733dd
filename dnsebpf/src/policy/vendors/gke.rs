//! GKE's FQDNNetworkPolicy, which allows the addresses that the node saw in answers to the pod.

use crate::policy::form::{Policy, Rule, Section};
use crate::policy::json::{Object, Read};

pub fn fqdn_policy(object: Object) -> Read<Policy> {
    // This is another project's kind. Its controller resolves the names, and writes NetworkPolicies.
    if object.version == "v1alpha3" {
        return Ok(Policy::default());
    }
    Ok(Policy::of([Section {
        subject: object.spec.get("podSelector").pod_selector()?,
        rules: vec![Rule::must_see_dns()],
        ..Section::default()
    }]))
}
