//! Cluster DNS behind each kind of exit: the uplink, a pod's veth, a bridge and a tunnel.

use std::net::IpAddr;

use dnsebpf_tests::*;

use crate::tunnel::Tunnel;
use crate::{assert_answerer, start, udp_clients};

struct Site {
    name: &'static str,
    namespace: Namespace,
    ips: [IpAddr; 2],
}

impl Site {
    fn move_cluster_dns_here(&self, rig: &mut Rig) {
        println!("cluster DNS is behind {}", self.name);
        // The earlier one must be gone first, since it may have the same address.
        rig.cluster_dns = MockDns::start(&self.namespace, "127.0.0.1:0");
        rig.cluster_dns = MockDns::start_on_all(&self.namespace, &self.ips);
        rig.set_backends(self.ips.map(|ip| ip.socket_addr()));
        rig.sh("conntrack -F");
    }
}

fn sites(rig: &Rig, tunnel: &Tunnel) -> [Site; 4] {
    let outside = |name, ips| Site {
        name,
        namespace: rig.outside().clone(),
        ips,
    };
    let in_pod = |name, pod: Pod| Site {
        name,
        namespace: Namespace::clone(&pod),
        ips: [pod.ip, pod.ip_v6],
    };
    [
        outside("the uplink", [CLUSTER_DNS, CLUSTER_DNS_V6]),
        in_pod("a veth", rig.pod()),
        in_pod("a bridge", rig.bridged_pod()),
        outside("a tunnel", tunnel.far_ips),
    ]
}

#[test]
fn the_host_is_cached_and_fails_open_wherever_cluster_dns_is() {
    let cgroup = Cgroup::enter();
    let mut rig = Rig::on(Node::builder().masquerade().strict_rp_filter());
    rig.configure(&format!("forward . {UPSTREAM} {{\nforce_tcp\n}}"));
    let tunnel = Tunnel::new(&rig);
    let sites = sites(&rig, &tunnel);
    rig.nft(
        "table inet firewall {
            chain input {
                type filter hook input priority 0
                iifname != lo meta l4proto { tcp, udp } ct state != established drop
            }
        }",
    );
    // A wrong checksum would pass a device that offloads it.
    rig.sh("ethtool -K eth0 tx off rx off");
    let daemon = start(&rig, &cgroup);

    for site in &sites {
        site.move_cluster_dns_here(&mut rig);
        assert_answerer(&rig, Answerer::Daemon);
        assert_hits_are_in_the_kernel(&rig, &daemon);
        assert_large_replies_arrive(&rig);
        rig.assert_answerer(&rig, &site.ips, Answerer::Fallback);
    }

    rig.cut_off_upstream();
    for site in &sites {
        site.move_cluster_dns_here(&mut rig);
        assert_queries_are_handed_back(&rig, &daemon);
    }

    daemon.kill();
    for site in &sites {
        site.move_cluster_dns_here(&mut rig);
        assert_answerer(&rig, Answerer::Fallback);
    }
}

fn assert_hits_are_in_the_kernel(rig: &Rig, daemon: &Daemon) {
    let name = rig.new_name();
    rig.ask(CLUSTER_IP, &name);
    let (hits, clients) = (daemon.kernel_hits(), udp_clients(rig));
    for client in &clients {
        let reply = client.exchange(&query(&name, RecordType::A)).unwrap();
        assert_eq!(addresses(&reply), [mock_address(&name)]);
    }
    assert_eq!(daemon.kernel_hits(), hits + clients.len() as u64);
}

fn assert_large_replies_arrive(rig: &Rig) {
    rig.serve_sized_text();
    for server in CLUSTER_IPS {
        let name = format!("4000.{}", rig.new_name());
        let question = with_edns(query(&name, RecordType::TXT), 4096);
        let reply = rig.exchange(Transport::Udp, server, &question);
        assert_eq!(reply.answers[0].data, text_data(4000));
        assert_eq!(rig.cluster_dns.count(&name), 0);
    }
}

fn assert_queries_are_handed_back(rig: &Rig, daemon: &Daemon) {
    let before = daemon.packets("handed_back");
    let ask = |client: Client| {
        let name = rig.new_name();
        client.send(&query(&name, RecordType::A)).unwrap();
        (client, name)
    };
    let waiting = Vec::from_iter(udp_clients(rig).into_iter().map(ask));
    for (client, name) in &waiting {
        assert_eq!(addresses(&client.receive().unwrap()), [mock_address(name)]);
        assert_eq!(rig.cluster_dns.count(name), 1);
    }
    assert!(daemon.packets("handed_back") > before);
}
