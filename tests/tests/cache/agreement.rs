//! A miss, a userspace hit and a kernel hit give the same reply.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicUsize, Ordering};

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::opt::EdnsOption;
use hickory_proto::rr::rdata::{CNAME, MX, SRV};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::Setup;

const TYPES: [RecordType; 5] = [
    RecordType::A,
    RecordType::AAAA,
    RecordType::SRV,
    RecordType::TXT,
    RecordType::HTTPS,
];

fn labels() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let byte = prop_oneof![4 => b'a'..=b'z', 2 => b'A'..=b'Z', 1 => any::<u8>()];
    prop_oneof![
        vec(vec(byte.clone(), 1..12), 0..5),
        vec(vec(byte, 56..60), 4)
    ]
}

fn data() -> impl Strategy<Value = RData> {
    let host = || "[a-c]{1,3}\\.(example|test)".prop_map(|name| dns_name(&name));
    prop_oneof![
        4 => any::<u32>().prop_map(|bits| address_data(Ipv4Addr::from(bits).into())),
        2 => any::<u128>().prop_map(|bits| address_data(Ipv6Addr::from(bits).into())),
        1 => host().prop_map(|target| RData::CNAME(CNAME(target))),
        1 => host().prop_map(|target| RData::MX(MX::new(10, target))),
        1 => host().prop_map(|target| RData::SRV(SRV::new(0, 1, 80, target))),
        1 => (1..300usize).prop_map(text_data),
    ]
}

#[derive(Clone, Debug)]
struct Upstream {
    /// With none, the reply is a denial.
    answers: Vec<RData>,
    exists: bool,
    ttl: u32,
    authoritative: bool,
    authentic: bool,
}

prop_compose! {
    fn upstream()(
        answers in prop_oneof![Just(Vec::new()), vec(data(), 1..4), vec(data(), 4..40)],
        ttl in 60..100_000u32,
        [exists, authoritative, authentic] in any::<[bool; 3]>(),
    ) -> Upstream {
        Upstream { answers, exists, ttl, authoritative, authentic }
    }
}

impl Upstream {
    fn reply(&self, request: &Request) -> Message {
        let mut reply = match (self.answers.is_empty(), self.exists) {
            (true, true) => request.nodata(self.ttl),
            (true, false) => request.nxdomain(self.ttl),
            (false, _) => request.answer(self.ttl, self.answers.clone()),
        };
        reply.metadata.authoritative = self.authoritative;
        reply.metadata.authentic_data = self.authentic;
        reply
    }
}

prop_compose! {
    /// The name is filled in later.
    fn asking()(
        size in prop::option::of(prop_oneof![Just(512), Just(1232), Just(4096), 512..1300u16]),
        record_type in prop::sample::select(&TYPES[..]),
        [recursive, authentic, unchecked, dnssec_ok, cookie] in any::<[bool; 5]>(),
    ) -> Message {
        let mut query = query(".", record_type);
        query.metadata.recursion_desired = recursive;
        query.metadata.authentic_data = authentic;
        query.metadata.checking_disabled = unchecked;
        let mut query = size.into_iter().fold(query, with_edns);
        if let Some(edns) = &mut query.edns {
            edns.set_dnssec_ok(dnssec_ok);
            if cookie {
                edns.options_mut().insert(EdnsOption::Unknown(10, vec![9; 8]));
            }
        }
        query
    }
}

/// The message again with no TTLs. Encoding keeps the case of names, which comparing messages ignores.
fn timeless(mut reply: Message) -> Vec<u8> {
    for record in reply.answers.iter_mut().chain(&mut reply.authorities) {
        assert!((1..=600).contains(&record.ttl), "{record}");
        record.ttl = 0;
    }
    encode(&reply)
}

#[test]
fn every_tier_gives_the_same_reply() {
    const CASES: u32 = 200;
    let setup = Setup::with(
        &crate::corefile("cache 600"),
        &["--local-ip", &format!("{LOCAL_IP},{LOCAL_IP_V6}")],
    );
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(53),
        failure_persistence: None,
        ..Config::default()
    };
    let (serial, in_kernel) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let cases = (labels(), asking(), upstream(), any::<bool>());
    let outcome =
        TestRunner::new(config).run(&cases, |(mut labels, mut query, upstream, over_ipv6)| {
            labels.push(format!("n{}", serial.fetch_add(1, Ordering::Relaxed)).into_bytes());
            query.queries[0].name = Name::from_labels(labels.iter().map(Vec::as_slice)).unwrap();
            let records = upstream.answers.len();
            setup
                .upstream
                .respond(move |request| upstream.reply(request));
            let server = if over_ipv6 { LOCAL_IP_V6 } else { LOCAL_IP };
            let client = setup.pod.connect(Transport::Udp, server).unwrap();
            let ask = || {
                client.send(&query).unwrap();
                let bytes = client.receive_bytes().unwrap();
                (Message::from_vec(&bytes).unwrap(), bytes.len())
            };

            let (miss, len) = ask();
            let asked_upstream = setup.upstream.total();
            let (hit, hit_len) = ask();
            let whole = setup.pod.exchange(Transport::Tcp, server, &query);
            prop_assert_eq!(setup.upstream.total(), asked_upstream);
            prop_assert!(len <= query.max_payload().into() && hit_len == len);
            prop_assert!(miss.queries[0].name.eq_case(&query.queries[0].name));
            prop_assert_eq!(whole.answers.len(), records);
            prop_assert_eq!(timeless(miss.clone()), timeless(hit));
            if !miss.truncation {
                in_kernel.fetch_add((len <= 1232).into(), Ordering::Relaxed);
                prop_assert_eq!(timeless(miss), timeless(whole));
            }
            Ok(())
        });
    outcome.unwrap();
    let in_kernel = in_kernel.into_inner() as u64;
    assert_eq!(setup.daemon.kernel_hits(), in_kernel);
    assert!(in_kernel > u64::from(CASES) / 2);
}
