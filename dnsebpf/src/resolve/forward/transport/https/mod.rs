//! DNS over HTTPS (RFC 8484): carries a channel's queries as the requests of one connection.
//!
//! `message` makes requests and reads responses, and `session` speaks HTTP/2, or HTTP/1.1 to a server
//! that has nothing else.

mod ack;
mod message;
mod session;

use std::error::Error;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use anyhow::Result;
use futures_util::future::FusedFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_rustls::client::TlsStream;

use self::message::{Endpoint, Reply};
use self::session::{MAX_STREAMS, Session};
use super::channel::Channel;
use super::connection::Dialer;
use super::{Counters, Failure};
use crate::config::Doh;
use crate::observe::dnstap::Sockets;
use crate::wire::framing::messages;

pub(super) use self::ack::AckAtOnce;
pub(super) use self::session::PROTOCOLS;

/// One upstream's URL, and what its connections have shown.
pub struct HttpsClient {
    endpoint: Endpoint,
    /// How many requests the server takes at once on a connection.
    streams: AtomicUsize,
    /// Whether a connection has lost a request since the last reply. The next one to do so has its
    /// queries sent again only if it gave replies itself. Otherwise that could go on without end.
    has_lost_request: AtomicBool,
}

/// Why a request brought no DNS message.
enum RequestError {
    /// The connection is closing or closed, or the server did not take the request up.
    Lost(String),
    /// The server responded, or reset this one stream.
    Failed(String),
}

impl From<hyper::Error> for RequestError {
    fn from(error: hyper::Error) -> Self {
        let http2 = error.source().and_then(|it| it.downcast_ref::<h2::Error>());
        let is_refused = |error: &h2::Error| error.reason() == Some(h2::Reason::REFUSED_STREAM);
        let is_reset = http2.is_some_and(|error| error.is_reset() && !is_refused(error));
        let cause = format!("{:#}", anyhow::Error::new(error));
        match is_reset {
            true => Self::Failed(cause),
            false => Self::Lost(cause),
        }
    }
}

impl HttpsClient {
    pub fn new(doh: &Doh) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(doh)?,
            streams: AtomicUsize::new(MAX_STREAMS),
            has_lost_request: AtomicBool::new(false),
        })
    }

    /// How many queries a connection carries at once. `None` if that is one.
    pub(super) fn streams(&self) -> Option<usize> {
        Some(self.streams.load(Relaxed)).filter(|&streams| streams > 1)
    }

    /// Carries the channel's queries until it is finished. A stream whose query is given up is not
    /// reset, since servers take many resets for an attack. It ends with its connection.
    pub(super) async fn carry(
        &self,
        stream: TlsStream<AckAtOnce>,
        sockets: &Sockets,
        dialer: &Dialer,
        channel: &Channel,
    ) -> io::Result<()> {
        let (session, driver) = Session::start(stream, &self.streams).await?;
        let mut driver = driver.fuse();
        let (mut frames, mut exchanges) = (Vec::new(), FuturesUnordered::new());
        let (long_replies, mut is_first_loss) = (&dialer.long_replies.0, None);
        while !channel.is_finished() {
            tokio::select! {
                biased;
                () = channel.wake.notified() => {
                    channel.take_outbox(&mut frames, || *sockets);
                    for query in messages(&frames) {
                        exchanges.push(self.exchange(&session, query.into(), long_replies));
                    }
                }
                Some((id, outcome)) = exchanges.next() => match outcome {
                    Ok(reply) => self.deliver(id, reply, &dialer.counters, channel),
                    Err(RequestError::Failed(cause)) => channel.fail(id, failure(cause)),
                    Err(RequestError::Lost(cause)) => {
                        channel.retire();
                        let is_first = || !self.has_lost_request.swap(true, Relaxed);
                        let is_first = *is_first_loss.get_or_insert_with(is_first);
                        if is_first || channel.load().answered > 0 {
                            channel.fail(id, Failure::Closed);
                        } else {
                            channel.fail(id, failure(cause));
                        }
                    }
                },
                () = &mut driver, if !driver.is_terminated() => channel.retire(),
            }
        }
        drop((exchanges, driver));
        session.close().await;
        Ok(())
    }

    /// Returns the ID that the channel knows the query by. The server gets the ID 0, so that HTTP caches
    /// see equal queries as equal.
    async fn exchange(
        &self,
        session: &Session,
        mut query: Vec<u8>,
        long_replies: &Semaphore,
    ) -> (u16, Result<Reply, RequestError>) {
        let id = query.first_chunk_mut::<2>().map(std::mem::take);
        let outcome = async {
            let request = self.endpoint.request(query)?;
            let (response, _stream) = session.send(request).await?;
            Reply::read(response, long_replies).await
        };
        (u16::from_be_bytes(id.unwrap_or_default()), outcome.await)
    }

    fn deliver(&self, id: u16, mut reply: Reply, counters: &Counters, channel: &Channel) {
        if let Some(own_id) = reply.message.first_chunk_mut() {
            *own_id = id.to_be_bytes();
        }
        if channel.deliver_aged(&reply.message, reply.age, Instant::now()) {
            self.has_lost_request.store(false, Relaxed);
        } else {
            counters.discarded.inc();
            let cause = "the HTTP response is not a DNS reply to the query";
            channel.fail(id, failure(cause.into()));
        }
    }
}

/// It counts against the upstream as a network's error does.
fn failure(cause: String) -> Failure {
    io::Error::other(cause).into()
}
