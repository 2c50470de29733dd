//! `preview`, on a node that observes.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use dnsebpf_tests::*;
use serde_json::Value;

use crate::console::{Console, words};

fn numbered_ip(last: usize) -> IpAddr {
    [192, 0, 2, last as u8].into()
}

fn observe(rig: &Rig, flags: &[&str]) -> Daemon {
    let bind = format!("bind {LOCAL_IP} {CLUSTER_IP}");
    rig.write(
        Rig::COREFILE,
        format!(
            ". {{\n{bind}\ncache\nhosts {{\n{} listed.test\nfallthrough\n}}\nforward . {CLUSTER_IP}\n}}\n\
             stub.test {{\n{bind}\ncache\nforward . {UPSTREAM}\n}}\n",
            numbered_ip(9)
        ),
    );
    rig.observe(flags)
}

fn names(preview: &Value) -> Vec<&str> {
    let differences = preview["differences"].as_array().unwrap().iter();
    let mut names = Vec::from_iter(differences.map(|it| it["name"].as_str().unwrap()));
    names.sort();
    names
}

#[test]
fn it_lists_the_answers_that_would_differ_and_no_others() {
    let rig = Rig::new();
    let pod = rig.pod();
    let (pod_ip, asked) = (pod.ip, AtomicUsize::new(0));
    rig.cluster_dns.respond(move |request| {
        let turn = asked.fetch_add(1, Ordering::Relaxed);
        match request.name.as_str() {
            "rotated.stub.test" => request.answer(0, [2, 1].map(|n| address_data(numbered_ip(n)))),
            "random.stub.test" | "random.test" => request.address(0, numbered_ip(turn % 200)),
            // As under `acl` or `autopath`, the node would get another answer than the pod does.
            "by-client.test" if request.source.ip() == pod_ip => request.nxdomain(0),
            name if name.starts_with("private") => request.nxdomain(0),
            _ => request.address(0, numbered_ip(1)),
        }
    });
    let asked = AtomicUsize::new(0);
    rig.upstream
        .respond(move |request| match request.name.as_str() {
            "rotated.stub.test" => request.answer(1, [1, 2].map(|n| address_data(numbered_ip(n)))),
            "random.stub.test" => {
                request.address(0, numbered_ip(200 + asked.fetch_add(1, Ordering::Relaxed)))
            }
            _ => request.address(1, numbered_ip(1)),
        });
    let _daemon = observe(&rig, &["--compare-rate=50"]);

    let differing = ["by-client.test.", "listed.test.", "private\\027.stub.test."];
    let same = [
        "same.test",
        "random.test",
        "rotated.stub.test",
        "random.stub.test",
    ];
    let hostile = Name::from_labels([&b"private\x1b"[..], b"stub", b"test"]).unwrap();
    let preview = rig.preview_when(|preview| {
        for name in same.iter().chain(&differing[..2]) {
            pod.ask(CLUSTER_IP, name);
        }
        let mut question = query("a", RecordType::A);
        question.queries[0].name = hostile.clone();
        pod.exchange(Transport::Udp, CLUSTER_IP, &question);
        names(preview).len() >= differing.len() && preview["sampling"]["undecided"] == 0
    });
    assert_eq!(names(&preview), differing, "{preview}");
    assert_eq!(preview["sampling"]["compared"], 7, "{preview}");

    let assert_prints = |command: &str, parts: &[&str]| {
        let output = rig.dnsebpf(&words(command)).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let is_right = parts.iter().all(|part| text.contains(part)) && !text.contains("Problem");
        assert!(is_right, "{parts:?}\n{text}");
    };
    let listed = "  dnsebpf:     A 192.0.2.9 (hosts)\n  cluster DNS: A 192.0.2.1\n";
    let parts = [
        "1 of 1 pods, and 100.0% of the queries",
        "sampled at up to 50 a second",
        &format!("last from {pod_ip})\n{listed}"),
        "  dnsebpf:     A 192.0.2.1 (forward)\n  cluster DNS: NXDOMAIN\n",
    ];
    assert_prints("preview", &parts);
    assert_prints("preview --pod shop/gone", &["`shop/gone`"]);
    assert_prints("status", &["State:    observing", "would be served"]);
    let explain = format!("explain listed.test. --pod {pod_ip}");
    assert_prints(&explain, &["only observed; it would be served"]);
}

#[test]
fn a_flood_of_new_names_causes_no_more_queries_than_the_rate_allows() {
    let rig = Rig::new();
    let pod = rig.pod();
    let started = Instant::now();
    let _daemon = observe(&rig, &["--compare-rate=5"]);
    let load = Load::start(&pod, CLUSTER_IP, 1000, |n| format!("n{n}.stub.test"));
    load.wait_for_more(2000);
    let report = load.finish();
    report.assert_all_answered();

    let preview = rig.preview_when(|it| it["estimate"]["queries"] == report.sent);
    assert_eq!(preview["estimate"]["hits"], 0);
    let requests = rig.upstream.requests().into_iter();
    let compared = requests
        .filter(|it| it.name.ends_with(".stub.test"))
        .count();
    let allowed = 5.0 * started.elapsed().as_secs_f64();
    assert!(
        compared > 0 && compared as f64 <= allowed,
        "{compared} of {allowed}"
    );
}

#[test]
fn a_daemon_that_serves_says_why_it_has_none() {
    let console = Console::new(&[]);
    console.assert_refused("preview", "--mode observe");
    console.assert_refused("run --mode observe --dataplane off", "needs the dataplane");
}
