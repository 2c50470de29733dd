//! Calico's masquerade, reverse-path check and policy, in netfilter.

use dnsebpf_tests::cni::Calico;
use dnsebpf_tests::*;

#[test]
fn pods_that_are_served_and_left_get_their_answers_with_the_daemon_alive_and_dead() {
    let rig = Rig::on(Node::builder().strict_rp_filter());
    let calico = Calico::install(&rig);
    let [served, allowed, denied] = [(); 3].map(|()| rig.pod());
    calico.isolate(&denied);
    let daemon = rig.start_serving_only(&[&served]);

    served.ask(UPSTREAM, "outside.test");
    let seen = rig.upstream.requests_for("outside.test");
    assert_eq!(seen[0].source.ip(), NODE_IP, "the stand-in masquerades");

    rig.assert_answerer(&served, &STEERED_IPS, Answerer::Daemon);
    let cached = rig.assert_kernel_hits(&daemon, &served);
    rig.assert_answerer(&allowed, &CLUSTER_IPS, Answerer::Fallback);
    // The local address is outside the pool, so these queries are masqueraded on their way to it.
    rig.assert_answerer(&allowed, &LOCAL_IPS, Answerer::Daemon);
    rig.assert_unanswered(&denied, &cached);

    rig.cut_off_upstream();
    for pod in [&served, &allowed] {
        rig.assert_handed_back(pod, &STEERED_IPS);
    }

    daemon.kill();
    for pod in [&served, &allowed] {
        rig.assert_answerer(pod, &STEERED_IPS, Answerer::Fallback);
    }
    rig.assert_unanswered(&denied, &cached);
}

/// Calico takes the first global address, from the newest interface whose name it does not skip.
#[test]
fn autodetection_finds_the_uplinks_addresses_also_after_an_upgrade() {
    let rig = Rig::new();
    let first_found = |family| {
        let listing = rig.sh(&format!("ip {family} -oneline address show scope global"));
        let found = listing.lines().rev().find_map(|line| {
            let words: Vec<_> = line
                .split([' ', '/'])
                .filter(|word| !word.is_empty())
                .collect();
            let is_skipped = words[1].starts_with("lo") || words[1].starts_with("cni");
            (!is_skipped).then(|| ip(words[3]))
        });
        found.expect("an address")
    };
    let release = Release::latest().binary();
    let old = rig.start_binary(&release, &[]);
    assert_ne!(first_found("-6"), NODE_IP_V6);
    let client = rig.connect(Transport::Udp, LOCAL_IP_V6).unwrap();

    let new = rig.start(&[]);
    old.stop();
    assert_eq!(["-4", "-6"].map(first_found), [NODE_IP, NODE_IP_V6]);
    assert_eq!(rig.who_answers_on(&client), Answerer::Daemon);
    rig.assert_answerer(&rig, &LOCAL_IPS, Answerer::Daemon);

    let _rolled_back = rig.start_binary(&release, &[]);
    new.stop();
    assert_eq!(rig.who_answers_on(&client), Answerer::Daemon);
}
