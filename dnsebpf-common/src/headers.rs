//! IP and transport headers.

use bytemuck::{Pod, Zeroable};

use crate::bounded::{get, get_be16, get_word, reload_all, window};
use crate::workspace::{ETHERNET_LEN, IPV4_AT, IPV4_LEN, IPV6_AT, IPV6_LEN, UDP_LEN};
use crate::{Address, Workspace};

pub mod protocol {
    pub const ICMP: u8 = 1;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const FRAGMENT: u8 = 44;
    pub const ICMPV6: u8 = 58;
}

pub(crate) const TCP_LEN: usize = 20;
pub(crate) const TCP_DATA_OFFSET_AT: usize = 12;
pub(crate) const TCP_FIN: u8 = 0x01;
pub(crate) const TCP_SYN: u8 = 0x02;
pub(crate) const TCP_RST: u8 = 0x04;
pub(crate) const TCP_ACK: u8 = 0x10;
const FRAGMENT_HEADER_LEN: usize = 8;

/// Which part of a datagram a packet is.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    Whole,
    First,
    /// A fragment other than the first, which has no transport header.
    Later,
}

impl Piece {
    #[inline(always)]
    fn of(offset: u16, more_follow: bool) -> Self {
        match (offset, more_follow) {
            (0, false) => Self::Whole,
            (0, true) => Self::First,
            _ => Self::Later,
        }
    }
}

/// The fields of a packet's IP and transport headers that the programs use.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    pub fragment_id: u32,
    /// For ICMP, this holds the type and code.
    pub source_port: u16,
    pub destination_port: u16,
    /// This is zero for TCP and for later fragments.
    pub dns_id: u16,
    /// The offset of the transport header from the start of the frame.
    pub transport_offset: u16,
    /// The length that the IP header gives. The frame may be longer, since it may be padded.
    pub transport_len: u16,
    pub loaded_len: u16,
    pub protocol: u8,
    pub tcp_flags: u8,
    /// A [`Piece`].
    pub(crate) piece: u8,
    pub(crate) ipv6: u8,
    /// If this is not zero, the packet is a whole datagram, is loaded in full, and has no IP option
    /// or extension header.
    pub(crate) plain: u32,
}

impl Packet {
    #[inline(always)]
    pub fn is_ipv6(&self) -> bool {
        self.ipv6 != 0
    }

    #[inline(always)]
    pub fn is(&self, piece: Piece) -> bool {
        self.piece == piece as u8
    }

    #[inline(always)]
    pub fn is_tcp(&self) -> bool {
        self.protocol == protocol::TCP
    }

    /// Whether this opens a connection or starts a datagram.
    #[inline(always)]
    pub fn starts_flow(&self) -> bool {
        !self.is(Piece::Later)
            && (!self.is_tcp() || self.tcp_flags & (TCP_SYN | TCP_ACK) == TCP_SYN)
    }

    /// Whether this is UDP or TCP to `port`. A later UDP fragment has no port, and counts because
    /// the steered addresses have no other UDP service.
    #[inline(always)]
    pub fn is_dns_to(&self, port: u32) -> bool {
        if self.is(Piece::Later) {
            return self.protocol == protocol::UDP;
        }
        (self.is_tcp() || self.protocol == protocol::UDP)
            && u32::from(self.destination_port) == port
    }

    /// Returns the offset in the frame of the transport checksum, if one covers the addresses.
    #[inline(always)]
    pub fn checksum_offset(&self) -> Option<u32> {
        if self.is(Piece::Later) {
            return None;
        }
        let within = match self.protocol {
            protocol::UDP => 6,
            protocol::TCP => 16,
            protocol::ICMPV6 => 2,
            _ => return None,
        };
        Some(u32::from(self.transport_offset) + within)
    }
}

impl Workspace {
    /// Fills in the packet from the `len` bytes at [`Self::frame_at`]. Returns false if they are
    /// malformed.
    #[inline(always)]
    pub fn parse_headers(&mut self, ipv6: bool, len: usize) -> bool {
        self.exchange.packet.ipv6 = ipv6.into();
        self.exchange.packet.loaded_len = len as u16;
        let parsed = if ipv6 {
            self.parse_ipv6()
        } else {
            self.parse_ipv4()
        };
        reload_all();
        parsed && self.parse_transport()
    }

    #[inline(always)]
    fn parse_ipv4(&mut self) -> bool {
        let header = &self.bytes[IPV4_AT..];
        let header_len = usize::from(header[0] & 0x0f) * 4;
        let total_len = usize::from(get_be16(header, 2));
        if header[0] >> 4 != 4 || header_len < IPV4_LEN || total_len < header_len {
            return false;
        }
        let fragment = get_be16(header, 6);
        let piece = Piece::of(fragment & 0x1fff, fragment & 0x2000 != 0);
        let packet = &mut self.exchange.packet;
        packet.source = Address::v4(get(header, 12));
        packet.destination = Address::v4(get(header, 16));
        packet.fragment_id = get_be16(header, 4).into();
        packet.protocol = header[9];
        packet.piece = piece as u8;
        packet.transport_offset = (ETHERNET_LEN + header_len) as u16;
        packet.transport_len = (total_len - header_len) as u16;
        packet.plain = (header_len == IPV4_LEN && piece == Piece::Whole).into();
        true
    }

    #[inline(always)]
    fn parse_ipv6(&mut self) -> bool {
        let header = &self.bytes[IPV6_AT..];
        let packet = &mut self.exchange.packet;
        packet.source = Address([get_word(header, 8), get_word(header, 16)]);
        packet.destination = Address([get_word(header, 24), get_word(header, 32)]);
        // An IPv4-mapped address on the wire would be taken for the IPv4 one.
        if header[0] >> 4 != 6 || !packet.destination.is_ipv6() || !packet.source.is_ipv6() {
            return false;
        }
        packet.transport_offset = (ETHERNET_LEN + IPV6_LEN) as u16;
        packet.transport_len = get_be16(header, 4);
        packet.protocol = header[6];
        packet.piece = Piece::Whole as u8;
        packet.plain = 1;
        if packet.protocol == protocol::FRAGMENT {
            let fragment = get_be16(header, IPV6_LEN + 2);
            packet.protocol = header[IPV6_LEN];
            packet.piece = Piece::of(fragment >> 3, fragment & 1 != 0) as u8;
            packet.fragment_id = u32::from_be_bytes(get(header, IPV6_LEN + 4));
            packet.transport_offset += FRAGMENT_HEADER_LEN as u16;
            packet.plain = 0;
        }
        true
    }

    #[inline(always)]
    fn parse_transport(&mut self) -> bool {
        let packet = &mut self.exchange.packet;
        let offset = usize::from(packet.transport_offset);
        let loaded_len = usize::from(packet.loaded_len);
        if offset + usize::from(packet.transport_len) > loaded_len {
            packet.plain = 0;
        }
        let header = window::<127, TCP_LEN>(&self.bytes, Self::frame_at(packet.is_ipv6()) + offset);
        packet.source_port = get_be16(header, 0);
        packet.destination_port = get_be16(header, 2);
        packet.tcp_flags = header[13];
        packet.dns_id = 0;
        let needed = if packet.is(Piece::Later) {
            0
        } else if packet.is_tcp() {
            TCP_LEN
        } else {
            if loaded_len >= offset + UDP_LEN + 2 {
                packet.dns_id = get_be16(header, UDP_LEN);
            }
            UDP_LEN
        };
        let whole = loaded_len >= offset + needed;
        reload_all();
        whole
    }
}
