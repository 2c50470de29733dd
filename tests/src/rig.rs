//! A node set up so that a test can tell who answered: the kernel, the daemon or the fallback.

use std::net::IpAddr;
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;

use crate::addresses::*;
use crate::client::{Client, TRANSPORTS, Transport};
use crate::daemon::Daemon;
use crate::hooks::has_tcx;
use crate::message::{addresses, padded, query, text_data, with_edns};
use crate::mock::{MockDns, mock_address};
use crate::namespace::Namespace;
use crate::node::{Node, NodeBuilder};
use crate::paths::binary;
use crate::wait::wait_until;

/// The daemon forwards everything to `upstream`, so `cluster_dns` sees only what went past it.
/// Dereferences to its [`Node`].
pub struct Rig {
    pub cluster_dns: MockDns,
    pub upstream: MockDns,
    node: Node,
    names_used: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answerer {
    Daemon,
    Fallback,
}

impl Rig {
    pub const COREFILE: &str = "/run/Corefile";

    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self::on(Node::builder())
    }

    pub fn on(node: NodeBuilder) -> Self {
        let node = node.build();
        let rig = Self {
            cluster_dns: node.cluster_dns(),
            upstream: node.upstream(),
            node,
            names_used: AtomicUsize::new(0),
        };
        rig.configure(&format!("forward . {UPSTREAM}"));
        rig
    }

    /// Rewrites the Corefile: one caching block on every steered address, with `directives` added.
    pub fn configure(&self, directives: &str) {
        let bind = STEERED_IPS.map(|ip| ip.to_string()).join(" ");
        let block = format!("errors\nbind {bind}\ncache 300\nprometheus :9253\n{directives}");
        self.write(Self::COREFILE, format!(".:53 {{\n{block}\n}}\n"));
    }

    /// The daemon's arguments.
    pub fn arguments() -> Vec<String> {
        let line = format!(
            "run --corefile {} --local-ip {LOCAL_IP},{LOCAL_IP_V6} --cluster-dns {CLUSTER_IP},{CLUSTER_IP_V6}",
            Self::COREFILE
        );
        line.split(' ').map(String::from).collect()
    }

    /// Starts a daemon with `flags` added, and waits until it is ready.
    #[track_caller]
    pub fn start(&self, flags: &[&str]) -> Daemon {
        self.start_binary(&binary(), flags)
    }

    /// Does what [`Self::start`] does with another binary, such as a release's.
    #[track_caller]
    pub fn start_binary(&self, program: &Path, flags: &[&str]) -> Daemon {
        let mut command = self.command(program);
        command.args(Self::arguments()).args(flags);
        Daemon::spawn(self, command).ready()
    }

    /// Starts a daemon with `--mode observe` and `flags`, and waits until it has hooked the pods.
    #[track_caller]
    pub fn observe(&self, flags: &[&str]) -> Daemon {
        let mut command = self.command(binary());
        command
            .args(Self::arguments())
            .arg("--mode=observe")
            .args(flags);
        Daemon::spawn(self, command).observing()
    }

    pub fn new_name(&self) -> String {
        format!(
            "n{}.rig.test",
            self.names_used.fetch_add(1, Ordering::Relaxed)
        )
    }

    /// Asks for a new name from a new socket, checks the reply, and tells who gave it.
    #[track_caller]
    pub fn who_answers(&self, from: &Namespace, transport: Transport, server: IpAddr) -> Answerer {
        let name = self.new_name();
        self.source_of(
            &name,
            &from.exchange(transport, server, &query(&name, RecordType::A)),
        )
    }

    /// Does what [`Self::who_answers`] does on a socket that is already open.
    #[track_caller]
    pub fn who_answers_on(&self, client: &Client) -> Answerer {
        let name = self.new_name();
        let reply = client.exchange(&query(&name, RecordType::A));
        self.source_of(&name, &reply.expect("a reply on the open socket"))
    }

    /// Checks who answers `pod` at each of `servers`, over UDP and TCP.
    #[track_caller]
    pub fn assert_answerer(&self, pod: &Namespace, servers: &[IpAddr], expected: Answerer) {
        for &server in servers {
            for transport in TRANSPORTS {
                let answerer = self.who_answers(pod, transport, server);
                assert_eq!(answerer, expected, "at {server} over {transport:?}");
            }
        }
    }

    /// Waits until the pod's queries to the ClusterIP reach the daemon, which shows that it is hooked.
    #[track_caller]
    pub fn wait_until_steered(&self, pod: &Namespace) {
        let steered = || self.who_answers(pod, Transport::Udp, CLUSTER_IP) == Answerer::Daemon;
        if !self.run(has_tcx) {
            // A reply may be lost while the pod's clsact qdisc is being added.
            wait_until("the pod to be hooked", || {
                let name = self.new_name();
                let client = pod.connect(Transport::Udp, CLUSTER_IP).expect("a socket");
                let _ = client
                    .timeout(Duration::from_millis(200))
                    .exchange(&query(&name, RecordType::A));
                self.upstream.count(&name) > 0
            });
        }
        wait_until("the pod's queries to reach the daemon", steered);
    }

    #[track_caller]
    fn source_of(&self, name: &str, reply: &Message) -> Answerer {
        assert_eq!(addresses(reply), [mock_address(name)], "{reply}");
        match (self.upstream.count(name), self.cluster_dns.count(name)) {
            (1.., 0) => Answerer::Daemon,
            (0, 1) => Answerer::Fallback,
            counts => panic!("upstream and cluster DNS were asked for {name} {counts:?} times"),
        }
    }
}

impl Deref for Rig {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// Helpers for replies and queries that are too large for one packet.
impl Rig {
    /// Has both mocks answer a TXT query for `SIZE.…` with that many bytes of data.
    pub fn serve_sized_text(&self) {
        for mock in [&self.upstream, &self.cluster_dns] {
            mock.respond(|request| {
                match request
                    .name
                    .split('.')
                    .next()
                    .and_then(|size| size.parse().ok())
                {
                    Some(size) if request.record_type == RecordType::TXT => {
                        request.answer(30, [text_data(size)])
                    }
                    _ => request.default_reply(),
                }
            });
        }
    }

    /// Checks a 4,000-byte reply, and a query larger than `mtu`, at every steered address.
    /// Returns who answered each time.
    #[track_caller]
    pub fn exchange_large_messages(&self, pod: &Namespace, mtu: usize) -> Vec<Answerer> {
        self.serve_sized_text();
        let mut answerers = Vec::new();
        for server in STEERED_IPS {
            let name = format!("4000.{}", self.new_name());
            let reply = pod.exchange(
                Transport::Udp,
                server,
                &with_edns(query(&name, RecordType::TXT), 4096),
            );
            let data: Vec<_> = reply.answers.iter().map(|record| &record.data).collect();
            assert!(
                data == [&text_data(4000)],
                "from {server}: {:?}",
                reply.metadata
            );

            let name = self.new_name();
            let reply = pod.exchange(
                Transport::Udp,
                server,
                &padded(query(&name, RecordType::A), mtu),
            );
            answerers.push(self.source_of(&name, &reply));
        }
        answerers
    }
}
