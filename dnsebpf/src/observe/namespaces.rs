//! Metrics by the namespace of the pod that asked.
//!
//! A query is counted for its client, and the counts pass to the client's namespace at each scrape
//! and as the directory changes. So a pod's first queries count, although its Pod lists its address
//! only later, and so do its last.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use tokio::time::Instant;

use super::directory::Directory;
use super::trouble::Trouble;
use crate::client::ClientId;

/// So many namespaces have series of their own, which is more than a node usually has pods.
const MAX_NAMESPACES: usize = 128;
/// The label of the rest. No namespace can have this name.
const OTHER: &str = "_other";
const MAX_CLIENTS: usize = 2048;
/// A new interface can send queries before the directory has it.
const UNKNOWN_CLIENT_LIFETIME: Duration = Duration::from_secs(60);
/// In seconds. There are few, since each is a series for every namespace on every node.
const BOUNDS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 2.5, f64::INFINITY];

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counts {
    kernel_hits: u64,
    failed: u64,
    refused: u64,
    /// Every query is in one of these, by the first of [`BOUNDS`] that holds its duration.
    durations: [u64; BOUNDS.len()],
    seconds: f64,
}

impl Counts {
    fn count_trouble(&mut self, trouble: Option<Trouble>) {
        match trouble {
            Some(Trouble::Failed) => self.failed += 1,
            Some(Trouble::Refused) => self.refused += 1,
            Some(Trouble::Slow) | None => {}
        }
    }

    fn queries(&self) -> u64 {
        self.durations.iter().sum()
    }

    fn add(&mut self, other: &Self) {
        self.kernel_hits += other.kernel_hits;
        self.failed += other.failed;
        self.refused += other.refused;
        self.seconds += other.seconds;
        for (own, count) in self.durations.iter_mut().zip(other.durations) {
            *own += count;
        }
    }
}

#[derive(Default)]
struct Namespace {
    counts: Counts,
    /// Whether a pod of it is on the node.
    is_present: bool,
    has_unscraped_counts: bool,
}

#[derive(Default)]
struct Table {
    /// What has not passed to a namespace yet, and since when.
    clients: HashMap<ClientId, (Counts, Instant)>,
    namespaces: BTreeMap<Box<str>, Namespace>,
}

impl Table {
    fn counts_of(&mut self, client: ClientId) -> Option<&mut Counts> {
        if self.clients.len() >= MAX_CLIENTS && !self.clients.contains_key(&client) {
            return None;
        }
        let first = || (Counts::default(), Instant::now());
        Some(&mut self.clients.entry(client).or_insert_with(first).0)
    }

    fn count_query(&mut self, client: ClientId, duration: Duration, trouble: Option<Trouble>) {
        let Some(counts) = self.counts_of(client) else {
            return;
        };
        let seconds = duration.as_secs_f64();
        // Nearly all are in the first buckets, so this beats a binary search.
        counts.durations[BOUNDS.iter().take_while(|&&bound| bound < seconds).count()] += 1;
        counts.seconds += seconds;
        counts.count_trouble(trouble);
    }

    fn count_kernel_hits(&mut self, interface: u32, hits: u64) {
        if let Some(counts) = self.counts_of(ClientId::Interface(interface)) {
            counts.kernel_hits += hits;
            counts.durations[0] += hits;
        }
    }

    fn settle(&mut self, directory: &Directory) {
        let pods = directory.clients().filter_map(|(_, it)| it.pod.as_ref());
        let present: HashSet<_> = pods.map(|pod| pod.namespace()).collect();
        let namespaces = &mut self.namespaces;
        for (name, namespace) in &mut *namespaces {
            namespace.is_present = present.contains(&**name);
        }
        // A series that began with its first counts would hide them from `rate`.
        for name in present {
            series_for(namespaces, name).is_present = true;
        }
        self.clients.retain(|&client, (counts, since)| {
            let Some(pod) = directory.pod(client) else {
                return directory.get(client).is_some()
                    || since.elapsed() < UNKNOWN_CLIENT_LIFETIME;
            };
            let namespace = series_for(namespaces, pod.namespace());
            namespace.counts.add(counts);
            (namespace.is_present, namespace.has_unscraped_counts) = (true, true);
            false
        });
    }

    /// A namespace that has left is shown once more if its counts have grown, so that a short Job
    /// is seen.
    fn scrape(&mut self) -> Vec<(Box<str>, Counts)> {
        (self.namespaces)
            .retain(|_, it| std::mem::take(&mut it.has_unscraped_counts) || it.is_present);
        let namespaces = self.namespaces.iter();
        Vec::from_iter(namespaces.map(|(name, it)| (name.clone(), it.counts)))
    }
}

fn series_for<'a>(all: &'a mut BTreeMap<Box<str>, Namespace>, name: &str) -> &'a mut Namespace {
    let fits = |all: &BTreeMap<Box<str>, _>| {
        all.contains_key(name) || all.len() - usize::from(all.contains_key(OTHER)) < MAX_NAMESPACES
    };
    if !fits(all) {
        all.retain(|name, namespace| namespace.is_present || &**name == OTHER);
    }
    let label = if fits(all) { name } else { OTHER };
    all.entry(label.into()).or_default()
}

/// Counts a query that reached the daemon.
pub(crate) fn count_query(client: ClientId, duration: Duration, trouble: Option<Trouble>) {
    // Addresses can be made up without end, so only a pod's may take room.
    if matches!(client, ClientId::Interface(_)) || Directory::current().pod(client).is_some() {
        TABLE.lock().count_query(client, duration, trouble);
    }
}

