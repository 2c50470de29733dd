//! Every client's searches, within one bound.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use tokio::time::Instant;

use super::searches::Searches;
use crate::client::ClientId;

/// A table's clients have equal shares of this many stems, which take about 1 MiB.
const MAX_STEMS: usize = 16 << 10;
const MAX_STEMS_PER_CLIENT: usize = 2048;
const MAX_CLIENTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// All is learnt again after this long. That ends any mistake, and frees a departed pod's share.
const LIFETIME: Duration = Duration::from_secs(3600);

/// Addresses can be forged, so the clients that are known by one have a table of their own.
#[derive(Default)]
pub(super) struct Clients {
    hooked_pods: Table,
    addresses: Table,
}

impl Clients {
    fn table(&mut self, id: ClientId) -> &mut Table {
        match id {
            ClientId::Interface(_) => &mut self.hooked_pods,
            ClientId::Address(_) | ClientId::Daemon => &mut self.addresses,
        }
    }

    /// `None` for a client that has been denied no name lately.
    pub fn get(&mut self, id: ClientId) -> Option<&mut Searches> {
        let known = self.table(id).clients.get_mut(&id)?;
        (!known.is_outdated()).then_some(&mut known.searches)
    }

    pub fn get_or_add(&mut self, id: ClientId) -> Option<&mut Searches> {
        if self.get(id).is_none() {
            self.table(id).add(id);
        }
        self.get(id)
    }
}

struct Known {
    since: Instant,
    searches: Searches,
}

impl Known {
    fn is_outdated(&self) -> bool {
        self.since.elapsed() >= LIFETIME
    }
}

struct Table {
    clients: LruCache<ClientId, Known>,
    stems_per_client: NonZeroUsize,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            clients: LruCache::new(MAX_CLIENTS),
            stems_per_client: share_among(1),
        }
    }
}

impl Table {
    fn add(&mut self, id: ClientId) {
        while (self.clients.peek_lru()).is_some_and(|(_, known)| known.is_outdated()) {
            self.clients.pop_lru();
        }
        let known = Known {
            since: Instant::now(),
            searches: Searches::new(self.stems_per_client),
        };
        self.clients.put(id, known);

        let share = share_among(self.clients.len());
        if std::mem::replace(&mut self.stems_per_client, share) != share {
            for (_, known) in &mut self.clients {
                known.searches.resize(share);
            }
        }
    }
}

/// It changes only when the number of clients doubles or halves.
fn share_among(clients: usize) -> NonZeroUsize {
    let share = (MAX_STEMS / clients.next_power_of_two()).min(MAX_STEMS_PER_CLIENT);
    NonZeroUsize::new(share).unwrap_or(NonZeroUsize::MIN)
}
