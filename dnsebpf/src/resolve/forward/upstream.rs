//! One server, shared by every `forward` that reaches it in the same way.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::time::{Instant, timeout};

use super::health::Health;
use super::metrics::UpstreamMetrics;
use super::transport::{Dialer, Failure, Outgoing, PacketBudget, StreamPool, TlsClient, UdpPool};
use crate::config::{self, Forward};
use crate::resolve::{Context, Transport};
use crate::wire::{Answer, ResponseCode};

/// Short enough that connections to a Service spread over its new backends soon.
const DEFAULT_MAX_AGE: Duration = Duration::from_secs(30);
/// After this a truncated answer is better than none: some networks drop TCP.
const TCP_RETRY_TIMEOUT: Duration = Duration::from_millis(1500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Upstream {
    pub address: SocketAddr,
    /// How it is asked when the client came by UDP.
    pub protocol: &'static str,
    pub health: Health,
    /// Absent under `force_tcp` and TLS.
    udp: Option<UdpPool>,
    streams: Arc<StreamPool>,
    budget: Option<Arc<PacketBudget>>,
    metrics: Arc<UpstreamMetrics>,
}

impl Upstream {
    /// Connections and health thus carry over a reload.
    pub fn shared(
        to: &config::Upstream,
        options: &Forward,
        context: &Context,
    ) -> Result<Arc<Self>> {
        let route = (to.address, &to.transport, &options.tls, options.force_tcp);
        let pooling = (options.expire, options.max_age, options.max_idle_conns);
        let limits = (
            options.max_fails,
            &options.health_check,
            options.packet_budget,
        );
        let key = format!("{route:?}{pooling:?}{limits:?}");
        let make = || Self::new(to, options, context).map(Arc::new);
        let upstream = context.shared.get_or_try_make(&key, make);
        upstream.with_context(|| format!("forward to {}", to.address))
    }

    fn new(to: &config::Upstream, options: &Forward, context: &Context) -> Result<Self> {
        let address = to.address;
        let metrics = context.shared.get_or_try_make(&address.to_string(), || {
            anyhow::Ok(Arc::new(UpstreamMetrics::new(address)))
        })?;
        let budget = options.packet_budget.map(|limit| {
            let make = || anyhow::Ok(Arc::new(PacketBudget::new(limit)));
            context
                .shared
                .get_or_try_make(&format!("{address} {limit}"), make)
        });
        let budget = budget.transpose()?;
        let (tls, stream_protocol) = match &to.transport {
            config::Transport::Dns => (None, "tcp"),
            config::Transport::Tls { server_name } => {
                let client = TlsClient::new(&options.tls, server_name.as_deref(), address.ip())?;
                (Some(client), "tcp-tls")
            }
        };
        let udp = (tls.is_none() && !options.force_tcp)
            .then(|| UdpPool::new(address, metrics.counters("udp")));
        let max_age = options.max_age.filter(|age| !age.is_zero());
        let dialer = Dialer {
            address,
            tls,
            budget: budget.clone(),
            max_idle: options.expire,
            max_age: max_age.unwrap_or(DEFAULT_MAX_AGE),
            counters: metrics.counters(stream_protocol),
        };
        Ok(Self {
            address,
            protocol: if udp.is_some() {
                "udp"
            } else {
                stream_protocol
            },
            health: Health::new(address, options, Arc::clone(&metrics)),
            udp,
            streams: StreamPool::new(dialer, options.max_idle_conns.filter(|&most| most > 0)),
            budget,
            metrics,
        })
    }

    /// Waits for as long as it is polled.
    pub async fn ask(
        &self,
        query: &Arc<Outgoing>,
        transport: Transport,
    ) -> Result<Answer, Failure> {
        let started = Instant::now();
        let mut outcome = self.send(query, transport).await;
        if is_format_error(&outcome)
            && let Some(plain) = query.without_edns()
        {
            // The server may predate EDNS (RFC 6891, section 7).
            outcome = Box::pin(self.send(&plain, transport)).await;
        }
        if self.is_datagram(transport) && outcome.as_ref().is_ok_and(Answer::is_truncated) {
            let retry = timeout(TCP_RETRY_TIMEOUT, self.send(query, Transport::Tcp));
            if let Ok(Ok(whole)) = Box::pin(retry).await
                && whole.rcode != ResponseCode::FormErr
            {
                outcome = Ok(whole);
            }
        }
        if let Ok(answer) = &outcome {
            self.metrics.observe(answer.rcode, started.elapsed());
        }
        outcome
    }

    /// Asks one of the daemon's own questions, and waits a second at most.
    pub async fn probe(&self, query: &Arc<Outgoing>) -> Result<ResponseCode, Failure> {
        match timeout(PROBE_TIMEOUT, self.send(query, Transport::Udp)).await {
            Ok(Ok(Answer { rcode, .. }) | Err(Failure::Rejected(rcode))) => Ok(rcode),
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::TimedOut),
        }
    }

    fn is_datagram(&self, transport: Transport) -> bool {
        self.udp.is_some() && transport == Transport::Udp
    }

    async fn send(&self, query: &Arc<Outgoing>, transport: Transport) -> Result<Answer, Failure> {
        let udp = self.udp.as_ref().filter(|_| self.is_datagram(transport));
        loop {
            if let Some(budget) = &self.budget {
                let packets = udp.map_or(PacketBudget::STREAM_QUERY, |_| PacketBudget::DATAGRAM);
                Box::pin(budget.spend(packets)).await;
            }
            let outcome = match udp {
                Some(udp) => udp.submit(query, Instant::now())?.await,
                None => self.streams.ask(query, Instant::now()).await,
            };
            match outcome {
                // The connection had answered others, so each round makes progress.
                Err(Failure::Closed) => continue,
                Ok(_) | Err(Failure::Rejected(_)) => self.health.note_reply(),
                Err(_) => {}
            }
            return outcome;
        }
    }
}

fn is_format_error(outcome: &Result<Answer, Failure>) -> bool {
    matches!(
        outcome,
        Ok(Answer {
            rcode: ResponseCode::FormErr,
            ..
        }) | Err(Failure::Rejected(ResponseCode::FormErr))
    )
}
