//! No socket depends on the daemon, however long it stays open.

use std::thread::sleep;
use std::time::Duration;

use dnsebpf_tests::*;

use crate::{assert_answerer, assert_answerer_on, start, udp_clients};

const BYPASS_WITHIN: Duration = Duration::from_secs(1);

#[test]
fn long_lived_sockets_outlast_a_freeze_an_upgrade_a_kill_and_an_uninstall() {
    let cgroup = Cgroup::enter();
    let rig = Rig::new();
    rig.configure(&format!(
        "forward . {UPSTREAM}\ntimeouts {{\nread 5m\nidle 5m\n}}"
    ));
    let connect = || CLUSTER_IPS.map(|server| rig.connect(Transport::Tcp, server).unwrap());
    let (sockets, older_than_us) = (udp_clients(&rig), connect());
    assert_answerer_on(&rig, &sockets, Answerer::Fallback);
    let untouched = rig.network_snapshot(&[]);

    let first = start(&rig, &cgroup);
    let with_first = connect();
    assert_answerer_on(&rig, &sockets, Answerer::Daemon);
    assert_answerer_on(&rig, &older_than_us, Answerer::Fallback);
    rig.ask(CLUSTER_IP, "cached.test");

    first.freeze();
    sleep(BYPASS_WITHIN);
    let while_frozen = connect();
    assert_answerer_on(&rig, &sockets, Answerer::Fallback);
    assert_answerer(&rig, Answerer::Fallback);
    first.thaw();
    wait_until("the daemon to serve again", || {
        rig.who_answers_on(&sockets[0]) == Answerer::Daemon
    });

    let second = start(&rig, &cgroup);
    assert_answerer_on(&rig, &with_first, Answerer::Daemon);
    assert_answerer_on(&rig, &while_frozen, Answerer::Fallback);
    drop(with_first);
    first.stop();
    assert_answerer_on(&rig, &sockets, Answerer::Daemon);

    let with_second = connect();
    assert_answerer_on(&rig, &with_second, Answerer::Daemon);
    second.kill();
    for connection in &with_second {
        let error = connection.receive().unwrap_err();
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "not closed");
    }
    assert_answerer_on(&rig, &sockets, Answerer::Fallback);
    assert_answerer(&rig, Answerer::Fallback);
    assert_eq!(rig.ask(CLUSTER_IP, "cached.test").answers.len(), 1);
    assert_eq!(rig.cluster_dns.count("cached.test"), 0);

    rig.uninstall();
    assert_eq!(rig.network_snapshot(&[]), untouched);
    assert_answerer_on(&rig, &sockets, Answerer::Fallback);
    assert_answerer_on(&rig, &older_than_us, Answerer::Fallback);
    assert_answerer_on(&rig, &while_frozen, Answerer::Fallback);
    rig.ask(CLUSTER_IP, "cached.test");
    assert_eq!(rig.cluster_dns.count("cached.test"), 1);
}
