//! The netfilter rules of Calico's standard dataplane that DNS packets meet.

use crate::namespace::Namespace;
use crate::node::Node;
use crate::pod::Pod;

/// A stand-in for Felix. It drops what a pod sends from an address that is not routed to it, and
/// what conntrack finds invalid. As `natOutgoing` does, it masquerades only what goes from the pool
/// to an address outside it.
pub struct Calico {
    host: Namespace,
}

impl Calico {
    pub fn install(node: &Node) -> Self {
        node.nft(
            r#"table inet calico {
                set denied { type ifname; }
                chain reverse-path {
                    type filter hook prerouting priority raw
                    iifname "pod*" meta l4proto { tcp, udp } fib saddr . iif oif missing drop
                }
                chain policy-of-pods {
                    type filter hook forward priority filter
                    ct state established,related accept
                    iifname "pod*" ct state invalid drop
                    oifname "pod*" ct state invalid drop
                    iifname @denied drop
                    oifname @denied drop
                }
                chain nat-outgoing {
                    type nat hook postrouting priority 100
                    ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/16 masquerade fully-random
                    ip6 saddr fd00:10:244::/48 ip6 daddr != fd00:10:244::/48 masquerade fully-random
                }
            }"#,
        );
        Self {
            host: Namespace::clone(node),
        }
    }

    /// Drops every new flow from or to the pod.
    pub fn isolate(&self, pod: &Pod) {
        let veth = &pod.veth;
        self.host
            .nft(&format!("add element inet calico denied {{ {veth} }}"));
    }
}
