//! Servers that are at times slow, lossy, failing or gone, and a record of every answer they gave.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, RecordType};
use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use crate::client::Transport;
use crate::simulation::message::{address_reply, denial, empty_reply, query, truncated_reply};
use crate::simulation::network::{Accept, Action, Received, TcpStyle, Upstreams};

pub const SERVERS: [IpAddr; 4] = [server(1), server(2), server(3), server(4)];

/// How many records a name that starts with `big` has. They do not fit in 1,232 bytes.
pub const BIG_RECORD_COUNT: usize = 90;

/// No answer has this serial number.
const FORGED_SERIAL: u32 = u32::MAX;

const fn server(number: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(10, 0, 0, number))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Lose,
    Close,
    Fail(ResponseCode),
    /// With names, but not with the questions that it knows by heart.
    Slow,
    /// Also ignores new connections, as a firewall does.
    Blackhole,
}

/// How a server treats queries, until its condition is set again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Condition {
    fault: Fault,
    probability: f64,
}

impl Condition {
    pub const HEALTHY: Self = Self {
        fault: Fault::Lose,
        probability: 0.0,
    };

    /// Whether it answers the daemon's cheap questions, if only with an error.
    pub fn is_alive(self) -> bool {
        self == Self::HEALTHY || matches!(self.fault, Fault::Fail(_) | Fault::Slow)
    }

    pub fn is_dead(self) -> bool {
        !self.is_alive() && self.probability == 1.0
    }

    pub fn random(rng: &mut StdRng) -> Self {
        if rng.random_bool(0.4) {
            return Self::HEALTHY;
        }
        let faults = [
            Fault::Lose,
            Fault::Close,
            Fault::Fail(ResponseCode::ServFail),
            Fault::Fail(ResponseCode::Refused),
            Fault::Slow,
            Fault::Blackhole,
        ];
        Self {
            fault: *faults.choose(rng).unwrap(),
            probability: *[0.2, 0.6, 1.0].choose(rng).unwrap(),
        }
    }
}

/// An answer or a denial. Its records carry its index as a serial number.
#[derive(Clone, Debug)]
pub struct Given {
    pub server: IpAddr,
    pub name: String,
    pub qtype: RecordType,
    pub checking_disabled: bool,
    pub rcode: ResponseCode,
    pub ttl: u32,
    pub at: Instant,
}

#[derive(Default)]
pub struct Record {
    pub given: Vec<Given>,
    pub conditions: Vec<(Instant, IpAddr, Condition)>,
}

impl Record {
    fn condition(&self, server: IpAddr, at: Instant) -> Condition {
        let mut changes = self.conditions.iter().rev();
        let last = changes.find(|change| change.1 == server && change.0 <= at);
        last.map_or(Condition::HEALTHY, |change| change.2)
    }

    pub fn was_healthy(&self, server: IpAddr, from: Instant, to: Instant) -> bool {
        self.always_was(server, from, to, |condition| {
            condition == Condition::HEALTHY
        })
    }

    pub fn always_was(
        &self,
        server: IpAddr,
        from: Instant,
        to: Instant,
        holds: fn(Condition) -> bool,
    ) -> bool {
        let is_exception = |&(at, changed, condition): &(Instant, IpAddr, Condition)| {
            changed == server && (from..=to).contains(&at) && !holds(condition)
        };
        holds(self.condition(server, from)) && !self.conditions.iter().any(is_exception)
    }
}

pub struct RandomUpstreams {
    seed: u64,
    started: Instant,
    record: Arc<Mutex<Record>>,
}

impl RandomUpstreams {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            started: Instant::now(),
            record: Arc::default(),
        }
    }

    pub fn set_condition(&self, server: IpAddr, condition: Condition) {
        self.record()
            .conditions
            .push((Instant::now(), server, condition));
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }

    /// What happens to a query depends only on the seed, the query and the time. So a change to the
    /// daemon that sends one more query leaves the fate of the others alone.
    fn rng_for(&self, query: &Received) -> StdRng {
        let mut hasher = DefaultHasher::new();
        let qtype = query.message.queries[0].query_type;
        (self.seed, query.server, qtype, query.at - self.started).hash(&mut hasher);
        // The names of loop checks are random whatever the seed.
        if qtype != RecordType::HINFO {
            query.name.hash(&mut hasher);
        }
        StdRng::seed_from_u64(hasher.finish())
    }
}

