//! What host processes and hostNetwork pods ask the ClusterIP. These tests also run on older kernels.

mod fail_open;
mod others;
mod sites;
mod tunnel;

use dnsebpf_tests::*;

/// Starts a daemon that also follows the unconnected sockets in `cgroup`.
fn start(rig: &Rig, cgroup: &Cgroup) -> Daemon {
    rig.start(&["--cgroup", &cgroup.path()])
}

/// A connected and an unconnected socket of the host's for each ClusterIP.
fn udp_clients(rig: &Rig) -> Vec<Client> {
    let open = |server| {
        let connected = rig.connect(Transport::Udp, server).expect("a socket");
        [connected, rig.unconnected(server)]
    };
    CLUSTER_IPS.into_iter().flat_map(open).collect()
}

#[track_caller]
fn assert_answerer_on(rig: &Rig, clients: &[Client], expected: Answerer) {
    for (number, client) in clients.iter().enumerate() {
        assert_eq!(rig.who_answers_on(client), expected, "client {number}");
    }
}

/// Checks who answers every kind of new socket.
#[track_caller]
fn assert_answerer(rig: &Rig, expected: Answerer) {
    assert_answerer_on(rig, &udp_clients(rig), expected);
    for server in CLUSTER_IPS {
        assert_eq!(rig.who_answers(rig, Transport::Tcp, server), expected);
    }
}

fn status(rig: &Rig) -> String {
    let output = rig.dnsebpf(&["status"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}
