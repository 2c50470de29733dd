//! Queries from a cluster's pods, with no retry, whose answers tell which way they went.
//!
//! Cluster DNS answers each name in [`ZONE`] with the address that asked it, and with its own node.
//! That address is the pod's on the ordinary path and on the fallback, and the node's if a cache
//! asked.

use std::collections::BTreeSet;
use std::fmt;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, RecordType};

use super::CLUSTER_PATIENCE;
use crate::client::{TRANSPORTS, Transport};
use crate::message::query;
use crate::namespace::Namespace;

/// The zone and the TTL of the template in coredns.yaml.
const ZONE: &str = "asker.cluster.local";
const TTL: u32 = 30;
/// As in glibc and musl.
const TIMEOUT: Duration = Duration::from_secs(5);

/// One client's queries to one address. Each has a socket of its own and waits for no other.
/// Every other name is new.
#[derive(Clone)]
pub struct Flow {
    pub client: String,
    pub network: Namespace,
    pub server: IpAddr,
    pub transport: Transport,
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub sent: Instant,
    pub is_new_name: bool,
    pub outcome: Result<Answer, String>,
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// Whether cluster DNS saw another address than the client's. That tells nothing of a client
    /// that has the node's address, or is masqueraded.
    pub is_by_cache: bool,
    /// Whether its TTL has begun to run down.
    pub is_hit: bool,
    /// The node of the cluster DNS pod that gave it.
    pub dns_node: String,
}

/// Runs in the background until it is finished or dropped, and then prints each flow's failures.
/// If the test is failing, it also prints what each flow got.
pub struct Traffic {
    started: Instant,
    logs: Vec<(Flow, Log)>,
    is_over: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Exchange>>>);

impl Log {
    fn lock(&self) -> MutexGuard<'_, Vec<Exchange>> {
        self.0.lock().expect("no panic under this lock")
    }
}

impl Flow {
    /// One for each server, over UDP and over TCP.
    pub fn all(client: &str, network: &Namespace, servers: &[IpAddr]) -> Vec<Self> {
        let to = |&server: &IpAddr| {
            TRANSPORTS.map(|transport| Self {
                client: client.to_owned(),
                network: network.clone(),
                server,
                transport,
            })
        };
        servers.iter().flat_map(to).collect()
    }

    fn run(&self, log: &Log, is_over: &AtomicBool) {
        static NAMES: AtomicU64 = AtomicU64::new(0);
        let new_name = || format!("n{}.{ZONE}.", NAMES.fetch_add(1, Relaxed));
        // No two flows share a name, so that an answer's asker is this client or a cache.
        let popular = new_name();
        let own_addresses = &self.network.ip("address show");
        let pause = Duration::from_millis(match self.transport {
            Transport::Udp => 100,
            Transport::Tcp => 250,
        });
        let turns = [false, true].into_iter().cycle();
        thread::scope(|scope| {
            for is_new_name in turns.take_while(|_| !is_over.load(Relaxed)) {
                let name = match is_new_name {
                    true => new_name(),
                    false => popular.clone(),
                };
                scope.spawn(move || {
                    let sent = Instant::now();
                    let outcome = self.ask(&name, own_addresses);
                    log.lock().push(Exchange {
                        sent,
                        is_new_name,
                        outcome,
                    });
                });
                thread::sleep(pause);
            }
        });
    }

    fn ask(&self, name: &str, own_addresses: &str) -> Result<Answer, String> {
        let exchange = || -> io::Result<Message> {
            let client = self.network.connect(self.transport, self.server)?;
            let (client, query) = (client.timeout(TIMEOUT), query(name, RecordType::TXT));
            client.send(&query)?;
            loop {
                // Any other is a late or second reply to an earlier socket with this port.
                let reply = client.receive()?;
                if reply.id == query.id {
                    return Ok(reply);
                }
            }
        };
        let reply = exchange().map_err(|error| error.to_string())?;
        Answer::read(&reply, name, own_addresses)
            .ok_or_else(|| format!("{:?} {:?}", reply.response_code, reply.answers))
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} to {}, {:?}",
            self.client, self.server, self.transport
        )
    }
}

