//! The bounds on what the daemon holds.

use std::collections::HashSet;

use crate::simulation::node::{Limits, Node};

/// The bounds of one upstream's pools.
const MAX_UDP_SOCKETS: usize = 256;
const MAX_CONNECTIONS: usize = 192;

pub fn check(node: &Node, limits: Limits) {
    let cache = &node.instance.cache;
    let mut stored = HashSet::new();
    let mut store = cache.store();
    assert!(
        store.bytes() <= limits.cache_bytes,
        "the cache has {} bytes",
        store.bytes()
    );
    store.retain(|_, cached| {
        stored.insert(cached.question.clone());
        true
    });
    drop(store);
    for question in node.kernel.questions() {
        assert!(
            stored.contains(&question),
            "only the kernel has {}",
            question.name()
        );
    }

    let waiting = node.reloader.lock().builder.waiting();
    assert!(
        waiting <= limits.waiting_room,
        "{waiting} units are waiting"
    );

    // Blocks with different options have pools of their own, so this is stricter than the bounds.
    let traffic = node.traffic.lock();
    for (sockets, most) in [
        (&traffic.udp, MAX_UDP_SOCKETS),
        (&traffic.tcp, MAX_CONNECTIONS),
    ] {
        for (server, sockets) in sockets {
            assert!(sockets.open <= most, "{} sockets to {server}", sockets.open);
        }
    }
}

/// Long after the last query, nothing may be left.
pub fn check_at_rest(node: &Node) {
    let cache = &node.instance.cache;
    assert_eq!(cache.store().entries(), 0, "cache entries");
    assert_eq!(cache.store().bytes(), 0, "cache bytes");
    assert_eq!(cache.flights(), 0, "flights");
    assert_eq!(node.kernel.questions(), [], "kernel entries");
    assert_eq!(node.reloader.lock().builder.waiting(), 0, "waiting units");

    let traffic = node.traffic.lock();
    for (server, sockets) in traffic.udp.iter().chain(&traffic.tcp) {
        assert_eq!(sockets.open, 0, "sockets to {server}");
    }
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    assert_eq!(tasks, 1, "tasks, of which the cache's maintenance is one");
}
