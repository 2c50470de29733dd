//! The host's queries to a cluster DNS that is behind one of the tunnels that CNIs use by default.

use std::net::IpAddr;

use dnsebpf_tests::*;

/// Both ends have `.1` and `.2` of a tunnel's network. `setup` gives one end's commands, from its own
/// number, its peer's, and the peer's address on the uplink.
fn assert_cached_behind(setup: impl Fn(u8, u8, IpAddr) -> String) {
    let mut rig = Rig::new();
    rig.ip(&setup(1, 2, GATEWAY));
    rig.outside().ip(&setup(2, 1, NODE_IP));
    rig.nft(
        "table inet tunnel {
            chain postrouting { type nat hook postrouting priority 100; oifname \"tunnel*\" masquerade; }
        }",
    );
    let ips = ["10.245.0.2", "fd00:10:245::2"].map(ip);
    rig.cluster_dns = MockDns::start_on_all(rig.outside(), &ips);
    rig.set_backends(ips.map(|ip| ip.socket_addr()));
    rig.assert_host_is_cached_and_fails_open();
}

/// Calico's device has no remote end: each route's gateway is one. IPv6 goes by SIT here.
#[test]
fn the_host_is_cached_behind_ipip() {
    assert_cached_behind(|own, peer, remote| {
        format!(
            "link add tunnel4 up type ipip
             address add 10.245.0.{own}/32 dev tunnel4
             route add 10.245.0.{peer} via {remote} dev tunnel4 onlink
             link add tunnel6 up type sit remote {remote}
             address add fd00:10:245::{own}/64 dev tunnel6 nodad"
        )
    });
}

#[test]
fn the_host_is_cached_behind_vxlan() {
    assert_cached_behind(|own, _, remote| {
        format!(
            "link add tunnel up type vxlan id 1 dstport 8472 remote {remote}
             address add 10.245.0.{own}/24 dev tunnel
             address add fd00:10:245::{own}/64 dev tunnel nodad"
        )
    });
}
