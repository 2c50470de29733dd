//! The UDP and TCP listeners that clients' queries arrive at.

mod batch;
mod connections;
mod job;
mod listeners;
mod overload;
mod tcp;
mod udp;

use std::net::{IpAddr, SocketAddr};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::connections::Connections;
use crate::observe::{Instance, Site};
use crate::resolve::{Client, ClientId, Transport};

pub use listeners::Listeners;

/// Into a drain, TCP connections take no more queries after this long.
const DRAIN_CONNECTIONS: Duration = Duration::from_millis(3500);
const DRAIN_LIMIT: Duration = Duration::from_millis(4300);
/// Long enough for a packet that was steered just before the drain to arrive.
const DRAIN_QUIET: Duration = Duration::from_millis(50);

/// The largest UDP payload over IPv4.
const MAX_DATAGRAM: u16 = 65_507;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub tcp_connections: usize,
    /// For each UDP socket and direction.
    pub socket_buffer_bytes: usize,
}

pub struct Server {
    instance: Arc<Instance>,
    limits: Limits,
    connections: Arc<Connections>,
    /// Each query that is being resolved holds a clone.
    jobs: Arc<()>,
    received: AtomicU64,
    closing_connections: watch::Sender<bool>,
}

/// Which kind of socket a query came by.
#[derive(Clone, Copy, Debug)]
enum Door {
    Steered { port: u16 },
    Host(SocketAddr),
}

/// Who asked, and what answers them.
struct Origin {
    client: Client,
    site: Arc<Site>,
    max_datagram: u16,
}

/// A listener that died in a panic would swallow queries, while the heartbeat went on drawing them here.
async fn despite_panics<F: Future<Output = ()>>(listen: impl Fn() -> F) {
    while AssertUnwindSafe(listen()).catch_unwind().await.is_err() {
        tokio::task::yield_now().await;
    }
}

impl Server {
    pub fn new(instance: Arc<Instance>, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            instance,
            limits,
            connections: Connections::new(limits.tcp_connections),
            jobs: Arc::new(()),
            received: AtomicU64::new(0),
            closing_connections: watch::Sender::new(false),
        })
    }

    /// `None` if nothing is served at that address any more.
    fn origin(
        &self,
        door: Door,
        peer: SocketAddr,
        local: IpAddr,
        transport: Transport,
    ) -> Option<Origin> {
        let sites = self.instance.sites.load();
        let (id, local, site, max_datagram) = match door {
            Door::Host(bound) => {
                let local = SocketAddr::new(local, bound.port());
                (
                    ClientId::Address(peer.ip()),
                    local,
                    sites.host(bound)?,
                    MAX_DATAGRAM,
                )
            }
            Door::Steered { port } => {
                let arrival = self.instance.dataplane.as_ref()?.arrival(local)?;
                let id = ClientId::of(arrival.hooked.then_some(arrival.interface), peer.ip());
                let site = sites.steered(arrival.address, arrival.cluster_dns)?;
                (
                    id,
                    SocketAddr::new(arrival.address, port),
                    site,
                    arrival.max_udp_size,
                )
            }
        };
        Some(Origin {
            client: Client {
                id,
                address: peer,
                local,
                transport,
            },
            site: site.clone(),
            max_datagram,
        })
    }

    /// Waits until every query that has arrived is answered and every connection closed, or time is up.
    pub async fn drain(&self) {
        let started = Instant::now();
        let mut was_idle_at = None;
        while started.elapsed() < DRAIN_LIMIT {
            if started.elapsed() >= DRAIN_CONNECTIONS {
                self.closing_connections.send_replace(true);
            }
            let is_idle = Arc::strong_count(&self.jobs) == 1 && self.connections.is_empty();
            let idle_at = is_idle.then(|| self.received.load(Ordering::Relaxed));
            if is_idle && idle_at == was_idle_at {
                return;
            }
            was_idle_at = idle_at;
            sleep(DRAIN_QUIET).await;
        }
    }
}
