//! Asks as libc does: twice if there is no reply in 5 s, and over TCP if a datagram will not do.

use std::net::SocketAddr;
use std::time::Duration;

use dnsebpf_tests::*;

use super::questions::Question;

const TIMEOUT: Duration = Duration::from_secs(5);
const ATTEMPTS: u32 = 2;

#[derive(Clone)]
pub struct Outcome {
    pub reply: Option<Message>,
    /// Whether the UDP reply was truncated or unreadable.
    pub needed_tcp: bool,
}

pub fn ask(pod: &Pod, server: SocketAddr, question: &Question) -> Outcome {
    let exchange = |transport| {
        let client = pod.connect(transport, server).unwrap();
        let (attempts, timeout) = match transport {
            Transport::Udp => (ATTEMPTS, TIMEOUT),
            Transport::Tcp => (1, TIMEOUT * ATTEMPTS),
        };
        let client = client.timeout(timeout);
        let bytes = (0..attempts).find_map(|_| {
            client.send(&question.query).unwrap();
            client.receive_bytes().ok()
        })?;
        assert_eq!(bytes[..2], question.query.id.to_be_bytes(), "{question}");
        Some(Message::from_vec(&bytes))
    };
    let mut reply = exchange(question.transport);
    let is_whole = |reply: &Result<Message, _>| reply.as_ref().is_ok_and(|it| !it.truncation);
    let needed_tcp = question.transport == Transport::Udp && !reply.as_ref().is_none_or(is_whole);
    if needed_tcp {
        reply = exchange(Transport::Tcp);
    }
    Outcome {
        reply: reply.map(|reply| reply.unwrap_or_else(|error| panic!("{question}: {error}"))),
        needed_tcp,
    }
}
