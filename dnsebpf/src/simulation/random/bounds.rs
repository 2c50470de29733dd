//! The bounds on what the daemon holds.

use std::collections::HashSet;

use crate::client::Transport;
use crate::simulation::clients::Sent;
use crate::simulation::node::{Limits, Node};

/// Small enough that floods reach them.
pub const LIMITS: Limits = Limits {
    cache_bytes: 40 << 10,
    cache_entries: 100,
    waiting_room: 512,
};

/// The most that was seen of each thing that has a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Peaks {
    cache_bytes: usize,
    /// Of one kind, in one block.
    cache_entries: usize,
    waiting_units: usize,
    /// Counted at the clients, in case a query waits with no permit. Each takes at least one unit.
    waiting_datagrams: usize,
}

impl Peaks {
    pub fn max(self, other: Self) -> Self {
        Self {
            cache_bytes: self.cache_bytes.max(other.cache_bytes),
            cache_entries: self.cache_entries.max(other.cache_entries),
            waiting_units: self.waiting_units.max(other.waiting_units),
            waiting_datagrams: self.waiting_datagrams.max(other.waiting_datagrams),
        }
    }

    /// A bound that is never approached is not tested.
    pub fn came_near_the_limits(self) -> bool {
        self.cache_bytes > LIMITS.cache_bytes * 9 / 10
            && self.cache_entries == LIMITS.cache_entries
            && self.waiting_units > LIMITS.waiting_room * 2 / 3
    }
}

/// Returns what the daemon holds.
pub fn check(node: &Node, sent: &[Sent]) -> Peaks {
    let routing = node.instance.routing();
    let mut store = node.instance.cache.store();
    let blocks = routing.blocks.iter();
    let tables = blocks.flat_map(|block| store.take_stats(block.partition));
    let is_waiting =
        |sent: &&Sent| sent.query.transport == Transport::Udp && sent.replies.is_empty();
    let held = Peaks {
        cache_entries: tables.map(|table| table.entries).max().unwrap_or(0),
        cache_bytes: store.bytes(),
        waiting_units: node.builder.lock().waiting(),
        waiting_datagrams: sent.iter().filter(is_waiting).count(),
    };
    assert!(
        held.cache_bytes <= LIMITS.cache_bytes
            && held.cache_entries <= LIMITS.cache_entries
            && held.waiting_units <= LIMITS.waiting_room
            && held.waiting_datagrams <= LIMITS.waiting_room,
        "{held:?}"
    );

    // The kernel may hold only what the block that serves the name in that scope has stored.
    let mut stored = HashSet::new();
    store.retain(|partition, cached| {
        stored.insert((partition, cached.question.clone()));
        true
    });
    for (question, scope) in node.kernel.keys() {
        let view = routing.views().find(|view| view.scope() == Some(scope));
        let route = view.and_then(|view| view.route(&question.to_query()));
        assert!(
            route.is_some_and(|route| stored.contains(&(route.block.partition, question.clone()))),
            "only the kernel has {} in scope {scope}",
            question.name()
        );
    }
    held
}

/// Long after the last query, nothing may be left.
pub fn check_at_rest(node: &Node) {
    let cache = &node.instance.cache;
    assert_eq!(cache.store().entries(), 0, "cache entries");
    assert_eq!(cache.store().bytes(), 0, "cache bytes");
    assert_eq!(cache.flights(), 0, "flights");
    assert_eq!(node.kernel.keys(), [], "kernel entries");
    assert_eq!(node.builder.lock().waiting(), 0, "waiting units");

    let traffic = node.network.traffic.lock();
    for (server, sockets) in traffic.udp.iter().chain(&traffic.tcp) {
        assert_eq!(sockets.open, 0, "sockets to {server}");
    }
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    assert_eq!(tasks, 1, "tasks, of which the cache's maintenance is one");
}
