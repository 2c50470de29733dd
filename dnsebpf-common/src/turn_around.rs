//! Turning the loaded frame into one that goes back to its sender.

use crate::bounded::{
    get, get_be16, get_word, put, put_be16, put_word, reload_all, up_to, window_mut,
};
use crate::checksum::{fold, of_word};
use crate::headers::{TCP_ACK, TCP_FIN, TCP_LEN, TCP_RST, TCP_SYN};
use crate::query::FLAG_RESPONSE;
use crate::workspace::{
    ETHERNET_LEN, IPV4_AT, IPV4_LEN, IPV6_AT, MESSAGE_AT, TRANSPORT_AT, UDP_LEN,
};
use crate::{MAX_REPLY_LEN, Workspace};

const HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u16 = 0x4000;
const RCODE_REFUSED: u16 = 5;
/// A refusal repeats these flags of the query: the opcode, RD and CD.
const ECHOED_BY_REFUSAL: u16 = 0x7910;

/// The length and sums of a reply that is finished except for its transport checksum, which is
/// zero.
///
/// The sum comes in two parts because a packet whose checksum is offloaded carries only the first.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub len: usize,
    pub pseudo_header_sum: u16,
    pub transport_sum: u16,
}

impl Departure {
    /// Returns the whole checksum, as it is written in the packet.
    #[inline(always)]
    pub fn checksum(&self) -> [u8; 2] {
        match !fold(u64::from(self.pseudo_header_sum) + u64::from(self.transport_sum)) {
            // RFC 768: zero would mean that there is none.
            0 => [0xff; 2],
            checksum => checksum.to_le_bytes(),
        }
    }

    /// Returns a value for the checksum field, and a difference in the pseudo-header that makes it right
    /// when the kernel applies it.
    ///
    /// A program cannot see whether the checksum is offloaded. If it is, the kernel adds the difference
    /// to the field, which must give the pseudo-header's sum. If not, it subtracts it, which must give
    /// the negative of both sums. So each has half of the transport's sum, with opposite signs.
    #[doc(hidden)]
    #[inline(always)]
    pub fn field_and_difference(&self) -> ([u8; 2], u32) {
        // In one's complement, a rotation halves.
        let half = self.transport_sum.rotate_right(1);
        let difference = u32::from(self.pseudo_header_sum) + u32::from(half);
        ((!half).to_le_bytes(), difference)
    }
}

impl Workspace {
    /// Prepares a REFUSED reply or a TCP reset, in a freshly loaded frame. Returns false if the
    /// packet must get neither.
    #[inline(always)]
    pub fn refuse(&mut self) -> bool {
        if self.exchange.packet.is_tcp() {
            return self.reset_connection();
        }
        if !self.holds_request() {
            return false;
        }
        let flags = get_be16(&self.bytes, MESSAGE_AT + 2) & ECHOED_BY_REFUSAL;
        put_be16(
            &mut self.bytes,
            MESSAGE_AT + 2,
            flags | FLAG_RESPONSE | RCODE_REFUSED,
        );
        self.exchange.reply_len = self.exchange.packet.transport_len - UDP_LEN as u16;
        true
    }

    /// Builds a reset as RFC 9293 section 3.10.7.1 describes.
    #[inline(always)]
    fn reset_connection(&mut self) -> bool {
        let packet = &self.exchange.packet;
        if packet.plain == 0 || packet.tcp_flags & TCP_RST != 0 {
            return false;
        }
        let header = &mut self.bytes[TRANSPORT_AT..];
        if packet.tcp_flags & TCP_ACK != 0 {
            let acknowledged = get::<4>(header, 8);
            put(header, 4, acknowledged);
            put(header, 8, [0; 4]);
            header[13] = TCP_RST;
        } else {
            let data_len =
                u32::from(packet.transport_len).wrapping_sub(u32::from(header[12] >> 4) * 4);
            let controls =
                u32::from(packet.tcp_flags & TCP_FIN) + u32::from(packet.tcp_flags & TCP_SYN) / 2;
            let next = u32::from_be_bytes(get(header, 4))
                .wrapping_add(data_len)
                .wrapping_add(controls);
            put(header, 4, [0; 4]);
            put(header, 8, next.to_be_bytes());
            header[13] = TCP_RST | TCP_ACK;
        }
        header[12] = (TCP_LEN as u8 / 4) << 4;
        put_word(header, 14, 0);
        true
    }

