//! One server, shared by every `forward` that reaches it in the same way.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::time::{Instant, sleep, timeout};

use super::health::Health;
use super::liveness::Liveness;
use super::metrics::UpstreamMetrics;
use super::needs::Needs;
use super::recent::Recent;
use super::transport::{
    Credentials, Dialer, Failure, HttpsClient, Outgoing, PacketBudget, Protocol, StreamPool,
    TlsClient, UdpPool,
};
use crate::client::Transport;
use crate::config::{self, Forward, HealthCheck, Tls};
use crate::resolve::{Context, SharedState};
use crate::wire::{Answer, Query, ResponseCode};

/// Short enough that connections to a Service spread over its new backends soon.
const DEFAULT_MAX_AGE: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// All that an [`Upstream`] is made from. `forward` lines that agree on it share one.
#[derive(PartialEq, Eq, Hash)]
struct Settings {
    address: SocketAddr,
    transport: config::Transport,
    tls: Tls,
    force_tcp: bool,
    max_idle: Duration,
    max_age: Option<Duration>,
    max_idle_connections: Option<usize>,
    max_fails: u32,
    health_check: HealthCheck,
    packet_budget: Option<u32>,
    source: Option<IpAddr>,
}

pub struct Upstream {
    pub address: SocketAddr,
    /// The same, for each answer to carry in one word.
    pub shared_address: Arc<SocketAddr>,
    /// How it is asked when the client came by UDP.
    pub protocol: Protocol,
    pub health: Health,
    pub liveness: Liveness,
    pub needs: Needs,
    /// Absent under `force_tcp`, TLS and HTTPS.
    udp: Option<UdpPool>,
    streams: Arc<StreamPool>,
    budget: Option<Arc<PacketBudget>>,
    pub metrics: Arc<UpstreamMetrics>,
    pub recent: Arc<Recent>,
}

impl Upstream {
    /// The running upstream with these settings, or else a new one. So connections and health carry
    /// over a reload.
    pub fn shared(
        to: &config::Upstream,
        options: &Forward,
        source: Option<IpAddr>,
        context: &Context,
    ) -> Result<Arc<Self>> {
        let settings = Settings {
            address: to.address,
            transport: to.transport.clone(),
            tls: options.tls.clone(),
            force_tcp: options.force_tcp,
            max_idle: options.expire,
            max_age: options.max_age,
            max_idle_connections: options.max_idle_conns,
            max_fails: options.max_fails,
            health_check: options.health_check.clone(),
            packet_budget: options.packet_budget,
            source: source.filter(|ip| ip.is_ipv4() == to.address.is_ipv4()),
        };
        let make = |settings: &Settings| Self::new(settings, &context.shared).map(Arc::new);
        let upstream = context.shared.get_or_try_insert(settings, make);
        upstream.with_context(|| format!("forward to {}", to.address))
    }

    fn new(settings: &Settings, shared: &SharedState) -> Result<Self> {
        let address = settings.address;
        let network = match settings.source {
            Some(source) => shared.network.sending_from(source),
            None => shared.network.clone(),
        };
        let metrics = shared.get_or_insert(address, |_| UpstreamMetrics::new(address));
        let budget = settings
            .packet_budget
            .map(|limit| shared.get_or_insert((address, limit), |_| PacketBudget::new(limit)));
        let tls_client = |server_name| {
            let credentials = shared.get_or_insert(settings.tls.clone(), Credentials::new);
            TlsClient::new(credentials, server_name, address.ip()).map(Some)
        };
        let doh = settings.transport.doh();
        let (tls, stream_protocol) = match (&settings.transport, &doh) {
            (_, Some(doh)) => (tls_client(Some(doh.server_name))?, Protocol::Https),
            (config::Transport::Tls { server_name }, None) => {
                (tls_client(server_name.as_deref())?, Protocol::Tls)
            }
            (config::Transport::Dns, None) => (None, Protocol::Tcp),
        };
        let (udp, protocol) = if tls.is_none() && !settings.force_tcp {
            let counters = metrics.counters(Protocol::Udp);
            let pool = UdpPool::new(network.clone(), address, counters);
            (Some(pool), Protocol::Udp)
        } else {
            (None, stream_protocol)
        };
        let max_age = settings.max_age.filter(|age| !age.is_zero());
        let dialer = Dialer {
            network,
            address,
            tls,
            https: doh
                .as_ref()
                .map(HttpsClient::new)
                .transpose()?
                .map(Box::new),
            budget: budget.clone(),
            max_idle: settings.max_idle,
            max_age: max_age.unwrap_or(DEFAULT_MAX_AGE),
            counters: metrics.counters(stream_protocol),
            long_replies: Default::default(),
        };
        let max_idle_connections = settings.max_idle_connections.filter(|&most| most > 0);
        let check = &settings.health_check;
        Ok(Self {
            address,
            shared_address: Arc::new(address),
            protocol,
            health: Health::new(address, check, settings.max_fails, Arc::clone(&metrics)),
            liveness: Liveness::default(),
            needs: Needs::default(),
            udp,
            streams: StreamPool::new(dialer, max_idle_connections),
            budget,
            metrics,
            recent: shared.get_or_insert((address, protocol), |_| Recent::default()),
        })
    }

