//! The table of clients' TCP connections, which bounds the memory that they hold between them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::task::AbortHandle;

use super::unsent::Unsent;
use crate::client::ClientId;
use crate::metrics::register;
use crate::observe::recent::Limit;

/// What any connection takes: its socket, its task, and a full receive buffer of the first size.
const FIXED_BYTES: usize = 14 << 10;
/// The least that a connection is charged. One with small replies, which it reads, stays within it.
const MIN_CHARGE: usize = 20 << 10;
/// Charges are rounded up to this, so that most changes need not reach the table.
const CHARGE_STEP: usize = 4 << 10;

struct Metrics {
    open: Gauge,
    bytes: Gauge,
    evicted: Counter,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    open: register(
        "dnsebpf_tcp_connections",
        "Open TCP connections from clients",
        Gauge::default(),
    ),
    bytes: register(
        "dnsebpf_tcp_connection_bytes",
        "Memory that those connections are charged for, in the daemon and in the kernel",
        Gauge::default(),
    ),
    evicted: register(
        "dnsebpf_tcp_connections_evicted",
        "TCP connections closed to make room for others",
        Counter::default(),
    ),
});

/// A new connection is always let in, and a reply always queued. When that overdraws the budget, the
/// client that holds the most loses its largest connection, or the oldest of several. So no number of
/// slow, idle or unread connections can lock another client out.
pub(super) struct Connections {
    budget: usize,
    next_serial: AtomicU64,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    by_client: HashMap<ClientId, Holding>,
    bytes: usize,
}

/// One client's connections by serial number, so the first is the oldest.
#[derive(Default)]
struct Holding {
    connections: BTreeMap<u64, Listed>,
    bytes: usize,
}

struct Listed {
    account: Arc<Account>,
    task: AbortHandle,
    charge: usize,
}

impl Table {
    fn set_charge(&mut self, account: &Account, charge: usize) {
        if let Some(holding) = self.by_client.get_mut(&account.client)
            && let Some(listed) = holding.connections.get_mut(&account.serial)
        {
            let before = std::mem::replace(&mut listed.charge, charge);
            holding.bytes = holding.bytes + charge - before;
            self.bytes = self.bytes + charge - before;
            METRICS.bytes.set(self.bytes as i64);
        }
    }

    /// Its replies are freed at once. Many more could be queued before its task gets to end.
    fn remove(&mut self, account: &Account) -> Option<AbortHandle> {
        self.set_charge(account, 0);
        let holding = self.by_client.get_mut(&account.client)?;
        let listed = holding.connections.remove(&account.serial)?;
        if holding.connections.is_empty() {
            self.by_client.remove(&account.client);
        }
        *account.held.lock() = None;
        METRICS.open.dec();
        Some(listed.task)
    }

    fn victim(&self) -> Option<Arc<Account>> {
        let oldest = |holding: &Holding| holding.connections.keys().next().copied();
        let holdings = self.by_client.values();
        let holding = holdings.max_by_key(|holding| (holding.bytes, Reverse(oldest(holding))))?;
        let connections = holding.connections.iter();
        let (_, listed) = connections.max_by_key(|(at, listed)| (listed.charge, Reverse(*at)))?;
        Some(listed.account.clone())
    }
}

