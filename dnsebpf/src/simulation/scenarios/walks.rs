//! Walks of a cache that takes many turns, with queries in between.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{FutureExt, poll};
use tokio::task::yield_now;

use crate::resolve::CarryOver;
use crate::simulation::node::{CLUSTER_IP, LOCAL_IP};
use crate::simulation::run;
use crate::simulation::script::Scenario;

const NAMES: usize = 1500;
/// The most entries that may be visited before queries get a turn.
const TURN: usize = 256;

fn block(key: &str, directives: &str, upstream: u8) -> String {
    format!("{key} {{\n{directives}\nforward . 10.0.0.{upstream}\n}}\n")
}

/// Walks run backwards, so they meet `last.test` first and `n1.test` last.
async fn with_full_cache(corefile: &str) -> Scenario {
    let mut scenario = Scenario::new();
    scenario.node.load(corefile);
    let script = format!(
        "upstream 10.0.0.1 => A 192.0.2.1
         upstream 10.0.0.2 => A 192.0.2.2
         ask n1.test => A 192.0.2.1
         ask n{{2..{}}}.test => A 192.0.2.1
         ask m{{1..{}}}.test => A 192.0.2.1
         ask last.test => A 192.0.2.1",
        NAMES / 2,
        NAMES / 2 - 1,
    );
    scenario.play(&script).await;
    assert_eq!(entries(&scenario), NAMES);
    scenario
}

fn entries(scenario: &Scenario) -> usize {
    scenario.node.instance.cache.store().entries()
}

/// Runs `work`, and checks that `progress` changes by at most `most` each time that it is polled.
async fn in_turns<T>(
    work: impl Future<Output = T>,
    most: usize,
    progress: impl Fn() -> usize,
) -> T {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| {
        let before = progress();
        let outcome = work.as_mut().poll(context);
        let done = progress().abs_diff(before);
        assert!(done <= most, "{done} in one turn");
        outcome
    })
    .await
}

#[test]
fn a_flush_works_in_turns_and_hides_its_answers_from_the_start() {
    run(async {
        let mut scenario = with_full_cache(&block(".", "cache", 1)).await;
        let visits = Arc::new(AtomicUsize::new(0));
        let (cache, counter) = (scenario.node.instance.cache.clone(), visits.clone());
        let mut purge = cache.invalidate(None, move |name| {
            counter.fetch_add(1, Relaxed);
            name.to_string().starts_with('n')
        });
        assert_eq!(visits.load(Relaxed), 0);
        let meanwhile = "
            upstream 10.0.0.1 => A 192.0.2.9
            ask n1.test over tcp => A 192.0.2.9
            ask n1.test => A 192.0.2.9
            ask m1.test over tcp => A 192.0.2.1
        ";
        scenario.play(meanwhile).await;

        in_turns(purge.finish(), TURN, || visits.load(Relaxed)).await;
        drop(purge);
        assert_eq!(entries(&scenario), NAMES / 2);
        let after = "
            ask n2.test => A 192.0.2.9
            ask n2.test => A 192.0.2.9 from the kernel
            ask m2.test => A 192.0.2.1 from the kernel
        ";
        scenario.play(after).await;
    });
}

#[test]
fn a_sweep_works_in_turns() {
    run(async {
        let scenario = with_full_cache(&block(".", "cache 1", 1)).await;
        tokio::time::advance(std::time::Duration::from_secs(2)).await;
        assert_eq!(entries(&scenario), NAMES);
        let cache = &scenario.node.instance.cache;
        in_turns(cache.sweep(), TURN, || entries(&scenario)).await;
        assert_eq!(entries(&scenario), 0);
    });
}

#[test]
fn prefetches_start_a_few_at_a_time() {
    run(async {
        let corefile = block(".", "cache {\nprefetch 1 1m 90%\n}", 1);
        let mut scenario = with_full_cache(&corefile).await;
        scenario.node.stop_maintenance();
        let script = "
            upstream 10.0.0.1 => silence
            wait 3100ms
            ask n{1..700}.test => A 192.0.2.1 from the kernel
        ";
        scenario.play(script).await;
        let instance = &scenario.node.instance;
        let (routing, cache) = (instance.routing(), &instance.cache);
        in_turns(routing.prefetch(cache), 16, || cache.flights()).await;
        assert_eq!(cache.flights(), 512);
    });
}

