//! Replacing one instance of the daemon with another.

use std::time::Duration;

use dnsebpf_tests::*;

const REPLACEMENTS: usize = 20;
/// Short enough that the load never fills the cache, however slow the machine. A full cache could
/// evict the name that shows a warm start.
const LOAD_TTL: u32 = 5;

/// Replaces the daemon again and again, while pods send 2,000 queries a second with no retry.
/// Half of the queries are for new names, which take the upstream 200 ms.
fn replace_under_load(replace: impl Fn(&Rig, Daemon) -> Daemon) {
    let rig = Rig::new();
    rig.upstream.respond(|request| {
        if request.name.contains(".load") {
            let reply = request.address(LOAD_TTL, mock_address(&request.name));
            Action::after(Duration::from_millis(200), reply)
        } else {
            request.default_reply().into()
        }
    });
    let pods = [rig.pod(), rig.bridged_pod()];
    let rules = rig.sh("nft list ruleset");
    let mut daemon = rig.start(&[]);
    let footprint = || rig.sh("ip -brief link; find /sys/fs/bpf");
    let first_footprint = footprint();

    let loads = [0, 1, 2, 3].map(|index| {
        let name = move |n| format!("{}.load{index}.test", if n % 2 == 0 { 0 } else { n });
        Load::start(
            &pods[index % 2],
            STEERED_IPS[[0, 1, 3, 2][index]],
            500,
            name,
        )
    });
    for _ in 0..REPLACEMENTS {
        loads[0].wait_for_more(100);
        // On a busy machine a query can take the fallback, and is then not cached.
        let name = wait_for("a name to be cached", || {
            let name = rig.new_name();
            pods[0].ask(LOCAL_IP, &name);
            (rig.cluster_dns.count(&name) == 0).then_some(name)
        });
        daemon = replace(&rig, daemon);
        for transport in TRANSPORTS {
            let reply = pods[1].exchange(transport, LOCAL_IP, &query(&name, RecordType::A));
            assert_eq!(addresses(&reply), [mock_address(&name)]);
        }
        let asked = rig.upstream.count(&name) + rig.cluster_dns.count(&name);
        assert_eq!(asked, 1, "the new instance starts warm");
    }
    loads[0].wait_for_more(100);
    for report in Load::finish_all(loads) {
        report.assert_all_answered();
    }

    for pod in &pods {
        assert_eq!(rig.ingress_programs(&pod.veth).len(), 1);
    }
    // Each start removes what dead instances left.
    daemon.stop();
    let _last = rig.start(&[]);
    let last_footprint = footprint();
    assert_eq!(
        last_footprint.lines().count(),
        first_footprint.lines().count(),
        "{first_footprint}\n{last_footprint}"
    );
    assert_eq!(rig.sh("nft list ruleset"), rules);
}

#[test]
fn twenty_stops_and_starts_lose_no_query() {
    replace_under_load(|rig, old| {
        assert!(old.stop().success());
        rig.start(&[])
    });
}

#[test]
fn twenty_overlapped_replacements_lose_no_query() {
    replace_under_load(|rig, old| {
        let new = rig.start(&[]);
        assert!(old.stop().success());
        new
    });
}

#[test]
fn an_open_connection_stays_with_the_old_instance_whose_exit_leaves_the_new_one_alone() {
    let rig = Rig::new();
    let pod = rig.pod();
    let old = rig.start(&[]);
    let connections =
        STEERED_IPS.map(|server| pod.connect(Transport::Tcp, server).expect("connect"));
    let assert_open = || {
        connections
            .iter()
            .for_each(|open| assert_eq!(rig.who_answers_on(open), Answerer::Daemon))
    };
    assert_open();
    let new = rig.start(&[]);
    assert_open();
    drop(connections);
    old.stop();
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
    rig.assert_answerer(&rig, &LOCAL_IPS, Answerer::Daemon);
    assert!(new.packets("miss") >= 6);
}

#[test]
fn the_old_instance_takes_over_again_if_the_new_one_dies() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _old = rig.start(&[]);
    rig.start(&[]).kill();
    rig.wait_until_steered(&pod);
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
}

#[test]
fn an_entry_is_inherited_only_if_its_server_block_is_unchanged() {
    let rig = Rig::new();
    let pod = rig.pod();
    let other_upstream = MockDns::start(rig.outside(), UPSTREAM_2);
    other_upstream.respond(|request| request.address(30, GATEWAY));
    let configure = |target| {
        let block = |zone, target| format!("{zone} {{\ncache 30\nforward . {target}\n}}\n");
        rig.write(
            Rig::COREFILE,
            block("changed.test", target) + &block(".", UPSTREAM),
        );
    };
    configure(UPSTREAM);
    let old = rig.start(&[]);
    for name in ["a.changed.test", "a.kept.test"] {
        pod.ask(LOCAL_IP, name);
    }
    old.kill();
    configure(UPSTREAM_2);
    let _new = rig.start(&[]);
    assert_eq!(addresses(&pod.ask(LOCAL_IP, "a.changed.test")), [GATEWAY]);
    assert_eq!(
        addresses(&pod.ask(LOCAL_IP, "a.kept.test")),
        [mock_address("a.kept.test")]
    );
    assert_eq!(rig.upstream.count("a.kept.test"), 1);
}

#[test]
fn a_new_instance_that_cannot_answer_leaves_the_running_one_in_charge() {
    let rig = Rig::new();
    let pod = rig.pod();
    let _old = rig.start(&[]);
    let faulty = format!(". {{\nforward . {UPSTREAM_2}\n}}\n");
    let faulty = rig.write("/run/faulty", faulty);
    let new = Daemon::spawn(&rig, rig.dnsebpf(&["run", "--corefile", faulty]));
    new.wait_for_log("the running instance keeps the hooks");
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
    assert!(!new.log().contains("ready to serve"));

    let _mended = MockDns::start(rig.outside(), UPSTREAM_2);
    new.wait_for_log("ready to serve");
}
