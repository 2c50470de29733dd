//! Turning a reply into a table entry, and back.

use crate::bounded::get_be16;
use crate::query::{MAX_NAME_LEN, MIN_UDP_SIZE, QUESTION_TAIL_LEN, TYPE_A, TYPE_AAAA, TYPE_OPT};
use crate::table::{
    HEADER_LEN, Hasher, Header, KEEP_TTLS, LOG, MAX_RECORDS, RECORD_PREFIX_LEN, ROTATE, selector,
};
use crate::workspace::DNS_HEADER_LEN;
use crate::{Key, MAX_REPLY_LEN, Reply};

/// The length of a record's type, class, TTL and data length.
const RECORD_FIXED_LEN: usize = 10;

impl Key<'_> {
    pub(crate) fn selector(&self) -> u64 {
        selector(
            self.name.len(),
            self.qtype,
            self.dnssec_ok,
            self.checking_disabled,
            self.scope,
        )
    }

    /// Returns the name as it is stored: in words, the last of them padded with zeros.
    pub(crate) fn name_words(&self) -> impl Iterator<Item = u64> {
        self.name.chunks(8).map(|chunk| {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            u64::from_le_bytes(word)
        })
    }

    /// Returns the same hash as the programs compute from a query for this key.
    pub(crate) fn hash(&self, seed: u64) -> u64 {
        Hasher::of_key(seed, self.selector(), self.name_words())
    }
}

/// A reply that has been checked and measured.
pub(crate) struct Encoded<'a> {
    header: Header,
    name: &'a [u8],
    ttl_offsets: [u16; MAX_RECORDS],
    body: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// Returns `None` if the reply is too large, or if its body does not match its record counts.
    pub fn new(key: &Key<'a>, reply: &Reply<'a>) -> Option<Self> {
        let reply_len = DNS_HEADER_LEN + key.name.len() + QUESTION_TAIL_LEN + reply.body.len();
        if !(1..=MAX_NAME_LEN).contains(&key.name.len()) || reply_len > MAX_REPLY_LEN {
            return None;
        }
        let [answers, authorities, additionals] = reply.counts;
        let records = usize::from(answers) + usize::from(authorities) + usize::from(additionals);
        let mut ttl_offsets = [0; MAX_RECORDS];
        let mut run = AddressRun::default();
        let mut at = 0;
        for (index, ttl_offset) in ttl_offsets.get_mut(..records)?.iter_mut().enumerate() {
            let fixed_at = skip_name(reply.body, at)?;
            let fixed = reply.body.get(fixed_at..fixed_at + RECORD_FIXED_LEN)?;
            let end = fixed_at + RECORD_FIXED_LEN + usize::from(get_be16(fixed, 8));
            if get_be16(fixed, 0) == TYPE_OPT || end > reply.body.len() {
                return None;
            }
            if reply.rotate && index < usize::from(answers) {
                run.add(reply.body, at, end);
            }
            *ttl_offset = fixed_at as u16 + 4;
            at = end;
        }
        let option = |wanted: bool, bit: u8| if wanted { bit } else { 0 };
        let header = Header {
            selector: key.selector(),
            expires_ns: reply.expires_ns,
            origin: reply.origin,
            counts: bytemuck::cast([1, answers, authorities, additionals].map(u16::to_be)),
            label: reply.label,
            flags: reply.flags,
            udp_size_cap: reply.udp_size_cap.max(MIN_UDP_SIZE),
            body_len: reply.body.len() as u16,
            run_at: run.at as u16,
            run_count: run.count as u8,
            run_stride: run.stride as u8,
            records: records as u8,
            options: option(reply.keep_ttls, KEEP_TTLS)
                | option(reply.log, LOG)
                | option(reply.rotate, ROTATE),
        };
        (at == reply.body.len()).then_some(Self {
            header,
            name: key.name,
            ttl_offsets,
            body: reply.body,
        })
    }

    pub fn len(&self) -> usize {
        self.header.entry_len()
    }

    /// `entry` must hold zeros, which become the padding.
    pub fn write(&self, entry: &mut [u8]) {
        let ttl_offsets = bytemuck::cast_slice(&self.ttl_offsets[..self.header.records.into()]);
        for (at, part) in [
            (0, bytemuck::bytes_of(&self.header)),
            (HEADER_LEN, self.name),
            (self.header.ttl_offsets_at(), ttl_offsets),
            (self.header.body_at(), self.body),
        ] {
            entry[at..at + part.len()].copy_from_slice(part);
        }
    }
}

/// Reads the entry at the start of `bytes`.
pub(crate) fn decode(bytes: &[u8]) -> Option<(Key<'_>, Reply<'_>)> {
    let header: Header = bytemuck::pod_read_unaligned(bytes.get(..HEADER_LEN)?);
    if header.name_len() == 0 {
        return None;
    }
    let key = Key {
        name: bytes.get(HEADER_LEN..HEADER_LEN + header.name_len())?,
        qtype: (header.selector >> 16) as u16,
        dnssec_ok: header.selector >> 32 & 1 != 0,
        checking_disabled: header.selector >> 33 & 1 != 0,
        scope: (header.selector >> 8) as u8,
    };
    let [_, counts @ ..] = bytemuck::cast::<_, [u16; 4]>(header.counts).map(u16::from_be);
    let reply = Reply {
        flags: header.flags,
        counts,
        body: bytes
            .get(header.body_at()..)?
            .get(..header.body_len.into())?,
        expires_ns: header.expires_ns,
        keep_ttls: header.options & KEEP_TTLS != 0,
        udp_size_cap: header.udp_size_cap,
        rotate: header.options & ROTATE != 0,
        log: header.options & LOG != 0,
        label: header.label,
        origin: header.origin,
    };
    Some((key, reply))
}

/// Returns the offset just after the name that starts at `at`.
fn skip_name(body: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *body.get(at)? {
            0 => return Some(at + 1),
            len @ 1..=63 => at += usize::from(len) + 1,
            0xc0.. => return Some(at + 2),
            _ => return None,
        }
    }
}

/// The last run of adjacent address records with the same owner, type and class. They differ only
/// in their addresses, so rotating them only has to move those.
#[derive(Default)]
struct AddressRun {
    at: usize,
    count: usize,
    stride: usize,
}

impl AddressRun {
    /// If the record from `at` to `end` is an address record, it extends the run or starts a new
    /// one.
    fn add(&mut self, body: &[u8], at: usize, end: usize) {
        let stride = end - at;
        let is_address = body[at] >= 0xc0
            && matches!(
                (get_be16(body, at + 2), stride - RECORD_PREFIX_LEN),
                (TYPE_A, 4) | (TYPE_AAAA, 16)
            );
        if !is_address {
            return;
        }
        let is_adjacent = self.count > 0 && at == self.at + self.count * self.stride;
        // A record's first six bytes are its compressed owner, its type and its class.
        if is_adjacent && body[self.at..][..6] == body[at..][..6] {
            self.count += 1;
        } else {
            *self = Self {
                at,
                count: 1,
                stride,
            };
        }
    }
}
