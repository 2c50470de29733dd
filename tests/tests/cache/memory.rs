//! Nothing that a pod does takes the daemon past `--memory-limit`, the kernel's socket buffers included.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use dnsebpf_tests::*;

use crate::{Setup, a, corefile, outlive};

const MIB: u64 = 1 << 20;
/// What the default limit of 48 MiB leaves beside the program itself and the maps.
const ALLOWED_GROWTH: u64 = 29 * MIB;
const UPSTREAM_DELAY: Duration = Duration::from_millis(300);

/// A pod's neighbour, whose open connection must go on working.
struct Flooded {
    setup: Setup,
    neighbour: Client,
    idle_bytes: u64,
    _pod: Pod,
}

impl Flooded {
    /// The upstream gives `answer_len` bytes for each name that starts with `big`, after a while.
    fn new(directives: &str, answer_len: usize) -> Self {
        let corefile = corefile(&format!("{directives}\ntimeouts {{\nwrite 1m\nidle 1m\n}}"));
        // Its sockets are then in the node's namespace, where `ss` can see them.
        let setup = Setup::with(&corefile, &["--dataplane", "off"]);
        setup.upstream.respond(move |request| {
            if request.name.starts_with("big") {
                Action::after(UPSTREAM_DELAY, request.answer(1, [text_data(answer_len)]))
            } else {
                request.default_reply().into()
            }
        });
        let pod = setup.node.pod();
        let neighbour = pod.connect(Transport::Tcp, NODE_IP).unwrap();
        neighbour.exchange(&a("web.test")).unwrap();
        Self {
            idle_bytes: setup.daemon.memory().resident,
            setup,
            neighbour,
            _pod: pod,
        }
    }

    /// Writes as much as the connection takes, and reads nothing.
    fn send(&self, queries: impl Iterator<Item = Message>) -> TcpStream {
        let frames = Vec::from_iter(queries.flat_map(|query| framed(&encode(&query))));
        let mut stream = self.setup.pod.tcp_stream(NODE_IP).unwrap();
        stream.set_nonblocking(true).unwrap();
        let _ = stream.write(&frames);
        stream
    }

    /// The bytes in the queues of the daemon's TCP sockets, those that it has closed included.
    fn queued_in_kernel(&self) -> u64 {
        let sockets = self.setup.node.sh("ss -Htn");
        assert!(sockets.contains(":53"), "the neighbour's is not listed");
        let queues = sockets
            .lines()
            .flat_map(|line| line.split_whitespace().skip(1).take(2));
        queues.map(|len| len.parse::<u64>().unwrap()).sum()
    }

    fn connect(&self) -> Client {
        self.setup.pod.connect(Transport::Tcp, NODE_IP).unwrap()
    }

    #[track_caller]
    fn assert_bounded(&self) {
        let (started, mut kernel) = (Instant::now(), 0);
        wait_until("the answers", || {
            kernel = kernel.max(self.queued_in_kernel());
            started.elapsed() > UPSTREAM_DELAY
                && self.setup.count("dnsebpf_waiting_queries", &[]) == 0
        });
        let peak = self.setup.daemon.peak_resident();
        let growth = peak.saturating_sub(self.idle_bytes);
        println!(
            "grew by {} KiB, with {} KiB in sockets",
            growth >> 10,
            kernel >> 10
        );
        assert!(growth + kernel < ALLOWED_GROWTH && kernel < 10 * MIB);
        let reply = self.neighbour.exchange(&a("other.test")).unwrap();
        assert_eq!(addresses(&reply), [mock_address("other.test")]);
    }
}

fn big(name: impl std::fmt::Display) -> Message {
    query(&format!("big{name}.test"), RecordType::TXT)
}

#[test]
fn pipelined_queries_whose_replies_are_never_read() {
    for (connections, answer_len) in [(500, 4000), (64, 64_000)] {
        let flooded = Flooded::new("cache 30", answer_len);
        let _unread: Vec<_> = (0..connections)
            .map(|_| flooded.send(std::iter::repeat_n(big(""), 128)))
            .collect();
        flooded.assert_bounded();
        assert!(
            flooded
                .setup
                .count("dnsebpf_tcp_connections_evicted_total", &[])
                > 0
        );
    }
}

#[test]
fn large_answers_to_many_different_names() {
    let flooded = Flooded::new("cache 30", 64_000);
    let _unread: Vec<_> = (0..8)
        .map(|n| flooded.send((0..128).map(|m| big(n * 128 + m))))
        .collect();
    flooded.assert_bounded();
}

#[test]
fn replies_left_in_the_kernel_by_half_closed_connections() {
    let flooded = Flooded::new("cache 30", 24_000);
    flooded.connect().exchange(&big("")).unwrap();
    let half_close = |_| {
        let stream = flooded.send(std::iter::once(big("")));
        let _ = stream.shutdown(Shutdown::Write);
        stream
    };
    // The pods' own buffers must not take the replies off the daemon's hands.
    flooded
        .setup
        .pod
        .sysctl("net.ipv4.tcp_rmem", "4096 4096 4096");
    let _unread: Vec<_> = (0..900).map(half_close).collect();
    flooded.assert_bounded();
}

#[test]
fn queries_that_wait_with_a_large_stale_answer_or_large_options() {
    let flooded = Flooded::new("cache 1 {\nserve_stale 1h verify\n}", 64_000);
    flooded.connect().exchange(&big("")).unwrap();
    outlive(1);
    let _stale: Vec<_> = (0..15)
        .map(|_| flooded.send(std::iter::repeat_n(big(""), 128)))
        .collect();
    flooded.assert_bounded();

    // Each of these weighs 18 units, and the pod's share is 1,920.
    flooded.setup.upstream.go_silent();
    let client = flooded.connect();
    for n in 0..120 {
        client
            .send(&padded(a(&format!("n{n}.test")), 9000))
            .unwrap();
    }
    assert_eq!(
        client.receive().unwrap().response_code,
        ResponseCode::Refused
    );
}

#[test]
fn a_client_that_reads_gets_every_large_reply() {
    let flooded = Flooded::new("cache 30", 64_000);
    let client = flooded.connect();
    for _ in 0..2 {
        (0..50).for_each(|_| client.send(&big("")).unwrap());
        for _ in 0..50 {
            assert_eq!(client.receive().unwrap().answers.len(), 1);
        }
    }
    wait_until("the charge for two connections to fall", || {
        flooded.setup.count("dnsebpf_tcp_connection_bytes", &[]) <= 64 << 10
    });
}
