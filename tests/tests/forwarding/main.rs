//! `forward`, over real sockets. The scenarios in `dnsebpf/src/simulation` test its timing.

mod certificates;
mod defaults;
mod failover;
mod https;
mod https_mock;
mod loops;
mod odd_upstreams;
mod options;
mod outage;
mod replies;
mod streams;
mod tls;

use std::net::IpAddr;
use std::time::Duration;

use dnsebpf_tests::*;

const SECOND: Duration = Duration::from_secs(1);
const WEB: &str = "web.default.svc.cluster.local";

/// A node with two mock resolvers, whose daemon listens at the node's own address. In this suite it
/// hides the library's `Rig`.
struct Rig {
    daemon: Daemon,
    first: MockDns,
    second: MockDns,
    node: Node,
}

impl Rig {
    /// In `directives`, `U1` and `U2` stand for the two resolvers.
    fn new(directives: &str) -> Self {
        let node = Node::new();
        Self {
            first: node.upstream(),
            second: MockDns::start(node.outside(), UPSTREAM_2),
            daemon: start_daemon(&node, directives),
            node,
        }
    }

    fn ask(&self, name: &str) -> Message {
        self.node.ask(NODE_IP, name)
    }

    fn exchange(&self, transport: Transport, query: &Message) -> Message {
        self.node.exchange(transport, NODE_IP, query)
    }

    #[track_caller]
    fn assert_resolves(&self, name: &str) {
        assert_resolved(&self.ask(name), name);
    }

    /// The sum of a metric's series for one upstream.
    fn metric(&self, name: &str, to: IpAddr) -> u64 {
        let to = to.socket_addr().to_string();
        self.daemon.metrics().count(name, &[("to", &to)])
    }
}

fn start_daemon(node: &Node, directives: &str) -> Daemon {
    let directives = directives
        .replace("U1", &UPSTREAM.to_string())
        .replace("U2", &UPSTREAM_2.to_string());
    let corefile = format!(". {{\nbind {NODE_IP}\nerrors\nprometheus :9253\n{directives}\n}}\n");
    node.daemon_with_corefile(&corefile, &["--dataplane", "off"])
}

fn output_of(node: &Node, args: &[&str]) -> String {
    String::from_utf8(node.dnsebpf(args).output().unwrap().stdout).unwrap()
}

#[track_caller]
fn assert_resolved(reply: &Message, name: &str) {
    assert_eq!(addresses(reply), [mock_address(name)], "{reply}");
}

/// Sends a query for each name without waiting, and then checks every reply.
#[track_caller]
fn assert_burst_resolves(client: &Client, names: impl Iterator<Item = String>) {
    let mut count = 0;
    for name in names {
        client.send(&query(&name, RecordType::A)).unwrap();
        count += 1;
    }
    for _ in 0..count {
        let reply = client.receive().unwrap();
        assert_resolved(&reply, &reply.queries[0].name.to_ascii());
    }
}
