use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::*;
use crate::dataplane::InterfaceStatus;
use crate::wire::RecordType;

struct Node {
    history: History,
    directory: Directory,
    now: Millis,
    recorded: u64,
}

fn address(index: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x0a00_0000 + index).into()
}

impl Node {
    fn new() -> Self {
        Self {
            history: History::new(DEFAULT_BUDGET),
            directory: Directory::default(),
            now: 10 * STALE,
            recorded: 0,
        }
    }

    /// Makes this the node's only pod.
    fn start(&mut self, index: u32, pod: &str) -> ClientId {
        let addresses = vec![address(index)];
        let interface = InterfaceStatus {
            index,
            addresses: addresses.clone(),
            ..InterfaceStatus::default()
        };
        self.directory = (self.directory).successor(vec![interface], [(pod, &*addresses)]);
        self.history.name_clients(&self.directory, self.now);
        ClientId::Interface(index)
    }

    fn fail_with(&mut self, id: ClientId, name: &str, cause: Cause) {
        let incident = Incident {
            client: &Client {
                id,
                address: SocketAddr::new(address(0), 1),
                ..Client::DAEMON
            },
            query: Some(&Query::new(name.parse().unwrap(), RecordType::A)),
            duration: Duration::ZERO,
            fault: Fault {
                trouble: Trouble::Failed,
                rcode: Some(2),
                is_handed_back: false,
                cause,
            },
        };
        self.history.add(incident, &self.directory, self.now);
        (self.now, self.recorded) = (self.now + 1, self.recorded + 1);
        assert!(self.history.bytes <= self.history.budget);
    }

    fn fail(&mut self, id: ClientId, name: &str) {
        self.fail_with(id, name, Cause::Upstream(None));
    }

    fn rows_of(&self, pod: &str) -> Vec<(String, u64)> {
        let log = self.history.logs.get(&Owner::Pod(PodName::new(pod)));
        let rows = log
            .into_iter()
            .flat_map(|it| it.clone().into_rows(0, |_| true));
        let mut rows =
            Vec::from_iter(rows.map(|((name, _), row)| (name.to_string(), row.timeline.count())));
        rows.sort();
        rows
    }

    /// Also checks that every query is either kept or counted as dropped.
    fn dropped(&self) -> u64 {
        let logs = || self.history.logs.values();
        assert_eq!(
            logs().map(ClientLog::bytes).sum::<usize>(),
            self.history.bytes
        );
        let rows = logs().flat_map(|log| log.clone().into_rows(0, |_| true));
        let kept: u64 = rows.map(|(_, row)| row.timeline.count()).sum();
        assert_eq!(kept + self.history.dropped.count(), self.recorded);
        self.history.dropped.count()
    }
}

fn rows<const N: usize>(rows: [(&str, u64); N]) -> [(String, u64); N] {
    rows.map(|(name, count)| (name.to_owned(), count))
}

#[test]
fn a_flood_of_random_names_is_one_row_and_costs_no_other_row() {
    let mut node = Node::new();
    let quiet = node.start(1, "shop/web");
    node.fail(quiet, "db.corp.test");
    let noisy = node.start(2, "shop/crawler");
    node.fail(noisy, "once.corp.test");
    for n in 0..10_000 {
        node.fail(noisy, &format!("r{n}.flood.test"));
        if n % 5 == 0 {
            node.fail(noisy, "busy.flood.test");
        }
    }
    assert_eq!(node.rows_of("shop/web"), rows([("db.corp.test.", 1)]));
    let expected = [
        ("*.flood.test.", 10_000),
        ("busy.flood.test.", 2000),
        ("once.corp.test.", 1),
    ];
    assert_eq!(node.rows_of("shop/crawler"), rows(expected));
    assert_eq!(node.dropped(), 0);
}

