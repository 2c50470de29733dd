//! `--xdp`: hits answered at XDP on a named interface, here the uplink.

use dnsebpf_tests::*;

fn check_hits_at_xdp(rig: &Rig, mode: &str) {
    rig.serve_sized_text();
    let client = rig.outside();
    client.ip(&format!(
        "route add {LOCAL_IP} via {NODE_IP}\nroute add {LOCAL_IP_V6} via {NODE_IP_V6}"
    ));
    // A veth takes XDP_TX frames only with GRO on. Without offload, checksums are verified.
    client.sh("ethtool -K eth0 gro on tx off rx off");
    let daemon = rig.start(&["--xdp", "eth0"]);
    let link = rig.ip("link show eth0");
    assert!(link.contains(&format!(" {mode} ")), "{link}");

    rig.assert_answerer(client, &LOCAL_IPS, Answerer::Daemon);
    let sizes = [1, 2, 100, 1100];
    for size in sizes {
        let query = with_edns(query(&format!("{size}.test"), RecordType::TXT), 1232);
        for server in [LOCAL_IP, LOCAL_IP, LOCAL_IP_V6] {
            assert_eq!(
                client.exchange(Transport::Udp, server, &query).answers[0].data,
                text_data(size)
            );
        }
    }
    // A frame with no room to grow is left to tc.
    let at_xdp = daemon.packets("xdp_hit");
    assert!(at_xdp >= 4, "{at_xdp} hits at XDP");
    assert_eq!(at_xdp + daemon.kernel_hits(), 2 * sizes.len() as u64);

    daemon.stop();
    rig.uninstall();
    wait_until("XDP to be detached", || {
        !rig.ip("link show eth0").contains("xdp")
    });
}

#[test]
fn hits_are_answered_at_native_xdp() {
    check_hits_at_xdp(&Rig::new(), "xdp");
}

#[test]
fn hits_are_answered_at_generic_xdp_where_the_driver_refuses() {
    let rig = Rig::new();
    for end in [&rig, rig.outside()] {
        end.ip("link set eth0 mtu 9000");
    }
    check_hits_at_xdp(&rig, "xdpgeneric");
}
