//! Seeded runs of random queries, floods, upstream faults and reloads.
//!
//! `checks` has the rules that every reply must keep, and `bounds` those that hold whenever time
//! has passed. A seed decides the whole run. A failure prints its seed, and `DNSEBPF_SEEDS=N` repeats it;
//! `DNSEBPF_SEEDS=FIRST..LAST` runs a range.

mod bounds;
mod checks;
mod configuration;
mod upstreams;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use self::bounds::{LIMITS, Peaks};
use self::checks::{Flood, History, ReplyKind};
use self::configuration::{Configuration, ZONES};
use self::upstreams::{Condition, RandomUpstreams, SERVERS};
use super::clients::{Clients, Query, Sent};
use super::node::{CLUSTER_IP, LOCAL_IP, Node};
use crate::client::Transport;
use crate::wire::Name;

const DEFAULT_SEEDS: RangeInclusive<u64> = 1..=40;
const EVENTS: usize = 1200;
const PODS: u8 = 5;
/// The resolution of tokio's timers.
const TICK: Duration = Duration::from_millis(1);

/// Longer than any TTL, stale time, prefetch window and connection's life in the configurations.
const SETTLING_TIME: Duration = Duration::from_secs(180);

struct Simulation {
    rng: StdRng,
    node: Arc<Node>,
    upstreams: Arc<RandomUpstreams>,
    clients: Clients,
    configurations: Vec<(Instant, Configuration)>,
    floods: Vec<Flood>,
    peaks: Peaks,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let upstreams = Arc::new(RandomUpstreams::new(rng.random()));
        let node = Node::new(upstreams.clone(), LIMITS, rng.random());
        let first = Configuration::random(&mut rng);
        node.load(&first.corefile());
        Self {
            rng,
            clients: Clients::new(node.clone()),
            node,
            upstreams,
            configurations: vec![(Instant::now(), first)],
            floods: Vec::new(),
            peaks: Peaks::default(),
        }
    }

    async fn run(mut self) -> (Vec<Transcribed>, Peaks) {
        let started = Instant::now();
        for _ in 0..EVENTS {
            self.random_event().await;
        }

        // However bad things were, they must mend by themselves.
        self.heal().await;
        for _ in 0..50 {
            self.ask_familiar_name();
        }
        self.clients.close_connections();
        sleep(SETTLING_TIME).await;
        bounds::check_at_rest(&self.node);

        let history = History {
            configurations: &self.configurations,
            upstreams: &self.upstreams.record(),
            floods: &self.floods,
        };
        let sent = self.clients.record.sent.lock();
        let check = |sent: &Sent| match history.check(sent) {
            Ok(kind) => Transcribed {
                kind,
                at: sent.replies[0].at - started,
                reply: sent.replies[0].message.clone(),
            },
            Err(error) => panic!("{error:#}\n{}", history.describe(sent, started)),
        };
        (sent.iter().map(check).collect(), self.peaks)
    }

    async fn random_event(&mut self) {
        match self.rng.random_range(0..1000) {
            ..3 => self.flood(),
            3..6 => self.heal().await,
            6..16 => self.reload(),
            16..19 => self.flush(),
            19..41 => {
                let server = *SERVERS.choose(&mut self.rng).unwrap();
                self.upstreams
                    .set_condition(server, Condition::random(&mut self.rng));
            }
            41..51 => self.pause(1000..=8000).await,
            51..400 => self.pause(1..=150).await,
            _ => self.ask_familiar_name(),
        }
    }

    async fn pause(&mut self, milliseconds: RangeInclusive<u64>) {
        let length = Duration::from_millis(self.rng.random_range(milliseconds));
        // The first check comes before most upstreams can reply, when the most is waiting.
        for part in [TICK, length - TICK] {
            sleep(part).await;
            let held = bounds::check(&self.node, &self.clients.record.sent.lock());
            self.peaks = self.peaks.max(held);
        }
    }

    /// Ends every fault, and gives the daemon time to notice.
    async fn heal(&mut self) {
        for server in SERVERS {
            self.upstreams.set_condition(server, Condition::HEALTHY);
        }
        sleep(checks::RECOVERY_TIME + TICK).await;
    }

    fn reload(&mut self) {
        let (_, current) = self.configurations.last().unwrap();
        let edited = current.edited(&mut self.rng);
        self.node.load(&edited.corefile());
        self.configurations.push((Instant::now(), edited));
    }

    fn flush(&mut self) {
        let zone: Name = ZONES.choose(&mut self.rng).unwrap().parse().unwrap();
        let cache = &self.node.instance.cache;
        let purge = cache.invalidate(None, move |name| name.is_within(&zone));
        purge.finish_in_background();
    }

    /// Few names, so that they hit, expire, coalesce and become popular.
    fn ask_familiar_name(&mut self) {
        let labels = ["hot", "hot", "hot", "hot", "warm", "nx", "big"];
        let label = labels.choose(&mut self.rng).unwrap();
        let query = self.random_query(label);
        self.clients.send(query);
    }

    /// One pod asks many new names at once.
    fn flood(&mut self) {
        let mut query = self.random_query("flood");
        self.floods.push(Flood {
            at: Instant::now(),
            pod: query.pod,
        });
        let suffix = format!("{}.{}", self.floods.len(), query.name);
        for number in 0..self.rng.random_range(50..300) {
            query.name = format!("n{number}.{suffix}");
            self.clients.send(query.clone());
        }
    }

    fn random_query(&mut self, label: &str) -> Query {
        let rng = &mut self.rng;
        Query {
            name: format!("{label}.{}", ZONES.choose(rng).unwrap()),
            qtype: if rng.random_bool(0.8) {
                RecordType::A
            } else {
                RecordType::AAAA
            },
            pod: rng.random_range(1..=PODS),
            address: *[LOCAL_IP, CLUSTER_IP].choose(rng).unwrap(),
            transport: if rng.random_bool(0.8) {
                Transport::Udp
            } else {
                Transport::Tcp
            },
            edns_size: *[None, Some(1232), Some(4096)].choose(rng).unwrap(),
            checking_disabled: rng.random_bool(0.1),
            has_subnet: false,
            dnssec_ok: false,
        }
    }
}

