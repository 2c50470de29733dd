//! What happens when someone else changes what the daemon has put on the node.

use dnsebpf_tests::*;

fn cache_veth(rig: &Rig) -> String {
    let links = rig.sh("ip -brief link");
    let name = links
        .split(['\n', '@'])
        .find(|name| name.starts_with("dnsebpf-"));
    name.expect("the cache's veth").to_owned()
}

#[test]
fn it_recovers_from_losing_its_pins_or_having_its_veth_set_down() {
    let rig = Rig::new();
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    rig.sh("rm -rf /sys/fs/bpf/dnsebpf");
    daemon.wait_for_log("taking them back");
    rig.wait_until_steered(&pod);
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);

    let veth = cache_veth(&rig);
    rig.ip(&format!("link set {veth} down"));
    wait_until("the veth to be up", || {
        rig.ip(&format!("link show {veth}")).contains("state UP")
    });
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
}

#[test]
fn without_its_veth_it_is_bypassed_and_exits() {
    let rig = Rig::new();
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    rig.ip(&format!("link delete {}", cache_veth(&rig)));
    daemon.wait_for_log("cannot mend");
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Fallback);
    assert!(!daemon.wait().success());
}

#[test]
fn an_unhooked_pod_reaches_the_local_address_in_spite_of_policy_routing() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _daemon = rig.start(&["--exclude-interface", &pod.veth]);
    rig.ip(&format!(
        "rule add from {} lookup 7\nroute add blackhole default table 7",
        pod.ip
    ));
    rig.assert_answerer(&pod, &[LOCAL_IP], Answerer::Daemon);
}
