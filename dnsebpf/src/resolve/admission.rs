//! Shares out the room for queries that wait on an upstream.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::{BoxFuture, Client, ClientId, Handler, Next, Request, Response};
use crate::cache::PartitionId;
use crate::metrics::{Labelled, register};
use crate::wire::{Answer, ResponseCode};

/// What any client may hold, for as long as there is room at all.
const SMALL_SHARE: usize = 16;

/// How many of the latest refused clients have a series of their own.
const NAMED_CLIENTS: usize = 64;

struct Metrics {
    waiting: Gauge,
    refusals: Counter,
    by_client: Labelled<2, Counter>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    waiting: register(
        "dnsebpf_waiting_queries",
        "Queries that are waiting for an upstream",
        Gauge::default(),
    ),
    refusals: register(
        "dnsebpf_refused_queries",
        "Queries refused because their client had used up its share",
        Counter::default(),
    ),
    by_client: register(
        "dnsebpf_client_refused_queries",
        "The same for each of the clients that were refused most recently",
        Labelled::default(),
    ),
});

/// What a query takes up, in units of about 2 KiB.
#[derive(Clone, Copy)]
pub(super) enum Weight {
    /// It waits for another's upstream query.
    Follower = 1,
    Upstream = 2,
}

/// A client has a share in each block, so that one silent upstream leaves its other zones working.
type Holder = (ClientId, PartitionId);

type Series = ([(&'static str, String); 2], Counter);

#[derive(Default)]
struct Ledger {
    used: usize,
    held: HashMap<Holder, usize>,
    refused: IndexMap<ClientId, Series>,
}

/// A holder may have no more than is still free. One flood so takes under half of the room, and
/// each further flood makes all of them give some up.
pub(super) struct Admission {
    capacity: usize,
    ledger: Mutex<Ledger>,
}

impl Admission {
    pub fn new(capacity: usize) -> Self {
        LazyLock::force(&METRICS);
        Self {
            capacity,
            ledger: Mutex::default(),
        }
    }

    fn admit(&self, holder: Holder, weight: Weight) -> Option<Permit<'_>> {
        let units = weight as usize;
        let mut ledger = self.ledger.lock();
        let wanted = ledger.held.get(&holder).unwrap_or(&0) + units;
        let must_be_free = match wanted {
            ..=SMALL_SHARE => units,
            _ => wanted + self.capacity / 16,
        };
        if self.capacity - ledger.used < must_be_free {
            return None;
        }
        ledger.used += units;
        ledger.held.insert(holder, wanted);
        METRICS.waiting.inc();
        Some(Permit {
            admission: self,
            holder,
            units,
        })
    }

    fn count_refusal(&self, client: &Client) {
        METRICS.refusals.inc();
        let refused = &mut self.ledger.lock().refused;
        if !refused.contains_key(&client.id)
            && refused.len() == NAMED_CLIENTS
            && let Some((_, (labels, _))) = refused.shift_remove_index(0)
        {
            METRICS.by_client.remove(&labels);
        }
        refused
            .entry(client.id)
            .or_insert_with(|| series(client))
            .1
            .inc();
    }
}

fn series(client: &Client) -> Series {
    let interface = match client.id {
        ClientId::Interface(index) => nix::net::if_::if_indextoname(index).unwrap_or_default(),
        _ => Default::default(),
    };
    let labels = [
        ("address", client.address.ip().to_string()),
        ("interface", interface.to_string_lossy().into_owned()),
    ];
    let counter = METRICS.by_client.get_or_create_owned(&labels);
    (labels, counter)
}

pub(super) struct Permit<'a> {
    admission: &'a Admission,
    holder: Holder,
    units: usize,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        METRICS.waiting.dec();
        let mut ledger = self.admission.ledger.lock();
        ledger.used -= self.units;
        match ledger.held.get_mut(&self.holder) {
            Some(held) if *held > self.units => *held -= self.units,
            _ => drop(ledger.held.remove(&self.holder)),
        }
    }
}

/// One block's way in. As a handler, it stands ahead of the directives that ask an upstream.
#[derive(Clone)]
pub(super) struct Gate {
    admission: Arc<Admission>,
    partition: PartitionId,
}

impl Gate {
    pub fn new(admission: Arc<Admission>, partition: PartitionId) -> Self {
        Self {
            admission,
            partition,
        }
    }

    pub fn admit(&self, request: &Request, weight: Weight) -> Option<Permit<'_>> {
        self.admission
            .admit((request.client.id, self.partition), weight)
    }

    pub fn refuse(&self, request: &Request) -> Response {
        self.admission.count_refusal(&request.client);
        request.mark_client_dependent();
        Response {
            plugin: self.name(),
            ..Answer::empty(ResponseCode::Refused).into()
        }
    }
}

impl Handler for Gate {
    fn name(&self) -> &'static str {
        "admission"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        Box::pin(async move {
            request.note(|needs| needs.remote = true);
            match self.admit(request, Weight::Upstream) {
                Some(_permit) => next.run(request).await,
                None => self.refuse(request),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(admission: &Admission, holder: Holder) -> Vec<Permit<'_>> {
        std::iter::from_fn(|| admission.admit(holder, Weight::Upstream)).collect()
    }

    fn pod(index: u32) -> Holder {
        (ClientId::Interface(index), PartitionId(0))
    }

    #[test]
    fn one_flood_takes_under_half_and_gives_it_all_back() {
        let admission = Admission::new(4096);
        let permits = flood(&admission, pod(1));
        assert!((900..1024).contains(&permits.len()), "{}", permits.len());
        assert!(
            admission
                .admit((pod(1).0, PartitionId(1)), Weight::Upstream)
                .is_some()
        );
        drop(permits);
        let ledger = admission.ledger.lock();
        assert_eq!((ledger.used, ledger.held.len()), (0, 0));
    }

    #[test]
    fn a_quiet_client_finds_room_beside_twenty_floods() {
        let admission = Admission::new(4096);
        let _floods: Vec<_> = (1..=20)
            .map(|index| flood(&admission, pod(index)))
            .collect();
        assert_eq!(flood(&admission, pod(21)).len(), SMALL_SHARE / 2);
    }
}
