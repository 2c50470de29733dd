//! The kernel's cache in ordinary memory.

use dnsebpf_common::{Bucket, Cursor, Key, MIN_PAGES, Page, Reply, TableWriter, Workspace};

use crate::wire::{Answer, Flags, Query, ReplyLimits};

const SEED: u64 = 0x5eed;
const BUCKETS: usize = 4;
const TTL: u32 = 30;

pub struct Table {
    pub buckets: Vec<Bucket>,
    pub pages: Vec<Page>,
    cursor: Cursor,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            buckets: bytemuck::zeroed_vec(BUCKETS),
            pages: bytemuck::zeroed_vec(MIN_PAGES),
            cursor: Cursor::default(),
        }
    }
}

impl Table {
    pub fn store(&mut self) -> TableWriter<'_> {
        TableWriter {
            buckets: &mut self.buckets,
            pages: &mut self.pages,
            cursor: &mut self.cursor,
            seed: SEED,
        }
    }

    /// Whether the loaded packet is a hit.
    pub fn answer(&mut self, workspace: &mut Workspace) -> bool {
        if !workspace.read_query(0, SEED) {
            return false;
        }
        let bucket = &mut self.buckets[workspace.exchange.query.hash() as usize % BUCKETS];
        workspace
            .answer(bucket, |page| self.pages.get(page as usize), 0)
            .is_ok()
    }
}

pub fn key(query: &Query) -> Key<'_> {
    Key {
        name: query.name().as_wire(),
        qtype: query.qtype.into(),
        dnssec_ok: query.dnssec_ok(),
        checking_disabled: query.flags.has(Flags::CD),
        scope: 0,
    }
}

pub fn reply(answer: &Answer) -> Reply<'_> {
    Reply {
        flags: answer.header_word(),
        counts: answer.counts(),
        body: answer.body(),
        expires_ns: u64::from(TTL) * 1_000_000_000,
        keep_ttls: false,
        udp_size_cap: u16::MAX,
        rotate: false,
        log: false,
        label: 0,
        origin: 0,
    }
}

/// Returns the reply that the daemon would send for the same entry.
pub fn userspace_hit(query: &Query, answer: &Answer) -> Vec<u8> {
    let mut answer = Answer::from_parts(
        answer.header_word(),
        answer.counts(),
        answer.body().to_vec(),
    );
    answer.map_ttls(|_| TTL);
    let limits = ReplyLimits {
        udp_size_cap: u16::MAX,
        max_datagram: Some(u16::MAX),
    };
    let mut message = Vec::new();
    answer.render(query, limits, &mut message);
    message
}
