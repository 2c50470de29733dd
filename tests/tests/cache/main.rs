//! The cache, the listeners and the daemon's life, as clients see them.

mod agreement;
mod answers;
mod exchanges;
mod expiry;
mod fairness;
mod life;
mod memory;
mod observation;
mod read_ahead;
mod reload;
mod series;
mod serving;
mod signed;

use std::thread::sleep;
use std::time::Duration;

use dnsebpf_tests::*;

/// A node with one pod, and a daemon that serves it.
struct Setup {
    daemon: Daemon,
    upstream: MockDns,
    pod: Pod,
    node: Node,
}

/// One block for every name, forwarded to [`UPSTREAM`].
fn corefile(directives: &str) -> String {
    format!(".:53 {{\n{directives}\nprometheus :9253\nforward . {UPSTREAM}\n}}\n")
}

impl Setup {
    fn new(directives: &str) -> Self {
        Self::with(&corefile(directives), &[])
    }

    fn with(corefile: &str, args: &[&str]) -> Self {
        let node = Node::new();
        let (upstream, pod) = (node.upstream(), node.pod());
        Self {
            daemon: node.daemon_with_corefile(corefile, args),
            upstream,
            pod,
            node,
        }
    }

    #[track_caller]
    fn ask(&self, name: &str) -> Message {
        self.pod.ask(LOCAL_IP, name)
    }

    #[track_caller]
    fn udp(&self, query: &Message) -> Message {
        self.pod.exchange(Transport::Udp, LOCAL_IP, query)
    }

    /// The kernel never answers over TCP, so this reaches the daemon.
    #[track_caller]
    fn tcp(&self, query: &Message) -> Message {
        self.pod.exchange(Transport::Tcp, LOCAL_IP, query)
    }

    /// Asks, and checks that the kernel answered.
    #[track_caller]
    fn kernel_hit(&self, query: &Message) -> Message {
        let before = self.daemon.kernel_hits();
        let reply = self.udp(query);
        assert_eq!(
            self.daemon.kernel_hits(),
            before + 1,
            "not a kernel hit: {reply}"
        );
        reply
    }

    #[track_caller]
    fn count(&self, metric: &str, labels: &[(&str, &str)]) -> u64 {
        self.daemon.metrics().count(metric, labels)
    }
}

fn a(name: &str) -> Message {
    query(name, RecordType::A)
}

/// Lets an entry with this TTL expire.
fn outlive(ttl: u64) {
    sleep(Duration::from_secs(ttl) + Duration::from_millis(50));
}
