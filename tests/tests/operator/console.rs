//! A daemon with two pods, and ways to read what the tools print.

use std::process::Output;
use std::time::Duration;

use dnsebpf_tests::*;
use serde_json::Value;

pub const SOCKET: &str = "/run/dnsebpf/admin.sock";

pub struct Console {
    pub daemon: Daemon,
    pub upstream: MockDns,
    _cluster_dns: MockDns,
    pub pods: [Pod; 2],
    pub node: Node,
}

impl Console {
    pub fn new(flags: &[&str]) -> Self {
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

    pub fn run(&self, command: &str) -> Output {
        self.node.dnsebpf(&words(command)).output().unwrap()
    }

    #[track_caller]
    pub fn text(&self, command: &str) -> String {
        let output = self.run(command);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --json"))).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, command: &str, reason: &str) {
        let output = self.run(command);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(reason),
            "{output:?}"
        );
    }

    /// Starts `top` or `trace`, and waits until it sees every query.
    pub fn watch(&self, command: &str) -> Process {
        let process = Process::spawn(self.node.dnsebpf(&words(command)));
        process.wait_for_log("Ctrl-C stops");
        process
    }
}

pub fn corefile(extra: &str) -> String {
    format!(
        "cluster.local {{\nbind {LOCAL_IP} {CLUSTER_IP}\ncache 30\nforward . {UPSTREAM_SERVICE_IP}\n}}\n\
         . {{\nbind {LOCAL_IP} {CLUSTER_IP}\nprometheus :9253\ncache 30\n{extra}\n\
         forward . /etc/resolv.conf {{\nmax_fails 1\nhealth_check 100ms\n}}\n}}\n"
    )
}

/// An upstream's script, in which a name's first label says what goes wrong.
pub fn troubled(request: &Request) -> Action {
    match request.name.split('.').next() {
        Some("servfail") => request.empty(ResponseCode::ServFail).into(),
        Some("refused") => request.empty(ResponseCode::Refused).into(),
        Some("slow") => Action::after(Duration::from_millis(600), request.default_reply()),
        _ => request.default_reply().into(),
    }
}

pub fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

pub fn json_lines(process: &Process) -> Vec<Value> {
    let log = process.log();
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

#[track_caller]
pub fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value} in {list:#}"))
}

#[track_caller]
pub fn assert_row(table: &str, cells: &[&str]) {
    let has_all = |line: &str| cells.iter().all(|cell| line.contains(cell));
    assert!(table.lines().any(has_all), "no row has {cells:?}:\n{table}");
}
