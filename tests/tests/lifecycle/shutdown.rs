//! What the daemon does on SIGTERM. Its unit tests check how long each step takes.

use std::thread;
use std::time::{Duration, Instant};

use dnsebpf_tests::*;

/// The unit tests cannot time a real process's exit, so one test here does.
const EXIT_WITHIN: Duration = Duration::from_secs(5);

#[test]
fn it_hands_over_to_the_fallback_finishes_its_queries_and_exits_in_time() {
    let rig = Rig::new();
    rig.upstream.respond(|request| match request.name.as_str() {
        "slow.test" => Action::after(Duration::from_millis(700), request.default_reply()),
        "never.test" => Action::Silence,
        _ => request.default_reply().into(),
    });
    let pod = rig.pod();
    let daemon = rig.start(&[]);
    let connect = |transport| pod.connect(transport, LOCAL_IP).expect("connect");
    let (slow, stuck, _idle) = (
        TRANSPORTS.map(connect),
        connect(Transport::Udp),
        connect(Transport::Tcp),
    );
    for client in &slow {
        client
            .send(&query("slow.test", RecordType::A))
            .expect("send");
    }
    stuck
        .send(&query("never.test", RecordType::A))
        .expect("send");
    wait_until("the queries to go upstream", || {
        rig.upstream.count("never.test") > 0
    });

    let signalled = Instant::now();
    assert!(daemon.stop().success());
    let took = signalled.elapsed();
    assert!(took < EXIT_WITHIN * slowdown(), "{took:?}");
    for client in &slow {
        assert_eq!(
            addresses(&client.receive().expect("a reply")),
            [mock_address("slow.test")]
        );
    }
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Fallback);
}

#[test]
fn a_stop_that_coincides_with_a_reload_does_not_hang() {
    let rig = Rig::new();
    for round in 0..25 {
        let daemon = rig.start(&[]);
        rig.configure(&format!(
            "forward . {UPSTREAM}\nreload 2s\nhosts {{\n192.0.2.{round} a.test\n}}"
        ));
        daemon.signal(Signal::SIGUSR1);
        thread::sleep(Duration::from_micros(200) * round);
        assert!(daemon.stop().success());
    }
}
