//! The shipped manifests and chart on a real cluster, from installation to removal.

mod trial;

use dnsebpf_tests::cluster::{CniPlugin, ProxyMode};
use trial::Trial;

#[test]
fn iptables_and_ptp() {
    let trial = Trial::install_and_disturb(ProxyMode::Iptables, CniPlugin::Ptp);
    trial.roll_out_chart("privileges=userNamespace");
    trial.remove_with_helm();
}

#[test]
fn iptables_and_bridge() {
    let trial = Trial::install_and_disturb(ProxyMode::Iptables, CniPlugin::Bridge);
    trial.roll_out_chart("privileges=userNamespace");
    trial.remove_with_manifest();
    trial.stand_in_for_node_cache();
}

#[test]
fn nftables_and_ptp() {
    let trial = Trial::install_and_disturb(ProxyMode::Nftables, CniPlugin::Ptp);
    trial.roll_out_chart("privileges=sysAdmin");
    trial.remove_with_manifest();
}

#[test]
fn nftables_and_bridge() {
    let trial = Trial::install_and_disturb(ProxyMode::Nftables, CniPlugin::Bridge);
    trial.roll_out_chart("privileges=sysAdmin");
    trial.remove_with_helm();
}
