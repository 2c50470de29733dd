//! `dnsebpf top` and `dnsebpf trace`

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::console::*;

#[test]
fn top_splits_every_query_by_pod_and_name() {
    let console = Console::new(&[]);
    let top = console.watch("top --interval 200ms --json");
    for (pod, name, count) in [
        (&console.pods[0], "nx.test", 100),
        (&console.pods[1], "busy.test", 900),
    ] {
        let client = pod.connect(Transport::Udp, CLUSTER_IP).unwrap();
        for _ in 0..count {
            client.exchange(&query(name, RecordType::A)).unwrap();
        }
    }
    let sum = |section: &str, name: &str, field: &str| -> u64 {
        let frames = json_lines(&top);
        let rows = frames
            .iter()
            .flat_map(|frame| frame[section].as_array().unwrap());
        rows.filter(|row| row["name"] == name)
            .map(|row| row[field].as_u64().unwrap())
            .sum()
    };
    let [quiet, busy] = [0, 1].map(|n| console.pods[n].ip.to_string());
    wait_until("every query", || sum("pods", &busy, "queries") == 900);
    assert_eq!(sum("pods", &quiet, "queries"), 100);
    assert_eq!(sum("names", "busy.test.", "kernel_hits"), 899);
    assert_eq!(sum("names", "busy.test.", "misses"), 1);
    assert_eq!(sum("names", "nx.test.", "nxdomain"), 100);

    let _load = Load::start(&console.pods[1], CLUSTER_IP, 100, |_| {
        "busy.test".to_owned()
    });
    let text = console.text("top --interval 500ms --count 1");
    assert_row(&text, &["100.0%", &busy]);
    assert_row(&text, &["100.0%", "busy.test."]);
    console.assert_refused("top --interval 0s", "at least 100ms");
}

#[test]
fn trace_follows_one_pod_and_name_through_every_tier() {
    let console = Console::new(&[]);
    let [traced, other] = &console.pods;
    let trace = console.watch(&format!(
        "trace --pod {} --name Corp.test --count 3 --json",
        traced.veth
    ));
    let table = console.watch("trace --count 2");
    other.ask(LOCAL_IP, "b.corp.test");
    let mut escape = query(".", RecordType::A);
    escape.queries[0].name = Name::from_labels([&b"\x1b[2J"[..], b"test"]).unwrap();
    traced.exchange(Transport::Udp, LOCAL_IP, &escape);
    traced.ask(LOCAL_IP, "a.corp.test");
    traced.ask(LOCAL_IP, "a.corp.test");
    wait_until("the kernel hit", || json_lines(&trace).len() == 2);
    traced.exchange(
        Transport::Tcp,
        LOCAL_IP,
        &query("a.corp.test", RecordType::A),
    );
    assert!(trace.wait().success() && table.wait().success());

    let expected = [("miss", "udp"), ("kernel_hit", "udp"), ("hit", "tcp")];
    for (line, (outcome, protocol)) in json_lines(&trace).iter().zip(expected) {
        let fields =
            ["pod", "name", "type", "rcode", "outcome", "protocol"].map(|key| line[key].clone());
        assert_eq!(
            fields,
            [
                &traced.ip.to_string(),
                "a.corp.test.",
                "A",
                "NOERROR",
                outcome,
                protocol
            ]
        );
        assert_eq!(line["latency_us"].is_u64(), outcome != "kernel_hit");
    }
    assert_row(
        &table.log(),
        &[
            &other.ip.to_string(),
            "miss",
            "ms",
            "NOERROR",
            "b.corp.test.",
        ],
    );
    assert!(!table.log().contains('\x1b'));
    console.assert_refused("trace --pod nobody", "no pod or interface called `nobody`");
}

#[test]
fn a_watcher_that_stops_reading_holds_up_no_query_and_too_many_are_refused() {
    let console = Console::new(&[]);
    let watchers: Vec<_> = (0..8).map(|_| console.watch("trace --json")).collect();
    watchers.iter().for_each(Process::freeze);
    console.assert_refused("status", "8 sessions are already open");

    let client = console.pods[0].connect(Transport::Tcp, LOCAL_IP).unwrap();
    for _ in 0..2500 {
        client.exchange(&query("a.test", RecordType::A)).unwrap();
    }
    watchers[0].thaw();
    watchers[0].wait_for_log("came too fast to be shown");
    drop(watchers);
    wait_until("a free session", || console.run("status").status.success());
}

