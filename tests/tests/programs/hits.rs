//! What a hit looks like, and what is never one.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use dnsebpf_common::{CLUSTER_DNS_SCOPE, Outcome, PodRole};
use dnsebpf_tests::*;

use crate::frames::{Entry, Frame};
use crate::kernel::{FROM_POD, Kernel, REDIRECT, XDP, now_ns};

const NAME: &str = "WeB.Default.svc.cluster.local";

fn warmed(programs: &[&str]) -> (Kernel, Message, Entry) {
    let mut kernel = Kernel::load(programs);
    let question = query(NAME, RecordType::A);
    let entry = Entry::new(&question, vec![vec![10, 0, 0, 1]]);
    assert!(entry.publish(&mut kernel.cache));
    (kernel, question, entry)
}

fn outcome(kernel: &Kernel, payload: Vec<u8>) -> Outcome {
    kernel
        .run(FROM_POD, &Frame::udp(LOCAL_IP, payload).bytes())
        .outcome
}

/// Returns the query with an OPT record of this TTL field and these options.
fn with_opt(question: &Message, ttl: [u8; 4], options: &[u8]) -> Vec<u8> {
    let mut bytes = encode(question);
    bytes[11] = 1;
    [
        &bytes[..],
        &[0, 0, 41, 4, 208],
        &ttl,
        &[0, options.len() as u8],
        options,
    ]
    .concat()
}

#[test]
fn a_hit_is_answered_at_every_address_by_tc_and_xdp() {
    let (kernel, question, _) = warmed(&[FROM_POD, XDP]);
    for server in [LOCAL_IP, LOCAL_IP_V6, CLUSTER_IP, CLUSTER_IP_V6] {
        for (program, expected) in [
            (FROM_POD, (REDIRECT, Outcome::Hit)),
            (XDP, (3, Outcome::XdpHit)),
        ] {
            let frame = Frame::query(server, &question);
            let run = kernel.run(program, &frame.bytes());
            assert_eq!((run.action, run.outcome), expected);
            let reply = frame.reply_in(&run.frame);
            assert_eq!(reply.metadata.id, question.metadata.id);
            assert!(reply.queries[0].name().eq_case(question.queries[0].name()));
            assert_eq!(addresses(&reply), [ip("10.0.0.1")]);
            assert!(reply.edns.is_none());
        }
    }
}

#[test]
fn ttls_count_down_unless_they_are_kept() {
    let (mut kernel, question, mut entry) = warmed(&[FROM_POD]);
    let frame = Frame::query(LOCAL_IP, &question);
    let mut ttl = |entry: &Entry| {
        entry.publish(&mut kernel.cache);
        frame
            .reply_in(&kernel.run(FROM_POD, &frame.bytes()).frame)
            .answers[0]
            .ttl
    };
    entry.reply.expires_ns = now_ns() + 20_000_000_000;
    assert!((15..=20).contains(&ttl(&entry)));
    entry.reply.keep_ttls = true;
    assert_eq!(ttl(&entry), 999);

    entry.reply.expires_ns = now_ns();
    entry.publish(&mut kernel.cache);
    assert_eq!(outcome(&kernel, encode(&question)), Outcome::Miss);
}

#[test]
fn a_cookie_is_accepted_and_not_echoed() {
    let (kernel, question, _) = warmed(&[FROM_POD]);
    let frame = Frame::udp(
        LOCAL_IP,
        with_opt(&question, [0; 4], &[0, 10, 0, 8, 1, 2, 3, 4, 5, 6, 7, 8]),
    );
    let reply = Frame::parse(&kernel.run(FROM_POD, &frame.bytes()).frame).payload;
    assert!(
        reply.ends_with(&[10, 0, 0, 1, 0, 0, 41, 4, 208, 0, 0, 0, 0, 0, 0]),
        "{reply:?}"
    );
}

#[test]
fn every_part_of_the_key_counts() {
    let (mut kernel, question, mut entry) = warmed(&[FROM_POD]);
    let mut checking_disabled = encode(&question);
    checking_disabled[3] |= 0x10;
    for other in [
        encode(&query("web.default.svc.cluster.locam", RecordType::A)),
        encode(&query("web.defaults.vc.cluster.local", RecordType::A)),
        encode(&query(NAME, RecordType::AAAA)),
        with_opt(&question, [0, 0, 0x80, 0], &[]),
        checking_disabled,
    ] {
        assert_eq!(outcome(&kernel, other), Outcome::Miss);
    }

    kernel.control.addresses[0].scope.store(1, Relaxed);
    assert_eq!(outcome(&kernel, encode(&question)), Outcome::Miss);
    kernel.control.addresses[0].scope.store(0, Relaxed);
    kernel.set_pod_role(PodRole::ClusterDns);
    assert_eq!(outcome(&kernel, encode(&question)), Outcome::Miss);
    entry.key.scope = CLUSTER_DNS_SCOPE;
    entry.publish(&mut kernel.cache);
    assert_eq!(outcome(&kernel, encode(&question)), Outcome::Hit);
}