impl Answer {
    fn read(reply: &Message, name: &str, own_addresses: &str) -> Option<Self> {
        let ([record], ResponseCode::NoError) = (&reply.answers[..], reply.response_code) else {
            return None;
        };
        let RData::TXT(text) = &record.data else {
            return None;
        };
        let text = text.to_string();
        let [asked, asker, dns_node] = Vec::from_iter(text.split(' '))[..] else {
            return None;
        };
        let asker: IpAddr = asker.parse().ok()?;
        (asked == name).then(|| Self {
            is_by_cache: !own_addresses.contains(&format!(" {asker}/")),
            is_hit: record.ttl < TTL,
            dns_node: dns_node.to_owned(),
        })
    }
}

impl Traffic {
    pub fn start(flows: impl IntoIterator<Item = Flow>) -> Self {
        let logs = Vec::from_iter(flows.into_iter().map(|flow| (flow, Log::default())));
        let is_over = Arc::new(AtomicBool::new(false));
        let spawn = |(flow, log): (Flow, Log)| {
            let is_over = is_over.clone();
            thread::spawn(move || flow.run(&log, &is_over))
        };
        Self {
            started: Instant::now(),
            threads: logs.iter().cloned().map(spawn).collect(),
            logs,
            is_over,
        }
    }

    /// Waits until each chosen flow has had such an answer to a new name that it asked `since`.
    #[track_caller]
    pub fn expect_misses(
        &self,
        since: Instant,
        is_chosen: impl Fn(&Flow) -> bool,
        is_expected: impl Fn(&Answer) -> bool,
    ) {
        self.expect(is_chosen, |it| {
            it.sent >= since && it.is_new_name && it.outcome.as_ref().is_ok_and(&is_expected)
        });
    }

    /// Waits until a cache has answered each chosen flow anew, both a miss and a hit.
    #[track_caller]
    pub fn expect_cached(&self, is_chosen: impl Fn(&Flow) -> bool) {
        let now = Instant::now();
        self.expect_misses(now, &is_chosen, |answer| answer.is_by_cache);
        self.expect(is_chosen, |it| {
            it.sent >= now && it.outcome.as_ref().is_ok_and(|answer| answer.is_hit)
        });
    }

    #[track_caller]
    fn expect(&self, is_chosen: impl Fn(&Flow) -> bool, is_expected: impl Fn(&Exchange) -> bool) {
        let mut waiting = Vec::from_iter(self.logs.iter().filter(|(flow, _)| is_chosen(flow)));
        assert!(!waiting.is_empty(), "no flow is chosen");
        let deadline = Instant::now() + CLUSTER_PATIENCE / 3;
        while !waiting.is_empty() {
            let names = || Vec::from_iter(waiting.iter().map(|(flow, _)| flow.to_string()));
            assert!(Instant::now() < deadline, "no such answer: {:#?}", names());
            thread::sleep(Duration::from_millis(50));
            waiting.retain(|(_, log)| !log.lock().iter().any(&is_expected));
        }
    }

    /// Stops sending, waits for the replies that are due, and returns each flow's exchanges.
    pub fn finish(&mut self) -> Vec<(Flow, Vec<Exchange>)> {
        self.is_over.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            thread.join().expect("the flow ran");
        }
        let copy = |(flow, log): &(Flow, Log)| (flow.clone(), log.lock().clone());
        self.logs.iter().map(copy).collect()
    }

    /// The time since the start, as a failure's report gives it.
    pub fn time_of(&self, instant: Instant) -> Duration {
        instant.saturating_duration_since(self.started)
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
        for (flow, log) in &self.logs {
            let mut log = log.lock();
            log.sort_by_key(|it| it.sent);
            let failed = Vec::from_iter(log.iter().filter(|it| it.outcome.is_err()));
            for run in failed.chunk_by(|a, b| b.sent - a.sent < Duration::from_secs(1)) {
                let sent = [run[0], run[run.len() - 1]].map(|it| self.time_of(it.sent));
                let causes = run.iter().filter_map(|it| it.outcome.as_ref().err());
                let causes = BTreeSet::from_iter(causes);
                println!("    {flow}: {} failed in {sent:.2?}: {causes:?}", run.len());
            }
            if thread::panicking() {
                let answers = || log.iter().filter_map(|it| it.outcome.as_ref().ok());
                println!(
                    "    {flow}: sent {}, answered {}, by a cache {}, the last {:?}",
                    log.len(),
                    answers().count(),
                    answers().filter(|answer| answer.is_by_cache).count(),
                    answers().next_back(),
                );
            }
        }
    }
}