#[derive(Debug, PartialEq)]
struct Transcribed {
    kind: ReplyKind,
    at: Duration,
    reply: Message,
}

fn simulate(seed: u64) -> (Vec<Transcribed>, Peaks) {
    let outcome = catch_unwind(|| super::run(async { Simulation::new(seed).run().await }));
    outcome.unwrap_or_else(|panic| {
        eprintln!("The simulation failed with seed {seed}. To repeat it, set DNSEBPF_SEEDS={seed}");
        resume_unwind(panic)
    })
}

fn chosen_seeds() -> Option<RangeInclusive<u64>> {
    let text = std::env::var("DNSEBPF_SEEDS").ok()?;
    let (first, last) = text.split_once("..").unwrap_or((&text, &text));
    let parse = |seed: &str| seed.parse().expect("DNSEBPF_SEEDS is N or FIRST..LAST");
    let seeds = parse(first)..=parse(last);
    assert!(!seeds.is_empty(), "DNSEBPF_SEEDS is an empty range");
    Some(seeds)
}

#[test]
fn every_query_gets_one_right_reply_and_every_bound_holds() {
    let (mut counts, mut all_peaks) = (BTreeMap::new(), Peaks::default());
    for seed in chosen_seeds().unwrap_or(DEFAULT_SEEDS) {
        let (replies, peaks) = simulate(seed);
        all_peaks = all_peaks.max(peaks);
        for reply in replies {
            *counts.entry(reply.kind).or_insert(0) += 1;
        }
    }
    println!("{counts:?}\n{all_peaks:?}");
    if chosen_seeds().is_none() {
        // A rule that no reply comes under checks nothing.
        assert!(counts.keys().eq(&ReplyKind::ALL), "{counts:?}");
        assert!(all_peaks.came_near_the_limits(), "{all_peaks:?}");
    }
}

#[test]
fn a_seed_repeats_its_run_exactly() {
    for seed in 1..=3 {
        assert!(simulate(seed) == simulate(seed), "seed {seed}");
    }
}
