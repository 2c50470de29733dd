//! The failed, refused and slow queries of each pod, for `dnsebpf failures`.
//!
//! Each client has a log of its own with a bounded number of rows. When the logs together outgrow
//! their budget, room is taken from the namespace that holds the most, whichever log grew. So a
//! client's flood takes from the others no more than the room for one full log.

mod client_log;
#[cfg(test)]
mod tests;
mod timeline;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::client_log::{ClientLog, Row};
pub(crate) use self::timeline::{Millis, Stretch};
use self::timeline::{Span, Timeline};
use super::cause::{Cause, Fault};
use super::directory::PodName;
use super::label::QueryTypes;
use super::name_table::wildcard;
use super::{Directory, Trouble};
use crate::client::{Client, ClientId};
use crate::wire::{Name, Query};

const DEFAULT_BUDGET: usize = 512 << 10;
/// A log that has had nothing new for this long is the first to go.
const STALE: Millis = 24 * 3_600_000;
/// How long a Pod may take to list its address. An older log of that address was another pod's.
const NAMING_DELAY: Millis = 30_000;

static HISTORY: LazyLock<Mutex<History>> = LazyLock::new(|| History::new(DEFAULT_BUDGET).into());

/// Whose log it is. A pod that is replaced under the same name goes on in the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Pod(PodName),
    Unnamed(ClientId),
}

/// Those who share a part of the budget.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tenant<'a> {
    Namespace(&'a str),
    Interfaces,
    /// An address can be forged, so one sender may have any number of them.
    Addresses,
}

impl Owner {
    fn tenant(&self) -> Tenant<'_> {
        match self {
            Self::Pod(pod) => Tenant::Namespace(pod.namespace()),
            Self::Unnamed(ClientId::Interface(_)) => Tenant::Interfaces,
            Self::Unnamed(_) => Tenant::Addresses,
        }
    }
}

/// One troubled query.
pub(crate) struct Incident<'a> {
    pub client: &'a Client,
    /// `None` if it was not read.
    pub query: Option<&'a Query>,
    pub duration: Duration,
    pub fault: Fault,
}

pub(crate) struct History {
    logs: HashMap<Owner, ClientLog>,
    bytes: usize,
    budget: usize,
    /// The queries whose rows had to go.
    dropped: Timeline,
}

/// No query is answered while this is held.
pub(crate) fn lock() -> MutexGuard<'static, History> {
    HISTORY.lock()
}

pub(crate) fn record(incident: Incident) {
    lock().add(incident, &Directory::current(), now());
}

/// For a query that was shed unread. If it was not handed back, it was dropped.
pub(crate) fn record_shed(client: &Client, is_handed_back: bool) {
    record(Incident {
        client,
        query: None,
        duration: Duration::ZERO,
        fault: Fault {
            trouble: Trouble::Refused,
            rcode: None,
            is_handed_back,
            cause: Cause::Overload,
        },
    });
}

pub(crate) fn now() -> Millis {
    let since_1970 = std::time::UNIX_EPOCH.elapsed();
    since_1970.unwrap_or_default().as_millis() as Millis
}

impl History {
    fn new(budget: usize) -> Self {
        Self {
            logs: HashMap::new(),
            bytes: 0,
            budget,
            dropped: Timeline::default(),
        }
    }

    pub fn set_budget(&mut self, bytes: usize) {
        self.budget = bytes;
    }

    fn add(&mut self, incident: Incident, directory: &Directory, now: Millis) {
        let Incident { client, query, .. } = incident;
        let identity = directory.get(client.id);
        let pod = identity.and_then(|known| known.pod.clone());
        let owner = pod.map_or(Owner::Unnamed(client.id), Owner::Pod);
        let log = self.logs.entry(owner).or_insert_with(|| {
            let log = ClientLog::new(client.address.ip(), now);
            self.bytes += log.bytes();
            log
        });
        self.bytes -= log.bytes();
        log.identity = identity.cloned().or(log.identity.take());
        let (name, types) = match query {
            Some(query) => (query.name().clone(), QueryTypes::of(query.qtype)),
            None => (wildcard(Name::root().as_wire()), QueryTypes::default()),
        };
        let span = Span::at(now, incident.duration);
        log.add((name, incident.fault), span, types, &mut self.dropped);
        self.bytes += log.bytes();
        if self.bytes > self.budget {
            self.make_room(now);
        }
    }

