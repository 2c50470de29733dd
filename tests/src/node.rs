//! A node: a host with pods, an uplink, and a stand-in for kube-proxy.
//!
//! ```text
//! routed pod ── podN ──────────┐
//!                              ├─ host ── eth0 ── outside: cluster DNS, upstreams
//! bridged pod ── podN ── cni0 ─┘
//! ```

use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::addresses::*;
use crate::mock::MockDns;
use crate::namespace::{Namespace, mount_new};
use crate::pod::{BRIDGE, Pod, PodOptions};

const SERVICES: [IpAddr; 4] = [
    CLUSTER_IP,
    CLUSTER_IP_V6,
    UPSTREAM_SERVICE_IP,
    UPSTREAM_SERVICE_IP_V6,
];
const DEFAULT_BACKENDS: [IpAddr; 2] = [CLUSTER_DNS, CLUSTER_DNS_V6];

/// Dereferences to the host's [`Namespace`]: `node.sh(…)`, `node.ask(…)`, `node.daemon(…)`.
pub struct Node {
    host: Namespace,
    outside: Namespace,
    pods_made: AtomicU16,
}

#[derive(Default)]
pub struct NodeBuilder {
    masquerade: bool,
    strict_rp_filter: bool,
    forward_drop: bool,
    without_kube_proxy: bool,
    without_bpffs: bool,
}

impl Node {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self::builder().build()
    }

    pub fn builder() -> NodeBuilder {
        NodeBuilder::default()
    }

    /// The namespace at the far end of the uplink. It has no further route.
    pub fn outside(&self) -> &Namespace {
        &self.outside
    }

    /// A mock behind the kube-dns and kube-dns-upstream Services, in both families.
    pub fn cluster_dns(&self) -> MockDns {
        MockDns::start_on_all(&self.outside, &[CLUSTER_DNS, CLUSTER_DNS_V6])
    }

    /// A mock at [`UPSTREAM`], the host's resolver, and [`UPSTREAM_V6`].
    pub fn upstream(&self) -> MockDns {
        MockDns::start_on_all(&self.outside, &[UPSTREAM, UPSTREAM_V6])
    }

    /// A routed, dual-stack pod whose resolver is [`CLUSTER_IP`].
    pub fn pod(&self) -> Pod {
        self.pod_with(PodOptions::default())
    }

    pub fn bridged_pod(&self) -> Pod {
        self.pod_with(PodOptions {
            bridged: true,
            ..PodOptions::default()
        })
    }

    pub fn pod_with(&self, options: PodOptions) -> Pod {
        let number = self.pods_made.fetch_add(1, Ordering::Relaxed);
        Pod::create(&self.host, number, options)
    }

    pub(crate) fn pods_made(&self) -> u16 {
        self.pods_made.load(Ordering::Relaxed)
    }

    /// Describes everything that dnsebpf may add to the node's network: interfaces, addresses,
    /// routes, firewall rules, pins, and the programs on the uplink, the bridge and the veths of `pods`.
    pub fn network_snapshot(&self, pods: &[Pod]) -> String {
        let state = self.sh("ip -o link | cut -d: -f2
             ip -o address | cut -d' ' -f2-
             for family in -4 -6; do ip $family route show table all | sort; ip $family rule; done
             ip neighbour show nud permanent
             nft list ruleset
             find /sys/fs/bpf | sort");
        // The kernel notes that an empty bridge has no carrier up to a second late.
        let state = state.replace(" linkdown", "");
        let veths = pods.iter().map(|pod| pod.veth.as_str());
        let hooks: Vec<_> = (veths.chain(["eth0", BRIDGE]))
            .map(|device| self.ingress_programs(device))
            .collect();
        format!("{state}{hooks:?}")
    }

    /// Translates the kube-dns and kube-dns-upstream ClusterIPs, in the nftables table `kube-proxy`,
    /// or with IPVS if `$DNSEBPF_IPVS` is set. Like kube-proxy, it masquerades packets that have its mark.
    pub fn start_kube_proxy(&self) {
        self.nft(
            "table inet kube-proxy {
                chain marked {
                    type nat hook postrouting priority 100
                    meta mark & 0x4000 != 0 meta mark set meta mark ^ 0x4000 masquerade fully-random
                }
            }",
        );
        if uses_ipvs() {
            return self.start_ipvs();
        }
        self.nft(
            "table inet kube-proxy {
                chain services { }
                chain prerouting { type nat hook prerouting priority -100; jump services; }
                chain output { type nat hook output priority -100; jump services; }
            }",
        );
        self.set_backends(DEFAULT_BACKENDS.map(|ip| ip.socket_addr()));
    }

    /// Has kube-proxy send new flows to these servers, one of each family.
    pub fn set_backends(&self, [ipv4, ipv6]: [SocketAddr; 2]) {
        if !uses_ipvs() {
            self.nft(&format!(
                "flush chain inet kube-proxy services
                table inet kube-proxy {{
                    chain services {{
                        ip daddr {{ {CLUSTER_IP}, {UPSTREAM_SERVICE_IP} }} meta l4proto {{ tcp, udp }} th dport 53 dnat ip to {ipv4}
                        ip6 daddr {{ {CLUSTER_IP_V6}, {UPSTREAM_SERVICE_IP_V6} }} meta l4proto {{ tcp, udp }} th dport 53 dnat ip6 to {ipv6}
                    }}
                }}"
            ));
            return;
        }
        let mut rules = String::from("-C\n");
        for service in SERVICES.map(|ip| ip.socket_addr()) {
            let backend = if service.is_ipv4() { ipv4 } else { ipv6 };
            for protocol in ["-u", "-t"] {
                rules += &format!("-A {protocol} {service} -s rr\n");
                rules += &format!("-a {protocol} {service} -r {backend} -m\n");
            }
        }
        self.pipe("ipvsadm", &["--restore"], &rules);
    }

    /// Makes the ClusterIPs the host's own addresses, as kube-proxy's IPVS mode does.
    fn start_ipvs(&self) {
        self.sysctl("net.ipv4.vs.conntrack", "1");
        self.sysctl("net.ipv4.vs.expire_nodest_conn", "1");
        let addresses = SERVICES.map(|ip| format!("address add {ip} dev kube-ipvs0\n"));
        self.ip(&format!(
            "link add kube-ipvs0 type dummy\n{}",
            addresses.concat()
        ));
        self.set_backends(DEFAULT_BACKENDS.map(|ip| ip.socket_addr()));
        // The host's own queries would otherwise leave with a ClusterIP as their source. Under Open
        // vSwitch they leave by its bridge.
        self.nft(
            "table inet kube-proxy {
                chain postrouting {
                    type nat hook postrouting priority 100
                    oifname { eth0, breth0 } ip saddr 10.96.0.0/16 masquerade
                    oifname { eth0, breth0 } ip6 saddr fd00:10:96::/64 masquerade
                }
            }",
        );
    }

    fn connect_uplink(&self) {
        let outside = self.outside.netns_path();
        self.ip(&format!(
            "link add {BRIDGE} address 02:00:00:00:00:01 type bridge mcast_snooping 0
             address add 10.244.0.1/24 dev {BRIDGE}
             address add fd00:10:244::1/64 dev {BRIDGE} nodad
             link set {BRIDGE} up
             link add eth0 type veth peer name eth0 netns {outside}
             address add {NODE_IP}/24 dev eth0
             address add {NODE_IP_V6}/64 dev eth0 nodad
             link set eth0 up
             route add default via {GATEWAY}
             route add default via {GATEWAY_V6}"
        ));
        self.outside.add_loopback_addresses(&[
            CLUSTER_DNS,
            CLUSTER_DNS_V6,
            UPSTREAM,
            UPSTREAM_2,
            UPSTREAM_3,
            UPSTREAM_V6,
        ]);
        self.outside.ip(&format!(
            "address add {GATEWAY}/24 dev eth0
             address add {GATEWAY_V6}/64 dev eth0 nodad
             link set eth0 up
             route add 10.244.0.0/16 via {NODE_IP}
             route add fd00:10:244::/48 via {NODE_IP_V6}"
        ));
    }
}

