//! Under a socket load balancer, the veth carries a DNS pod's address and port.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use dnsebpf_tests::cni::{Cilium, SocketBalancer};
use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::json;

use crate::cluster::*;
use crate::policy::egress_policy;
use crate::status;

const PORT: u16 = 5353;
const CONFIGURED: &str = "only-on-the-node.test";

/// A cluster with no kube-proxy, whose cluster DNS has 100 IPv4 endpoints and 2 IPv6 ones.
struct Balanced {
    cluster: Cluster,
    backends: Vec<IpAddr>,
    cluster_dns: MockDns,
    pod: Pod,
    cgroup: Cgroup,
}

impl Balanced {
    fn new() -> Self {
        let cgroup = Cgroup::enter();
        let cluster = Cluster::on(Node::builder().without_kube_proxy().build());
        let ipv4 = (1..=100).map(|n| ip(&format!("10.244.2.{n}")));
        let ipv6 = (1..=2).map(|n| ip(&format!("fd00:10:244:2::{n}")));
        let backends = Vec::from_iter(ipv4.chain(ipv6));
        cluster.node.outside().add_loopback_addresses(&backends);
        let addresses = Vec::from_iter(backends.iter().map(|&ip| (ip, PORT)));
        let hosts = json!({ "hosts": format!("192.0.2.77 {CONFIGURED}") });
        let import = config_map("kube-system/names", hosts);
        (cluster.api).apply(&labelled(import, json!({ "dnsebpf/import": "" })));
        let balanced = Self {
            cluster_dns: MockDns::start_on_all(cluster.node.outside(), &addresses),
            pod: cluster.pod("default/client", json!({})),
            cluster,
            backends,
            cgroup,
        };
        balanced.publish(&balanced.backends);
        balanced
    }

    fn publish(&self, backends: &[IpAddr]) {
        for ipv6 in [false, true] {
            let in_family = backends.iter().filter(|ip| ip.is_ipv6() == ipv6);
            let endpoints = Vec::from_iter(in_family.map(endpoint));
            self.cluster.api.apply(&dns_slice(PORT, &endpoints));
        }
    }

    fn balancer(&self, configure: impl FnOnce(SocketBalancer) -> SocketBalancer) -> SocketBalancer {
        let mut balancer = configure(SocketBalancer::attach(&self.cgroup));
        balancer.set_backends(&self.backends, PORT);
        balancer
    }

    fn daemon(&self, flags: &[&str]) -> Daemon {
        let local = format!("--local-ip={LOCAL_IP},{LOCAL_IP_V6}");
        self.cluster.daemon(&[&[&*local], flags].concat())
    }

    /// Only the node knows the configured name's address. A connection ends if its path changes.
    fn is_served(&self, transport: Transport, server: impl Endpoint) -> bool {
        let reply = (self.connect(transport, server)).exchange(&query(CONFIGURED, RecordType::A));
        reply.is_ok_and(|reply| addresses(&reply) == [ip("192.0.2.77")])
    }

    /// Asks for a new name, and tells whether the pod's own packet reached cluster DNS.
    #[track_caller]
    fn reaches_cluster_dns(&self, client: &Client) -> bool {
        let name = new_name();
        let reply = client.exchange(&query(&name, RecordType::A));
        assert_eq!(addresses(&reply.unwrap()), [mock_address(&name)]);
        let requests = self.cluster_dns.requests_for(&name);
        (requests.iter())
            .any(|request| [self.pod.ip, self.pod.ip_v6].contains(&request.source.ip()))
    }

    fn connect(&self, transport: Transport, server: impl Endpoint) -> Client {
        self.pod.connect(transport, server).unwrap()
    }

