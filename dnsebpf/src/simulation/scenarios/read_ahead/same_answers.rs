//! Directives that make their own answers give the same ones, whether or not a name was read ahead.

use std::sync::{Arc, OnceLock};

use super::TWO_BLOCKS;
use crate::resolve::kubernetes::objects::{Object, Table, key};
use crate::resolve::kubernetes::{ObjectStore, Progress};
use crate::simulation::run;
use crate::simulation::script::Scenario;

/// The pod's search list, and last the root.
const DOMAINS: [&str; 5] = [
    ".shop.svc.cluster.local",
    ".svc.cluster.local",
    ".cluster.local",
    ".corp.test",
    "",
];

const UPSTREAMS: &str = "
    upstream 10.0.0.1 => NXDOMAIN after 10ms
    upstream 10.0.0.2 => NXDOMAIN after 10ms
    upstream 10.0.0.2 first.test => A 192.0.2.9 after 10ms
";

/// A stem, and the domain under which it is found.
type Search = (&'static str, &'static str);

/// Teaches read-ahead the whole search list.
pub(super) async fn play_first_search(scenario: &mut Scenario) {
    let script = search_script(("first.test", ""), "A", "A 192.0.2.9", "0s");
    scenario.play(&script).await;
}

fn search_script((stem, end): Search, qtype: &str, reply: &str, pause: &str) -> String {
    let denied = DOMAINS.into_iter().take_while(|&domain| domain != end);
    let step =
        |domain| format!("ask {stem}{domain} type {qtype} => NXDOMAIN within 10ms\nwait {pause}\n");
    let steps: String = denied.map(step).collect();
    format!("{steps}ask {stem}{end} type {qtype} => {reply} within 200ms\nwait 1s")
}

/// The search must end in `reply` with nothing read ahead, with guesses, and with repeats.
fn assert_same_reply(start: impl AsyncFn() -> Scenario, search: Search, qtype: &str, reply: &str) {
    // With no pause the pod's query joins a fetch, and with one it finds what the fetch has stored.
    for pause in ["0s", "100ms"] {
        let script = search_script(search, qtype, reply, pause);
        run(async {
            let mut unlearnt = start().await;
            unlearnt.play(&script).await;
            unlearnt.play("read-ahead has fetched 0 and used 0").await;

            let mut learnt = start().await;
            play_first_search(&mut learnt).await;
            for fetches in ["guesses", "repeats"] {
                learnt.play("wait 1m").await;
                let before = learnt.node.read_ahead.fetched.get();
                learnt.play(&script).await;
                let after = learnt.node.read_ahead.fetched.get();
                assert!(after > before, "no {fetches} in\n{script}");
            }
        });
    }
}

#[test]
fn dns64_translates_what_it_would_have_and_nothing_else() {
    const TRANSLATED: &str = "AAAA 64:ff9b::192.0.2.1";
    const REAL: &str = "AAAA 2001:db8::1";
    let inside = ("10.0.0.1", ("db.prod", ".svc.cluster.local"));
    let outside = ("10.0.0.2", ("api.test", ""));
    for (options, ipv6_reaction, qtype, reply) in [
        ("allow_ipv4", "NODATA", "AAAA", TRANSLATED),
        ("allow_ipv4", "SERVFAIL", "AAAA", TRANSLATED),
        ("allow_ipv4", REAL, "AAAA", REAL),
        ("allow_ipv4", "NODATA", "A", "A 192.0.2.1"),
        ("allow_ipv4\ntranslate_all", REAL, "AAAA", TRANSLATED),
        // The pod asks over IPv4.
        ("translate_all", "NODATA", "AAAA", "NODATA"),
    ] {
        let corefile = TWO_BLOCKS.replace("cache", &format!("dns64 {{\n{options}\n}}\ncache"));
        for (server, search @ (stem, end)) in [inside, outside] {
            let script = format!(
                "{UPSTREAMS}
                upstream {server} {stem}{end} => A 192.0.2.1 after 15ms
                upstream {server} {stem}{end} type AAAA => {ipv6_reaction} after 15ms"
            );
            let start = async || {
                let mut scenario = Scenario::new();
                scenario.node.load(&corefile);
                scenario.play(&script).await;
                scenario
            };
            assert_same_reply(start, search, qtype, reply);
        }
    }
}

