//! Seeded properties of the table's writer, against a plain map.

use std::collections::HashMap;

use bytemuck::Zeroable;
use dnsebpf_common::{Bucket, Cursor, Key, MIN_PAGES, Page, Reply, Store, entries};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

struct Table {
    buckets: Vec<Bucket>,
    pages: Vec<Page>,
    cursor: Cursor,
}

impl Table {
    fn new(buckets: usize, pages: usize) -> Self {
        Self {
            buckets: vec![Bucket::zeroed(); buckets],
            pages: vec![Page::zeroed(); pages],
            cursor: Cursor::default(),
        }
    }

    fn store(&mut self) -> Store<'_> {
        Store {
            buckets: &mut self.buckets,
            pages: &mut self.pages,
            cursor: &mut self.cursor,
            seed: 1,
        }
    }

    /// Each entry's type and body.
    fn contents(&self) -> Vec<(u16, Vec<u8>)> {
        entries(&self.buckets, &self.pages, |key, reply| {
            (key.qtype, reply.body.to_vec())
        })
        .collect()
    }
}

fn key(qtype: u16) -> Key<'static> {
    Key {
        name: b"\x03web\x04test\0",
        qtype,
        dnssec_ok: true,
        checking_disabled: false,
        scope: 3,
    }
}

fn reply(body: &[u8]) -> Reply<'_> {
    Reply {
        flags: 0x8083,
        counts: [0, 1, 0],
        body,
        expires_ns: 9,
        keep_ttls: true,
        udp_size_cap: 1232,
        rotate: true,
        log: true,
        label: 4,
        origin: 5,
    }
}

fn record(len: u16, filler: u8) -> Vec<u8> {
    [
        &[0, 0, 10, 0, 1, 0, 0, 0, 5][..],
        &len.to_be_bytes(),
        &vec![filler; len.into()],
    ]
    .concat()
}

#[test]
fn an_entry_reads_back_as_it_was_published() {
    let (mut table, body) = (Table::new(4, MIN_PAGES), record(7, 1));
    assert!(table.store().publish(&key(1), &reply(&body)));
    let same = entries(&table.buckets, &table.pages, |read_key, read| {
        (read_key, read) == (key(1), reply(&body))
    });
    assert_eq!(same.collect::<Vec<_>>(), [true]);
}

#[test]
fn the_default_size_holds_ten_thousand_small_entries() {
    let (mut table, body) = (Table::new(8192, 30), record(100, 1));
    for qtype in 0..10_000 {
        table.store().publish(&key(qtype), &reply(&body));
    }
    assert!(table.contents().len() > 9_950);
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(53), failure_persistence: None, ..Config::default() })]

    /// The table is small enough for buckets to overflow and the ring to wrap many times.
    #[test]
    fn the_table_holds_only_latest_versions(steps in vec((0..200_u16, 0..1300_u16, any::<u8>()), 1..2000)) {
        let mut table = Table::new(16, MIN_PAGES);
        let mut latest = HashMap::new();
        for (qtype, len, filler) in steps {
            let body = record(len, filler);
            latest.remove(&qtype);
            if filler % 8 == 0 {
                table.store().withdraw(&key(qtype));
            } else if table.store().publish(&key(qtype), &reply(&body)) {
                latest.insert(qtype, body);
            } else {
                prop_assert!(12 + 14 + body.len() > 1232);
            }
            prop_assert_eq!(table.store().hits(&key(qtype)).is_some(), latest.contains_key(&qtype));
        }
        for (qtype, body) in table.contents() {
            prop_assert_eq!(latest.remove(&qtype), Some(body));
        }
    }

    #[test]
    fn a_body_that_is_not_its_records_withdraws_the_entry(cut in 0..21_usize, extra in vec(any::<u8>(), 1..30)) {
        let (mut table, body) = (Table::new(4, MIN_PAGES), record(10, 1));
        for damaged in [body[..cut].to_vec(), [&body[..], &extra].concat()] {
            table.store().publish(&key(1), &reply(&body));
            prop_assert!(!table.store().publish(&key(1), &reply(&damaged)));
            prop_assert!(table.contents().is_empty());
        }
    }
}
