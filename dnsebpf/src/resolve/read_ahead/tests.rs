//! What is predicted, against resolvers that follow a search list and caches that hide some steps.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::Instant;

use super::clients::Clients;
use super::searches::{Finding, Searches};
use crate::client::ClientId;
use crate::config::Zone;
use crate::wire::Name;

const KUBELETS: [&str; 5] = [
    "shop.svc.cluster.local",
    "svc.cluster.local",
    "cluster.local",
    "corp.test",
    "",
];

fn name(stem: &str, domain: &str) -> Name {
    format!("{stem}.{domain}").parse().unwrap()
}

fn cluster() -> Zone {
    "cluster.local".parse().unwrap()
}

fn searches() -> Searches {
    Searches::new(NonZeroUsize::new(64).unwrap())
}

fn ask(searches: &mut Searches, name: &Name, finding: Finding, now: Instant) {
    searches.note_query(name, &cluster(), now);
    searches.note_reply(name, finding, now);
}

/// Searches until `stem` is found under the last of `domains`.
fn search(searches: &mut Searches, stem: &str, domains: &[&str], now: Instant) {
    let (last, earlier) = domains.split_last().unwrap();
    for domain in earlier {
        ask(searches, &name(stem, domain), Finding::NoName, now);
    }
    ask(searches, &name(stem, last), Finding::Records, now);
}

/// What follows `first`, with `!` after each name that may leave the cluster.
fn predicted(searches: &mut Searches, first: &str, now: Instant) -> Vec<String> {
    let first = first.parse().unwrap();
    searches.note_query(&first, &cluster(), now);
    let predictions = searches.predict(&first).into_iter();
    predictions
        .map(|next| format!("{}{}", next.name, if next.is_repeat { "!" } else { "" }))
        .collect()
}

#[test]
fn a_list_is_pieced_together_from_searches_that_hits_hid_in_part() {
    let (mut searches, now) = (searches(), Instant::now());
    let [own, services, cluster, host, root] = KUBELETS;
    search(&mut searches, "a.test", &[own, host, root], now);
    search(&mut searches, "b.test", &[cluster, host, root], now);
    search(&mut searches, "c.test", &[own, services, cluster], now);
    assert_eq!(
        predicted(&mut searches, "new.test.shop.svc.cluster.local", now),
        [
            "new.test.svc.cluster.local.",
            "new.test.cluster.local.",
            "new.test.corp.test.",
            "new.test."
        ]
    );
}

#[test]
fn a_service_keeps_its_name_in_the_cluster_whatever_order_was_learnt() {
    let [own, services, cluster, host, root] = KUBELETS;
    let one_after_the_other = [&[own, services][..], &[own, cluster, host, root]];
    // The client tries again, and hits hide that attempt's first step.
    let retried = [&[own, host, services][..], &[own, host, root]];
    for [first, second] in [one_after_the_other, retried] {
        let (mut searches, now) = (searches(), Instant::now());
        search(&mut searches, "db.prod", first, now);
        search(&mut searches, "api.test", second, now);
        searches.note_finding(&name("api.test", services), Finding::Records);
        searches.note_finding(&name("api.test", root), Finding::Records);
        for stem in ["db.prod", "api.test"] {
            let next = predicted(&mut searches, &format!("{stem}.{own}"), now);
            let is_in_cluster = |name: &String| name.contains(".cluster.local.");
            assert!(
                !next.is_empty() && next.iter().all(is_in_cluster),
                "{next:?}"
            );
        }
    }
}

#[test]
fn a_namespace_that_dns_config_adds_is_learnt() {
    let (mut searches, now) = (searches(), Instant::now());
    let list = [&KUBELETS[..4], &["prod.svc.cluster.local"]].concat();
    search(&mut searches, "db", &list, now);
    let next = predicted(&mut searches, "web.shop.svc.cluster.local", now);
    assert!(
        next.contains(&"web.prod.svc.cluster.local.".into()),
        "{next:?}"
    );
}

