//! No one gets in: the cache is no open resolver, and no reflector between pods.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use dnsebpf_tests::*;

const SILENCE: Duration = Duration::from_millis(300);

#[test]
fn nothing_is_answered_on_the_uplink() {
    let rig = Rig::new();
    let pod = rig.pod();
    rig.outside().ip(&format!(
        "route add {LOCAL_IP} via {NODE_IP}\nroute add {LOCAL_IP_V6} via {NODE_IP_V6}"
    ));
    let assert_silent = || {
        for server in [LOCAL_IP, LOCAL_IP_V6, NODE_IP, NODE_IP_V6] {
            let client = rig
                .outside()
                .connect(Transport::Udp, server)
                .expect("a socket")
                .timeout(SILENCE);
            for name in ["cached.test", "new.test"] {
                client.send(&query(name, RecordType::A)).ok();
            }
            assert!(client.receive().is_err(), "{server} answered");
            let connect = || std::net::TcpStream::connect_timeout(&server.socket_addr(), SILENCE);
            assert!(rig.outside().run(connect).is_err(), "{server} accepted");
        }
        assert_eq!(
            rig.upstream.count("new.test") + rig.cluster_dns.count("new.test"),
            0
        );
    };
    let daemon = rig.start(&[]);
    pod.ask(LOCAL_IP, "cached.test");
    assert_silent();
    assert!(daemon.packets("dropped_uplink") >= 6);
    daemon.kill();
    assert_silent();
}

#[test]
fn a_reply_leaves_only_by_the_interface_that_its_query_came_in_by() {
    let rig = Rig::new();
    let pairs = [
        (rig.pod(), rig.pod()),
        (rig.bridged_pod(), rig.bridged_pod()),
    ];
    let _daemon = rig.start(&[]);
    for (sender, neighbour) in &pairs {
        for (borrowed, server) in [(neighbour.ip, LOCAL_IP), (neighbour.ip_v6, CLUSTER_IP_V6)] {
            let bind = |pod: &Pod, address: IpAddr| {
                let socket = pod.run(|| UdpSocket::bind((address, 5300))).expect("bind");
                socket.connect(server.socket_addr()).expect("connect");
                Client::Udp(socket)
            };
            let bystander = bind(neighbour, borrowed).timeout(PATIENCE);
            rig.who_answers_on(&bystander);

            sender.add_loopback_addresses(&[borrowed]);
            let client = bind(sender, borrowed).timeout(PATIENCE);
            let miss_then_hit = query(&rig.new_name(), RecordType::A);
            for _ in 0..2 {
                client
                    .exchange(&miss_then_hit)
                    .expect("the sender gets the reply");
            }
            assert!(
                bystander.timeout(SILENCE).receive().is_err(),
                "the neighbour got a reply"
            );
        }
    }
}
