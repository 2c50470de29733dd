//! The same questions from one pod, before and after a default install, behind real CoreDNS.
//!
//! Each round starts with a new CoreDNS and new upstreams, so that a first asking misses in both.
//! The replies must agree in all but TTLs, the order of a record set, and what `differences` lists.

mod cluster;
mod differences;
mod questions;
mod stub;
mod upstreams;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread;

use dnsebpf_tests::*;

use crate::summary;
use cluster::Cluster;
use differences::{Comparison, DIFFERENCES};
use questions::{Case, Question};
use stub::Outcome;

/// How many threads share the cases that are not slow.
const WORKERS: usize = 4;

#[test]
fn a_default_install_changes_no_answer() {
    let (cluster, cases) = (Cluster::new(), questions::cases());
    let servers = cluster.start_dns();
    let before = ask_all(&cluster.pod, &cases, false);
    drop(servers);
    let _servers = cluster.start_dns();
    let daemon = cluster.install();
    let after = ask_all(&cluster.pod, &cases, true);

    let (mut faults, mut seen) = (Vec::new(), BTreeSet::new());
    for ((case, before), after) in cases.iter().zip(&before).zip(&after) {
        faults.extend(first_fault(case, before, after, &mut seen));
    }
    let count = faults.len();
    assert!(count == 0, "{}\n{count} faults", faults.join("\n"));
    assert_eq!(seen, listed(), "a listed difference no longer occurs");

    // Nothing would differ either if the pod's queries passed us by.
    let status = cluster.status();
    let queries = &status["queries"];
    println!("{} cases: {queries}", cases.len());
    for path in ["kernel_hits", "userspace_hits", "misses"] {
        assert!(queries[path].as_u64().unwrap() >= 200, "{queries}");
    }
    assert!(!daemon.log().contains("set aside"), "{}", daemon.log());
    let left = status["left_to_cluster_dns"].as_array().unwrap();
    assert_eq!(left.len(), cluster::custom_keys().len() + 1, "{left:?}");
}

#[test]
fn the_manual_explains_each_difference_and_no_other() {
    let manual = std::fs::read_to_string(workspace_dir().join("docs/migrating.md")).unwrap();
    let (_, section) = manual.split_once("## Compared with no cache").unwrap();
    let lines = section.lines().take_while(|line| !line.starts_with('#'));
    let rows = lines.filter_map(|line| line.strip_prefix("| ")?.split_once(" | "));
    let explained: BTreeSet<_> = rows.skip(1).map(|(subject, _)| subject).collect();
    assert_eq!(explained, listed());
}

fn listed() -> BTreeSet<&'static str> {
    DIFFERENCES.iter().map(|it| it.subject).collect()
}

/// The outcomes of each case. Its questions are asked in order, and the cases side by side.
fn ask_all(pod: &Pod, cases: &[Case], is_installed: bool) -> Vec<Vec<Outcome>> {
    let outcomes = Mutex::new(BTreeMap::new());
    let run = |(index, case): (usize, &Case)| {
        let server = case.stub_server.filter(|_| !is_installed);
        let server = server.unwrap_or(CLUSTER_IP.socket_addr());
        let ask = |question: &Question| stub::ask(pod, server, question);
        let replies: Vec<_> = case.questions.iter().map(ask).collect();
        outcomes.lock().unwrap().insert(index, replies);
    };
    let (slow, quick): (Vec<_>, Vec<_>) = cases.iter().enumerate().partition(|it| it.1.is_slow);
    // The slow ones go apart, since some keep CoreDNS so busy that it could be taken for down.
    for shares in [quick.chunks(quick.len() / WORKERS), slow.chunks(1)] {
        thread::scope(|scope| {
            for share in shares {
                scope.spawn(|| share.iter().copied().for_each(&run));
            }
        });
    }
    outcomes.into_inner().unwrap().into_values().collect()
}

/// Notes in `seen` the listed differences that occur.
fn first_fault(
    case: &Case,
    before: &[Outcome],
    after: &[Outcome],
    seen: &mut BTreeSet<&'static str>,
) -> Option<String> {
    for (turn, question) in case.questions.iter().enumerate() {
        let mut expected = before[turn].clone();
        let comparison = Comparison {
            query: &question.query,
            before,
            earlier: &after[..turn],
            actual: &after[turn],
            is_stub_domain: case.stub_server.is_some(),
        };
        for difference in DIFFERENCES {
            let unchanged = describe(&expected);
            (difference.apply)(&comparison, &mut expected);
            if describe(&expected) != unchanged {
                seen.insert(difference.subject);
            }
        }
        let is_as_meant = case.is_as_meant(&before[turn]) || turn > 0;
        if describe(&expected) != describe(&after[turn]) || !is_as_meant {
            let [before, after] = [&before[turn], &after[turn]].map(describe);
            let rcode = case.rcode;
            return Some(format!(
                "{question}, turn {turn}, meant to start with {rcode:?}\n  before {before}\n   after {after}"
            ));
        }
    }
    None
}

fn describe(outcome: &Outcome) -> String {
    let Some(mut reply) = outcome.reply.clone() else {
        return "no reply".to_owned();
    };
    for record in summary::records_mut(&mut reply) {
        record.ttl = 0;
        // Each CoreDNS takes its serial from the time.
        if let RData::SOA(soa) = &mut record.data
            && soa.mname.to_ascii().starts_with("ns.dns.")
        {
            soa.serial = 0;
        }
    }
    let detour = if outcome.needed_tcp { "by TCP: " } else { "" };
    format!("{detour}{}", summary::render(&reply, true))
}
