//! Seeded properties of the compiled program.

use std::cell::RefCell;

use bytemuck::Zeroable;
use dnsebpf_common::{Outcome, Workspace};
use dnsebpf_tests::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::frames::{Entry, Frame};
use crate::kernel::{self, Cache, FROM_POD, Kernel, SEED, XDP};

pub fn runner() -> TestRunner {
    TestRunner::new(Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(53),
        failure_persistence: None,
        ..Config::default()
    })
}

/// Generates a query for any legal name, of a type whose data may be any bytes, and an entry that
/// answers it.
fn query_and_entry() -> impl Strategy<Value = (Frame, Entry)> {
    let name = vec(vec(any::<u8>(), 1..=63), 0..8)
        .prop_filter_map("too long", |labels| Name::from_labels(labels).ok());
    let server = select(vec![LOCAL_IP, LOCAL_IP_V6, CLUSTER_IP, CLUSTER_IP_V6]);
    let data = vec(vec(any::<u8>(), 1..40), 0..16);
    (name, 300..30000_u16, data, server, any::<u16>()).prop_map(
        |(name, qtype, data, server, id)| {
            let mut question = with_edns(query("a", qtype.into()), 1232);
            question.queries[0].set_name(name);
            question.metadata.id = id;
            let mut entry = Entry::new(&question, data);
            entry.reply.keep_ttls = true;
            (Frame::query(server, &question), entry)
        },
    )
}

#[test]
fn any_name_is_answered_with_its_own_question_and_the_stored_records() {
    let kernel = RefCell::new(Kernel::load(&[FROM_POD, XDP]));
    let property = |(frame, entry): (Frame, Entry)| {
        let kernel = &mut *kernel.borrow_mut();
        prop_assert!(entry.publish(&mut kernel.cache));
        let (question, opt) = frame.payload[12..].split_at(entry.name.len() + 4);
        let header = [0x81, 0x80, 0, 1, 0, entry.data.len() as u8, 0, 0, 0, 1];
        let payload = [&frame.payload[..2], &header, question, &entry.body(), opt].concat();
        for program in [FROM_POD, XDP] {
            let reply = Frame::parse(&kernel.run(program, &frame.bytes()).frame);
            prop_assert_eq!(
                reply,
                Frame {
                    payload: payload.clone(),
                    ..frame.reversed()
                }
            );
        }
        Ok(())
    };
    runner().run(&query_and_entry(), property).unwrap();
}

#[test]
fn the_program_and_the_same_logic_on_the_host_agree_on_damaged_frames() {
    let kernel = RefCell::new(Kernel::load(&[FROM_POD]));
    let property = |((frame, entry), damage): ((Frame, Entry), Vec<(Index, u8)>)| {
        let kernel = &mut *kernel.borrow_mut();
        entry.publish(&mut kernel.cache);
        let mut bytes = frame.bytes();
        // The Ethernet header is spared, since the kernel refuses to run the test with a bad one.
        for (place, flipped) in damage {
            *place.get_mut(&mut bytes[14..]) ^= flipped;
        }
        let run = kernel.run(FROM_POD, &bytes);
        prop_assert_eq!(
            (run.outcome == Outcome::Hit).then_some(run.frame),
            answer_on_host(kernel, &bytes)
        );
        Ok(())
    };
    runner()
        .run(
            &(query_and_entry(), vec(any::<(Index, u8)>(), 0..3)),
            property,
        )
        .unwrap();
}

fn answer_on_host(kernel: &Kernel, frame: &[u8]) -> Option<Vec<u8>> {
    let mut workspace = Workspace::zeroed();
    let loaded = workspace.load(frame);
    let packet = workspace.exchange.packet;
    kernel.control.find(packet.destination)?;
    if !(loaded && packet.is_dns_to(53) && workspace.read_query(0, SEED)) {
        return None;
    }
    let Cache { buckets, pages, .. } = kernel.cache;
    let bucket = &buckets[workspace.exchange.query.hash() as usize % buckets.len()];
    workspace
        .answer_shared(bucket, |page| pages.get(page as usize), kernel::now_ns())
        .ok()?;
    let departure = workspace.turn_around();
    let mut reply =
        workspace.bytes[Workspace::frame_at(packet.is_ipv6())..][..departure.len].to_vec();
    reply[packet.checksum_offset()? as usize..][..2].copy_from_slice(&departure.checksum());
    Some(reply)
}