impl Connections {
    /// The budget has room for `limit` connections at the least charge.
    pub fn new(limit: usize) -> Arc<Self> {
        LazyLock::force(&METRICS);
        Arc::new(Self {
            budget: limit.saturating_mul(MIN_CHARGE),
            next_serial: AtomicU64::new(0),
            table: Mutex::default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.table.lock().by_client.is_empty()
    }

    /// The account of a new connection. It is charged from [`Self::spawn`] on.
    pub fn open_account(self: &Arc<Self>, client: ClientId) -> Arc<Account> {
        Arc::new(Account {
            connections: self.clone(),
            client,
            serial: self.next_serial.fetch_add(1, Ordering::Relaxed),
            held: Mutex::new(Some(Held::default())),
        })
    }

    pub fn spawn(&self, account: Arc<Account>, serve: impl Future<Output = ()> + Send + 'static) {
        let registration = Registration(account.clone());
        // The runtime has one thread, so the task cannot end before it is listed.
        let task = tokio::spawn(async move {
            let _registration = registration;
            serve.await;
        });
        let listed = Listed {
            account: account.clone(),
            task: task.abort_handle(),
            charge: 0,
        };
        let mut table = self.table.lock();
        let holding = table.by_client.entry(account.client).or_default();
        holding.connections.insert(account.serial, listed);
        drop(table);
        METRICS.open.inc();
        self.charge(&account, MIN_CHARGE);
    }

    fn charge(&self, account: &Account, charge: usize) {
        let mut table = self.table.lock();
        table.set_charge(account, charge);
        while table.bytes > self.budget
            && let Some(victim) = table.victim()
            && let Some(task) = table.remove(&victim)
        {
            Limit::Connections.count(Some(victim.client), 1);
            METRICS.evicted.inc();
            task.abort();
        }
    }
}

/// What one connection holds. Its task shares this with the tasks of its waiting queries.
pub(super) struct Account {
    connections: Arc<Connections>,
    client: ClientId,
    serial: u64,
    /// `None` once the connection has left the table.
    held: Mutex<Option<Held>>,
}

#[derive(Default)]
pub(super) struct Held {
    pub unsent: Unsent,
    /// The bytes of its other buffers, the kernel's included, beyond the fixed ones.
    pub buffers: usize,
}

impl Held {
    fn charge(&self) -> usize {
        // Replies come and go in all sizes, and leave the allocator with gaps of about as much again.
        let bytes = FIXED_BYTES + 2 * self.unsent.allocated() + self.buffers;
        bytes.next_multiple_of(CHARGE_STEP).max(MIN_CHARGE)
    }
}

impl Account {
    /// Changes what is held and charges for it, which may evict this very connection. `None` if the
    /// connection had already left the table.
    pub fn update<T>(&self, change: impl FnOnce(&mut Held) -> T) -> Option<T> {
        let mut guard = self.held.lock();
        let held = guard.as_mut()?;
        let before = held.charge();
        let outcome = change(held);
        let after = held.charge();
        drop(guard);
        if after != before {
            self.connections.charge(self, after);
        }
        Some(outcome)
    }
}

/// Takes a connection out of the table when its task ends.
struct Registration(Arc<Account>);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.connections.table.lock().remove(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulation::run;

    const LARGEST_REPLY: usize = 65_535;

    fn connect(connections: &Arc<Connections>, pod: u32) -> Arc<Account> {
        let account = connections.open_account(ClientId::Interface(pod));
        connections.spawn(account.clone(), std::future::pending());
        account
    }

    fn queue(account: &Account) {
        let reply = |out: &mut Vec<u8>| out.resize(out.len() + LARGEST_REPLY, 0);
        account.update(|held| held.unsent.push(reply));
    }

    /// `None` once it has been evicted.
    fn allocated(account: &Account) -> Option<usize> {
        account.update(|held| held.unsent.allocated())
    }

    #[test]
    fn replies_that_come_all_at_once_never_overdraw_the_budget_or_cost_a_neighbour() {
        run(async {
            let connections = Connections::new(64);
            let neighbour = connect(&connections, 2);
            queue(&neighbour);
            let idle = connect(&connections, 1);
            let hoard: Vec<_> = (0..16).map(|_| connect(&connections, 1)).collect();
            // No task runs meanwhile, as when one answer wakes thousands of waiting queries.
            for account in hoard.iter().cycle().take(16 * 128) {
                queue(account);
                let held: usize = hoard.iter().filter_map(|account| allocated(account)).sum();
                assert!(held <= connections.budget, "{held}");
            }
            assert!(allocated(&neighbour).is_some() && allocated(&idle).is_some());
        });
    }

    #[test]
    fn what_is_written_is_no_longer_charged() {
        run(async {
            let connections = Connections::new(64);
            let account = connect(&connections, 1);
            (0..3).for_each(|_| queue(&account));
            assert!(connections.table.lock().bytes > 3 * LARGEST_REPLY);
            account.update(|held| {
                while held.unsent.len() > 0 {
                    held.unsent.advance(held.unsent.front().len().min(5000));
                }
            });
            assert_eq!(connections.table.lock().bytes, MIN_CHARGE);
        });
    }
}
