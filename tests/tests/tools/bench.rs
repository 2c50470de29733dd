//! `dnsebpf bench`, against mock servers.

use std::collections::BTreeSet;
use std::time::Duration;

use dnsebpf_tests::*;
use serde_json::Value;

use crate::{Finished, finish, unprivileged};

const SERVER: &str = "127.0.0.1";
const OTHER_SERVER: &str = "[::1]:5353";

fn setting() -> (Namespace, MockDns) {
    let namespace = Namespace::sealed();
    let server = MockDns::start(&namespace, SERVER);
    (namespace, server)
}

fn bench(namespace: &Namespace, args: &str) -> Finished {
    finish(unprivileged(
        namespace,
        &format!("bench --server {SERVER} {args}"),
    ))
}

/// 20 look-ups, with time enough for each.
fn twenty(namespace: &Namespace, args: &str) -> Value {
    let args = format!("--json --rate 100 --duration 200ms --timeout 20s {args}");
    let report = bench(namespace, &args).json()["servers"][0].clone();
    assert_eq!(report["lookups"], 20, "{report}");
    report
}

fn names_asked(server: &MockDns) -> Vec<String> {
    server
        .requests()
        .into_iter()
        .map(|request| request.name)
        .collect()
}

#[test]
fn hits_repeat_one_name_and_misses_never_do() {
    let (namespace, server) = setting();
    assert_eq!(twenty(&namespace, "--name Web.test")["answered"], 20);
    let warm_up = 1;
    assert_eq!(names_asked(&server), vec!["web.test"; 20 + warm_up]);

    assert_eq!(
        twenty(&namespace, "--name web.test --workload misses")["answered"],
        20
    );
    let new_names: BTreeSet<_> = names_asked(&server).split_off(21).into_iter().collect();
    assert_eq!(new_names.len(), 20 + warm_up);
    assert!(new_names.iter().all(|name| name.ends_with(".web.test")));
}

#[test]
fn a_search_asks_both_types_until_a_name_exists() {
    let (namespace, server) = setting();
    server.respond(|request| match request.name.as_str() {
        "web.b.test" => request.default_reply(),
        _ => request.nxdomain(5),
    });
    let report = twenty(
        &namespace,
        "--workload search --name web --search a.test,b.test,c.test",
    );
    assert_eq!(
        (&report["answered"], &report["queries"]),
        (&20.into(), &80.into())
    );
    let asked = |r: Request| format!("{} {}", r.name, r.record_type);
    let first: Vec<_> = server.requests().into_iter().take(4).map(asked).collect();
    assert_eq!(
        first,
        [
            "web.a.test A",
            "web.a.test AAAA",
            "web.b.test A",
            "web.b.test AAAA"
        ]
    );
    assert_eq!(server.count("web.c.test"), 0);
}

#[test]
fn a_query_file_is_replayed_and_failures_are_kept_apart() {
    let (namespace, server) = setting();
    server.respond(|request| match request.record_type {
        RecordType::MX => request.empty(ResponseCode::ServFail),
        _ => request.default_reply(),
    });
    namespace.write(
        "/run/queries",
        "\u{feff}; comment\r\na.test A\r\n\r\nb.test\tmx\r\n",
    );
    let report = twenty(&namespace, "--file /run/queries");
    assert_eq!(
        (&report["answered"], &report["failed"]),
        (&10.into(), &10.into())
    );

    namespace.write("/run/queries", "b.test MX\n");
    let failed = bench(&namespace, "--file /run/queries --duration 100ms").stderr;
    assert!(failed.contains("replied with an error"), "{failed}");

    namespace.write("/run/queries", "a.test A\nb.test NOPE\n");
    let refused = bench(&namespace, "--file /run/queries");
    assert_eq!(refused.code, Some(1));
    assert!(
        refused
            .stderr
            .contains("/run/queries:2: `NOPE` is not a record type"),
        "{}",
        refused.stderr
    );
}