    /// Asks from one unconnected socket, as musl does, which drops a reply from another address.
    #[track_caller]
    fn ask_unconnected(&self, server: IpAddr, names: &[String]) {
        let own = if server.is_ipv6() {
            "[::]:0"
        } else {
            "0.0.0.0:0"
        };
        let socket = self.pod.run(|| UdpSocket::bind(own)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        for name in names {
            let question = encode(&query(name, RecordType::A));
            socket.send_to(&question, (server, 53)).unwrap();
            let mut reply = [0; 512];
            let (len, source) = socket.recv_from(&mut reply).unwrap();
            assert_eq!(source, SocketAddr::new(server, 53));
            let reply = Message::from_vec(&reply[..len]).unwrap();
            assert_eq!(addresses(&reply), [mock_address(name)]);
        }
    }
}

#[track_caller]
fn await_fallback_in_each_family(daemon: &Daemon) {
    wait_until("a fallback in each family", || {
        daemon.log().matches("the fallback is its pod").count() >= 2
    });
}

#[test]
fn every_endpoint_is_cached_and_fails_open_with_no_kube_proxy() {
    let node = Balanced::new();
    let pod = &node.pod;
    // A wrong checksum would pass a veth that offloads it.
    pod.sh("ethtool -K eth0 tx off");
    let mut balancer = node.balancer(|it| it);
    let long_lived = CLUSTER_IPS.map(|server| node.connect(Transport::Udp, server));
    let older_than_us = node.connect(Transport::Tcp, CLUSTER_IP);
    let daemon = node.daemon(&[]);
    wait_within(APPLIES, "the pod to be served", || {
        node.is_served(Transport::Tcp, CLUSTER_IP)
    });

    assert!(node.reaches_cluster_dns(&older_than_us));
    for &backend in &node.backends {
        for transport in TRANSPORTS {
            assert!(!node.reaches_cluster_dns(&node.connect(transport, (backend, PORT))));
        }
    }
    for server in CLUSTER_IPS {
        let names = Vec::from_iter((0..50).map(|_| new_name()));
        node.ask_unconnected(server, &names);
        let (hits, asked) = (daemon.kernel_hits(), node.cluster_dns.count(&names[0]));
        node.ask_unconnected(server, &names);
        pod.ask(server, &names[0]);
        assert_eq!(daemon.kernel_hits(), hits + 51);
        assert_eq!(node.cluster_dns.count(&names[0]), asked);
    }
    assert!(
        pod.sh(&format!("getent hosts {CONFIGURED}."))
            .contains("192.0.2.77")
    );

    // Endpoints come and go. The address of one that has gone may be another server's.
    let (gone, kept) = node.backends.split_at(60);
    balancer.set_backends(kept, PORT);
    node.publish(kept);
    wait_within(APPLIES, "a removed endpoint to be left alone", || {
        !node.is_served(Transport::Udp, (gone[0], PORT))
    });
    assert!(node.is_served(Transport::Udp, CLUSTER_IP));
    node.publish(&node.backends);
    wait_within(APPLIES, "a new endpoint to be steered", || {
        node.is_served(Transport::Udp, (gone[0], PORT))
    });

    // The next instance steers them before it has read the API.
    node.cluster.cut_off_api();
    let (old, daemon) = (daemon, node.daemon(&[]));
    old.stop();
    for client in &long_lived {
        assert!(!node.reaches_cluster_dns(client));
    }
    await_fallback_in_each_family(&daemon);

    node.cluster.node.nft(&format!(
        "table inet broken {{
            chain output {{ type filter hook output priority 0; meta l4proto {{ tcp, udp }} th dport {PORT} drop; }}
        }}"
    ));
    for server in STEERED_IPS {
        assert!(node.reaches_cluster_dns(&node.connect(Transport::Udp, server)));
    }
    assert!(daemon.packets("handed_back") > 0);

    daemon.kill();
    for client in &long_lived {
        assert!(node.reaches_cluster_dns(client));
    }
    for server in STEERED_IPS {
        node.ask_unconnected(server, &[new_name(), new_name()]);
        for transport in TRANSPORTS {
            assert!(node.reaches_cluster_dns(&node.connect(transport, server)));
        }
    }
}

#[test]
fn a_query_to_a_dns_pod_reaches_it_unless_a_balancer_may_have_sent_it() {
    let node = Balanced::new();
    let backend = (node.backends[0], PORT);
    let steered = || TRANSPORTS.map(|transport| node.is_served(transport, backend));
    let await_steered = |expected: [bool; 2]| {
        wait_within(APPLIES, &format!("{expected:?}"), || steered() == expected);
    };
    let daemon = node.daemon(&[]);
    wait_within(APPLIES, "the pod to be served", || {
        node.is_served(Transport::Udp, CLUSTER_IP)
    });
    assert_eq!(steered(), [false, false]);

    let balancer = node.balancer(SocketBalancer::only_tcp);
    await_steered([false, true]);
    drop(balancer);
    let balancer = node.balancer(|it| it.only_in(&node.cluster.node));
    daemon.wait_for_log("for the host only");
    assert_eq!(steered(), [false, false]);
    drop(balancer);
    let balancer = node.balancer(|it| it);
    await_steered([true, true]);
    let shown =
        json!({ "sockets": "pods and the host", "endpoints": 102, "endpoints_left_out": 0 });
    let status = status::json(&node.cluster.node);
    assert_eq!(status["socket_balancer"], shown);

    // A pod that may not ask cluster DNS is not served at its endpoints either.
    let policy = egress_policy("default/deny", json!({}), json!([]));
    node.cluster.api.apply(&policy);
    await_steered([false, false]);
    node.cluster.api.delete(&policy);
    await_steered([true, true]);

    daemon.stop();
    let daemon = node.daemon(&["--socket-balancer=off"]);
    assert_eq!(steered(), [false, false]);
    daemon.stop();
    drop(balancer);
    let _daemon = node.daemon(&["--socket-balancer=on"]);
    await_steered([true, true]);
}

