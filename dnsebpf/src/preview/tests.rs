use std::net::IpAddr;

use hickory_proto::op::{Message, ResponseCode};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::*;
use crate::simulation::message::{address_reply, denial, framed, query};
use crate::simulation::script::Scenario;
use crate::simulation::{LOCAL_IP, run};

const TTL: u32 = 10;
const TICK: Duration = Duration::from_millis(100);

/// A preview beside a node whose cluster DNS is 10.0.0.1.
struct Observer {
    scenario: Scenario,
    preview: Preview,
}

impl Observer {
    async fn new(directives: &str) -> Self {
        let mut observer = Self {
            scenario: Scenario::new(),
            preview: Preview::new(10, 1 << 20),
        };
        observer.configure(directives);
        let rules = format!(
            "upstream 10.0.0.1 => A 192.0.2.1 ttl {TTL}\nupstream 10.0.0.2 => A 192.0.2.1 ttl {TTL}"
        );
        observer.scenario.play(&rules).await;
        observer
    }

    fn configure(&mut self, directives: &str) {
        let corefile = format!(
            ". {{\n{directives}\nforward . 10.0.0.1\n}}\nstub.test {{\ncache\nforward . 10.0.0.2\n}}"
        );
        self.scenario.node.load(&corefile);
        (self.preview).reconfigure(&self.scenario.node.instance.routing(), Instant::now());
    }

    fn see(&mut self, asker: Option<Asker>, is_tcp: bool, payload: &[u8]) {
        let observation = Observation {
            asker,
            client_port: 40_000,
            is_tcp,
            payload,
            is_whole: true,
        };
        let routing = self.scenario.node.instance.routing();
        self.preview.see(&observation, &routing, Instant::now());
    }

    fn exchange(&mut self, asker: Asker, name: &str, reply: impl FnOnce(&Message) -> Message) {
        let query = query(1, name, RecordType::A);
        self.see(Some(asker), false, &query.to_vec().unwrap());
        self.see(None, false, &reply(&query).to_vec().unwrap());
    }

    async fn tick(&mut self) {
        for sample in self.preview.take_samples(1, Instant::now()) {
            let answers = sample.take(self.scenario.node.instance.routing()).await;
            self.preview.add_answers(&answers, Instant::now());
        }
        sleep(TICK).await;
    }

    /// A pod asks all the while, and at second `n` cluster DNS gives it `reply(n)`. Returns the second
    /// at which a difference was first listed.
    async fn watch(
        &mut self,
        name: &str,
        seconds: u64,
        reply: impl Fn(u64, &Message) -> Message,
    ) -> Option<u64> {
        let started = Instant::now();
        while started.elapsed().as_secs() < seconds {
            let second = started.elapsed().as_secs();
            self.exchange(pod(1), name, |query| reply(second, query));
            self.tick().await;
            if self.preview.differences().next().is_some() {
                return Some(second);
            }
        }
        None
    }
}

fn pod(interface: u32) -> Asker {
    Asker {
        interface: Some(interface),
        source: ([10, 244, 0, 1], 40_000).into(),
        asked: LOCAL_IP,
        would_be_served: true,
    }
}

fn address(last: u8, query: &Message) -> Message {
    address_reply(query, &[IpAddr::from([192, 0, 2, last])], TTL)
}

fn nxdomain(query: &Message) -> Message {
    denial(query, ResponseCode::NXDomain, 1, TTL)
}

#[test]
fn the_estimate_is_what_the_real_cache_does_with_the_same_queries() {
    const QUERIES: u64 = 6000;
    for cache in ["cache 30", "cache 4", "cache 30 {\nprefetch 3\n}"] {
        run(async {
            let mut observer = Observer::new(cache).await;
            let (mut random, mut hits) = (StdRng::seed_from_u64(1), 0_u64);
            for _ in 0..QUERIES {
                let name = format!("n{}.test", 1000_f64.powf(random.random()) as u32);
                let packet = query(1, &name, RecordType::A).to_vec().unwrap();
                let node = &observer.scenario.node;
                match node.kernel_hit(LOCAL_IP, &packet) {
                    Some(_) => hits += 1,
                    None => assert!(node.send(1, LOCAL_IP, &packet).await.is_some()),
                }
                observer.exchange(pod(1), &name, |query| address(1, query));
                sleep(Duration::from_millis(random.random_range(0..40))).await;
            }
            let estimate = observer.preview.total;
            assert_eq!((estimate.queries, estimate.served), (QUERIES, QUERIES));
            let margin = QUERIES / 50;
            assert!(
                estimate.hits.abs_diff(hits) < margin && hits > QUERIES / 4,
                "{cache}: {estimate:?}, against {hits} hits"
            );
            let left = QUERIES - estimate.spared;
            let (least, most) = (left - margin, left + margin);
            let count = format!("10.0.0.1 was asked n*.test {least}..{most} times");
            observer.scenario.play(&count).await;
        });
    }
}