#[test]
fn a_reload_works_in_turns_and_no_old_answer_outlives_the_swap() {
    run(async {
        let mut scenario = with_full_cache(&block(".", "cache", 1)).await;
        let node = scenario.node.clone();
        let new = block(".", "cache", 2);
        let mut reload = Box::pin(node.reload(&new, |_| {
            assert_eq!(node.kernel.keys(), []);
            Ok(())
        }));
        assert!(poll!(&mut reload).is_pending());
        // Until the swap, the old block answers from its cache, and gives the kernel nothing back.
        let meanwhile = "
            ask last.test => A 192.0.2.1 from the daemon
            ask last.test => A 192.0.2.1 from the daemon
            ask new.test => A 192.0.2.1
            ask new.test => A 192.0.2.1 from the daemon
            10.0.0.1 was asked last.test 1 time
            10.0.0.1 was asked new.test 1 time
        ";
        scenario.play(meanwhile).await;
        // The swap takes the first turn of the second walk.
        in_turns(reload, TURN, || node.kernel.keys().len()).await;
        assert!(entries(&scenario) >= NAMES - TURN);
        scenario.play("ask n1.test => A 192.0.2.2\nwait 1ms").await;
        assert_eq!(entries(&scenario), 1);
    });
}

#[test]
fn an_edited_hosts_entry_is_hidden_before_the_walk_meets_it() {
    run(async {
        let hosts = |line| format!("cache\nhosts /none {{\n{line}\nfallthrough\n}}");
        let mut scenario = with_full_cache(&block(".", &hosts("192.0.2.7 db.test"), 1)).await;
        let node = scenario.node.clone();
        let edited = block(".", &hosts("192.0.2.7 n1.test"), 1);
        node.reload(&edited, |_| Ok(())).await;
        // The first turn of the second walk has not reached it.
        assert_eq!(entries(&scenario), NAMES);
        let script = "
            ask n1.test => A 192.0.2.7
            ask n2.test => A 192.0.2.1 from the kernel
        ";
        scenario.play(script).await;
    });
}

#[test]
fn an_address_never_gets_the_answers_of_the_one_whose_scope_it_takes() {
    run(async {
        let bound =
            |address: IpAddr, upstream| block(".", &format!("bind {address}\ncache"), upstream);
        let apart = bound(LOCAL_IP, 1) + &bound(CLUSTER_IP, 2);
        let scenario = with_full_cache(&apart).await;
        let node = &scenario.node;
        let scope_at = |address| {
            let routing = node.instance.routing();
            routing.steered_view(address, false).unwrap().scope()
        };
        let old_scope = scope_at(LOCAL_IP);
        assert_ne!(scope_at(CLUSTER_IP), old_scope);

        // One block for both addresses: they now share the scope that was the local address's.
        let together = block(".", "cache", 2);
        let steer = |_: &_| {
            assert_eq!(node.kernel.keys(), []);
            Ok(())
        };
        node.reload(&together, steer).await;
        assert_eq!(scope_at(CLUSTER_IP), old_scope);
    });
}

#[test]
fn new_addresses_of_cluster_dns_cost_no_walk() {
    run(async {
        let scenario = with_full_cache(&block(".", "cache", 1)).await;
        let instance = &scenario.node.instance;
        let running = instance.routing();
        // As with new endpoints, the block differs and its fingerprint does not.
        let mut config = running.config.clone();
        let block = Arc::make_mut(&mut Arc::make_mut(&mut config).blocks[0]);
        block.forward[0].to[0].address = ([10, 0, 0, 2], 53).into();
        let next = scenario.node.builder.lock().build(&config, &running);
        let next = next.unwrap();

        let carry_over = CarryOver::between(&running, &next);
        let withdrawal = carry_over.withdraw_outdated(&instance.cache);
        assert!(withdrawal.now_or_never().unwrap().is_none());
        carry_over.finish(&instance.cache);
        yield_now().await;
        assert_eq!(scenario.node.kernel.keys().len(), NAMES);
    });
}
