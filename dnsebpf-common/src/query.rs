//! Reading a query into a lookup key. Whatever is out of the ordinary is left to the daemon.

use bytemuck::{Pod, Zeroable};

use crate::bounded::{get_be16, get_word, masked, reload_all, up_to, window};
use crate::table::{Hasher, selector};
use crate::workspace::{DNS_HEADER_LEN, MESSAGE_AT, OPT_LEN, TRANSPORT_AT, UDP_LEN};
use crate::{Workspace, protocol};

pub(crate) const FLAG_RESPONSE: u16 = 0x8000;
pub(crate) const FLAG_RECURSION_DESIRED: u16 = 0x0100;
pub(crate) const FLAG_AUTHENTIC_DATA: u16 = 0x0020;
pub(crate) const FLAG_CHECKING_DISABLED: u16 = 0x0010;
pub(crate) const EDNS_DNSSEC_OK: u16 = 0x8000;
pub(crate) const CLASS_IN: u16 = 1;
pub(crate) const TYPE_A: u16 = 1;
pub(crate) const TYPE_AAAA: u16 = 28;
pub(crate) const TYPE_OPT: u16 = 41;
pub(crate) const MAX_NAME_LEN: usize = 255;
pub(crate) const MIN_UDP_SIZE: u16 = 512;
/// The length of a question's type and class.
pub(crate) const QUESTION_TAIL_LEN: usize = 4;

const MAX_LABEL_LEN: usize = 63;
const OPTION_COOKIE: u16 = 10;
const NAME_AT: usize = MESSAGE_AT + DNS_HEADER_LEN;

/// A parsed DNS query.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Query {
    /// See [`selector`].
    pub(crate) selector: u64,
    pub(crate) hash: u64,
    pub len: u16,
    pub flags: u16,
    pub qtype: u16,
    /// The UDP size that the client accepts. It is at least 512, or zero without EDNS.
    pub edns_size: u16,
    pub edns_flags: u16,
    pub name_len: u16,
    pub(crate) padding: u32,
    /// The name is in lower case, and padded with zeros to a whole word.
    pub(crate) name: [u64; 32],
}

impl Query {
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        self.hash
    }

    #[inline(always)]
    pub fn dnssec_ok(&self) -> bool {
        self.edns_flags & EDNS_DNSSEC_OK != 0
    }

    /// Returns the name in wire form and lower case.
    pub fn name(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.name)[..usize::from(self.name_len).min(MAX_NAME_LEN)]
    }
}

impl Workspace {
    /// Fills in the query from the parsed packet. Returns false if the daemon must handle it.
    #[inline(always)]
    pub fn read_query(&mut self, scope: u8, seed: u64) -> bool {
        if !self.read_header() || !self.measure_name() || !self.read_tail(scope) {
            return false;
        }
        self.hash_name(seed);
        true
    }

    /// Whether the packet is one whole UDP datagram that holds a DNS header and is no response.
    #[inline(always)]
    pub(crate) fn holds_request(&self) -> bool {
        let packet = &self.exchange.packet;
        packet.plain != 0
            && packet.protocol == protocol::UDP
            && packet.transport_len == get_be16(&self.bytes, TRANSPORT_AT + 4)
            && usize::from(packet.transport_len) >= UDP_LEN + DNS_HEADER_LEN
            && get_be16(&self.bytes, MESSAGE_AT + 2) & FLAG_RESPONSE == 0
    }

    #[inline(always)]
    fn read_header(&mut self) -> bool {
        const KNOWN_FLAGS: u16 =
            FLAG_RECURSION_DESIRED | FLAG_AUTHENTIC_DATA | FLAG_CHECKING_DISABLED;
        // The counts must show one question, and at most one additional record.
        const COUNTS: u64 = u64::from_le_bytes([0, 1, 0, 0, 0, 0, 0, 0]);
        const ONE_ADDITIONAL: u64 = u64::from_le_bytes([0, 0, 0, 0, 0, 0, 0, 1]);
        if !self.holds_request() {
            return false;
        }
        let query = &mut self.exchange.query;
        query.len = self.exchange.packet.transport_len - UDP_LEN as u16;
        query.flags = get_be16(&self.bytes, MESSAGE_AT + 2);
        query.flags & !KNOWN_FLAGS == 0
            && get_word(&self.bytes, MESSAGE_AT + 4) & !ONE_ADDITIONAL == COUNTS
    }