#[test]
fn a_flood_takes_only_the_room_for_one_log_from_a_full_history() {
    let mut node = Node::new();
    let quiet = node.start(1, "bank/web");
    node.fail(quiet, "db.corp.test");
    for n in 10..1000 {
        let web = node.start(n, &format!("shop/web-{n}"));
        node.fail(web, "db.corp.test");
    }
    assert!(node.dropped() > 0);

    let noisy = node.start(2, "batch/crawler");
    let (owner, mut largest) = (Owner::Pod(PodName::new("batch/crawler")), 0);
    for n in 0..5000 {
        let cause = Cause::error(&format!("error {}", n / 10));
        node.fail_with(noisy, &format!("r{}.flood.test", n / 10), cause);
        node.now += 10_000;
        largest = largest.max(node.history.logs[&owner].bytes());
    }
    assert!(largest <= DEFAULT_BUDGET / 12, "{largest}");
    let others = node.history.bytes - node.history.logs[&owner].bytes();
    let one_small_log = node.history.logs[&Owner::Pod(PodName::new("shop/web-999"))].bytes();
    assert!(others + largest + DEFAULT_BUDGET / 32 + one_small_log >= DEFAULT_BUDGET);
    assert_eq!(node.rows_of("bank/web"), rows([("db.corp.test.", 1)]));
    assert!(node.dropped() > 0);
}

#[test]
fn endless_pods_addresses_or_causes_cost_only_their_own_tenant() {
    let mut node = Node::new();
    let quiet = node.start(1, "shop/web");
    node.fail(quiet, "db.corp.test");
    let noisy = node.start(2, "shop/odd");
    for n in 0..2000 {
        node.fail_with(noisy, "a.test", Cause::error(&format!("error {n}")));
    }
    for n in 10..2000 {
        let job = node.start(n, &format!("batch/job-{n}"));
        node.fail(job, "queue.corp.test");
        node.fail(ClientId::Address(address(n << 8)), "a.test");
    }
    assert_eq!(node.rows_of("shop/web"), rows([("db.corp.test.", 1)]));
    assert_eq!(node.rows_of("batch/job-10"), []);
    assert_eq!(node.rows_of("batch/job-1999").len(), 1);
    assert!(node.dropped() > 4000);
}

#[test]
fn an_outage_of_every_pod_costs_detail_but_no_count() {
    let mut node = Node::new();
    for round in 0..10 {
        for pod in 1..=110 {
            let id = node.start(pod, &format!("team-{}/web-{pod}", pod % 7));
            (0..30).for_each(|n| node.fail(id, &format!("s{n}.zone{}.test", n % 6)));
        }
        node.now += 1000 << round;
    }
    assert_eq!((node.history.logs.len(), node.dropped()), (110, 0));
}

#[test]
fn namespaces_that_have_come_and_gone_make_way_for_a_busy_one() {
    for pause in [0, 2 * STALE] {
        let mut node = Node::new();
        for n in 1000..2000 {
            let job = node.start(n, &format!("run-{n}/job"));
            node.fail(job, "a.test");
        }
        node.now += pause;
        let pods = if pause == 0 { 10 } else { 100 };
        for n in 0..pods {
            let web = node.start(n, &format!("shop/web-{n}"));
            node.fail(web, "a.test");
        }
        assert!((0..pods).all(|n| node.rows_of(&format!("shop/web-{n}")).len() == 1));
        assert!(node.dropped() > 0);
    }
}

#[test]
fn a_new_pods_first_failures_get_its_name_and_an_old_addresss_do_not() {
    let mut node = Node::new();
    node.fail(ClientId::Address(address(2)), "old.test");
    node.now += 2 * NAMING_DELAY;
    let first = node.start(1, "shop/db-0");
    node.fail(first, "a.test");
    node.fail(ClientId::Interface(2), "a.test");
    node.start(2, "shop/db-0");
    assert_eq!(node.rows_of("shop/db-0"), rows([("a.test.", 2)]));
    assert_eq!(node.dropped(), 0);
}
