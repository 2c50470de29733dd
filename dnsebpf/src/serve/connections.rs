//! The bounded table of clients' TCP connections.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::task::AbortHandle;

use crate::client::ClientId;
use crate::metrics::register;

static OPEN: LazyLock<Gauge> = LazyLock::new(|| {
    let help = "Open TCP connections from clients";
    register("dnsebpf_tcp_connections", help, Gauge::default())
});

static EVICTED: LazyLock<Counter> = LazyLock::new(|| {
    let help = "TCP connections closed to make room for new ones";
    register("dnsebpf_tcp_connections_evicted", help, Counter::default())
});

/// A new connection is always let in. When the table is full, the client that holds the most loses
/// its oldest, so no number of slow or idle connections can lock another client out.
pub(super) struct Connections {
    limit: usize,
    table: Mutex<OpenConnections>,
}

#[derive(Default)]
struct OpenConnections {
    /// Each client's connections by serial number, so the first is the oldest.
    by_client: HashMap<ClientId, BTreeMap<u64, AbortHandle>>,
    open: usize,
    next_serial: u64,
}

impl OpenConnections {
    fn remove(&mut self, client: ClientId, serial: u64) -> Option<AbortHandle> {
        let held = self.by_client.get_mut(&client)?;
        let task = held.remove(&serial)?;
        if held.is_empty() {
            self.by_client.remove(&client);
        }
        self.open -= 1;
        OPEN.dec();
        Some(task)
    }

    fn evict(&mut self) -> Option<AbortHandle> {
        let oldest = |held: &BTreeMap<u64, _>| held.keys().next().copied();
        let clients = self.by_client.iter();
        let (&client, held) =
            clients.max_by_key(|(_, held)| (held.len(), Reverse(oldest(held))))?;
        self.remove(client, oldest(held)?)
    }
}

impl Connections {
    pub fn new(limit: usize) -> Arc<Self> {
        LazyLock::force(&OPEN);
        LazyLock::force(&EVICTED);
        Arc::new(Self {
            limit,
            table: Mutex::default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.table.lock().open == 0
    }

    pub fn spawn(
        self: &Arc<Self>,
        client: ClientId,
        serve: impl Future<Output = ()> + Send + 'static,
    ) {
        let serial = self.table.lock().next_serial;
        let registration = Registration {
            connections: self.clone(),
            client,
            serial,
        };
        // The runtime has one thread, so the task cannot end before it is listed.
        let task = tokio::spawn(async move {
            let _registration = registration;
            serve.await;
        });
        let mut table = self.table.lock();
        table
            .by_client
            .entry(client)
            .or_default()
            .insert(serial, task.abort_handle());
        table.next_serial += 1;
        table.open += 1;
        OPEN.inc();
        if table.open > self.limit
            && let Some(victim) = table.evict()
        {
            EVICTED.inc();
            victim.abort();
        }
    }
}

/// Takes a connection out of the table when its task ends.
struct Registration {
    connections: Arc<Connections>,
    client: ClientId,
    serial: u64,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections
            .table
            .lock()
            .remove(self.client, self.serial);
    }
}