    /// Addresses the frame to its sender, once `answer` or `refuse` has succeeded.
    #[inline(always)]
    pub fn turn_around(&mut self) -> Departure {
        let packet = &mut self.exchange.packet;
        let header = &mut self.bytes[TRANSPORT_AT..];
        if self.endpoint != 0 {
            packet.destination_port = self.endpoint_port;
        }
        put_be16(header, 0, packet.destination_port);
        put_be16(header, 2, packet.source_port);
        if packet.is_tcp() {
            packet.transport_len = TCP_LEN as u16;
        } else {
            packet.transport_len = self.exchange.reply_len.wrapping_add(UDP_LEN as u16);
            put_be16(header, 4, packet.transport_len);
            put_be16(header, 6, 0);
        }
        self.sum_transport();

        let addresses_sum = if self.exchange.packet.is_ipv6() {
            self.turn_ipv6()
        } else {
            self.turn_ipv4()
        };
        let packet = &self.exchange.packet;
        let rest_sum =
            u64::from(packet.transport_len.swap_bytes()) + (u64::from(packet.protocol) << 8);
        Departure {
            len: usize::from(packet.transport_offset) + usize::from(packet.transport_len),
            pseudo_header_sum: fold(addresses_sum + rest_sum),
            transport_sum: fold(self.sum),
        }
    }

    /// The sum is unused when the checksum is offloaded, but a program cannot see whether it is.
    /// Summing takes under 0.1 µs.
    #[inline(always)]
    fn sum_transport(&mut self) {
        reload_all();
        let len = usize::from(self.exchange.packet.transport_len);
        put_word(
            window_mut::<2047, 8>(&mut self.bytes[TRANSPORT_AT..], len),
            0,
            0,
        );
        let mut sum = 0;
        for index in up_to::<{ (UDP_LEN + MAX_REPLY_LEN) / 8 }>(&len.div_ceil(8)) {
            sum += of_word(get_word(&self.bytes, TRANSPORT_AT + index * 8));
        }
        self.sum = sum;
        reload_all();
    }

    /// Rewrites the Ethernet and IP headers for the reply, and returns the sum of the IP addresses.
    #[inline(always)]
    fn turn_ipv4(&mut self) -> u64 {
        swap_macs(&mut self.bytes[IPV4_AT - ETHERNET_LEN..]);
        let packet = &self.exchange.packet;
        let header = &mut self.bytes[IPV4_AT..];
        header[1] = 0;
        put_be16(
            header,
            2,
            packet.transport_len.wrapping_add(IPV4_LEN as u16),
        );
        put_be16(header, 4, 0);
        put_be16(header, 6, DONT_FRAGMENT);
        put(header, 8, [HOP_LIMIT, packet.protocol, 0, 0]);
        put(header, 12, packet.destination.last_octets());
        put(header, 16, packet.source.last_octets());
        let addresses_sum = of_word(get_word(header, 12));
        let third_word = u64::from(u32::from_le_bytes(get(header, 8)));
        let checksum = !fold(of_word(get_word(header, 0)) + third_word + addresses_sum);
        put(header, 10, checksum.to_le_bytes());
        addresses_sum
    }

    /// Rewrites the Ethernet and IP headers for the reply, and returns the sum of the IP addresses.
    #[inline(always)]
    fn turn_ipv6(&mut self) -> u64 {
        swap_macs(&mut self.bytes[IPV6_AT - ETHERNET_LEN..]);
        let packet = &self.exchange.packet;
        let header = &mut self.bytes[IPV6_AT..];
        put(header, 0, [0x60, 0, 0, 0]);
        put_be16(header, 4, packet.transport_len);
        header[7] = HOP_LIMIT;
        let ([a, b], [c, d]) = (packet.destination.0, packet.source.0);
        put_word(header, 8, a);
        put_word(header, 16, b);
        put_word(header, 24, c);
        put_word(header, 32, d);
        of_word(a) + of_word(b) + of_word(c) + of_word(d)
    }

    /// Returns the destination and source MACs of a reply to the loaded frame.
    #[inline(always)]
    pub fn reply_macs(&self) -> [u32; 3] {
        let frame = &self.bytes[Self::frame_at(self.exchange.packet.is_ipv6())..];
        swapped_macs(frame)
    }
}

#[inline(always)]
fn swapped_macs(frame: &[u8]) -> [u32; 3] {
    let half = |at| u32::from(u16::from_le_bytes(get(frame, at)));
    [
        half(6) | half(8) << 16,
        half(10) | half(0) << 16,
        half(2) | half(4) << 16,
    ]
}

#[inline(always)]
fn swap_macs(frame: &mut [u8]) {
    let [first, second, third] = swapped_macs(frame);
    put(frame, 0, first.to_le_bytes());
    put(frame, 4, second.to_le_bytes());
    put(frame, 8, third.to_le_bytes());
}