/// As Cilium does it: with a balancer for all sockets, and with one only for the host's.
#[test]
fn the_fallback_works_where_the_cni_delivers_replies_past_our_hook() {
    let cgroup = Cgroup::enter();
    let cluster = Cluster::on(Node::builder().without_kube_proxy().build());
    let node = &cluster.node;
    let [pod, dns_pod, forger] = ["default/client", "kube-system/dns", "default/forger"]
        .map(|it| cluster.pod(it, json!({})));
    // For IPv6, cluster DNS is on this node.
    let _local_dns = MockDns::start(&dns_pod, dns_pod.ip_v6);
    let backends = [CLUSTER_DNS, dns_pod.ip_v6];
    let mut cilium = Cilium::install(node);
    for (service, backend) in CLUSTER_IPS.into_iter().zip(backends) {
        let mut endpoint = endpoint(backend);
        endpoint["nodeName"] = json!(if backend.is_ipv6() {
            NODE_NAME
        } else {
            "other"
        });
        cluster.api.apply(&dns_slice(53, &[endpoint]));
        cilium.balance(service, backend);
    }
    for managed in [&pod, &dns_pod, &forger] {
        cilium.manage(managed);
    }
    cilium.restrict_ingress(&pod, &[]);
    let assert_answered = |client: &Client| {
        let name = new_name();
        let reply = client.exchange(&query(&name, RecordType::A));
        assert_eq!(addresses(&reply.unwrap()), [mock_address(&name)]);
    };

    for only_host in [false, true] {
        let mut balancer = SocketBalancer::attach(&cgroup);
        if only_host {
            balancer = balancer.only_in(node);
        }
        balancer.set_backends(&backends, 53);
        let daemon = cluster.daemon(&[&format!("--local-ip={LOCAL_IP},{LOCAL_IP_V6}")]);
        daemon.wait_for_log("a socket load balancer translates");
        if !only_host {
            await_fallback_in_each_family(&daemon);
        }

        // A daemon that did not see the fallback's replies would follow them with its own failure.
        node.nft(
            "table inet broken {
                chain output { type filter hook output priority 0; meta l4proto { tcp, udp } th dport 53 reject; }
            }",
        );
        let clients = STEERED_IPS.map(|server| pod.connect(Transport::Udp, server).unwrap());
        clients.iter().for_each(assert_answered);
        assert!(daemon.packets("handed_back") >= clients.len() as u64);
        std::thread::sleep(Duration::from_secs(1));
        for client in clients {
            assert!(client.timeout(Duration::from_millis(1)).receive().is_err());
        }
        node.nft("delete table inet broken");

        daemon.kill();
        for server in STEERED_IPS {
            for transport in TRANSPORTS {
                assert_answered(&pod.connect(transport, server).unwrap());
            }
        }
    }
    assert_eq!(cilium.drops(), 0);

    // Another pod cannot use this to get past the CNI's check of source addresses.
    cilium.restrict_egress(&pod, &[]);
    let socket = pod.run(|| UdpSocket::bind("0.0.0.0:4053")).unwrap();
    let mut message = encode(&query("forged.test", RecordType::A));
    socket.send_to(&message, (LOCAL_IP, 53)).unwrap();
    wait_until("the query's drop", || cilium.drops() == 1);
    forger.add_loopback_addresses(&[CLUSTER_DNS]);
    message[2] |= 0x80;
    let forged = forger.run(|| UdpSocket::bind((CLUSTER_DNS, 53))).unwrap();
    forged.send_to(&message, (pod.ip, 4053)).unwrap();
    wait_until("the forged reply's drop", || cilium.drops() == 2);
}