#[test]
fn cluster_dns_is_spared_what_other_upstreams_and_hosts_answer() {
    run(async {
        let mut observer = Observer::new("hosts {\n192.0.2.9 own.test\nfallthrough\n}").await;
        for name in ["a.stub.test", "own.test", "uncached.test"] {
            observer.exchange(pod(1), name, nxdomain);
            observer.tick().await;
        }
        observer.preview.total = Estimate::default();
        for name in ["b.stub.test", "own.test", "uncached.test"] {
            observer.exchange(pod(1), name, nxdomain);
        }
        let total = observer.preview.total;
        assert_eq!((total.hits, total.spared), (1, 2));
    });
}

#[test]
fn a_pod_that_would_not_be_served_is_counted_and_its_names_are_sent_nowhere() {
    run(async {
        let mut observer = Observer::new("cache").await;
        let denied = Asker {
            would_be_served: false,
            ..pod(1)
        };
        observer.exchange(denied, "secret.test", nxdomain);
        assert!(observer.preview.take_samples(9, Instant::now()).is_empty());
        let expected = Estimate {
            queries: 1,
            ..Estimate::default()
        };
        assert_eq!(observer.preview.clients[&Some(1)], expected);
    });
}

#[test]
fn only_the_reply_to_a_served_pods_plain_query_is_compared() {
    run(async {
        let mut observer = Observer::new("cache").await;
        let (plain, mut unchecked) = [1, 2].map(|id| query(id, "a.test", RecordType::A)).into();
        unchecked.metadata.checking_disabled = true;
        observer.exchange(pod(1), "a.test", |query| address(1, query));
        // This reply has another ID, and the next one's query has CD.
        observer.see(None, false, &nxdomain(&unchecked).to_vec().unwrap());
        observer.see(Some(pod(2)), false, &unchecked.to_vec().unwrap());
        observer.see(None, false, &nxdomain(&unchecked).to_vec().unwrap());
        observer.see(None, false, &nxdomain(&plain).to_vec().unwrap());
        assert_eq!(observer.preview.sampling().compared, 0);
        observer.tick().await;
        let sampling = observer.preview.sampling();
        assert_eq!((sampling.compared, sampling.undecided), (1, 0));
    });
}

#[test]
fn a_hosts_entry_is_listed_within_seconds_and_goes_with_its_line() {
    run(async {
        let mut observer = Observer::new("hosts {\n192.0.2.9 own.test\n}").await;
        // Cluster DNS has a new address each time, which hides nothing.
        let listed = observer.watch("own.test", 60, |n, it| address(100 + n as u8, it));
        assert_eq!(listed.await, Some(4));
        let (difference, _, asker) = observer.preview.differences().next().unwrap();
        assert_eq!(difference.dnsebpf.to_string(), "A 192.0.2.9");
        assert_eq!(difference.cluster_dns.to_string(), "A 192.0.2.104");
        assert_eq!(
            (&*difference.answered_by, asker.interface),
            ("hosts", Some(1))
        );

        observer.configure("hosts {\n192.0.2.9 own.test\n192.0.2.8 other.test\n}");
        assert_eq!(observer.preview.differences().count(), 1);
        observer.configure("");
        assert_eq!(observer.preview.differences().count(), 0);
    });
}

