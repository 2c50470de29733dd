//! The daemon's own test of whether a block can answer for a zone.
//!
//! A probe runs the block's directives, but skips the cache and the waiting room. So nothing that
//! is cached can pass it, no flood can fail it, and it stores nothing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Request, View};
use crate::config::Zone;
use crate::wire::{Name, Query, RecordType, ResponseCode, rcode_name};

/// From the best to the worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProbeOutcome {
    NoError,
    NxDomain,
    /// NXDOMAIN from a server that a resolv.conf lists. Those seldom know the cluster's zone.
    NxDomainFromResolvConf,
    Failed(String),
    /// No block takes the zone, at an address that need not serve it.
    NotServed,
}

impl ProbeOutcome {
    pub fn is_answer(&self) -> bool {
        !matches!(self, Self::Failed(_) | Self::NotServed)
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

/// Goes down the chain with the request, and tells `forward` whom to ask.
#[derive(Default)]
pub(crate) struct Probe {
    /// Whether expired answers wait for the outcome. Backup upstreams are then asked too, and the
    /// fallback is told of a silence.
    pub detects_outage: bool,
    /// Our own addresses that lead to the probed block. Until that block is in force, the running
    /// configuration would answer there in its place.
    pub own_addresses: Vec<SocketAddr>,
    pub answered_from_resolv_conf: AtomicBool,
}

impl Probe {
    /// Cluster DNS answers this itself, with no help from its own upstreams.
    pub fn question(zone: &Zone) -> Query {
        let name = Name::from_wire(zone.wire()).unwrap_or_else(|_| Name::root());
        Query::new(name, RecordType::SOA)
    }

    pub async fn run(self, view: Arc<View>, question: Query) -> ProbeOutcome {
        let probe = Arc::new(self);
        let request = Request::for_probe(question, view, probe.clone());
        let Some(route) = request.route() else {
            return ProbeOutcome::NotServed;
        };
        if let Some(directive) = route.block.unready().next() {
            return ProbeOutcome::Failed(format!("`{directive}` does not have its data"));
        }
        let response = request.resolve().await;
        let is_from_resolv_conf = probe.answered_from_resolv_conf.load(Ordering::Relaxed);
        match (response.error, response.answer.rcode) {
            (Some(error), _) => ProbeOutcome::Failed(error),
            (None, ResponseCode::NoError) => ProbeOutcome::NoError,
            (None, ResponseCode::NXDomain) if is_from_resolv_conf => {
                ProbeOutcome::NxDomainFromResolvConf
            }
            (None, ResponseCode::NXDomain) => ProbeOutcome::NxDomain,
            (None, rcode) => ProbeOutcome::Failed(format!("the reply is {}", rcode_name(rcode))),
        }
    }
}