/// For a kernel hit on a cached failure. The hit itself is in its interface's count.
pub(crate) fn count_failed_hit(interface: u32, trouble: Trouble) {
    if let Some(counts) = TABLE.lock().counts_of(ClientId::Interface(interface)) {
        counts.count_trouble(Some(trouble));
    }
}

/// Takes each interface's new kernel hits, and passes the clients' counts to their namespaces.
pub(crate) fn settle(kernel_hits: impl IntoIterator<Item = (u32, u64)>) {
    let mut table = TABLE.lock();
    for (interface, hits) in kernel_hits {
        table.count_kernel_hits(interface, hits);
    }
    table.settle(&Directory::current());
}

/// Call it once in a process.
pub(crate) fn register() {
    crate::metrics::register_collector(Metrics);
}

#[derive(Debug)]
struct Metrics;

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let namespaces = TABLE.lock().scrape();
        if namespaces.is_empty() {
            return Ok(());
        }
        let mut counter = |name, help, value: fn(&Counts) -> u64| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            namespaces.iter().try_for_each(|(namespace, counts)| {
                (family.encode_family(&[("namespace", &**namespace)])?)
                    .encode_counter::<NoLabelSet, _, u64>(&value(counts), None)
            })
        };
        let help = "Queries from the namespace's pods, kernel hits included.";
        counter("dnsebpf_namespace_queries", help, Counts::queries)?;
        let help = "Those that the kernel answered.";
        counter("dnsebpf_namespace_kernel_hits", help, |it| it.kernel_hits)?;

        let (name, help) = ("dnsebpf_namespace_failures", "Those that got an error.");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (namespace, counts) in &namespaces {
            for (kind, count) in [("failed", counts.failed), ("refused", counts.refused)] {
                (family.encode_family(&[("kind", kind), ("namespace", namespace)])?)
                    .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }

        let name = "dnsebpf_namespace_query_duration_seconds";
        let help = "Time to answer them. A kernel hit counts as zero.";
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (namespace, counts) in &namespaces {
            let buckets = Vec::from_iter(BOUNDS.into_iter().zip(counts.durations));
            (family.encode_family(&[("namespace", &**namespace)])?)
                .encode_histogram::<NoLabelSet>(counts.seconds, counts.queries(), &buckets, None)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;
    use crate::dataplane::InterfaceStatus;

    /// Each interface with its pod's name, if that is known.
    fn directory(pods: &[(u32, Option<&str>)]) -> Directory {
        let address = |index: u32| vec![IpAddr::from(index.to_be_bytes())];
        let interfaces = pods.iter().map(|&(index, _)| InterfaceStatus {
            index,
            addresses: address(index),
            ..InterfaceStatus::default()
        });
        let named = pods.iter();
        let named = Vec::from_iter(named.filter_map(|&(at, name)| Some((name?, address(at)))));
        let named = named.iter().map(|(name, ips)| (*name, &ips[..]));
        Directory::default().successor(interfaces.collect(), named)
    }

    fn queries(table: &mut Table) -> String {
        let shown = table.scrape().into_iter();
        Vec::from_iter(shown.map(|(name, it)| format!("{name}={}", it.queries()))).join(" ")
    }

    #[tokio::test(start_paused = true)]
    async fn a_pods_first_and_last_queries_count_and_its_namespace_leaves_once_they_are_shown() {
        let mut table = Table::default();
        table.count_kernel_hits(1, 5);
        table.settle(&directory(&[]));
        tokio::time::sleep(2 * UNKNOWN_CLIENT_LIFETIME).await;
        table.settle(&directory(&[(1, None)]));
        assert_eq!(queries(&mut table), "");

        let all = directory(&[(1, Some("a/x")), (2, Some("a/y")), (3, Some("b/z"))]);
        table.settle(&directory(&[(1, None), (3, Some("b/z"))]));
        assert_eq!(queries(&mut table), "b=0");
        table.count_kernel_hits(3, 1);
        table.settle(&all);
        assert_eq!(queries(&mut table), "a=5 b=1");
        table.count_kernel_hits(1, 2);
        table.settle(&all);
        table.settle(&directory(&[(2, Some("a/y"))]));
        assert_eq!(queries(&mut table), "a=7");

        table.count_kernel_hits(2, 1);
        table.settle(&all);
        table.count_kernel_hits(9, 1);
        tokio::time::sleep(UNKNOWN_CLIENT_LIFETIME).await;
        table.settle(&directory(&[]));
        assert_eq!(queries(&mut table), "a=8");
        assert_eq!(queries(&mut table), "");
        assert!(table.clients.is_empty());
    }

    #[test]
    fn namespaces_beyond_the_limit_count_together_and_those_that_left_make_room() {
        let mut table = Table::default();
        for round in ["first", "second"] {
            let names = Vec::from_iter((0..200).map(|n| format!("{round}{n}/pod")));
            let pods = Vec::from_iter((0..).zip(names.iter().map(|name| Some(&**name))));
            for (interface, _) in &pods {
                table.count_kernel_hits(*interface, 1);
            }
            table.settle(&directory(&pods));
        }
        let shown = queries(&mut table);
        assert_eq!(shown.matches("second").count(), MAX_NAMESPACES);
        assert!(shown.starts_with("_other=144 second"), "{shown}");
        table.settle(&directory(&[]));
        assert_eq!(queries(&mut table), "");

        (0..10_000).for_each(|interface| table.count_kernel_hits(interface, 1));
        assert_eq!(table.clients.len(), MAX_CLIENTS);
    }
}
