//! Admission control: bounds the queries that wait for an upstream, and shares that room fairly.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use super::{BoxFuture, Handler, Next, Plugin, Request, Response, pin_in_place};
use crate::cache::PartitionId;
use crate::client::ClientId;
use crate::metrics::register;
use crate::observe::REFUSALS;
use crate::observe::recent::Limit;
use crate::wire::{Answer, ResponseCode};

/// Any client may hold this many units, as long as they are free.
const SMALL_SHARE: usize = 16;

/// A follower may hold two copies of its query, so this many bytes of options weigh as much again.
const OPTION_BYTES_PER_WEIGHT: usize = 1024;
const UNIT_BYTES: usize = 2048;

static WAITING: LazyLock<Gauge> = LazyLock::new(|| {
    let help = "Queries that are waiting for an upstream";
    register("dnsebpf_waiting_queries", help, Gauge::default())
});

/// The memory that a waiting query takes, in units of about 2 KiB.
#[derive(Clone, Copy)]
pub(super) enum Weight {
    /// It waits for the answer to an identical query.
    Follower = 1,
    /// It asks an upstream itself.
    Upstream = 2,
}

/// A client has a share in each block, so that one silent upstream leaves its other zones working.
type Holder = (ClientId, PartitionId);

#[derive(Default)]
struct Usage {
    used: usize,
    held: HashMap<Holder, usize>,
}

/// Beyond its small share, a holder may take no more units than it leaves free. So one flooding
/// client gets under half of the room, and each further one shrinks the share of them all.
pub(super) struct Admission {
    capacity: usize,
    usage: Mutex<Usage>,
}

impl Admission {
    pub fn new(capacity: usize) -> Self {
        LazyLock::force(&WAITING);
        Self {
            capacity,
            usage: Mutex::default(),
        }
    }

    fn admit(&self, holder: Holder, units: usize) -> Option<Permit<'_>> {
        let mut usage = self.usage.lock();
        let wanted = usage.held.get(&holder).unwrap_or(&0) + units;
        let must_be_free = if wanted <= SMALL_SHARE {
            units
        } else {
            wanted + self.capacity / 16
        };
        if self.capacity - usage.used < must_be_free {
            return None;
        }
        usage.used += units;
        usage.held.insert(holder, wanted);
        WAITING.inc();
        Some(Permit {
            admission: self,
            holder,
            units,
        })
    }

    #[cfg(test)]
    pub fn used(&self) -> usize {
        self.usage.lock().used
    }
}

pub(super) struct Permit<'a> {
    admission: &'a Admission,
    holder: Holder,
    units: usize,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        WAITING.dec();
        let mut usage = self.admission.usage.lock();
        usage.used -= self.units;
        match usage.held.get_mut(&self.holder) {
            Some(held) if *held > self.units => *held -= self.units,
            _ => drop(usage.held.remove(&self.holder)),
        }
    }
}

/// Admits one block's queries. As a handler, it runs just before the directives that ask an upstream.
#[derive(Clone)]
pub(super) struct BlockAdmission {
    admission: Arc<Admission>,
    partition: PartitionId,
}

impl BlockAdmission {
    pub fn new(admission: Arc<Admission>, partition: PartitionId) -> Self {
        Self {
            admission,
            partition,
        }
    }

    pub fn admit(&self, request: &Request, weight: Weight) -> Option<Permit<'_>> {
        self.admit_holding(request, weight, 0)
    }

    /// For a query that keeps `bytes` of an answer while it waits.
    pub fn admit_holding(
        &self,
        request: &Request,
        weight: Weight,
        bytes: usize,
    ) -> Option<Permit<'_>> {
        let edns = request.query().edns.as_ref();
        let option_bytes = edns.map_or(0, |edns| edns.options.wire_len());
        let bytes = bytes + request.query().verbatim().map_or(0, <[u8]>::len);
        let units =
            weight as usize * (1 + option_bytes / OPTION_BYTES_PER_WEIGHT) + bytes / UNIT_BYTES;
        self.admission
            .admit((request.client.id, self.partition), units)
    }

    /// Whether so little is in use that reading ahead keeps no client's own query out.
    pub fn has_room_to_spare(&self, request: &Request) -> bool {
        let (usage, capacity) = (self.admission.usage.lock(), self.admission.capacity);
        let held = usage.held.get(&(request.client.id, self.partition));
        usage.used < capacity / 4 && held.is_none_or(|&held| held < capacity / 16)
    }

    pub fn refuse(&self, request: &Request) -> Response {
        REFUSALS.count(&request.client);
        Limit::Share.count(Some(request.client.id), 1);
        request.mark_client_dependent();
        Response {
            plugin: self.name(),
            ..Answer::empty(ResponseCode::Refused).into()
        }
    }
}

impl Handler for BlockAdmission {
    fn name(&self) -> &'static str {
        Plugin::Admission.name()
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        pin_in_place(|| async move {
            request.note(|dependencies| dependencies.remote = true);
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
        std::iter::from_fn(|| admission.admit(holder, Weight::Upstream as usize)).collect()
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
                .admit((pod(1).0, PartitionId(1)), Weight::Upstream as usize)
                .is_some()
        );
        drop(permits);
        let usage = admission.usage.lock();
        assert_eq!((usage.used, usage.held.len()), (0, 0));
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