    /// Gives their pods the logs that began before the directory knew those pods.
    pub fn name_clients(&mut self, directory: &Directory, now: Millis) {
        let named = self.logs.iter().filter_map(|(owner, log)| {
            let &Owner::Unnamed(id) = owner else {
                return None;
            };
            let is_same_client =
                matches!(id, ClientId::Interface(_)) || now <= log.began + NAMING_DELAY;
            Some((id, directory.pod(id).filter(|_| is_same_client)?.clone()))
        });
        for (id, pod) in Vec::from_iter(named) {
            let Some(mut log) = self.remove(&Owner::Unnamed(id)) else {
                continue;
            };
            let owner = Owner::Pod(pod);
            if let Some(earlier) = self.remove(&owner) {
                log.absorb(earlier, &mut self.dropped);
            }
            log.identity = directory.get(id).cloned();
            self.bytes += log.bytes();
            self.logs.insert(owner, log);
        }
    }

    fn remove(&mut self, owner: &Owner) -> Option<ClientLog> {
        let log = self.logs.remove(owner)?;
        self.bytes -= log.bytes();
        Some(log)
    }

    /// Frees a little more than it must, so that the search for whom to take from is rare.
    fn make_room(&mut self, now: Millis) {
        let target = self.budget - self.budget / 32;
        while self.bytes > target {
            let stale = self.owners_where(|_, log| log.last + STALE < now);
            if !stale.is_empty() {
                self.drop_oldest(stale, target);
                continue;
            }
            // If no tenant holds much, there are many, and most of those have come and gone.
            let (heaviest, bytes) = self.heaviest_tenant();
            let to_shrink = self
                .owners_where(|owner, _| bytes <= self.budget / 16 || owner.tenant() == heaviest);
            if !self.coarsen_largest(&to_shrink, target) {
                self.drop_oldest(to_shrink, target);
            }
        }
    }

    fn owners_where(&self, is_chosen: impl Fn(&Owner, &ClientLog) -> bool) -> Vec<Owner> {
        let chosen = self.logs.iter().filter(|(id, log)| is_chosen(id, log));
        chosen.map(|(owner, _)| owner.clone()).collect()
    }

    fn heaviest_tenant(&self) -> (Tenant<'_>, usize) {
        let mut held = HashMap::<Tenant, usize>::new();
        for (owner, log) in &self.logs {
            *held.entry(owner.tenant()).or_default() += log.bytes();
        }
        let heaviest = held.into_iter().max_by_key(|&(_, bytes)| bytes);
        heaviest.unwrap_or((Tenant::Addresses, 0))
    }

    /// False if none of them can be made coarser.
    fn coarsen_largest(&mut self, owners: &[Owner], target: usize) -> bool {
        let mut owners = Vec::from_iter(owners);
        owners.sort_by_cached_key(|owner| Reverse(self.logs[owner].bytes()));
        let mut has_coarsened = false;
        for owner in owners {
            if let Some(log) = self.logs.get_mut(owner).filter(|_| self.bytes > target) {
                self.bytes -= log.bytes();
                has_coarsened |= log.coarsen(&mut self.dropped);
                self.bytes += log.bytes();
            }
        }
        has_coarsened
    }

    fn drop_oldest(&mut self, mut owners: Vec<Owner>, target: usize) {
        owners.sort_by_cached_key(|owner| Reverse(self.logs[owner].last));
        while self.bytes > target
            && let Some(log) = owners.pop().and_then(|owner| self.remove(&owner))
        {
            log.drop_into(&mut self.dropped);
        }
    }

    pub fn logs(&self) -> &HashMap<Owner, ClientLog> {
        &self.logs
    }

    pub fn dropped_since(&self, time: Millis) -> Option<Stretch> {
        self.dropped.since(time)
    }
}