#[test]
fn an_unusual_query_goes_to_the_daemon() {
    let (kernel, question, _) = warmed(&[FROM_POD]);
    let plain = encode(&question);
    let changed = |at: usize, byte: u8| [&plain[..at], &[byte], &plain[at + 1..]].concat();
    let cases = [
        ("a response", changed(2, 0x81)),
        ("NOTIFY", changed(2, 0x20)),
        ("two questions", changed(5, 2)),
        ("a missing OPT", changed(11, 1)),
        ("a compressed name", changed(12, 0xc0)),
        ("class CH", changed(plain.len() - 1, 3)),
        ("a trailing byte", [&plain[..], &[0]].concat()),
        ("a cut question", plain[..plain.len() - 1].to_vec()),
        ("no payload", Vec::new()),
        ("EDNS version 1", with_opt(&question, [0, 1, 0, 0], &[])),
        (
            "a client subnet",
            with_opt(&question, [0; 4], &[0, 8, 0, 7, 0, 1, 24, 0, 10, 0, 0]),
        ),
        (
            "a short cookie",
            with_opt(&question, [0; 4], &[0, 10, 0, 2, 1, 2]),
        ),
    ];
    for (case, payload) in cases {
        assert_eq!(outcome(&kernel, payload), Outcome::MissUnusual, "{case}");
    }
}

#[test]
fn a_buffer_of_many_datagrams_is_never_answered() {
    const GSO_SIZE_AT: usize = 176;
    let (kernel, question, _) = warmed(&[FROM_POD]);
    let mut context = [0; GSO_SIZE_AT + 4];
    context[GSO_SIZE_AT] = 20;
    let run = kernel.run_with_context(
        FROM_POD,
        &Frame::query(LOCAL_IP, &question).bytes(),
        Some(&context),
    );
    assert_eq!(run.outcome, Outcome::MissUnusual);
}

#[test]
fn the_size_limits_hold_to_the_byte() {
    let mut kernel = Kernel::load(&[FROM_POD, XDP]);
    let longest = [
        "a".repeat(63),
        "B".repeat(63),
        "c".repeat(63),
        "d".repeat(61),
    ]
    .join(".");
    let plain = query(&longest, RecordType::NULL);
    let cases = [
        (None, u16::MAX, 512),
        (Some(100), u16::MAX, 512),
        (Some(4096), 700, 700),
        (Some(4096), u16::MAX, 1232),
    ];
    for (advertised, cap, limit) in cases {
        let question = advertised.map_or(plain.clone(), |size| with_edns(plain.clone(), size));
        let frame = Frame::query(LOCAL_IP_V6, &question);
        let room = limit - frame.payload.len() - 12;
        for (len, fits) in [(room, true), (room + 1, false)] {
            let mut entry = Entry::new(&question, vec![vec![0xab; len]]);
            entry.reply.udp_size_cap = cap;
            assert!(entry.publish(&mut kernel.cache));
            let (tc, xdp) = (
                kernel.run(FROM_POD, &frame.bytes()),
                kernel.run(XDP, &frame.bytes()),
            );
            if fits {
                assert_eq!(Frame::parse(&tc.frame).payload.len(), limit);
                assert_eq!(Frame::parse(&xdp.frame).payload.len(), limit);
            } else {
                assert_eq!(
                    (tc.outcome, xdp.outcome),
                    (Outcome::MissTooLarge, Outcome::XdpPassed)
                );
            }
        }
    }
}

#[test]
fn rotation_puts_each_address_first_about_as_often() {
    let mut kernel = Kernel::load(&[FROM_POD]);
    for (record_type, len) in [(RecordType::A, 4), (RecordType::AAAA, 16)] {
        let question = query(NAME, record_type);
        let mut entry = Entry::new(&question, (1..=3).map(|byte| vec![byte; len]).collect());
        entry.reply.rotate = true;
        entry.publish(&mut kernel.cache);
        let frame = Frame::query(LOCAL_IP, &question);
        let mut firsts = HashMap::<_, u32>::new();
        for _ in 0..900 {
            let mut answered =
                addresses(&frame.reply_in(&kernel.run(FROM_POD, &frame.bytes()).frame));
            *firsts.entry(answered[0]).or_default() += 1;
            answered.sort();
            answered.dedup();
            assert_eq!(answered.len(), 3);
        }
        assert!(
            firsts.len() == 3 && firsts.values().all(|count| (210..390).contains(count)),
            "{firsts:?}"
        );
    }
}

/// The programs read entries in whole words. Each added record moves the start of the records by
/// two bytes, and the first record's length moves the addresses after it to every offset in a word.
#[test]
fn records_are_copied_and_rotated_whole_wherever_they_start_in_a_word() {
    let mut kernel = Kernel::load(&[FROM_POD]);
    for (record_type, len) in [(RecordType::A, 4), (RecordType::AAAA, 16)] {
        let question = query(NAME, record_type);
        let frame = Frame::query(LOCAL_IP, &question);
        for (count, first_len) in (2..6).flat_map(|count| (20..28).map(move |len| (count, len))) {
            let addresses: Vec<Vec<u8>> = (0..count)
                .map(|index| (0..len).map(|byte| index * 16 + byte).collect())
                .collect();
            let first = vec![0xab; first_len];
            let mut entry = Entry::new(&question, [&[first], &addresses[..]].concat());
            entry.reply.rotate = true;
            entry.reply.keep_ttls = true;
            assert!(entry.publish(&mut kernel.cache));

            let reply = Frame::parse(&kernel.run(FROM_POD, &frame.bytes()).frame).payload;
            let (echoed, body) = reply[12..].split_at(frame.payload.len() - 12);
            assert_eq!(echoed, &frame.payload[12..]);
            let is_a_rotation = (0..count).any(|_| {
                entry.data[1..].rotate_left(1);
                entry.body() == body
            });
            assert!(is_a_rotation, "{count} after {first_len} bytes: {body:?}");
        }
    }
}