#[test]
fn pods_that_share_an_address_keep_their_own_namespaces() {
    let (mut searches, now) = (searches(), Instant::now());
    for own in ["one.svc.cluster.local", "two.svc.cluster.local"] {
        search(&mut searches, "db.prod", &[own, "svc.cluster.local"], now);
    }
    assert_eq!(
        predicted(&mut searches, "web.prod.one.svc.cluster.local", now),
        ["web.prod.svc.cluster.local."]
    );
}

#[test]
fn names_that_only_start_alike_teach_nothing() {
    let (mut searches, mut now) = (searches(), Instant::now());
    search(&mut searches, "db.prod", &KUBELETS[..2], now);
    for (denied, pause, next) in [
        // Two searches at once.
        (
            "api.one.test.shop.svc.cluster.local",
            0,
            "api.two.test.shop.svc.cluster.local",
        ),
        // A search that starts again.
        ("x.svc.cluster.local", 0, "x.shop.svc.cluster.local"),
        ("y", 0, "y.shop.svc.cluster.local"),
        // Two look-ups, with a pause between them.
        ("z.shop.svc.cluster.local", 300, "z.prod.svc.cluster.local"),
    ] {
        now += Duration::from_secs(1);
        ask(&mut searches, &name(denied, ""), Finding::NoName, now);
        now += Duration::from_millis(pause);
        ask(&mut searches, &name(next, ""), Finding::NoName, now);
    }
    for (first, expected) in [
        (
            "new.two.test.shop.svc.cluster.local",
            &["new.two.test.svc.cluster.local."][..],
        ),
        ("other.svc.cluster.local", &[]),
    ] {
        assert_eq!(predicted(&mut searches, first, now), expected);
    }
}

#[test]
fn a_name_with_no_data_ends_a_search_only_until_the_client_goes_on() {
    let (mut searches, now) = (searches(), Instant::now());
    let findings = [Finding::NoName, Finding::NoData, Finding::Records];
    for _ in 0..2 {
        let domains = ["shop.svc.cluster.local", "corp.test", ""];
        for (domain, finding) in domains.into_iter().zip(findings) {
            ask(&mut searches, &name("a.test", domain), finding, now);
        }
    }
    let next = predicted(&mut searches, "a.test.shop.svc.cluster.local", now);
    assert_eq!(next, ["a.test.corp.test.!", "a.test.!"]);
}

#[tokio::test(start_paused = true)]
async fn forged_addresses_evict_no_pod_and_all_is_forgotten_after_an_hour() {
    let (mut clients, pod) = (Clients::default(), ClientId::Interface(1));
    search(
        clients.get_or_add(pod).unwrap(),
        "a.test",
        &KUBELETS,
        Instant::now(),
    );
    let address = |n: u32| ClientId::Address(n.to_be_bytes().into());
    for n in 0..10_000 {
        clients.get_or_add(address(n));
    }
    let known = (0..10_000).filter(|&n| clients.get(address(n)).is_some());
    assert_eq!(known.count(), 256);
    let first = name("a.test", KUBELETS[0]);
    assert_eq!(clients.get(pod).unwrap().predict(&first).len(), 4);

    tokio::time::sleep(Duration::from_secs(3600)).await;
    assert!(clients.get(pod).is_none());
    assert!(clients.get_or_add(pod).unwrap().predict(&first).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(53),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_a_client_asks_a_repeat_is_a_name_that_it_has_sent(
        queries in vec((0..6usize, 0..48usize, 0..5usize, 0..100u64), 1..400),
    ) {
        let stems = ["a", "a.b", "a.shop", "a.shop.svc.cluster.local", "b.corp", "a.svc"];
        let findings = [Finding::Records, Finding::NoData, Finding::NoName];
        let (mut searches, mut now, mut sent) = (searches(), Instant::now(), HashSet::new());
        for (stem, domain, finding, pause) in queries {
            let other = format!("d{domain}.test");
            let name = name(stems[stem], KUBELETS.get(domain % 16).unwrap_or(&&*other));
            now += Duration::from_millis(pause);
            searches.note_query(&name, &cluster(), now);
            for next in searches.predict(&name) {
                prop_assert!(next.name != name);
                prop_assert!(!next.is_repeat || sent.contains(&next.name), "{next:?}");
            }
            searches.note_reply(&name, findings[finding.min(2)], now);
            sent.insert(name);
        }
    }
}
