//! Building the reply to a query from its entry.
//!
//! The daemon may reuse the entry's memory at any moment, so nothing read from it is trusted:
//! every offset is masked, and the reply counts only if the entry's pointer is unchanged at the
//! end.
//!
//! These instructions are most of a hit's cost. So only the bytes in use are compared and copied,
//! a word at a time.

use crate::bounded::{
    get_word, masked, put, put_be16, put_word, reload, reload_all, up_to, window_mut,
};
use crate::query::{
    FLAG_AUTHENTIC_DATA, FLAG_CHECKING_DISABLED, FLAG_RECURSION_DESIRED, FLAG_RESPONSE,
    MIN_UDP_SIZE, QUESTION_TAIL_LEN, TYPE_OPT,
};
use crate::reader::{BucketMemory, EntryReader, PageMemory, Word};
use crate::table::{
    EntryPointer, HEADER_WORDS, Header, KEEP_TTLS, LOG, MAX_RECORDS, RECORD_PREFIX_LEN,
};
use crate::workspace::{DNS_HEADER_LEN, MESSAGE_AT, OPT_LEN};
use crate::{MAX_REPLY_LEN, Outcome, Workspace};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

impl Workspace {
    /// Does all of [`Self::answer`] except counting the hit. Returns the way that was hit.
    #[inline(always)]
    pub(crate) fn build_reply<'a, P: PageMemory + 'a>(
        &mut self,
        bucket: &impl BucketMemory,
        page: impl FnOnce(u32) -> Option<&'a P>,
        now_ns: u64,
    ) -> Result<usize, Outcome> {
        let pointer = self.find_pointer(bucket).ok_or(Outcome::Miss)?;
        let page = page(pointer.page() as u32).ok_or(Outcome::Miss)?;
        let entry = &mut EntryReader::new(page, pointer.offset()).ok_or(Outcome::Miss)?;
        let header = &entry.header();
        // This keeps the header in memory, from which a field takes one instruction to load.
        reload(header);
        if !self.has_same_key(entry, header) || header.expires_ns <= now_ns {
            return Err(Outcome::Miss);
        }
        self.measure_reply(header)?;
        self.copy_records(entry, header);
        if header.options & KEEP_TTLS == 0 {
            let left_ns = header.expires_ns - now_ns;
            let ttl = left_ns.wrapping_add(NANOS_PER_SECOND - 1) / NANOS_PER_SECOND;
            self.set_ttls(entry, header, ttl as u32);
        }
        if header.run_count > 1 {
            self.rotate_addresses(entry, header, now_ns);
        }
        self.exchange.label = header.label;
        self.log = (header.options & LOG).into();
        self.exchange.reply_flags = self.reply_flags(header.flags);
        self.append_opt(header.udp_size_cap);

        if !entry.is_still_at(bucket, self.way as usize, EntryPointer(self.pointer)) {
            return Err(Outcome::MissChanged);
        }
        put_be16(&mut self.bytes, MESSAGE_AT + 2, self.exchange.reply_flags);
        put_word(&mut self.bytes, MESSAGE_AT + 4, header.counts);
        // The OPT record counts as an additional record.
        self.bytes[MESSAGE_AT + 11] += u8::from(self.exchange.query.edns_size != 0);
        Ok(masked::<7>(self.way as usize))
    }

    /// Finds the bucket's pointer for the query's hash, and notes it and its way in the workspace.
    /// This is a hit's slowest step, since the bucket is seldom in the CPU's cache.
    #[inline(always)]
    fn find_pointer(&mut self, bucket: &impl BucketMemory) -> Option<EntryPointer> {
        let (way, pointer) = bucket.find(self.exchange.query.hash)?;
        self.pointer = pointer.0;
        self.way = way as u32;
        reload_all();
        Some(EntryPointer(self.pointer))
    }

