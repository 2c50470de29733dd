//! While the daemon is stopped, with its sockets still open.

use std::thread;
use std::time::Duration;

use dnsebpf_tests::*;

const BYPASS_WITHIN: Duration = Duration::from_secs(1);

#[test]
fn misses_bypass_it_within_a_second_and_return_when_it_wakes() {
    let rig = Rig::new();
    let pods = [rig.pod(), rig.bridged_pod()];
    let daemon = rig.start(&[]);
    daemon.freeze();
    thread::sleep(BYPASS_WITHIN);
    for pod in &pods {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Fallback);
    }
    assert_eq!(
        rig.ask(LOCAL_IP, "host.test").response_code,
        ResponseCode::Refused
    );

    daemon.thaw();
    for pod in &pods {
        rig.wait_until_steered(pod);
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Daemon);
    }
}

#[test]
fn a_tcp_connection_keeps_the_owner_that_it_started_with() {
    let rig = Rig::new();
    rig.configure(&format!(
        "forward . {UPSTREAM}\ntimeouts {{\nread 1m\nidle 1m\n}}"
    ));
    let pod = rig.pod();
    let connect = |server| pod.connect(Transport::Tcp, server).expect("connect");
    let assert_owner = |connections: &[Client], expected| {
        for connection in connections {
            assert_eq!(rig.who_answers_on(connection), expected);
        }
    };
    let before_start = CLUSTER_IPS.map(connect);
    let daemon = rig.start(&[]);
    let while_awake = STEERED_IPS.map(connect);
    assert_owner(&before_start, Answerer::Fallback);
    assert_owner(&while_awake, Answerer::Daemon);

    daemon.freeze();
    thread::sleep(BYPASS_WITHIN);
    let while_frozen = STEERED_IPS.map(connect);
    for connection in &while_awake {
        connection
            .send(&query("waiting.test", RecordType::A))
            .expect("send");
    }
    daemon.thaw();
    for connection in &while_awake {
        assert_eq!(connection.receive().expect("a late reply").answers.len(), 1);
    }
    rig.wait_until_steered(&pod);
    assert_owner(&while_frozen, Answerer::Fallback);

    daemon.kill();
    assert_owner(&while_frozen, Answerer::Fallback);
    let _successor = rig.start(&[]);
    assert_owner(&while_frozen, Answerer::Fallback);
    assert_owner(&before_start, Answerer::Fallback);
}
