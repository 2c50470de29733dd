//! Building the reply to a query from its entry.
//!
//! The daemon may reuse the entry's memory at any moment, so nothing read from it is trusted:
//! every offset is masked, and the result counts only if the slot is unchanged at the end.

use crate::bounded::{
    get, get_word, masked, put, put_be16, put_word, reload, up_to, window, window_mut,
};
use crate::query::{
    FLAG_AUTHENTIC_DATA, FLAG_CHECKING_DISABLED, FLAG_RECURSION_DESIRED, FLAG_RESPONSE,
    MIN_UDP_SIZE, QUESTION_TAIL_LEN, TYPE_OPT,
};
use crate::table::{
    ENTRY_WINDOW, HEADER_LEN, Header, KEEP_TTLS, LOG, MAX_HITS, MAX_RECORDS, PAGE_SPAN,
    RECORD_PREFIX_LEN, Slot, WAYS,
};
use crate::workspace::{DNS_HEADER_LEN, MESSAGE_AT, OPT_LEN};
use crate::{Bucket, MAX_REPLY_LEN, Outcome, Page, Workspace};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// An entry's memory, which starts on a word.
#[derive(Clone, Copy)]
struct Entry<'a>(&'a [u64; ENTRY_WINDOW / 8]);

impl<'a> Entry<'a> {
    #[inline(always)]
    fn at(page: &'a Page, offset: usize) -> Option<Self> {
        let words: &[u64; size_of::<Page>() / 8] = bytemuck::must_cast_ref(page);
        words[masked::<{ PAGE_SPAN / 8 - 1 }>(offset / 8)..]
            .first_chunk()
            .map(Self)
    }

    #[inline(always)]
    fn header(self) -> &'a Header {
        let words: &[u64; HEADER_LEN / 8] = self.0.first_chunk().expect("a header fits");
        bytemuck::must_cast_ref(words)
    }

    #[inline(always)]
    fn bytes(self) -> &'a [u8] {
        bytemuck::must_cast_slice(self.0)
    }
}

