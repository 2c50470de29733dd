//! The names that are asked, and what the mocks answer.
//!
//! Beside a name's own address, each answer has a stamp that tells when it was made and for whom. So
//! a client can tell an expired answer from a fresh one, and the daemon's from the fallback's.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use hickory_proto::op::Message;
use hickory_proto::rr::{RData, RecordType};

use crate::{
    Action, NODE_IP, NODE_IP_V6, Request, address_data, mock_address, mock_address_v6, text_data,
};

pub const CLUSTER: &str = "default.svc.cluster.local";
/// Only cluster DNS knows these names.
pub const PRIVATE: &str = "corp.test";
/// The host's resolver knows these too.
pub const OUTSIDE: &str = "example.test";
/// Only the daemon's `hosts` knows these.
pub const HOSTS: &str = "hosts.test";
/// Names that are answered late, or never.
pub const SLOW: &str = "slow.test";
pub const LARGE_NAME: &str = "large.test";
/// How many names of each zone are asked again and again.
pub const POPULAR_NAMES: u64 = 16;
pub const TTL: u32 = 5;

/// With this, there are always some queries inside the daemon.
const OUTSIDE_DELAY: Duration = Duration::from_millis(30);
const SLOW_DELAY: Duration = Duration::from_millis(1500);
const LARGE_ANSWER_LEN: usize = 4000;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// It takes 32 bits: a mark, and then the time in ticks. That is a second address in an answer, and
/// the SOA's serial in a denial.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub made: Instant,
    /// The node asked, and not a pod.
    pub is_for_node: bool,
}

impl Stamp {
    const TICK_MS: u32 = 100;
    const FOR_NODE: u8 = 100;
    const FOR_POD: u8 = 101;

    fn bits_for(request: &Request) -> u32 {
        let mark = if is_from_node(request) {
            Self::FOR_NODE
        } else {
            Self::FOR_POD
        };
        let ticks = EPOCH.elapsed().as_millis() as u32 / Self::TICK_MS;
        u32::from(mark) << 24 | ticks & 0x00ff_ffff
    }

    pub fn in_record(data: &RData) -> Option<Self> {
        let bits = match data {
            RData::A(address) => address.0.to_bits(),
            RData::AAAA(address) => address.0.to_ipv4_mapped()?.to_bits(),
            RData::SOA(soa) => soa.serial,
            _ => return None,
        };
        let (mark, ticks) = ((bits >> 24) as u8, bits & 0x00ff_ffff);
        matches!(mark, Self::FOR_NODE | Self::FOR_POD).then(|| Self {
            made: *EPOCH + Duration::from_millis((ticks * Self::TICK_MS).into()),
            is_for_node: mark == Self::FOR_NODE,
        })
    }
}

pub fn is_from_node(request: &Request) -> bool {
    [NODE_IP, NODE_IP_V6].contains(&request.source.ip())
}

/// `None` for a type that has no records.
pub fn address_of(name: &str, record_type: RecordType) -> Option<IpAddr> {
    match record_type {
        RecordType::A => Some(mock_address(name)),
        RecordType::AAAA => Some(mock_address_v6(name)),
        _ => None,
    }
}

pub fn exists(name: &str) -> bool {
    !name.starts_with("nx")
}

pub fn cluster_dns(request: &Request) -> Action {
    serve(request, &[CLUSTER, PRIVATE, OUTSIDE, SLOW])
}

pub fn host_resolver(request: &Request) -> Action {
    serve(request, &[OUTSIDE, SLOW])
}

fn serve(request: &Request, zones: &[&str]) -> Action {
    let name = request.name.as_str();
    if name == LARGE_NAME {
        return request.answer(TTL, [text_data(LARGE_ANSWER_LEN)]).into();
    }
    let zone = zones.iter().copied().find(|zone| name.ends_with(zone));
    let reply = stamped_reply(request, zone.is_some() && exists(name));
    match zone {
        Some(SLOW) if name.starts_with("never") => Action::Silence,
        Some(SLOW) => Action::after(SLOW_DELAY, reply),
        Some(OUTSIDE) => Action::after(OUTSIDE_DELAY, reply),
        _ => reply.into(),
    }
}

fn stamped_reply(request: &Request, name_exists: bool) -> Message {
    let bits = Stamp::bits_for(request);
    let mut denial = match address_of(&request.name, request.record_type) {
        _ if !name_exists => request.nxdomain(TTL),
        None => request.nodata(TTL),
        Some(address) => {
            let stamp = Ipv4Addr::from_bits(bits);
            let stamp = match address {
                IpAddr::V4(_) => IpAddr::from(stamp),
                IpAddr::V6(_) => IpAddr::from(stamp.to_ipv6_mapped()),
            };
            return request.answer(TTL, [address, stamp].map(address_data));
        }
    };
    for record in &mut denial.authorities {
        if let RData::SOA(soa) = &mut record.data {
            soa.serial = bits;
        }
    }
    denial
}
