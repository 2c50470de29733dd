//! The kernel's trie finds the entry that a search by labels finds, whatever bytes the labels hold.

use std::cell::RefCell;
use std::collections::BTreeSet;

use aya::maps::lpm_trie::{Key, LpmTrie};
use bytemuck::Zeroable;
use dnsebpf_common::names::{self, KEY_LEN, NameEntry};
use dnsebpf_common::{Audience, Outcome};
use dnsebpf_tests::*;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;

use crate::frames::Frame;
use crate::kernel::{FROM_POD, Kernel};
use crate::properties::runner;

type Labels = Vec<Vec<u8>>;
type Value = [u8; size_of::<NameEntry>()];

/// There are few labels, so that names often match. Some look like lengths or like the key's marks.
fn name() -> impl Strategy<Value = Labels> {
    let labels: [&[u8]; 7] = [b"a", b"A", b"Z", b"aa", b"\x01a", b"a\x01a", &[b'z'; 62]];
    vec(select(labels.map(<[u8]>::to_vec).to_vec()), 0..4)
}

fn lower_case(labels: &[Vec<u8>]) -> Labels {
    labels
        .iter()
        .map(|label| label.to_ascii_lowercase())
        .collect()
}

fn trie_key((labels, is_exact): &(Labels, bool)) -> Key<[u8; KEY_LEN]> {
    let with_length = |label: &Vec<u8>| [&[label.len() as u8], &label[..]].concat();
    let wire: Vec<u8> = labels.iter().flat_map(with_length).chain([0]).collect();
    let (bytes, bits) = names::key(0, &wire, *is_exact);
    Key::new(bits, bytes)
}

fn entry(number: usize) -> Value {
    let mut entry = NameEntry {
        reply_flags: 0x8400,
        ipv4_count: 1,
        flags: NameEntry::LISTED,
        ..NameEntry::zeroed()
    };
    entry.ipv4[0] = [10, 0, 0, number as u8];
    bytemuck::must_cast(entry)
}

#[test]
fn a_name_gets_its_own_entry_or_else_its_closest_zones() {
    let kernel = RefCell::new(Kernel::load(&[FROM_POD]));
    kernel.borrow().set_audience(Audience::Nobody);
    let property = |(listed, asked): (BTreeSet<(Labels, bool)>, Labels)| {
        let kernel = &mut *kernel.borrow_mut();
        let mut trie = LpmTrie::<_, _, Value>::try_from(kernel.map_mut("NAMES")).unwrap();
        for key in trie.keys().collect::<Vec<_>>() {
            trie.remove(&key.unwrap()).unwrap();
        }
        for (number, key) in listed.iter().enumerate() {
            trie.insert(&trie_key(key), entry(number), 0).unwrap();
        }

        let lower = lower_case(&asked);
        let matching = listed.iter().enumerate().filter(|(_, (labels, is_exact))| {
            lower.ends_with(labels) && (!is_exact || lower == *labels)
        });
        let best = matching.max_by_key(|(_, (labels, is_exact))| (labels.len(), *is_exact));
        let mut question = query("a", RecordType::A);
        question.queries[0].set_name(Name::from_labels(asked).unwrap());
        let frame = Frame::query(CLUSTER_IP, &question);
        let run = kernel.run(FROM_POD, &frame.bytes());
        match best {
            Some((number, _)) => {
                let expected = ip(&format!("10.0.0.{number}"));
                prop_assert_eq!(addresses(&frame.reply_in(&run.frame)), [expected]);
            }
            None => prop_assert_eq!(run.outcome, Outcome::FallbackPassed),
        }
        Ok(())
    };
    let key = (name().prop_map(|name| lower_case(&name)), any::<bool>());
    let cases = (btree_set(key, 0..30), name());
    runner().run(&cases, property).unwrap();
}