    #[inline(always)]
    fn has_same_key(&self, entry: &mut EntryReader<impl Word>, header: &Header) -> bool {
        let query = &self.exchange.query;
        let mut differences = header.selector ^ query.selector;
        for index in up_to::<32>(&usize::from(query.name_len).div_ceil(8)) {
            differences |= entry.word(HEADER_WORDS + index) ^ query.name[index];
        }
        reload_all();
        differences == 0
    }

    #[inline(always)]
    pub(crate) fn question_end(&self) -> usize {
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
        reload_all();
        Ok(())
    }

    /// The records need not start on a word of the entry, but only whole words can be read. So the
    /// copy starts up to six bytes early, and its first word keeps the end of the question.
    #[inline(always)]
    fn copy_records(&mut self, entry: &mut EntryReader<impl Word>, header: &Header) {
        let early = header.body_at() % 8;
        let further_words = (early + usize::from(header.body_len)) / 8;
        let first_word = masked::<127>(header.body_at() / 8);
        let start = self.question_end() - early;
        let to = window_mut::<511, MAX_REPLY_LEN>(&mut self.bytes[MESSAGE_AT..], start);

        let question_bits = (1 << (early * 8)) - 1;
        let merged = get_word(to, 0) & question_bits | entry.word(first_word) & !question_bits;
        put_word(to, 0, merged);
        for index in up_to::<{ MAX_REPLY_LEN / 8 - 1 }>(&further_words) {
            put_word(to, 8 + index * 8, entry.word(first_word + 1 + index));
        }
        // With `reload_all` here, Linux 6.1 takes four times as long to verify `from_host`.
        reload(self);
    }

    #[inline(always)]
    fn set_ttls(&mut self, entry: &mut EntryReader<impl Word>, header: &Header, ttl: u32) {
        let question_end = self.question_end();
        let first_word = masked::<63>(header.ttl_offsets_at() / 8);
        for index in up_to::<MAX_RECORDS>(&header.records.into()) {
            // Each word holds four offsets.
            let offset = (entry.word(first_word + index / 4) >> (index % 4 * 16)) as u16;
            let at = question_end + usize::from(offset);
            let field = window_mut::<2047, 4>(&mut self.bytes[MESSAGE_AT..], at);
            put(field, 0, ttl.to_be_bytes());
        }
        reload_all();
    }

    /// Moves each address of the run up by the same random number of positions.
    #[inline(always)]
    fn rotate_addresses(
        &mut self,
        entry: &mut EntryReader<impl Word>,
        header: &Header,
        now_ns: u64,
    ) {
        let count = u64::from(header.run_count).max(1);
        let stride = usize::from(header.run_stride);
        let is_ipv6 = stride > RECORD_PREFIX_LEN + 4;
        let first_at = usize::from(header.run_at) + RECORD_PREFIX_LEN;
        let (from_at, to_at) = (header.body_at() + first_at, self.question_end() + first_at);
        // The clock's low bits and the client's own random ID are random enough to spread load.
        let shift =
            (now_ns ^ u64::from(self.exchange.packet.dns_id)).wrapping_mul(0x9e37_79b9) >> 32;
        for index in up_to::<{ MAX_REPLY_LEN / 16 }>(&(count as usize)) {
            let source = ((index as u64 + shift) % count) as usize;
            let from = from_at + source * stride;
            let to = window_mut::<2047, 16>(&mut self.bytes[MESSAGE_AT..], to_at + index * stride);
            let first_word = entry.unaligned_word(from);
            if is_ipv6 {
                put_word(to, 0, first_word);
                put_word(to, 8, entry.unaligned_word(from + 8));
            } else {
                put(to, 0, (first_word as u32).to_le_bytes());
            }
        }
        reload_all();
    }

    #[inline(always)]
    pub(crate) fn reply_flags(&self, stored: u16) -> u16 {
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
    pub(crate) fn append_opt(&mut self, udp_size_cap: u16) {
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