#[test]
fn silence_and_replies_to_other_questions_are_losses() {
    let (namespace, server) = setting();
    server.respond(|request| {
        let mut reply = request.default_reply();
        reply.queries = query("not-what-was-asked.test", RecordType::A).queries;
        reply
    });
    let run = bench(
        &namespace,
        "--json --name a.test --rate 100 --duration 100ms --timeout 200ms",
    );
    let report = &run.json()["servers"][0];
    assert_eq!(
        (&report["lost"], &report["latency_us"]),
        (&10.into(), &Value::Null)
    );
    assert_eq!(run.code, Some(1));
    assert!(run.stderr.contains("no reply came"), "{}", run.stderr);
}

#[test]
fn a_fixed_rate_keeps_sending_to_a_slow_server_and_a_closed_loop_waits() {
    let (namespace, server) = setting();
    server.respond(|request| Action::after(Duration::from_millis(300), request.default_reply()));
    let report = twenty(&namespace, "");
    assert!(
        report["latency_us"]["min"].as_f64().unwrap() >= 299_000.0,
        "{report}"
    );
    let histogram = report["histogram"].as_array().unwrap();
    assert_eq!(
        histogram
            .iter()
            .map(|b| b["count"].as_u64().unwrap())
            .sum::<u64>(),
        20
    );

    let run = bench(
        &namespace,
        "--json --concurrency 3 --duration 250ms --timeout 20s",
    );
    assert_eq!(run.json()["servers"][0]["answered"], 3);
}

#[test]
fn a_stall_of_the_client_itself_shows_in_a_fixed_rate_run() {
    let (namespace, server) = setting();
    let args = format!("bench --server {SERVER} --json --rate 200 --duration 1s --timeout 20s");
    let client = Process::spawn(unprivileged(&namespace, &args));
    wait_until("the run to begin", || server.total() > 2);
    client.freeze();
    std::thread::sleep(Duration::from_millis(500));
    client.thaw();
    assert!(client.wait().success());
    let log = client.log();
    let report: Value = serde_json::from_str(&log[log.find('{').unwrap()..]).unwrap();
    let report = &report["servers"][0];
    assert_eq!(report["answered"], 200);
    assert!(
        report["latency_us"]["p90"].as_f64().unwrap() > 200_000.0,
        "{report}"
    );
}

#[test]
fn servers_stand_side_by_side_after_progress() {
    let (namespace, _server) = setting();
    let _other = MockDns::start(&namespace, OTHER_SERVER);
    let run = bench(
        &namespace,
        &format!("--server {OTHER_SERVER} --rate 50 --duration 1100ms"),
    );
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    assert!(run.stderr.contains(OTHER_SERVER), "{}", run.stderr);
    let row = |label| {
        run.stdout
            .lines()
            .find(|line| line.starts_with(label))
            .unwrap()
    };
    assert_eq!(
        row("SERVER").split_whitespace().collect::<Vec<_>>(),
        ["SERVER", "127.0.0.1:53", OTHER_SERVER]
    );
    assert_eq!(
        row("look-ups").rfind("55"),
        row("SERVER").find(OTHER_SERVER)
    );
    assert_eq!(row("p99.9").matches('s').count(), 2);
    assert!(run.stdout.contains("% #"), "{}", run.stdout);
}

#[test]
fn bad_arguments_are_refused_before_anything_is_sent() {
    let (namespace, server) = setting();
    for (args, cause) in [
        ("--server example.test", "IP address"),
        ("--rate 0", "--rate"),
        ("--rate 5 --concurrency 2", "cannot be used with"),
        ("--duration 0s", "--duration"),
        ("--duration soon", "--duration"),
        ("--name a..b", "not a DNS name"),
        ("--file /run/missing", "cannot read /run/missing"),
    ] {
        let run = bench(&namespace, args);
        assert!(
            run.code != Some(0) && run.stderr.contains(cause),
            "{args}: {}",
            run.stderr
        );
    }
    assert_eq!(server.total(), 0);
}