impl Workspace {
    /// Replaces the query's message by its reply. `bucket` is the one that the query's hash picks.
    /// After an error the parsed packet still holds, and the message's header is unchanged.
    #[inline(always)]
    pub fn answer<'a>(
        &mut self,
        bucket: &mut Bucket,
        page: impl FnOnce(u32) -> Option<&'a Page>,
        now_ns: u64,
    ) -> Result<(), Outcome> {
        let slot = self.find_slot(bucket).ok_or(Outcome::Miss)?;
        let entry = page(slot.page() as u32).and_then(|page| Entry::at(page, slot.offset()));
        let Some(entry) = entry.filter(|entry| self.is_asked_for(*entry)) else {
            return Err(Outcome::Miss);
        };
        let expires_ns = entry.header().expires_ns;
        if expires_ns <= now_ns {
            return Err(Outcome::Miss);
        }
        self.measure_reply(entry.header())?;
        self.copy_records(entry);
        if entry.header().options & KEEP_TTLS == 0 {
            let ttl = (expires_ns - now_ns).wrapping_add(NANOS_PER_SECOND - 1) / NANOS_PER_SECOND;
            self.set_ttls(entry, ttl as u32);
        }
        if entry.header().run_count > 1 {
            self.rotate_addresses(entry, now_ns);
        }
        let header = entry.header();
        let counts = header.counts;
        self.exchange.label = header.label;
        self.log = (header.options & LOG).into();
        self.exchange.reply_flags = self.reply_flags(header.flags);
        self.append_opt(header.udp_size_cap);

        reload(bucket);
        let way = masked::<7>(self.way as usize);
        if bytemuck::must_cast_ref::<_, [u64; 8]>(bucket)[way] != self.slot {
            return Err(Outcome::MissChanged);
        }
        if bucket.hits[way] < MAX_HITS {
            bucket.hits[way] += 1;
        }
        put_be16(&mut self.bytes, MESSAGE_AT + 2, self.exchange.reply_flags);
        put_word(&mut self.bytes, MESSAGE_AT + 4, counts);
        self.bytes[MESSAGE_AT + 11] += u8::from(self.exchange.query.edns_size != 0);
        reload(self);
        Ok(())
    }

    #[inline(always)]
    fn find_slot(&mut self, bucket: &Bucket) -> Option<Slot> {
        for way in 0..WAYS {
            let slot = Slot(bucket.slots[way]);
            if slot.may_hold(self.exchange.query.hash) {
                self.slot = slot.0;
                self.way = way as u32;
                reload(self);
                return Some(Slot(self.slot));
            }
        }
        None
    }

    #[inline(always)]
    fn is_asked_for(&self, entry: Entry) -> bool {
        let query = &self.exchange.query;
        let mut differences = entry.header().selector ^ query.selector;
        for index in up_to::<32>(usize::from(query.name_len).div_ceil(8)) {
            differences |= entry.0[HEADER_LEN / 8 + index] ^ query.name[index];
        }
        reload(self);
        differences == 0
    }

    #[inline(always)]
    fn question_end(&self) -> usize {
        DNS_HEADER_LEN + usize::from(self.exchange.query.name_len) + QUESTION_TAIL_LEN
    }

    #[inline(always)]
    fn measure_reply(&mut self, header: &Header) -> Result<(), Outcome> {
        let (opt_len, limit) = match self.exchange.query.edns_size {
            0 => (0, MIN_UDP_SIZE),
            size => (OPT_LEN, size.min(header.udp_size_cap)),
        };
        let len = self.question_end() + usize::from(header.body_len) + opt_len;
        if len > usize::from(limit).min(MAX_REPLY_LEN) {
            return Err(Outcome::MissTooLarge);
        }
        self.exchange.reply_len = len as u16;
        reload(self);
        Ok(())
    }

    #[inline(always)]
    fn copy_records(&mut self, entry: Entry) {
        let question_end = self.question_end();
        let len = usize::from(entry.header().body_len);
        let from = window::<1023, MAX_REPLY_LEN>(entry.bytes(), entry.header().body_at());
        let to = window_mut::<511, MAX_REPLY_LEN>(&mut self.bytes[MESSAGE_AT..], question_end);
        for index in up_to::<{ MAX_REPLY_LEN / 8 }>(len.div_ceil(8)) {
            put_word(to, index * 8, get_word(from, index * 8));
        }
        reload(self);
    }

    #[inline(always)]
    fn set_ttls(&mut self, entry: Entry, ttl: u32) {
        let question_end = self.question_end();
        let offsets =
            window::<511, { MAX_RECORDS * 2 }>(entry.bytes(), entry.header().ttl_offsets_at());
        for index in up_to::<MAX_RECORDS>(entry.header().records.into()) {
            let at = question_end + usize::from(u16::from_le_bytes(get(offsets, index * 2)));
            put(
                window_mut::<2047, 4>(&mut self.bytes[MESSAGE_AT..], at),
                0,
                ttl.to_be_bytes(),
            );
        }
        reload(self);
    }

    /// Moves each address of the run up by the same random number of places.
    #[inline(always)]
    fn rotate_addresses(&mut self, entry: Entry, now_ns: u64) {
        let header = entry.header();
        let count = u64::from(header.run_count).max(1);
        let stride = usize::from(header.run_stride);
        let first_at = usize::from(header.run_at) + RECORD_PREFIX_LEN;
        let (from_at, to_at) = (header.body_at() + first_at, self.question_end() + first_at);
        // The clock's low bits and the client's own random ID are random enough to spread load.
        let shift =
            (now_ns ^ u64::from(self.exchange.packet.dns_id)).wrapping_mul(0x9e37_79b9) >> 32;
        for index in up_to::<{ MAX_REPLY_LEN / 16 }>(count as usize) {
            let source = ((index as u64 + shift) % count) as usize;
            let from = window::<2047, 16>(entry.bytes(), from_at + source * stride);
            let to = window_mut::<2047, 16>(&mut self.bytes[MESSAGE_AT..], to_at + index * stride);
            put::<4>(to, 0, get(from, 0));
            if stride > RECORD_PREFIX_LEN + 4 {
                put::<4>(to, 4, get(from, 4));
                put_word(to, 8, get_word(from, 8));
            }
        }
        reload(self);
    }

    #[inline(always)]
    fn reply_flags(&self, stored: u16) -> u16 {
        const ECHOED: u16 = FLAG_RECURSION_DESIRED | FLAG_CHECKING_DISABLED;
        let query = &self.exchange.query;
        // RFC 6840 section 5.8: AD goes only to a client that set DO or AD.
        let wanted = if query.dnssec_ok() {
            FLAG_AUTHENTIC_DATA
        } else {
            query.flags
        };
        let cleared = ECHOED | (FLAG_AUTHENTIC_DATA & !wanted);
        FLAG_RESPONSE | (stored & !cleared) | (query.flags & ECHOED)
    }

    #[inline(always)]
    fn append_opt(&mut self, udp_size_cap: u16) {
        let query = &self.exchange.query;
        if query.edns_size == 0 {
            return;
        }
        let at = usize::from(self.exchange.reply_len).wrapping_sub(OPT_LEN);
        let opt = window_mut::<2047, OPT_LEN>(&mut self.bytes[MESSAGE_AT..], at);
        opt[0] = 0;
        put_be16(opt, 1, TYPE_OPT);
        put_be16(opt, 3, query.edns_size.min(udp_size_cap));
        put_be16(opt, 5, 0);
        put_be16(opt, 7, query.edns_flags);
        put_be16(opt, 9, 0);
    }
}
