//! One query, from its bytes to its reply's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use tokio::time::Instant;

use super::started::{Started, poll_once};
use super::{Origin, Server};
use crate::client::Transport;
use crate::observe::dnstap::{Asked, Taps};
use crate::observe::{Transaction, count_unreadable};
use crate::resolve::read_ahead::ReadAhead;
use crate::resolve::{Plugin, Request, Response, pin_in_place};
use crate::wire::{Answer, EdnsOptions, Query, ReplyLimits, ResponseCode};

/// An extended error's code (RFC 8914, section 4.22).
const NOT_SUPPORTED: [u8; 2] = 21u16.to_be_bytes();

pub(super) enum Progress {
    /// The packet deserves no reply.
    Ignored,
    Ready(Reply),
    /// It waits for an upstream, and needs a task of its own.
    Pending(Started<Reply>),
}

pub(super) enum Reply {
    /// The whole message, for a query that could not be read.
    Bare(Vec<u8>),
    Resolved(Box<Job>, Response),
}

pub(super) struct Job {
    request: Request,
    max_datagram: u16,
    query_len: usize,
    started: Instant,
    /// When it came, if its block has `dnstap`.
    tapped_at: Option<SystemTime>,
    _counted: Arc<()>,
}

impl Server {
    /// Takes the query as far as it goes without waiting, so that a hit costs no task.
    pub(super) fn start(&self, packet: &[u8], origin: Origin) -> Progress {
        self.has_received.store(true, Ordering::Relaxed);
        let attempt = AssertUnwindSafe(|| match Query::parse(packet) {
            Ok(query) => self.resolve(query, packet, origin),
            Err(rejection) => {
                count_unreadable();
                match rejection.reply_to(packet) {
                    None => Progress::Ignored,
                    Some(message) => Progress::Ready(Reply::Bare(message)),
                }
            }
        });
        catch_unwind(attempt).unwrap_or(Progress::Ignored)
    }

    fn resolve(&self, query: Query, packet: &[u8], origin: Origin) -> Progress {
        // Allocating first lets the job be built in place.
        let mut job = Box::write(
            Box::new_uninit(),
            Job {
                request: Request::new(query, origin.client, origin.view),
                max_datagram: origin.max_datagram,
                query_len: packet.len(),
                started: origin.received,
                tapped_at: None,
                _counted: self.jobs.clone(),
            },
        );
        job.tapped_at = job.request.taps().map(|_| SystemTime::now());
        if let Some((taps, asked)) = job.tapped() {
            taps.client_query(&asked, Some(packet));
        }
        if let Some(answer) = refusal(job.request.query()) {
            return Progress::Ready(Reply::Resolved(job, answer.into()));
        }
        let read_ahead = self.instance.read_ahead.get();
        if let Some(response) = job.fresh_hit() {
            if let Some(read_ahead) = read_ahead {
                read_ahead.follow_hit(&job.request, &response);
            }
            return Progress::Ready(Reply::Resolved(job, response));
        }
        let read_ahead = read_ahead.cloned();
        match poll_once(pin_in_place(|| job.run(read_ahead))) {
            Ok(reply) => Progress::Ready(reply),
            Err(work) => Progress::Pending(work),
        }
    }
}

impl Job {
    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    fn tapped(&self) -> Option<(&Taps, Asked<'_>)> {
        let asked = Asked {
            at: self.tapped_at?,
            client: &self.request.client,
            query: self.request.query(),
            len: self.query_len,
        };
        Some((self.request.taps()?, asked))
    }

    fn tap_response(&self, response: &Response, reply: &[u8]) {
        if let Some((taps, asked)) = self.tapped() {
            let is_forwarded = response.made_by() == Some(Plugin::Forward);
            let upstream = response.answer.upstream().filter(|_| is_forwarded);
            taps.client_response(&asked, Some(reply), upstream);
        }
    }

    /// Spares a hit the chain's futures.
    fn fresh_hit(&self) -> Option<Response> {
        let request = &self.request;
        // A steered datagram has just missed in the kernel, so it would most likely miss here too.
        if request.client.transport == Transport::Udp && request.view.scope().is_some() {
            return None;
        }
        let block = &request.route()?.block;
        // After a panic the chain runs, so that the client gets a reply.
        catch_unwind(AssertUnwindSafe(|| block.fresh_hit(request))).ok()?
    }

    async fn run(self: Box<Self>, read_ahead: Option<Arc<ReadAhead>>) -> Reply {
        let response = match &read_ahead {
            Some(read_ahead) => read_ahead.resolve(&self.request).await,
            None => self.request.resolve().await,
        };
        Reply::Resolved(self, response)
    }

    /// Appends the reply to `out`.
    fn render(&self, response: &Response, out: &mut Vec<u8>) -> Transaction<'_> {
        let (request, start) = (&self.request, out.len());
        let route = request.route();
        let limits = ReplyLimits {
            udp_size_cap: route.map_or(u16::MAX, |route| route.block.shape.udp_size_cap),
            max_datagram: (request.client.transport == Transport::Udp).then_some(self.max_datagram),
        };
        Transaction {
            reply_flags: response.answer.render(request.query(), limits, out),
            reply_len: out.len() - start,
            client: &request.client,
            query: request.query(),
            query_len: self.query_len,
            rcode: response.answer.rcode,
            duration: self.started.elapsed(),
        }
    }
}

/// The answer to a query that no directive may see.
fn refusal(query: &Query) -> Option<Answer> {
    if query.edns.as_ref().is_some_and(|edns| edns.version != 0) {
        return Some(Answer::empty(ResponseCode::BADVERS));
    }
    let error = [&NOT_SUPPORTED, query.obstacle_to_relaying()?.as_bytes()].concat();
    let mut answer = Answer::empty(ResponseCode::Refused);
    answer.options.push(EdnsOptions::EXTENDED_ERROR, &error);
    Some(answer)
}

impl Reply {
    /// Appends the message to `out`, and counts and logs it.
    pub(super) fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Bare(message) => out.extend_from_slice(&message),
            // A panic must not end the listener. The panic hook reports it.
            Self::Resolved(job, response) => {
                let _ = catch_unwind(AssertUnwindSafe(|| {
                    let start = out.len();
                    let transaction = job.render(&response, out);
                    let now = job.started + transaction.duration;
                    job.request.record(&transaction, &response, now);
                    job.tap_response(&response, &out[start..]);
                }));
            }
        }
    }

    pub(super) fn response(&self) -> Option<&Response> {
        match self {
            Self::Bare(_) => None,
            Self::Resolved(_, response) => Some(response),
        }
    }

    /// Drops the reply to a query that the fallback has taken.
    pub(super) fn discard(self) {
        if let Self::Resolved(job, response) = self {
            let _ = catch_unwind(AssertUnwindSafe(|| {
                let transaction = job.render(&response, &mut Vec::new());
                job.request.record_handed_back(&transaction, &response);
            }));
        }
    }
}
