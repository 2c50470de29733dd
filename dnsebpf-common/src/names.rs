//! What the programs know about names, for a query that the daemon cannot take.
//!
//! The table is a longest-prefix trie. A key is the scope and then the name's bytes in reverse, so
//! that a zone's key is a prefix of the keys of the names in it. Names are in lower case, which
//! leaves capitals free to mark where a label starts and where the name does.
//!
//! This module is public only for the daemon and the programs, and may change in any release.

use core::hint::black_box;

use bytemuck::{Pod, Zeroable};

use crate::Workspace;
use crate::bounded::{get, masked, put, put_be16, put_word, reload_all, up_to, window_mut};
use crate::query::{CLASS_IN, MAX_NAME_LEN, TYPE_A, TYPE_AAAA};
use crate::workspace::{DNS_HEADER_LEN, MESSAGE_AT, OPT_LEN};

/// How many entries the table holds.
pub const MAX_NAMES: usize = 5000;
/// With these limits a reply fits in 512 bytes, whatever the name.
pub const MAX_IPV4_ADDRESSES: usize = 12;
pub const MAX_IPV6_ADDRESSES: usize = 8;
pub const KEY_LEN: usize = 256;

const LABEL_START: u8 = b'A';
const NAME_START: u8 = b'Z';
/// A key is built backwards from this offset of the workspace, which is past the longest query.
const KEY_END: usize = 1280;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NameEntry {
    pub ipv6: [[u8; 16]; MAX_IPV6_ADDRESSES],
    pub ipv4: [[u8; 4]; MAX_IPV4_ADDRESSES],
    pub ttl: u32,
    /// The second word of a reply's header.
    pub reply_flags: u16,
    pub udp_size_cap: u16,
    pub ipv6_count: u8,
    pub ipv4_count: u8,
    /// The addresses apply to names of at least this length. That keeps a wildcard from matching its
    /// own parent.
    pub min_name_len: u8,
    pub flags: u8,
    pub padding: u32,
}

impl NameEntry {
    /// The name is in the cluster's zone.
    pub const IN_CLUSTER: u8 = 1;
    /// The configuration gives the name an answer that the fallback may not know.
    pub const CONFIGURED: u8 = 2;
    /// The entry holds the name's addresses.
    pub const LISTED: u8 = 4;
}

/// Returns the key of a zone, or of one name, and its length in bits. The name is in wire form and
/// lower case.
pub fn key(scope: u8, name: &[u8], is_exact: bool) -> ([u8; KEY_LEN], u32) {
    let labels = &name[..name.len().clamp(1, MAX_NAME_LEN) - 1];
    let mut key = [0; KEY_LEN];
    key[0] = scope;
    let mut label_at = 0;
    for (at, &byte) in labels.iter().enumerate() {
        key[labels.len() - at] = if at == label_at {
            label_at += usize::from(byte) + 1;
            LABEL_START
        } else {
            byte
        };
    }
    key[labels.len() + 1] = NAME_START;
    let len = 1 + labels.len() + usize::from(is_exact);
    (key, len as u32 * 8)
}

impl Workspace {
    /// Returns the parsed query's key, after its length in bits, as the kernel's trie takes it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn name_key(&mut self, scope: u8) -> &[u8] {
        for index in 0..32 {
            let reversed = self.exchange.query.name[index].swap_bytes();
            put_word(&mut self.bytes, KEY_END - 8 - index * 8, reversed);
        }
        self.bytes[KEY_END] = NAME_START;
        reload_all();
        let mut at = 0;
        for _ in 0..MAX_NAME_LEN.div_ceil(2) {
            let index = masked::<255>(at);
            let label_len = self.bytes[MESSAGE_AT + DNS_HEADER_LEN + index];
            if label_len == 0 {
                break;
            }
            self.bytes[KEY_END - 256 + masked::<255>(!index)] = LABEL_START;
            at += usize::from(label_len) + 1;
        }
        reload_all();

        // The scope takes the place of the name's final zero.
        let name_len = usize::from(self.exchange.query.name_len);
        let before_name = &mut self.bytes[KEY_END - 4 - 256..];
        let key = window_mut::<255, { 4 + KEY_LEN }>(before_name, 256_usize.wrapping_sub(name_len));
        put(key, 0, ((name_len as u32 + 1) * 8).to_ne_bytes());
        key[4] = scope;
        key
    }

    /// Whether the parsed query is for an address.
    #[doc(hidden)]
    #[inline(always)]
    pub fn asks_for_address(&self) -> bool {
        matches!(self.exchange.query.qtype, TYPE_A | TYPE_AAAA)
    }

    /// Builds the reply to the parsed query from `entry`. Returns false, and changes nothing, unless
    /// the entry lists the name. A listed name has no records but its addresses.
    #[doc(hidden)]
    #[inline(always)]
    pub fn answer_listed(&mut self, entry: &NameEntry) -> bool {
        let query = &self.exchange.query;
        if entry.flags & NameEntry::LISTED == 0 || query.name_len < entry.min_name_len.into() {
            return false;
        }
        let (count, data_len) = match query.qtype {
            TYPE_A => (entry.ipv4_count, 4),
            TYPE_AAAA => (entry.ipv6_count, 16),
            _ => (0, 0),
        };
        let opt_len = if query.edns_size == 0 { 0 } else { OPT_LEN };
        let records_len = usize::from(count) * (12 + data_len);
        self.exchange.reply_len = (self.question_end() + records_len + opt_len) as u16;
        put_be16(&mut self.bytes, MESSAGE_AT + 6, count.into());
        reload_all();

        if self.exchange.query.qtype == TYPE_A {
            self.write_addresses(&entry.ipv4, entry.ipv4_count, entry.ttl);
        } else if self.exchange.query.qtype == TYPE_AAAA {
            self.write_addresses(&entry.ipv6, entry.ipv6_count, entry.ttl);
        }
        reload_all();
        let flags = self.reply_flags(entry.reply_flags);
        put_be16(&mut self.bytes, MESSAGE_AT + 2, flags);
        self.append_opt(entry.udp_size_cap);
        true
    }

    #[inline(always)]
    fn write_addresses<const LEN: usize, const MAX: usize>(
        &mut self,
        addresses: &[[u8; LEN]; MAX],
        count: u8,
        ttl: u32,
    ) {
        const POINTER_TO_QUESTION: u16 = 0xc000 | DNS_HEADER_LEN as u16;
        for index in up_to::<MAX>(&count.into()) {
            let at = self.question_end() + index * (12 + LEN);
            let record = window_mut::<511, 28>(&mut self.bytes[MESSAGE_AT..], at);
            put_be16(record, 0, POINTER_TO_QUESTION);
            put_be16(record, 2, self.exchange.query.qtype);
            put_be16(record, 4, CLASS_IN);
            put(record, 6, ttl.to_be_bytes());
            put_be16(record, 10, LEN as u16);
            // A plain copy from one map value to another would compile to a call of `memmove`.
            for part in (0..LEN).step_by(4) {
                let word = u32::from_ne_bytes(get(&addresses[index], part));
                put(record, 12 + part, black_box(word).to_ne_bytes());
            }
        }
    }
}
