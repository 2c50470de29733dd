//! A firewall in front of cluster DNS.

use dnsebpf_tests::*;

/// Applies an nftables `action` to the packets of `sources`.
pub fn block_cluster_dns(rig: &Rig, sources: &str, action: &str) {
    rig.outside().sysctl("net.ipv4.icmp_ratemask", "0");
    rig.outside().nft(&format!(
        "table ip ingress_policy {{
            chain input {{ type filter hook input priority 0; ip saddr {sources} ip daddr {CLUSTER_DNS} {action}; }}
        }}"
    ));
}

pub fn unblock_cluster_dns(rig: &Rig) {
    rig.outside().nft("delete table ip ingress_policy");
}