#[test]
fn another_upstreams_answer_is_listed_once_it_has_outlasted_the_ttls() {
    type Reply = fn(u64, &Message) -> Message;
    let cases: [(Reply, u64); 2] = [(|_, it| nxdomain(it), 21), (|_, it| address(2, it), 41)];
    for (reply, second) in cases {
        run(async {
            let mut observer = Observer::new("cache").await;
            assert_eq!(observer.watch("a.stub.test", 99, reply).await, Some(second));
            // Cluster DNS is mended.
            for _ in 0..610 {
                observer.exchange(pod(1), "a.stub.test", |query| address(1, query));
                observer.tick().await;
            }
            assert_eq!(observer.preview.differences().count(), 0);
        });
    }
}

#[test]
fn a_record_that_changes_or_rotates_is_no_difference() {
    let replies: [fn(u64, &Message) -> Message; 3] = [
        // Cluster DNS still has the old address, or the denial, for one TTL.
        |second, it| address(if second < TTL.into() { 2 } else { 1 }, it),
        |second, it| match second < TTL.into() {
            true => nxdomain(it),
            false => address(1, it),
        },
        |second, it| address(3 - (second / u64::from(TTL) % 3) as u8, it),
    ];
    for reply in replies {
        run(async {
            let mut observer = Observer::new("cache").await;
            assert_eq!(observer.watch("a.stub.test", 700, reply).await, None);
            assert_eq!(observer.preview.sampling().compared, 1);
        });
    }
}

#[test]
fn answers_that_vary_on_both_sides_are_no_difference() {
    let summary = |last: u8| Summary {
        rcode: "NOERROR".into(),
        records: vec![format!("A 192.0.2.{last}")],
    };
    let mut comparison = comparison::Comparison::default();
    let mut add = |ours, theirs| {
        let round = [&summary(ours), &summary(theirs)];
        comparison.add(round, Duration::ZERO, Instant::now()).0
    };
    assert_eq!([add(1, 2), add(3, 4)], [Finding::Undecided, Finding::Same]);
}

#[test]
fn a_name_that_matches_is_compared_once_in_ten_minutes_and_never_cached() {
    run(async {
        let mut observer = Observer::new("cache 300").await;
        let listed = observer.watch("a.test", 1300, |_, query| address(1, query));
        assert_eq!(listed.await, None);
        let count = "10.0.0.1 was asked a.test 3 times";
        observer.scenario.play(count).await;
        assert_eq!(observer.scenario.node.instance.cache.store().entries(), 0);
    });
}

#[test]
fn one_pods_flood_neither_grows_the_table_nor_displaces_another_pods_names() {
    run(async {
        let mut observer = Observer::new("cache").await;
        for _ in 0..2 {
            observer.exchange(pod(1), "kept.test", nxdomain);
        }
        for index in 0..5000 {
            observer.exchange(pod(2), &format!("r{index}.test"), nxdomain);
            sleep(Duration::from_millis(1)).await;
            assert!(observer.preview.sampling().questions <= 1024);
        }
        assert!(observer.preview.sampling().forgotten > 3000);
        let first = observer.preview.take_samples(1, Instant::now());
        assert_eq!(first[0].key.0.to_string(), "kept.test.");
    });
}

#[test]
fn every_query_in_a_segment_counts_even_one_that_is_cut_short() {
    run(async {
        let mut observer = Observer::new("cache").await;
        let mut padded = query(1, "a.test", RecordType::A).to_vec().unwrap();
        let mut segment = framed(&padded);
        padded.resize(900, 0);
        segment.extend(&framed(&padded)[..100]);
        observer.see(Some(pod(1)), true, &segment);
        assert_eq!(observer.preview.total.queries, 2);
    });
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_packet_yields_at_most_its_one_question(
        edits in prop::collection::vec((0..60_usize, any::<u8>()), 0..4),
        len in 0..60_usize,
        is_tcp: bool,
    ) {
        let message = query(1, "a.test", RecordType::A).to_vec().unwrap();
        let mut payload = if is_tcp { framed(&message) } else { message };
        let is_intact = edits.is_empty() && len >= payload.len();
        payload.truncate(len);
        for (at, byte) in edits {
            if let Some(edited) = payload.get_mut(at) {
                *edited = byte;
            }
        }
        let observation = Observation { asker: Some(pod(1)), client_port: 1, is_tcp, payload: &payload, is_whole: true };
        let count = packet::messages(&observation).count();
        prop_assert!(count <= 1 && count >= is_intact.into());
    }
}
