//! The shipped manifests and chart on a real cluster, from installation to removal.

mod laptop;
mod recipes;
mod remote;
mod trial;

use dnsebpf_tests::cluster::{CniPlugin, ProxyMode};
use trial::Trial;

#[test]
fn iptables_and_ptp_after_a_killed_node_cache() {
    let trial = Trial::start(ProxyMode::Iptables, CniPlugin::Ptp);
    trial.leave_node_cache_behind();
    trial.install();
    trial.crash_loop();
    trial.delete_node_cache_rules();
    trial.roll_out_chart("privileges=userNamespace");
    trial.remove_with_helm();
}

#[test]
fn iptables_and_bridge_and_then_as_node_cache() {
    let trial = Trial::start(ProxyMode::Iptables, CniPlugin::Bridge);
    trial.install();
    trial.crash_loop();
    trial.roll_out_chart("privileges=userNamespace");
    trial.remove_with_manifest();
    trial.stand_in_for_node_cache();
    remote::find_the_daemon_in_node_caches_pod(&trial.cluster);
}

#[test]
fn nftables_and_ptp() {
    let trial = Trial::start(ProxyMode::Nftables, CniPlugin::Ptp);
    trial.install();
    trial.crash_loop();
    trial.roll_out_chart("privileges=sysAdmin");
    trial.remove_with_manifest();
}

#[test]
fn nftables_and_bridge_on_a_node_that_leaves_the_selector() {
    let trial = Trial::start(ProxyMode::Nftables, CniPlugin::Bridge);
    trial.install();
    trial.crash_loop();
    trial.label_node("dns=cached");
    trial.roll_out_chart("privileges=sysAdmin,nodeSelector.dns=cached");
    remote::use_the_tools_from_outside(&trial.cluster, &trial.pod);
    trial.leave_node_selector("dns=plain");
    trial.remove_with_helm();
}
