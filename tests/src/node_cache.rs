//! What a killed node-cache leaves on a node.

use std::net::IpAddr;

use crate::namespace::Namespace;

impl Namespace {
    /// Adds the interface and firewall rules that node-cache does.
    /// A bridge with no port stands in for its dummy device.
    pub fn leave_node_cache_behind(&self, iptables: &str, addresses: &[IpAddr]) {
        let notrack = "-j NOTRACK -m comment --comment 'NodeLocal DNS Cache: skip conntrack'";
        let accept = "-j ACCEPT -m comment --comment 'NodeLocal DNS Cache: allow DNS traffic'";
        self.ip("link add nodelocaldns type bridge");
        for address in addresses {
            self.ip(&format!("address add {address} dev nodelocaldns"));
            self.sh(&format!(
                "for protocol in tcp udp; do
                    to=\"-p $protocol -d {address} --dport 53\" from=\"-p $protocol -s {address} --sport 53\"
                    {iptables} -t raw -I PREROUTING $to {notrack}
                    {iptables} -t raw -I OUTPUT $to {notrack}
                    {iptables} -t raw -I OUTPUT $from {notrack}
                    {iptables} -I INPUT $to {accept}
                    {iptables} -I OUTPUT $from {accept}
                done"
            ));
        }
    }
}
