//! One pod cannot take the flow tables from another.

use std::time::Duration;

use dnsebpf_tests::*;

fn delay_cluster_dns(rig: &Rig, delay: Duration) {
    rig.cluster_dns.respond(move |request| {
        if request.name.ends_with("flood.test") {
            Action::Silence
        } else {
            Action::after(delay, request.default_reply())
        }
    });
}

#[test]
fn a_flood_through_the_fallback_costs_its_neighbours_nothing() {
    let rig = Rig::on(Node::builder().masquerade());
    delay_cluster_dns(&rig, Duration::from_millis(400));
    let hooked = [rig.pod(), rig.pod()];
    rig.start(&[]).kill();
    let unhooked = [rig.pod(), rig.pod()];

    let floods = [&hooked[0], &unhooked[0]]
        .map(|pod| Load::start(pod, LOCAL_IP, 8000, |n| format!("{n}.flood.test")));
    let neighbours = [&hooked[1], &unhooked[1]]
        .map(|pod| Load::start(pod, LOCAL_IP, 100, |n| format!("{n}.quiet.test")));
    floods[0].wait_for_more(12_000);
    for report in Load::finish_all(neighbours) {
        report.assert_all_answered();
    }
}

#[test]
fn one_pods_connections_do_not_evict_anothers_idle_ones() {
    let rig = Rig::new();
    rig.configure(&format!(
        "forward . {UPSTREAM}\ntimeouts {{\nread 1m\nidle 1m\n}}"
    ));
    let (busy, neighbour) = (rig.pod(), rig.pod());
    let connect =
        || [CLUSTER_IP, LOCAL_IP].map(|ip| neighbour.connect(Transport::Tcp, ip).unwrap());
    let churn = || {
        // A lone SYN takes an entry, as a whole connection does.
        busy.run(|| {
            for _ in 0..12_000 {
                let socket = socket2::Socket::new(
                    socket2::Domain::IPV4,
                    socket2::Type::STREAM.nonblocking(),
                    None,
                )
                .unwrap();
                let _ = socket.connect(&LOCAL_IP.socket_addr().into());
            }
        });
    };
    let daemon = rig.start(&[]);
    let with_daemon = connect();
    churn();
    for connection in &with_daemon {
        assert_eq!(rig.who_answers_on(connection), Answerer::Daemon);
    }

    daemon.kill();
    let with_fallback = connect();
    rig.outside().nft(&format!(
        "table ip quiet {{ chain input {{ type filter hook input priority 0; ip saddr {} drop; }}; }}",
        busy.ip
    ));
    churn();
    for connection in &with_fallback {
        assert_eq!(rig.who_answers_on(connection), Answerer::Fallback);
    }
}

#[test]
fn flows_survive_a_change_of_the_memory_limit() {
    let rig = Rig::new();
    delay_cluster_dns(&rig, Duration::from_millis(200));
    let pod = rig.pod();
    let mut daemon = rig.start(&[]);
    let load = Load::start(&pod, LOCAL_IP, 300, |n| format!("{n}.test"));
    for limit in ["24Mi", "200Mi"] {
        assert!(daemon.stop().success());
        let connection = pod.connect(Transport::Tcp, LOCAL_IP).unwrap();
        load.wait_for_more(30);
        daemon = rig.start(&["--memory-limit", limit]);
        assert_eq!(rig.who_answers_on(&connection), Answerer::Fallback);
    }
    load.finish().assert_all_answered();
}

/// Calico masquerades what its pods send outside the cluster, which includes the local address.
#[test]
fn pods_that_are_masqueraded_to_the_local_address_have_a_share_each() {
    let rig = Rig::on(Node::builder().masquerade());
    rig.ip("link add vxlan.calico type bridge");
    rig.nft(
        "table ip calico {
            chain postrouting { type nat hook postrouting priority 100; oifname dnsebpf0 masquerade; }
        }",
    );
    rig.upstream.respond(|request| {
        if request.name.ends_with("flood.test") {
            Action::Silence
        } else {
            request.default_reply().into()
        }
    });
    // With an API server that never replies, no pod's policy is known.
    let kubeconfig = rig.write(
        "/run/kubeconfig",
        format!(
            "current-context: c
clusters: [{{name: c, cluster: {{server: 'http://{GATEWAY}:6443'}}}}]
contexts: [{{name: c, context: {{cluster: c}}}}]"
        ),
    );
    let (busy, quiet) = (rig.pod(), rig.pod());
    let flags = [
        "--kubeconfig",
        kubeconfig,
        "--node-name=node",
        "--memory-limit=24Mi",
    ];
    let daemon = rig.start(&flags);
    let flood = Load::start(&busy, LOCAL_IP, 2000, |n| format!("{n}.flood.test"));
    wait_until("the busy pod to use up its share", || {
        let its_own = [("interface", &*busy.veth)];
        daemon
            .metrics()
            .count("dnsebpf_client_refused_queries_total", &its_own)
            > 0
    });
    for _ in 0..20 {
        rig.assert_answerer(&quiet, &[LOCAL_IP], Answerer::Daemon);
    }
    drop(flood);
    assert!(daemon.packets("left_to_cni") > 0);
}