/// Whether IPVS owns the ClusterIPs, as in one of the guests.
pub fn uses_ipvs() -> bool {
    std::env::var_os("DNSEBPF_IPVS").is_some()
}

impl Deref for Node {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.host
    }
}

impl NodeBuilder {
    /// Masquerades what leaves by the uplink, unless it goes from pod to pod.
    pub fn masquerade(mut self) -> Self {
        self.masquerade = true;
        self
    }

    /// Sets `rp_filter=1` on every interface, present and future.
    pub fn strict_rp_filter(mut self) -> Self {
        self.strict_rp_filter = true;
        self
    }

    /// Drops everything that the host would forward.
    pub fn forward_drop(mut self) -> Self {
        self.forward_drop = true;
        self
    }

    /// Leaves the ClusterIPs untranslated, until [`Node::start_kube_proxy`].
    pub fn without_kube_proxy(mut self) -> Self {
        self.without_kube_proxy = true;
        self
    }

    pub fn without_bpffs(mut self) -> Self {
        self.without_bpffs = true;
        self
    }

    pub fn build(self) -> Node {
        let host = Namespace::sealed();
        let resolv_conf = format!("nameserver {UPSTREAM}\n");
        host.write("/etc/resolv.conf", &resolv_conf);
        let node = Node {
            outside: host.child(&resolv_conf),
            host,
            pods_made: AtomicU16::new(0),
        };
        if !self.without_bpffs {
            node.run(|| mount_new("bpf", "/sys/fs/bpf", ""));
        }
        node.sysctl("net.ipv4.ip_forward", "1");
        node.sysctl("net.ipv6.conf.all.forwarding", "1");
        if self.strict_rp_filter {
            node.sysctl("net.ipv4.conf.all.rp_filter", "1");
            node.sysctl("net.ipv4.conf.default.rp_filter", "1");
        }
        node.connect_uplink();
        if !self.without_kube_proxy {
            node.start_kube_proxy();
        }
        if self.masquerade {
            node.nft(
                "table inet masquerading {
                    chain postrouting {
                        type nat hook postrouting priority 100
                        oifname eth0 ip daddr != 10.244.0.0/16 masquerade
                        oifname eth0 ip saddr != 10.244.0.0/16 masquerade
                        oifname eth0 ip6 saddr != fd00:10:244::/48 meta l4proto { tcp, udp } masquerade
                        oifname eth0 ip6 daddr != fd00:10:244::/48 meta l4proto { tcp, udp } masquerade
                    }
                }",
            );
        }
        if self.forward_drop {
            node.nft(
                "table inet firewall {
                    chain forward { type filter hook forward priority 0; policy drop; }
                }",
            );
        }
        node
    }
}
