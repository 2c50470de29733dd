//! Seeded properties of the table's writer, against a plain map.

use std::collections::HashMap;
use std::thread;

use bytemuck::Zeroable;
use dnsebpf_common::shared::{self, SharedBucket, SharedPage, SharedTableWriter};
use dnsebpf_common::{Bucket, Cursor, Key, MIN_PAGES, Page, Reply, TableWriter, entries};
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

    fn writer(&mut self) -> TableWriter<'_> {
        TableWriter {
            buckets: &mut self.buckets,
            pages: &mut self.pages,
            cursor: &mut self.cursor,
            seed: 1,
        }
    }

    /// Returns each entry's type and body.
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
    assert!(table.writer().publish(&key(1), &reply(&body)));
    let same = entries(&table.buckets, &table.pages, |read_key, read| {
        (read_key, read) == (key(1), reply(&body))
    });
    assert_eq!(same.collect::<Vec<_>>(), [true]);
}

/// Each record adds two bytes to its entry, so the longest entry is a full reply of empty records.
#[test]
fn the_longest_entries_are_stored() {
    for label_len in 1..=63 {
        let name = [&[label_len][..], &vec![b'a'; label_len.into()], &[0]].concat();
        let room = 1232 - 16 - name.len() as u16;
        let body = [
            record(0, 0).repeat(usize::from(room / 11 - 1)),
            record(room % 11, 1),
        ]
        .concat();
        let key = Key {
            name: &name,
            ..key(1)
        };
        let reply = Reply {
            counts: [room / 11, 0, 0],
            ..reply(&body)
        };
        let mut table = Table::new(4, MIN_PAGES);
        assert!(table.writer().publish(&key, &reply));
        assert_eq!(table.contents(), [(1, body)]);
    }
}

#[test]
fn the_default_size_holds_ten_thousand_small_entries() {
    let (mut table, body) = (Table::new(8192, 30), record(100, 1));
    for qtype in 0..10_000 {
        table.writer().publish(&key(qtype), &reply(&body));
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
                table.writer().withdraw(&key(qtype));
            } else if table.writer().publish(&key(qtype), &reply(&body)) {
                latest.insert(qtype, body);
            } else {
                prop_assert!(12 + 14 + body.len() > 1232);
            }
            prop_assert_eq!(table.writer().hits(&key(qtype)).is_some(), latest.contains_key(&qtype));
        }
        for (qtype, body) in table.contents() {
            prop_assert_eq!(latest.remove(&qtype), Some(body));
        }
    }

    #[test]
    fn a_body_that_is_not_its_records_withdraws_the_entry(cut in 0..21_usize, extra in vec(any::<u8>(), 1..30)) {
        let (mut table, body) = (Table::new(4, MIN_PAGES), record(10, 1));
        for damaged in [body[..cut].to_vec(), [&body[..], &extra].concat()] {
            table.writer().publish(&key(1), &reply(&body));
            prop_assert!(!table.writer().publish(&key(1), &reply(&damaged)));
            prop_assert!(table.contents().is_empty());
        }
    }
}

/// The ring is so small that its memory is reused every few hundred writes. Each version of an
/// entry repeats its number in every byte, and has its own length.
#[test]
fn a_table_that_is_being_written_yields_only_whole_entries() {
    const COPIES: usize = 5000;
    let buckets: [SharedBucket; 16] = Default::default();
    let pages: Vec<_> = (0..MIN_PAGES).map(|_| SharedPage::default()).collect();
    let version = |number: u8| record(600 + u16::from(number), number);
    let copies = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut copies = Vec::new();
            while copies.len() < COPIES {
                copies.extend(shared::entries(&buckets, &pages, |_, reply| {
                    reply.body.to_vec()
                }));
            }
            copies
        });
        let mut writer = SharedTableWriter {
            buckets: &buckets,
            pages: &pages,
            cursor: &mut Cursor::default(),
            seed: 1,
        };
        let mut number = 0_u8;
        while !reader.is_finished() {
            number = number.wrapping_add(1);
            writer.publish(&key((number % 32).into()), &reply(&version(number)));
        }
        reader.join().unwrap()
    });
    for body in copies {
        assert_eq!(body, version(body[11]));
    }
}

#[test]
fn the_released_names_still_work() {
    let (mut table, body) = (Table::new(4, MIN_PAGES), record(7, 1));
    let mut store = dnsebpf_common::Store {
        buckets: &mut table.buckets,
        pages: &mut table.pages,
        cursor: &mut table.cursor,
        seed: 1,
    };
    assert!(store.publish(&key(1), &reply(&body)));
    let exchange: dnsebpf_common::Exchange = dnsebpf_common::Workspace::zeroed().exchange;
    assert_eq!(exchange.query.name(), []);
}

impl Table {
    /// Counts a hit on every entry, as the programs would.
    fn hit_all(&mut self) {
        for bucket in &mut self.buckets {
            bytemuck::bytes_of_mut(bucket)[48..].fill(1);
        }
    }

    fn flood(&mut self, body: &[u8]) {
        for qtype in 1000..20_000 {
            assert!(self.writer().publish(&key(qtype), &reply(body)));
            assert_eq!(self.writer().hits(&key(qtype)), Some(0));
        }
    }
}

#[test]
fn entries_with_hits_outlast_a_flood_until_they_expire_or_fall_idle() {
    // The buckets overflow too.
    let (mut table, hot, cold) = (Table::new(256, 8), record(20, 1), record(20, 2));
    for qtype in 0..200 {
        table.writer().publish(&key(qtype), &reply(&hot));
    }
    table.hit_all();
    let kept = |table: &Table| table.contents().iter().filter(|it| it.1 == hot).count();
    table.flood(&cold);
    assert_eq!(kept(&table), 200);
    (0..3).for_each(|_| table.flood(&cold));
    assert_eq!(kept(&table), 0);

    table.writer().publish(&key(1), &reply(&hot));
    table.hit_all();
    table.cursor.set_time(reply(&hot).expires_ns);
    table.flood(&cold);
    assert_eq!(kept(&table), 0);
}

#[test]
fn a_ring_that_is_full_of_entries_with_hits_still_takes_new_ones() {
    let (mut table, body) = (Table::new(4096, MIN_PAGES), record(300, 1));
    for qtype in 0..1000 {
        table.writer().publish(&key(qtype), &reply(&body));
    }
    table.hit_all();
    table.flood(&body);
    assert!(table.contents().iter().all(|(_, read)| *read == body));
}
