//! The host's queries to the ClusterIP, while the daemon is replaced, slow or cut off.

use std::thread::sleep;
use std::time::Duration;

use dnsebpf_tests::*;

#[test]
fn no_query_is_lost_to_an_upgrade_or_to_a_daemon_that_seldom_runs() {
    let rig = Rig::new();
    let old = rig.start(&[]);
    let loads = CLUSTER_IPS.map(|server| {
        let unique = rig.new_name();
        let name = move |n| format!("{}.{unique}", if n % 2 == 0 { 0 } else { n });
        Load::start(&rig, server, 400, name)
    });
    let new = rig.start(&[]);
    old.stop();
    for _ in 0..5 {
        new.signal(Signal::SIGSTOP);
        sleep(Duration::from_millis(300));
        new.thaw();
        sleep(Duration::from_millis(10));
    }
    for report in Load::finish_all(loads) {
        report.assert_all_answered();
    }
    assert!(new.kernel_hits() > 0 && new.packets("fallback_passed") > 0);
}

/// The daemon must see that the fallback replied, or it would send its own failure as well.
#[test]
fn a_query_that_is_handed_back_gets_one_reply() {
    let rig = Rig::new();
    let _daemon = rig.start(&[]);
    rig.nft(&format!(
        "table ip broken {{
            chain output {{ type filter hook output priority 0; ip daddr {UPSTREAM} reject; }}
        }}"
    ));
    let client = rig.connect(Transport::Udp, CLUSTER_IP).unwrap();
    assert_eq!(rig.who_answers_on(&client), Answerer::Fallback);
    let second = client.timeout(Duration::from_millis(1500)).receive();
    assert!(second.is_err(), "{second:?}");
}
