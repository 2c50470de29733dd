//! The UDP and TCP listeners that clients' queries arrive at.
//!
//! [`Listeners`] opens the sockets, and all of them share one [`Server`]. For each packet, the server
//! finds the client and its view in the routing, and starts a `Job`. A hit is answered on the spot,
//! and only a query that has to wait gets a task. `overload` and `connections` keep one client from
//! crowding out the others. `backlog` and `hand_back` give the fallback what we cannot answer in time.

mod backlog;
mod batch;
mod connections;
mod hand_back;
mod job;
mod listeners;
mod overload;
mod socket_memory;
mod started;
mod tcp;
mod tcp_socket;
#[cfg(test)]
mod tests;
mod udp;
mod unsent;
#[cfg(test)]
mod without_sockets;

use std::net::{IpAddr, SocketAddr};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::connections::Connections;
use crate::client::{Client, ClientId, Transport};
use crate::dataplane::Arrival;
use crate::resolve::View;
use crate::runtime::Instance;

pub use listeners::Listeners;

/// This long after a drain starts, TCP connections take no more queries.
const DRAIN_CONNECTIONS: Duration = Duration::from_millis(3500);
/// A drain ends after this long, whatever is left.
const DRAIN_LIMIT: Duration = Duration::from_millis(4500);
/// A drain ends once nothing has happened for this long. That lets a packet arrive that was steered
/// just before the drain.
const DRAIN_QUIET: Duration = Duration::from_millis(50);

/// The size of a jumbo frame. A longer datagram is cut short, and so fails to parse.
const MAX_QUERY_LEN: usize = 9216;
/// The largest UDP payload over IPv4.
const MAX_DATAGRAM: u16 = 65_507;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Fewer fit while some hold large replies or buffers.
    pub tcp_connections: usize,
    /// The size of each UDP socket's buffers, in each direction.
    pub socket_buffer_bytes: usize,
}

/// Says who sent a steered packet and to which address, from the tag that it arrived at.
type DecodeTag = dyn Fn(IpAddr) -> Option<Arrival> + Send + Sync;

pub struct Server {
    instance: Arc<Instance>,
    decode_tag: Box<DecodeTag>,
    limits: Limits,
    connections: Arc<Connections>,
    /// Each query that is being resolved holds a clone, so the reference count counts them.
    jobs: Arc<()>,
    /// Whether a query has come since a drain last looked.
    has_received: AtomicBool,
    closing_connections: watch::Sender<bool>,
}

/// Which kind of socket a query came by.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ListenerKind {
    /// One in the dataplane's namespace, which serves every steered address.
    Steered { port: u16 },
    /// One on the host, bound to this address.
    Host(SocketAddr),
}

/// Who asked, and what answers them.
#[derive(Clone)]
struct Origin {
    client: Client,
    view: Arc<View>,
    max_datagram: u16,
    /// When the query was read, along with the rest of its batch.
    received: Instant,
}

/// Without this, the heartbeat would keep queries coming to a listener that a panic has ended.
async fn restart_on_panic<F: Future<Output = ()>>(listen: impl Fn() -> F) {
    while AssertUnwindSafe(listen()).catch_unwind().await.is_err() {
        tokio::task::yield_now().await;
    }
}

impl Server {
    pub fn new(instance: Arc<Instance>, limits: Limits) -> Arc<Self> {
        let dataplane = instance.dataplane.clone();
        let decode_tag = move |tag| dataplane.as_ref()?.arrival(tag);
        Self::with_tag_decoder(instance, limits, Box::new(decode_tag))
    }

    pub(crate) fn with_tag_decoder(
        instance: Arc<Instance>,
        limits: Limits,
        decode_tag: Box<DecodeTag>,
    ) -> Arc<Self> {
        Arc::new(Self {
            instance,
            decode_tag,
            limits,
            connections: Connections::new(limits.tcp_connections),
            jobs: Arc::new(()),
            has_received: AtomicBool::new(false),
            closing_connections: watch::Sender::new(false),
        })
    }

    /// `None` if nothing is served at that address any more.
    fn origin(
        &self,
        kind: ListenerKind,
        peer: SocketAddr,
        local: IpAddr,
        transport: Transport,
        received: Instant,
    ) -> Option<Origin> {
        let client = |id, local| Client {
            id,
            address: peer,
            local,
            transport,
        };
        self.instance.with_routing(|routing| match kind {
            ListenerKind::Host(bound) => {
                let id = ClientId::Address(peer.ip());
                // The socket for a local address has another one.
                let asked = Some(bound.ip()).filter(|ip| !ip.is_unspecified());
                Some(Origin {
                    client: client(id, SocketAddr::new(asked.unwrap_or(local), bound.port())),
                    view: routing.host.get(&bound)?.clone(),
                    max_datagram: MAX_DATAGRAM,
                    received,
                })
            }
            ListenerKind::Steered { port } => {
                let arrival = (self.decode_tag)(local)?;
                let id = ClientId::of(arrival.hooked.then_some(arrival.interface), peer.ip());
                let mut view = routing.steered_view(arrival.address, arrival.cluster_dns)?;
                if arrival.hooked {
                    view = view.for_pods();
                }
                Some(Origin {
                    client: client(id, SocketAddr::new(arrival.address, port)),
                    view: view.clone(),
                    max_datagram: arrival.max_udp_size,
                    received,
                })
            }
        })
    }

    /// Waits until every query that has arrived is answered and every connection closed, or time is up.
    pub async fn drain(&self) {
        let started = Instant::now();
        let mut was_idle = false;
        while started.elapsed() < DRAIN_LIMIT {
            if started.elapsed() >= DRAIN_CONNECTIONS {
                self.closing_connections.send_replace(true);
            }
            let is_idle = Arc::strong_count(&self.jobs) == 1 && self.connections.is_empty();
            let has_received = self.has_received.swap(false, Ordering::Relaxed);
            if was_idle && is_idle && !has_received {
                return;
            }
            was_idle = is_idle;
            sleep(DRAIN_QUIET).await;
        }
    }
}