    #[inline(always)]
    fn measure_name(&mut self) -> bool {
        let mut at = 0;
        for _ in 0..MAX_NAME_LEN.div_ceil(2) {
            let label_len = usize::from(self.bytes[NAME_AT + masked::<255>(at)]);
            at += label_len + 1;
            if label_len > MAX_LABEL_LEN || at > MAX_NAME_LEN {
                return false;
            }
            if label_len == 0 {
                self.exchange.query.name_len = at as u16;
                reload_all();
                return true;
            }
        }
        false
    }

    /// Reads what follows the name, which must be all that is left of the message.
    #[inline(always)]
    fn read_tail(&mut self, scope: u8) -> bool {
        let query = &mut self.exchange.query;
        let name_len = usize::from(query.name_len);
        let tail = window::<255, 24>(&self.bytes[NAME_AT..], name_len);
        let rest =
            usize::from(query.len).wrapping_sub(DNS_HEADER_LEN + name_len + QUESTION_TAIL_LEN);
        query.qtype = get_be16(tail, 0);
        query.edns_size = 0;
        query.edns_flags = 0;
        let plain = if self.bytes[MESSAGE_AT + 11] == 0 {
            rest == 0
        } else {
            let opt = &tail[QUESTION_TAIL_LEN..];
            query.edns_size = get_be16(opt, 3).max(MIN_UDP_SIZE);
            query.edns_flags = get_be16(opt, 7);
            is_plain_opt(opt, rest)
        };
        if !plain || get_be16(tail, 2) != CLASS_IN {
            return false;
        }
        let checking_disabled = query.flags & FLAG_CHECKING_DISABLED != 0;
        query.selector = selector(
            name_len,
            query.qtype,
            query.dnssec_ok(),
            checking_disabled,
            scope,
        );
        reload_all();
        true
    }

    #[inline(always)]
    fn hash_name(&mut self, seed: u64) {
        let query = &mut self.exchange.query;
        // The name's final zero is left out here, since the last word is padded with zeros anyway.
        let len = usize::from(query.name_len).wrapping_sub(1);
        let mut hasher = Hasher::new(seed, query.selector);
        for index in up_to::<31>(&(len / 8)) {
            let word = lower_case(get_word(&self.bytes, NAME_AT + index * 8));
            query.name[index] = word;
            hasher.add(word);
        }
        query.hash = hasher.0;
        reload_all();

        let query = &mut self.exchange.query;
        let len = usize::from(query.name_len).wrapping_sub(1);
        let index = masked::<31>(len / 8);
        let wanted = (1 << (len % 8 * 8)) - 1;
        let word = lower_case(get_word(&self.bytes, NAME_AT + index * 8) & wanted);
        query.name[index] = word;
        let mut hasher = Hasher(query.hash);
        hasher.add(word);
        query.hash = hasher.finish();
        reload_all();
    }
}

/// Whether this OPT record is of version 0, sets no flag except DO, and has no option except a
/// cookie.
#[inline(always)]
fn is_plain_opt(opt: &[u8], len: usize) -> bool {
    let options_len = usize::from(get_be16(opt, 9));
    let cookie_len = usize::from(get_be16(opt, 13));
    // RFC 7873 section 4: a client cookie has 8 bytes, and a server cookie of 8 to 32 may follow.
    let is_cookie = || {
        get_be16(opt, 11) == OPTION_COOKIE
            && options_len == cookie_len + 4
            && (cookie_len == 8 || (16..=40).contains(&cookie_len))
    };
    opt[0] == 0
        && get_be16(opt, 1) == TYPE_OPT
        && get_be16(opt, 5) == 0
        && get_be16(opt, 7) & !EDNS_DNSSEC_OK == 0
        && len == OPT_LEN + options_len
        && (options_len == 0 || is_cookie())
}

/// Converts eight bytes to lower case. Length bytes are below 64, so they are never taken for
/// letters.
#[inline(always)]
fn lower_case(word: u64) -> u64 {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let low_bits = word & (EACH * 0x7f);
    let from_a = low_bits + EACH * (0x80 - b'A' as u64);
    let past_z = low_bits + EACH * (0x7f - b'Z' as u64);
    word | (from_a & !past_z & !word & (EACH * 0x80)) >> 2
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_ascii_capitals_are_lowered() {
        for byte in 0..=u8::MAX {
            let bytes = [byte, 0xff, byte, b'Z', byte, 0, b'@', byte];
            let lowered = super::lower_case(u64::from_le_bytes(bytes)).to_le_bytes();
            assert_eq!(lowered, bytes.map(|byte| byte.to_ascii_lowercase()));
        }
    }
}
