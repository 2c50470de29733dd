//! Which of a Service's endpoints this node's traffic may reach, as kube-proxy decides it.
//!
//! kube-proxy reads neither `trafficDistribution` nor the `topology-mode` annotation. The
//! EndpointSlice controller turns both into hints on the endpoints.

use super::object::{Endpoint, TrafficPolicy};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum NodeZone {
    /// The Node has not been read.
    #[default]
    Unknown,
    Unlabelled,
    Named(String),
}

/// The choice depends on the node's zone, which is unknown.
#[derive(Debug, PartialEq)]
pub struct NeedsZone;

/// Chooses among the endpoints of one port and address family. Each comes with a value, and those
/// of the chosen ones are returned.
pub fn choose<T: Copy>(
    endpoints: &[(&Endpoint, T)],
    policy: TrafficPolicy,
    node: &str,
    zone: &NodeZone,
) -> Result<Vec<T>, NeedsZone> {
    let is_local_only = policy == TrafficPolicy::Local;
    let is_allowed = |e: &Endpoint| !is_local_only || e.node_name.as_deref() == Some(node);
    let those = |is_wanted: &dyn Fn(&Endpoint) -> bool| -> Vec<T> {
        let wanted = (endpoints.iter()).filter(|(e, _)| is_allowed(e) && is_wanted(e));
        wanted.map(|(_, value)| *value).collect()
    };
    let ready = those(&Endpoint::is_ready);
    if ready.is_empty() {
        return Ok(those(&Endpoint::is_draining));
    }
    if is_local_only {
        return Ok(ready);
    }
    // Hints of one kind count only if every ready endpoint has them, and some are for us.
    let all_have = |has_hints: &dyn Fn(&Endpoint) -> bool| {
        those(&|e| e.is_ready() && !has_hints(e)).is_empty()
    };
    let mut hinted = Vec::new();
    if all_have(&|e| e.node_hints().next().is_some()) {
        hinted = those(&|e| e.is_ready() && e.node_hints().any(|hint| hint == node));
    }
    if hinted.is_empty() && all_have(&|e| e.zone_hints().next().is_some()) {
        match zone {
            NodeZone::Unknown => return Err(NeedsZone),
            NodeZone::Unlabelled => {}
            NodeZone::Named(zone) => {
                hinted = those(&|e| e.is_ready() && e.zone_hints().any(|hint| hint == zone));
            }
        }
    }
    Ok(if hinted.is_empty() { ready } else { hinted })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// An endpoint is described by words: `on=NODE`, the hints `node=NODE` and `zone=ZONE`, and
    /// `unready`, `draining` or `stopped`.
    fn endpoint(words: &str) -> Endpoint {
        let mut fields = json!({});
        for word in words.split_whitespace() {
            let state = |serving, terminating| json!({ "ready": false, "serving": serving, "terminating": terminating });
            match word.split_once('=').unwrap_or((word, "")) {
                ("on", node) => fields["nodeName"] = node.into(),
                ("node", name) => fields["hints"]["forNodes"] = json!([{ "name": name }]),
                ("zone", name) => fields["hints"]["forZones"] = json!([{ "name": name }]),
                ("unready", _) => fields["conditions"] = state(true, false),
                ("draining", _) => fields["conditions"] = state(true, true),
                ("stopped", _) => fields["conditions"] = state(false, true),
                _ => panic!("{word}"),
            }
        }
        from_value(fields).unwrap()
    }

    /// The positions of the endpoints that the node `here` uses.
    fn chosen(all: &str, policy: TrafficPolicy, zone: &NodeZone) -> Result<Vec<usize>, NeedsZone> {
        let all: Vec<_> = all.split(',').map(endpoint).collect();
        choose(&Vec::from_iter(all.iter().zip(0..)), policy, "here", zone)
    }

    #[test]
    fn hints_count_only_if_every_ready_endpoint_has_them_and_one_is_for_this_node() {
        for (endpoints, expected) in [
            ("on=here, on=there", &[0, 1][..]),
            ("zone=a, zone=b, zone=a", &[0, 2]),
            ("zone=b, zone=c", &[0, 1]),
            ("zone=a, zone=b, on=there", &[0, 1, 2]),
            ("zone=a, zone=b, unready", &[0]),
            ("zone=a draining, zone=b", &[1]),
            (
                "zone=a draining, zone=b draining, stopped, unready",
                &[0, 1],
            ),
            ("node=here zone=a, node=there zone=a", &[0]),
            ("node=here zone=a, zone=a, zone=b", &[0, 1]),
            ("node=near zone=a, node=far zone=b", &[0]),
            ("node=here draining, node=near, node=far", &[1, 2]),
        ] {
            let chosen = chosen(
                endpoints,
                TrafficPolicy::Cluster,
                &NodeZone::Named("a".into()),
            );
            assert_eq!(chosen.as_deref(), Ok(expected), "{endpoints}");
        }
    }

    #[test]
    fn the_local_policy_never_leaves_the_node_and_ignores_hints() {
        for (endpoints, expected) in [
            (
                "on=here zone=b, on=there zone=a, on=here draining",
                &[0][..],
            ),
            ("on=here draining, on=there, on=here stopped", &[0]),
            ("on=here unready, on=there node=here, zone=a", &[]),
        ] {
            let chosen = chosen(endpoints, TrafficPolicy::Local, &NodeZone::Unknown);
            assert_eq!(chosen.as_deref(), Ok(expected), "{endpoints}");
        }
    }

    #[test]
    fn the_zone_is_needed_only_where_it_decides() {
        let chosen = |endpoints, zone| chosen(endpoints, TrafficPolicy::Cluster, &zone);
        assert_eq!(chosen("zone=a, zone=b", NodeZone::Unknown), Err(NeedsZone));
        assert_eq!(
            chosen("zone=a, zone=b", NodeZone::Unlabelled),
            Ok(vec![0, 1])
        );
        assert_eq!(chosen("zone=a, on=here", NodeZone::Unknown), Ok(vec![0, 1]));
        let by_node = "node=here zone=a, node=far zone=b";
        assert_eq!(chosen(by_node, NodeZone::Unknown), Ok(vec![0]));
    }
}
