//! Pods whose sandbox takes their addresses off the veth, as gVisor's does.

use dnsebpf_tests::*;

/// Keeps the addresses working, but on another interface.
fn hide_addresses(pod: &Pod, gateway: &str) {
    pod.add_loopback_addresses(&[pod.ip, pod.ip_v6]);
    // These go with the last address.
    let neighbours = pod.sh("ip -4 neighbour show nud permanent");
    let neighbours = neighbours.lines().map(|line| {
        let entry = line.trim_end().trim_end_matches("PERMANENT");
        format!("neighbour replace {entry}")
    });
    let neighbours = Vec::from_iter(neighbours).join("\n");
    pod.ip(&format!(
        "address flush dev eth0 scope global
         {neighbours}
         route replace {gateway} dev eth0
         route replace default via {gateway} src {}",
        pod.ip
    ));
}

#[test]
fn a_routed_pod_is_known_by_the_hosts_route_and_a_bridged_one_by_the_address_that_it_had() {
    let rig = Rig::new();
    let [routed, left, bridged] = [rig.pod(), rig.pod(), rig.bridged_pod()];
    hide_addresses(&routed, "169.254.1.1");
    hide_addresses(&left, "169.254.1.1");
    let _daemon = rig.start_serving_only(&[&routed, &bridged]);
    hide_addresses(&bridged, "10.244.0.1");
    // Each new pod's addresses are read along with the others'.
    let later = rig.pod();
    wait_until("the later pod to be hooked", || {
        !rig.ingress_programs(&later.veth).is_empty()
    });

    for pod in [&routed, &bridged] {
        rig.assert_answerer(pod, &[CLUSTER_IP], Answerer::Daemon);
    }
    rig.assert_answerer(&left, &[CLUSTER_IP], Answerer::Fallback);
}