    pub fn has_udp(&self) -> bool {
        self.udp.is_some()
    }

    pub fn has_packets_to_spare(&self) -> bool {
        (self.budget.as_ref()).is_none_or(|budget| budget.has_packets_to_spare())
    }

    /// Asks one of the daemon's own questions, and waits a second at most.
    pub async fn probe(&self, query: &Arc<Outgoing>) -> Result<ResponseCode, Failure> {
        let started = Instant::now();
        match timeout(PROBE_TIMEOUT, self.send(query, Transport::Udp)).await {
            Ok(Ok(Answer { rcode, .. }) | Err(Failure::Rejected(rcode))) => {
                self.recent.note_latency(started.elapsed());
                Ok(rcode)
            }
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::TimedOut),
        }
    }

    /// Starts probing the server, which goes on until it replies or is no longer configured.
    pub fn check_health(self: &Arc<Self>, cheap_question: impl FnOnce() -> Query) {
        if self.health.start_probing() {
            tokio::spawn(probe_until_reply(
                Arc::downgrade(self),
                Outgoing::probe(cheap_question()),
            ));
        }
    }

    /// `None` if a query that came by `transport` goes on a stream.
    fn udp_pool(&self, transport: Transport) -> Option<&UdpPool> {
        match transport {
            Transport::Udp => self.udp.as_ref(),
            Transport::Tcp => None,
        }
    }

    pub async fn send(
        &self,
        query: &Arc<Outgoing>,
        transport: Transport,
    ) -> Result<Answer, Failure> {
        let udp = self.udp_pool(transport).filter(|_| query.fits_datagram());
        loop {
            if let Some(budget) = &self.budget {
                let packets = match udp {
                    Some(_) => PacketBudget::DATAGRAM,
                    None => PacketBudget::STREAM_QUERY,
                };
                Box::pin(budget.spend(packets)).await;
            }
            let outcome = match udp {
                Some(udp) => udp.submit(query, Instant::now())?.await,
                None => self.streams.ask(query, Instant::now()).await,
            };
            match outcome {
                // Try a new connection. This cannot repeat for ever, since `Closed` comes again only if
                // the server has answered other queries meanwhile.
                Err(Failure::Closed) => continue,
                Ok(_) | Err(Failure::Rejected(_)) => {
                    self.health.note_reply();
                    self.liveness.note_reply();
                }
                Err(Failure::Unreadable(ref error)) => {
                    self.metrics.discarded().inc();
                    self.needs.log_unreadable(self.address, error);
                }
                Err(_) => {}
            }
            return outcome;
        }
    }
}

async fn probe_until_reply(watched: Weak<Upstream>, cheap_question: Arc<Outgoing>) -> Option<()> {
    loop {
        let upstream = watched.upgrade()?;
        let health = &upstream.health;
        let replies = health.replies();
        // A server that ignores the health check's question must still be able to come back.
        let second_opinion = async {
            if health.is_down() {
                let _ = upstream.probe(&cheap_question).await;
            }
        };
        match tokio::join!(biased; upstream.probe(&health.probe), second_opinion).0 {
            Ok(_) | Err(Failure::Overloaded) => {}
            Err(_) if health.replies() != replies => {}
            Err(failure) => health.note_failed_probe(failure),
        }
        let interval = health.interval;
        // Holding it through the pause would keep a removed upstream alive.
        drop(upstream);
        sleep(interval).await;
        let health = &watched.upgrade()?.health;
        if health.failed_probes() == 0 {
            health.stop_probing();
            return Some(());
        }
    }
}