impl Upstreams for RandomUpstreams {
    fn accept(&self, server: IpAddr) -> Accept {
        match self.record().condition(server, Instant::now()) {
            Condition {
                fault: Fault::Blackhole,
                ..
            } => Accept::Ignore,
            Condition {
                fault: Fault::Close,
                probability: 1.0,
            } => Accept::Refuse,
            // Two of the servers behave as CoreDNS does, and one of those closes early.
            _ => Accept::Serve(TcpStyle {
                one_at_a_time: SERVERS[..2].contains(&server),
                query_limit: (server == SERVERS[0]).then_some(20),
            }),
        }
    }

    fn react(&self, received: &Received) -> BoxFuture<'static, Vec<Action>> {
        let (received, record) = (received.clone(), self.record.clone());
        let mut rng = self.rng_for(&received);
        let condition = record.lock().condition(received.server, received.at);
        let fault = rng
            .random_bool(condition.probability)
            .then_some(condition.fault);
        Box::pin(async move {
            let is_cheap = received.message.queries[0].query_type == RecordType::SOA;
            let is_slow = fault == Some(Fault::Slow) && !is_cheap;
            let longest_delay = if is_slow { 5000 } else { 20 };
            sleep(Duration::from_millis(rng.random_range(1..=longest_delay))).await;
            let reply = match fault {
                Some(Fault::Lose | Fault::Blackhole) => return Vec::new(),
                Some(Fault::Close) => return vec![Action::Close],
                Some(Fault::Fail(rcode)) => empty_reply(&received.message, rcode),
                Some(Fault::Slow) | None => answer(&received, &mut record.lock(), &mut rng),
            };
            let mut replies = vec![reply];
            if received.transport == Transport::Udp && rng.random_bool(0.1) {
                replies = vec![forgery(&received), replies[0].clone(), replies[0].clone()];
            }
            replies.into_iter().map(Action::from).collect()
        })
    }
}

fn answer(received: &Received, record: &mut Record, rng: &mut StdRng) -> Message {
    let (asked, name) = (&received.message, &received.name);
    let is_big = name.starts_with("big.");
    if is_big && received.transport == Transport::Udp {
        return truncated_reply(asked);
    }
    let (serial, qtype) = (record.given.len() as u32, asked.queries[0].query_type);
    let ttl = *[0, 1, 2, 5, 5, 10, 30].choose(rng).unwrap();
    let reply = if name.starts_with("nx.") || !qtype.is_ip_addr() {
        denial(asked, ResponseCode::NXDomain, serial, ttl)
    } else {
        let count = if is_big { BIG_RECORD_COUNT } else { 1 };
        address_reply(asked, &vec![address(qtype, serial); count], ttl)
    };
    record.given.push(Given {
        server: received.server,
        name: name.clone(),
        qtype,
        checking_disabled: asked.checking_disabled,
        rcode: reply.response_code,
        ttl,
        at: Instant::now(),
    });
    reply
}

/// A reply with the right ID, to a question that other clients ask.
fn forgery(received: &Received) -> Message {
    let other = if received.name == "hot.test" {
        "warm.test"
    } else {
        "hot.test"
    };
    let question = query(received.message.id, other, RecordType::A);
    address_reply(&question, &[address(RecordType::A, FORGED_SERIAL)], 300)
}

fn address(qtype: RecordType, serial: u32) -> IpAddr {
    match qtype {
        RecordType::A => Ipv4Addr::from_bits(serial).into(),
        _ => Ipv6Addr::from_bits(serial.into()).into(),
    }
}

/// The serial number that a record carries.
pub fn serial_of(data: &RData) -> Option<usize> {
    match data {
        RData::A(address) => Some(address.0.to_bits() as usize),
        RData::AAAA(address) => Some(address.0.to_bits() as usize),
        RData::SOA(soa) => Some(soa.serial as usize),
        _ => None,
    }
}
