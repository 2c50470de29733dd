//! `status`, `top`, `trace` and `cache`, against a running daemon.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Output;

use dnsebpf_tests::*;
use serde_json::{Value, json};

const SOCKET: &str = "/run/dnsebpf/admin.sock";

struct Rig {
    daemon: Daemon,
    upstream: MockDns,
    _cluster_dns: MockDns,
    pods: [Pod; 2],
    node: Node,
}

impl Rig {
    fn new(flags: &[&str]) -> Self {
        let node = Node::new();
        let (upstream, cluster_dns) = (node.upstream(), node.cluster_dns());
        let pods = [node.pod(), node.pod()];
        let daemon = node.daemon_with_corefile(&corefile(""), flags);
        wait_until("the socket", || node.path(SOCKET).exists());
        Self {
            daemon,
            upstream,
            _cluster_dns: cluster_dns,
            pods,
            node,
        }
    }

    fn run(&self, command: &str) -> Output {
        self.node.dnsebpf(&words(command)).output().unwrap()
    }

    #[track_caller]
    fn text(&self, command: &str) -> String {
        let output = self.run(command);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, command: &str, reason: &str) {
        let output = self.run(command);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(reason),
            "{output:?}"
        );
    }

    /// Starts `top` or `trace`, and waits until it sees every query.
    fn watch(&self, command: &str) -> Process {
        let process = Process::spawn(self.node.dnsebpf(&words(command)));
        process.wait_for_log("Ctrl-C stops");
        process
    }
}

fn corefile(extra: &str) -> String {
    format!(
        "cluster.local {{\nbind {LOCAL_IP} {CLUSTER_IP}\ncache 30\nforward . {UPSTREAM_SERVICE_IP}\n}}\n\
         . {{\nbind {LOCAL_IP} {CLUSTER_IP}\nprometheus :9253\ncache 30\n{extra}\n\
         forward . /etc/resolv.conf {{\nmax_fails 1\nhealth_check 100ms\n}}\n}}\n"
    )
}

fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

fn json_lines(process: &Process) -> Vec<Value> {
    let log = process.log();
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

#[track_caller]
fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value} in {list:#}"))
}

#[track_caller]
fn assert_row(table: &str, cells: &[&str]) {
    let has_all = |line: &str| cells.iter().all(|cell| line.contains(cell));
    assert!(table.lines().any(has_all), "no row has {cells:?}:\n{table}");
}

#[test]
fn status_shows_interfaces_upstreams_sources_and_hit_rates() {
    let rig = Rig::new(&["--exclude-interface", "pod1"]);
    let [hooked, excluded] = &rig.pods;
    for _ in 0..3 {
        hooked.ask(CLUSTER_IP, "a.test");
    }
    hooked.exchange(Transport::Tcp, CLUSTER_IP, &query("a.test", RecordType::A));

    let status = rig.json("status");
    assert_eq!(
        (&status["state"], &status["problems"]),
        (&json!("serving"), &json!([]))
    );
    assert_eq!(
        status["queries"],
        json!({"kernel_hits": 2, "userspace_hits": 1, "misses": 1})
    );
    let interface = |name| find(&status["interfaces"], "name", name);
    assert_eq!(interface(&hooked.veth)["hooked"], true);
    assert_eq!(
        interface(&hooked.veth)["addresses"][0],
        hooked.ip.to_string()
    );
    for name in [&excluded.veth, "eth0"] {
        assert!(interface(name)["hooked"] == false && interface(name)["reason"].is_string());
    }
    let text = rig.text("status");
    assert_row(&text, &["Queries:  4 (50.0% kernel hits"]);
    assert_row(&text, &[&hooked.veth, "yes"]);
    assert_row(&text, &["198.51.100.1:53", "udp", "healthy"]);
    assert_row(&text, &["/run/Corefile", "applied"]);

    rig.upstream.go_silent();
    let client = hooked.connect(Transport::Udp, LOCAL_IP).unwrap();
    client.send(&query("b.test", RecordType::A)).unwrap();
    rig.node.write("/run/Corefile", corefile("cach"));
    let problems = wait_for("both problems", || {
        Some(rig.json("status")["problems"].take()).filter(|problems| problems[1].is_object())
    });
    assert_row(
        find(&problems, "kind", "upstream_down")["message"]
            .as_str()
            .unwrap(),
        &["198.51.100.1:53"],
    );
    assert_row(
        find(&problems, "kind", "config")["message"]
            .as_str()
            .unwrap(),
        &["Corefile:10"],
    );
}

#[test]
fn status_says_when_a_socket_load_balancer_bypasses_the_cache() {
    let rig = Rig::new(&[]);
    let [balanced, on_host_resolvers] = &rig.pods;
    on_host_resolvers.ask(UPSTREAM, "a.test");
    assert_eq!(rig.json("status")["state"], "serving");

    // As with a cgroup program, the packet has a backend's address before it leaves the pod.
    balanced.nft(&format!(
        "table ip balancer {{ chain output {{ type nat hook output priority -100; \
         ip daddr {CLUSTER_IP} dnat to {CLUSTER_DNS}; }}; }}"
    ));
    assert_eq!(
        addresses(&balanced.ask(CLUSTER_IP, "a.test")),
        [mock_address("a.test")]
    );
    let status = rig.json("status");
    assert_eq!(status["state"], "bypassed");
    assert_eq!(
        find(&status["interfaces"], "name", &balanced.veth)["bypassing_to"],
        CLUSTER_DNS.to_string()
    );
    let text = rig.text("status");
    assert_row(&text, &["bypassed", "1 pod sends", "socket load balancer"]);
    assert_row(
        &text,
        &["Remedy:", "169.254.20.10", "socketLB.hostNamespaceOnly"],
    );

    balanced.ask(LOCAL_IP, "a.test");
    assert_eq!(rig.json("status")["state"], "serving");
}

