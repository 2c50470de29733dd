//! What the upstream answers to each name.

use std::io::Write;

use super::batch::MAX_MESSAGE;
use super::names::{HEADER, LABEL_END, ipv6_address, kind, number_in};

/// The TTL of denials in the cluster. CoreDNS and dnsebpf keep nothing for less.
pub const SHORTEST_TTL: u32 = 5;
pub const LONGEST_TTL: u32 = 30;

const CLUSTER_DOMAIN: &[u8] = b"\x07cluster\x05local";
const SERVICE_DOMAINS: [&[u8]; 2] = [
    b"\x07default\x03svc\x07cluster\x05local",
    b"\x05other\x03svc\x07cluster\x05local",
];
const OUTSIDE_DOMAIN: &[u8] = b"\x03api\x07example";

const A: u8 = 1;
const SOA: u8 = 6;
const AAAA: u8 = 28;
const NXDOMAIN: u8 = 3;
const OPT: [u8; 11] = [0, 0, 41, 0x04, 0xd0, 0, 0, 0, 0, 0, 0];

/// Turns a query into its reply, and returns the length.
pub fn answer(message: &mut [u8; MAX_MESSAGE]) -> Option<usize> {
    let name_end = HEADER
        + message[HEADER..HEADER + 256]
            .iter()
            .position(|&byte| byte == 0)?;
    let (kind, number, record_type) = (
        message[HEADER + 1],
        number_in(message),
        message[name_end + 2],
    );
    let domain = message.get(LABEL_END..name_end).unwrap_or_default();
    let (exists, has_ipv6) = match kind {
        kind::SERVICE => (SERVICE_DOMAINS.contains(&domain), false),
        kind::OUTSIDE | kind::BRIEF => (domain == OUTSIDE_DOMAIN, true),
        _ => (true, false),
    };
    let is_denied = !exists || record_type != A && !has_ipv6;
    let ttl = match kind {
        kind::STEADY => 3600,
        kind::BRIEF => SHORTEST_TTL,
        _ if is_denied && domain.ends_with(CLUSTER_DOMAIN) => SHORTEST_TTL,
        _ => SHORTEST_TTL + number % (LONGEST_TTL - SHORTEST_TTL + 1),
    };
    let has_opt = message[11] != 0;

    let mut padded = [0; 22];
    let (record_type, data) = match record_type {
        A if exists => (A, &number.to_be_bytes()[..]),
        AAAA if !is_denied => (AAAA, &ipv6_address(number).octets()[..]),
        _ => {
            padded[18..].copy_from_slice(&ttl.to_be_bytes());
            (SOA, &padded[..])
        }
    };
    let is_denial = record_type == SOA;
    let flags = [
        0x80 | message[2] & 1,
        0x80 | if exists { 0 } else { NXDOMAIN },
    ];
    let counts = [
        0,
        1,
        0,
        (!is_denial).into(),
        0,
        is_denial.into(),
        0,
        has_opt.into(),
    ];
    message[2..4].copy_from_slice(&flags);
    message[4..HEADER].copy_from_slice(&counts);

    let owner: &[u8] = if is_denial {
        &[0]
    } else {
        &[0xc0, HEADER as u8]
    };
    let opt: &[u8] = if has_opt { &OPT } else { &[] };
    let mut rest = &mut message[name_end + 5..];
    for part in [
        owner,
        &[0, record_type, 0, 1],
        &ttl.to_be_bytes(),
        &[0, data.len() as u8],
        data,
        opt,
    ] {
        rest.write_all(part).ok()?;
    }
    Some(MAX_MESSAGE - rest.len())
}