fn service(ip: [u8; 4]) -> Object {
    Object::Service {
        ips: Box::new([ip.into()]),
        ports: Box::default(),
    }
}

/// A node that answers the cluster's zone from these objects, and the store that holds them.
async fn with_kubernetes() -> (Scenario, Arc<ObjectStore>) {
    with_cluster_directives("kubernetes").await
}

pub(super) async fn with_cluster_directives(directives: &str) -> (Scenario, Arc<ObjectStore>) {
    let mut scenario = Scenario::new();
    let watched = Arc::new(OnceLock::new());
    let given = watched.clone();
    scenario.node.feed_with(Arc::new(move |_, store| {
        given.get_or_init(|| store);
        Ok(Box::new(()))
    }));
    let corefile = TWO_BLOCKS.replace("forward . 10.0.0.1", directives);
    scenario.node.load(&corefile);

    let store: Arc<ObjectStore> = watched.get().unwrap().clone();
    for namespace in ["shop", "prod"] {
        store.set(
            Table::Namespaces,
            key("", namespace),
            Some(Object::Namespace),
        );
    }
    let alias = Object::ExternalService("api.test".into());
    for (name, object) in [("db", service([10, 96, 0, 7])), ("api", alias)] {
        store.set(Table::Services, key("prod", name), Some(object));
    }
    store.set_progress(Progress::Synced);
    store.flush();
    let script = "upstream 10.0.0.2 api.test => A 192.0.2.1 after 15ms\nwait 1ms";
    scenario.play(&format!("{UPSTREAMS}{script}")).await;
    (scenario, store)
}

#[test]
fn kubernetes_answers_as_it_would_have() {
    for (search, qtype, reply) in [
        (("db.prod", ".svc.cluster.local"), "A", "A 10.96.0.7 ttl 5"),
        (("db.prod", ".svc.cluster.local"), "AAAA", "NODATA"),
        // A guess may not follow this ExternalName out of the cluster, and so fails.
        (("api.prod", ".svc.cluster.local"), "A", "A 192.0.2.1"),
        (("api.test", ""), "A", "A 192.0.2.1"),
    ] {
        assert_same_reply(async || with_kubernetes().await.0, search, qtype, reply);
    }
}

#[test]
fn what_was_read_ahead_from_kubernetes_goes_when_its_service_changes() {
    for (name, before, object, after) in [
        (
            "new",
            "NXDOMAIN",
            Some(service([10, 96, 0, 8])),
            "A 10.96.0.8",
        ),
        ("db", "A 10.96.0.7", None, "NXDOMAIN"),
    ] {
        run(async {
            let (mut scenario, store) = with_kubernetes().await;
            play_first_search(&mut scenario).await;
            let ask = format!("ask {name}.prod.svc.cluster.local =>");
            let script = format!(
                "ask {name}.prod.shop.svc.cluster.local => NXDOMAIN
                {ask} {before} from the kernel"
            );
            scenario.play(&script).await;
            store.set(Table::Services, key("prod", name), object);
            store.flush();
            scenario.play(&format!("wait 1ms\n{ask} {after}")).await;
        });
    }
}

#[test]
fn a_guess_does_not_keep_an_answer_of_kubernetes_that_depends_on_the_client() {
    run(async {
        let (mut scenario, _) = with_kubernetes().await;
        play_first_search(&mut scenario).await;
        let script = "
            ask ns.dns.shop.svc.cluster.local => NXDOMAIN
            read-ahead has fetched 2 and used 0
            ask ns.dns.cluster.local from pod 2 at 10.96.0.10 => A 10.96.0.10
            ask ns.dns.cluster.local => A 169.254.20.10
        ";
        scenario.play(script).await;
    });
}
