//! The shipped manifests and chart on a real cluster, from installation to removal. The `nodes`
//! suite has the other pairs of proxy mode and CNI plugin.

mod laptop;
mod migration;
mod page;
mod recipes;
mod remote;
mod trial;
mod waits;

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
fn nftables_and_bridge_with_the_tools_from_outside() {
    let trial = Trial::start(ProxyMode::Nftables, CniPlugin::Bridge);
    trial.install();
    trial.crash_loop();
    trial.label_node("dns=cached");
    trial.roll_out_chart("privileges=sysAdmin,nodeSelector.dns=cached");
    remote::use_the_tools_from_outside(&trial.cluster, &trial.pod);
    trial.remove_with_manifest();
}
