//! Building frames and cache entries, and checking frames, with none of the product's code.

use std::net::{IpAddr, SocketAddr};

use dnsebpf_common::{Key, Reply};
use dnsebpf_tests::{Message, encode, ip};

use crate::kernel::{Cache, now_ns};

pub const POD_MAC: [u8; 6] = [2, 1, 2, 3, 4, 5];
pub const HOST_MAC: [u8; 6] = [2, 6, 7, 8, 9, 10];
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub macs: [[u8; 6]; 2],
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub protocol: u8,
    /// For TCP, this is all that follows the ports, with a checksum of zero.
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn udp(server: IpAddr, payload: Vec<u8>) -> Self {
        let pod = ip(if server.is_ipv6() {
            "fd00:10:244::7"
        } else {
            "10.244.0.7"
        });
        Self {
            macs: [HOST_MAC, POD_MAC],
            source: (pod, 40000).into(),
            destination: (server, 53).into(),
            protocol: UDP,
            payload,
        }
    }

    pub fn query(server: IpAddr, query: &Message) -> Self {
        Self::udp(server, encode(query))
    }

    /// Returns a segment with sequence number 256.
    pub fn tcp(server: IpAddr, flags: u8) -> Self {
        let header = vec![0, 0, 1, 0, 0, 0, 0, 0, 0x50, flags, 1, 0, 0, 0, 0, 0];
        Self {
            protocol: TCP,
            ..Self::udp(server, header)
        }
    }

    pub fn reversed(&self) -> Self {
        Self {
            macs: [self.macs[1], self.macs[0]],
            source: self.destination,
            destination: self.source,
            ..self.clone()
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut transport = [self.source.port(), self.destination.port()]
            .map(u16::to_be_bytes)
            .concat();
        if self.protocol == UDP {
            transport.extend((self.payload.len() as u16 + 8).to_be_bytes());
            transport.extend([0, 0]);
        }
        transport.extend(&self.payload);
        let addresses = [octets(self.source.ip()), octets(self.destination.ip())].concat();
        let checksum = match !transport_sum(&addresses, self.protocol, &transport) {
            0 => 0xffff,
            checksum => checksum,
        };
        let at = if self.protocol == UDP { 6 } else { 16 };
        transport[at..at + 2].copy_from_slice(&checksum.to_be_bytes());

        let len = transport.len() as u16;
        let (ether_type, header) = if self.source.is_ipv6() {
            (
                [0x86, 0xdd],
                [
                    &[0x60, 0, 0, 0][..],
                    &len.to_be_bytes(),
                    &[self.protocol, 64],
                    &addresses,
                ]
                .concat(),
            )
        } else {
            let rest = [0, 0, 0x40, 0, 64, self.protocol, 0, 0];
            let mut header =
                [&[0x45, 0][..], &(len + 20).to_be_bytes(), &rest, &addresses].concat();
            let checksum = !sum(&header);
            header[10..12].copy_from_slice(&checksum.to_be_bytes());
            ([0x08, 0x00], header)
        };
        [self.macs.as_flattened(), &ether_type, &header, &transport].concat()
    }

    /// Fails unless every length and checksum is right.
    pub fn parse(bytes: &[u8]) -> Self {
        let word = |bytes: &[u8], at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        let (addresses, protocol, transport) = if word(bytes, 12) == 0x86dd {
            assert_eq!(
                usize::from(word(bytes, 18)),
                bytes.len() - 54,
                "IPv6 length"
            );
            (&bytes[22..54], bytes[20], &bytes[54..])
        } else {
            assert_eq!(
                usize::from(word(bytes, 16)),
                bytes.len() - 14,
                "IPv4 length"
            );
            assert_eq!(sum(&bytes[14..34]), 0xffff, "IPv4 checksum");
            (&bytes[26..34], bytes[23], &bytes[34..])
        };
        assert_eq!(
            transport_sum(addresses, protocol, transport),
            0xffff,
            "transport checksum"
        );
        if protocol == UDP {
            assert_eq!(
                usize::from(word(transport, 4)),
                transport.len(),
                "UDP length"
            );
            assert_ne!(word(transport, 6), 0, "no UDP checksum");
        }
        let address = |octets: &[u8]| match <[u8; 4]>::try_from(octets) {
            Ok(octets) => IpAddr::from(octets),
            Err(_) => IpAddr::from(<[u8; 16]>::try_from(octets).unwrap()),
        };
        let (source, destination) = addresses.split_at(addresses.len() / 2);
        Self {
            macs: [
                bytes[..6].try_into().unwrap(),
                bytes[6..12].try_into().unwrap(),
            ],
            source: (address(source), word(transport, 0)).into(),
            destination: (address(destination), word(transport, 2)).into(),
            protocol,
            payload: if protocol == UDP {
                transport[8..].to_vec()
            } else {
                [&transport[4..16], &[0, 0], &transport[18..]].concat()
            },
        }
    }

    /// Returns the message in `bytes`, which must be addressed as the reply to this frame.
    pub fn reply_in(&self, bytes: &[u8]) -> Message {
        let reply = Self::parse(bytes);
        assert_eq!(
            reply,
            Self {
                payload: reply.payload.clone(),
                ..self.reversed()
            }
        );
        Message::from_vec(&reply.payload).unwrap()
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn transport_sum(addresses: &[u8], protocol: u8, transport: &[u8]) -> u16 {
    sum(&[
        addresses,
        &[0, protocol],
        &(transport.len() as u16).to_be_bytes(),
        transport,
    ]
    .concat())
}

fn sum(bytes: &[u8]) -> u16 {
    bytes.chunks(2).fold(0, |sum: u16, pair| {
        let (sum, carry) =
            sum.overflowing_add(u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
        sum + u16::from(carry)
    })
}

/// A cache entry: records of the question's name, with a stored TTL of 999.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: Vec<u8>,
    pub qtype: u16,
    pub data: Vec<Vec<u8>>,
    pub key: Key<'static>,
    pub reply: Reply<'static>,
}

impl Entry {
    /// The entry expires in just under 300 seconds.
    pub fn new(query: &Message, data: Vec<Vec<u8>>) -> Self {
        let question = &query.queries[0];
        let labels = question
            .name()
            .iter()
            .flat_map(|label| [&[label.len() as u8], label].concat());
        let qtype = question.query_type().into();
        let reply = Reply {
            flags: 0x8080,
            counts: [data.len() as u16, 0, 0],
            body: &[],
            expires_ns: now_ns() + 300_000_000_000,
            keep_ttls: false,
            udp_size_cap: u16::MAX,
            rotate: false,
            log: false,
            label: 7,
            origin: 0,
        };
        let key = Key {
            name: &[],
            qtype,
            dnssec_ok: false,
            checking_disabled: false,
            scope: 0,
        };
        Self {
            name: labels.chain([0]).collect::<Vec<_>>().to_ascii_lowercase(),
            qtype,
            data,
            key,
            reply,
        }
    }

    pub fn body(&self) -> Vec<u8> {
        let record = |data: &Vec<u8>| {
            let fields = [0xc00c, self.qtype, 1, 0, 999, data.len() as u16];
            [fields.map(u16::to_be_bytes).as_flattened(), data].concat()
        };
        self.data.iter().flat_map(record).collect()
    }

    pub fn publish(&self, cache: &mut Cache) -> bool {
        cache.publish(
            &Key {
                name: &self.name,
                ..self.key
            },
            &Reply {
                body: &self.body(),
                ..self.reply
            },
        )
    }
}
