//! Upstreams that are slow, lossy or odd. Each has a port of its own, since what one needs is
//! remembered.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use dnsebpf_tests::*;

const FIRST_PORT: u16 = 5300;
const HEADER_LEN: usize = 12;
const ANSWER_COUNT: usize = 7;
const ADDITIONAL_COUNT: usize = 11;
/// An OPT record that offers 1,232 bytes.
const OPT: [u8; 11] = [0, 0, 41, 4, 208, 0, 0, 0, 0, 0, 0];

pub struct Oddity {
    pub label: &'static str,
    /// Is also told how many queries for the name came before.
    script: fn(&Request, usize) -> Action,
}

pub const ODDITIES: &[Oddity] = &[
    Oddity {
        label: "slow",
        script: |request, _| Action::after(Duration::from_millis(1100), request.default_reply()),
    },
    Oddity {
        label: "late",
        script: |request, _| Action::after(Duration::from_millis(3700), request.default_reply()),
    },
    Oddity {
        label: "lossy",
        script: |request, earlier| match request.transport {
            Transport::Udp if earlier == 0 => Action::Silence,
            _ => request.default_reply().into(),
        },
    },
    Oddity {
        label: "fails-once",
        script: |request, earlier| match earlier {
            0 => request.empty(ResponseCode::ServFail).into(),
            _ => request.default_reply().into(),
        },
    },
    Oddity {
        label: "fails-twice",
        script: |request, earlier| match earlier {
            0 | 1 => request.empty(ResponseCode::ServFail).into(),
            _ => request.default_reply().into(),
        },
    },
    Oddity {
        label: "drops-opt",
        script: |request, _| match request.message.edns {
            Some(_) => Action::Silence,
            None => request.default_reply().into(),
        },
    },
    Oddity {
        label: "notimp-opt",
        script: |request, _| match request.message.edns {
            Some(_) => without_opt(request.empty(ResponseCode::NotImp)).into(),
            None => request.default_reply().into(),
        },
    },
    Oddity {
        label: "copies-opt",
        script: |request, _| {
            let mut bytes = encode(&without_opt(request.default_reply()));
            if request.message.edns.is_some() && bytes[ANSWER_COUNT] > 0 {
                let question_end = encode(&without_opt(request.message.clone())).len();
                bytes.splice(question_end..question_end, OPT);
                bytes[ADDITIONAL_COUNT] = 1;
            }
            Action::Raw(bytes)
        },
    },
    Oddity {
        label: "formerr-and-tc",
        script: |request, _| match (&request.message.edns, request.transport) {
            (Some(_), _) => without_opt(request.empty(ResponseCode::FormErr)).into(),
            (None, Transport::Udp) => request.default_reply().truncate().into(),
            (None, Transport::Tcp) => request.default_reply().into(),
        },
    },
    Oddity {
        label: "miscounts",
        script: |request, _| damaged(request, |bytes| bytes[ADDITIONAL_COUNT] += 1),
    },
    Oddity {
        label: "cuts",
        script: |request, _| {
            damaged(request, |bytes| {
                bytes.truncate(HEADER_LEN.max(bytes.len() - 2))
            })
        },
    },
];

fn without_opt(mut message: Message) -> Message {
    message.edns = None;
    message
}

/// The reply over TCP is sound.
fn damaged(request: &Request, damage: fn(&mut Vec<u8>)) -> Action {
    let mut bytes = encode(&without_opt(request.default_reply()));
    if request.transport == Transport::Udp {
        damage(&mut bytes);
    }
    Action::Raw(bytes)
}

impl Oddity {
    pub fn address(&self) -> SocketAddr {
        let position = ODDITIES.iter().position(|it| it.label == self.label);
        (UPSTREAM_3, FIRST_PORT + position.unwrap() as u16).into()
    }

    /// The zone that CoreDNS forwards to it.
    pub fn zone(&self) -> String {
        format!("{}.odd.test", self.label)
    }

    /// The zone that the node forwards to it.
    pub fn stub_domain(&self) -> String {
        format!("{}.direct.test", self.label)
    }

    pub fn start(&self, namespace: &Namespace) -> MockDns {
        let (mock, script) = (MockDns::start(namespace, self.address()), self.script);
        let counts = Mutex::new(HashMap::new());
        mock.respond(move |request| match request.record_type {
            // Health checks find nothing odd.
            RecordType::NS | RecordType::SOA => request.default_reply().into(),
            _ => {
                let mut counts = counts.lock().unwrap();
                let count = counts.entry(request.name.clone()).or_insert(0);
                *count += 1;
                script(request, *count - 1)
            }
        });
        mock
    }
}