#[test]
fn top_splits_every_query_by_pod_and_name() {
    let rig = Rig::new(&[]);
    let top = rig.watch("top --interval 200ms --json");
    for (pod, name, count) in [
        (&rig.pods[0], "nx.test", 100),
        (&rig.pods[1], "busy.test", 900),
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
    let [quiet, busy] = [0, 1].map(|n| rig.pods[n].ip.to_string());
    wait_until("every query", || sum("pods", &busy, "queries") == 900);
    assert_eq!(sum("pods", &quiet, "queries"), 100);
    assert_eq!(sum("names", "busy.test.", "kernel_hits"), 899);
    assert_eq!(sum("names", "busy.test.", "misses"), 1);
    assert_eq!(sum("names", "nx.test.", "nxdomain"), 100);

    let _load = Load::start(&rig.pods[1], CLUSTER_IP, 100, |_| "busy.test".to_owned());
    let text = rig.text("top --interval 500ms --count 1");
    assert_row(&text, &["100.0%", &busy]);
    assert_row(&text, &["100.0%", "busy.test."]);
}

#[test]
fn trace_follows_one_pod_and_name_through_every_tier() {
    let rig = Rig::new(&[]);
    let [traced, other] = &rig.pods;
    let trace = rig.watch(&format!(
        "trace --pod {} --name Corp.test --count 3 --json",
        traced.veth
    ));
    let table = rig.watch("trace --count 2");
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
    rig.assert_refused("trace --pod nobody", "no pod or interface called `nobody`");
}

#[test]
fn a_watcher_that_stops_reading_holds_up_no_query_and_too_many_are_refused() {
    let rig = Rig::new(&[]);
    let watchers: Vec<_> = (0..8).map(|_| rig.watch("trace --json")).collect();
    watchers.iter().for_each(Process::freeze);
    rig.assert_refused("status", "8 sessions are already open");

    let client = rig.pods[0].connect(Transport::Tcp, LOCAL_IP).unwrap();
    for _ in 0..2500 {
        client.exchange(&query("a.test", RecordType::A)).unwrap();
    }
    watchers[0].thaw();
    watchers[0].wait_for_log("came too fast to be shown");
    drop(watchers);
    wait_until("a free session", || rig.run("status").status.success());
}

#[test]
fn the_cache_is_listed_and_flushed_across_both_tiers() {
    let rig = Rig::new(&[]);
    let names = ["a.test", "sub.a.test", "b.test", "nx.test"];
    let ask_all = || {
        names.map(|name| {
            rig.pods[0].ask(LOCAL_IP, name);
            rig.upstream.count(name)
        })
    };
    ask_all();
    assert_eq!((ask_all(), rig.daemon.kernel_hits()), ([1; 4], 4));

    let list = rig.json("cache list");
    assert_eq!(list.as_array().unwrap().len(), 4);
    let entry = find(&list, "name", "a.test.");
    assert_eq!(
        (&entry["in_kernel"], &entry["kernel_hits"]),
        (&json!(true), &json!(1))
    );
    assert_eq!(
        entry["answers"],
        json!([mock_address("a.test").to_string()])
    );
    assert_row(
        &rig.text("cache list nx.test"),
        &["nx.test.", "NXDOMAIN", "kernel"],
    );

    assert_eq!(rig.text("cache flush A.Test."), "Flushed 1 entry.\n");
    assert_eq!(ask_all(), [2, 1, 1, 1]);
    assert_eq!(
        rig.json("cache flush a.test --subdomains"),
        json!({"flushed": 2})
    );
    assert_eq!(ask_all(), [3, 2, 1, 1]);
    assert_eq!(rig.json("cache flush"), json!({"flushed": 4}));
    assert_eq!(ask_all(), [4, 3, 2, 2]);
    rig.assert_refused("cache flush a..test", "not a domain name");
}

#[test]
fn the_socket_is_for_root_and_survives_bad_requests_and_replacement() {
    let rig = Rig::new(&[]);
    let path = rig.node.path(SOCKET);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for (request, reason) in [
        ("nonsense\n".to_owned(), "malformed"),
        ("x".repeat(4096), "malformed"),
        (
            "{\"version\":99,\"request\":\"new\"}\n".to_owned(),
            "version 1",
        ),
    ] {
        let mut stream = UnixStream::connect(&path).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.contains(reason), "{reply}");
    }

    let successor = rig.node.daemon_with_corefile(&corefile(""), &[]);
    rig.daemon.stop();
    wait_until("the successor's socket", || {
        rig.run("status").status.success()
    });
    successor.kill();
    rig.assert_refused("status", "is the daemon running");
}