/// False if the machine was too slow for each `top` to see all the queries in its first view.
fn top_sorts_and_groups_within(interval: &str) -> bool {
    let console = Console::new(&[]);
    let [busy, unlucky] = &console.pods;
    console.upstream.respond(troubled);
    let tops = ["queries", "failures", "latency"].map(|key| {
        console.watch(&format!(
            "top --json --sort {key} --interval {interval} --count 1"
        ))
    });
    for n in 0..20 {
        busy.ask(LOCAL_IP, "api.cdn.test");
        busy.ask(LOCAL_IP, &format!("r{n}.cdn.test"));
        busy.ask(LOCAL_IP, &format!("x{n}.y{n}.cdn.test"));
    }
    unlucky.ask(LOCAL_IP, "refused.test");
    unlucky.ask(LOCAL_IP, "slow.test");

    let frames = tops.each_ref().map(|top| lines(top).remove(0));
    if frames
        .iter()
        .any(|frame| frame["total"]["queries"].as_u64().unwrap() < 62)
    {
        return false;
    }
    let first = |frame: &Value| json!([frame["pods"][0]["name"], frame["names"][0]["name"]]);
    let expected = [
        json!([busy.ip, "*.cdn.test."]),
        json!([unlucky.ip, "refused.test."]),
        json!([unlucky.ip, "slow.test."]),
    ];
    assert_eq!(frames.each_ref().map(first), expected);
    let names = &frames[0]["names"];
    assert_eq!(names[0]["queries"], 40);
    assert_eq!(find(names, "name", "api.cdn.test.")["queries"], 20);
    true
}

fn lines(process: &Process) -> Vec<Value> {
    assert!(process.wait().success());
    json_lines(process)
}

#[test]
fn top_sorts_and_groups() {
    let mut intervals = ["2s", "6s", "18s"].into_iter();
    assert!(intervals.any(top_sorts_and_groups_within));
}

#[test]
fn trace_filters_and_shows_answers() {
    let console = Console::new(&[]);
    let [busy, unlucky] = &console.pods;
    console.upstream.respond(troubled);
    let by_rcode = console.watch("trace --json --rcode refused,SERVFAIL --count 1");
    let by_time = console.watch("trace --json --slower-than 590ms --count 1");
    let answers = console.watch("trace --json --answers --name api.cdn.test --count 2");
    busy.ask(LOCAL_IP, "api.cdn.test");
    busy.ask(LOCAL_IP, "api.cdn.test");
    unlucky.ask(LOCAL_IP, "refused.test");
    unlucky.ask(LOCAL_IP, "slow.test");

    assert_eq!(
        lines(&by_rcode)[0]["cause"],
        format!("{UPSTREAM}:53 said REFUSED")
    );
    assert_eq!(lines(&by_time)[0]["name"], "slow.test.");
    let shown = lines(&answers).into_iter();
    let record = format!("A {}", mock_address("api.cdn.test"));
    assert_eq!(
        Value::from_iter(shown.map(|it| json!([it["outcome"], it["answers"]]))),
        json!([["miss", [record]], ["kernel_hit", [record]]])
    );
    for (command, named) in [
        ("trace --rcode OOPS", "`OOPS`"),
        ("trace --slower-than 5", "`5`"),
        ("trace --duration 0", "`0`"),
        ("top --sort size", "size"),
        ("top --namespace nowhere", "`nowhere`"),
    ] {
        console.assert_refused(command, named);
    }
}

#[test]
fn on_a_quiet_node_watching_ends_with_its_reader_or_its_duration() {
    let console = Console::new(&[]);
    assert_eq!(console.text("trace --duration 200ms"), "");
    for arguments in [&["trace"][..], &["top", "--interval", "1h"]] {
        let mut command = console.node.dnsebpf(arguments);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(notes.next().unwrap().unwrap().contains("Ctrl-C stops"));
        drop(child.stdout.take());
        wait_until("its end", || child.try_wait().unwrap().is_some());
        assert!(child.wait().unwrap().success() && notes.next().is_none());
    }
}
