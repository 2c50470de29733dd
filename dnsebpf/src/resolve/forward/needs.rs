//! What a server has turned out to need, so that only the first query pays for finding out.
//!
//! A retry that succeeds may only mean that a packet was lost, or that one pod sent something odd.
//! So the lesson is tested at once with a question of our own, and again for as long as it holds.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::retry::{Exchange, Form};
use super::transport::{Outgoing, Shape};
use super::upstream::Upstream;
use crate::client::{Client, Transport};
use crate::resolve::request::Purpose;
use crate::wire::{Query, ResponseCode, WireError};

const MEMORY: Duration = Duration::from_secs(300);
/// The pause after each test of a lesson, in seconds. After the last, it is forgotten.
const TEST_PAUSES: [u64; 5] = [1, 4, 16, 64, 256];
/// An error may wait for a test, so this is shorter than the server takes to count as silent.
const TEST_TIMEOUT: Duration = Duration::from_millis(600);
/// How many times in a row a large reply must be lost again.
const LARGE_DATAGRAM_TESTS: usize = 3;
/// A server that answered a full query this recently has no trouble with the shape.
const PROOF_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Needs(Mutex<State>);

#[derive(Default)]
struct State {
    /// The fullest shape that it understands.
    shape: Shape,
    is_under_test: bool,
    /// When it last answered a query in the full shape, or was last tested for that.
    proven: Option<Instant>,
    /// When a large reply came only by way of TCP.
    lost_large_datagram: Option<Instant>,
    is_testing_size: bool,
    /// When UDP brought a reply that TCP did not.
    failed_over_tcp: Option<Instant>,
    logged_unreadable: Option<Instant>,
}

fn is_within(time: Option<Instant>, lifetime: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < lifetime)
}

impl Needs {
    /// The form to start with. A client's options are always offered once.
    pub fn first_form(&self, query: &Outgoing, mut transport: Transport) -> Form {
        let state = self.0.lock();
        let mut shape = state.shape;
        if query.has_options() {
            shape = shape.min(Shape::Small);
        }
        if is_within(state.lost_large_datagram, MEMORY) {
            shape = shape.max(Shape::Small);
        }
        if is_within(state.failed_over_tcp, MEMORY) {
            transport = Transport::Udp;
        }
        Form { shape, transport }
    }

    pub fn log_unreadable(&self, server: SocketAddr, error: &WireError) {
        let mut state = self.0.lock();
        if !is_within(state.logged_unreadable, MEMORY) {
            state.logged_unreadable = Some(Instant::now());
            tracing::warn!("upstream {server} sent a reply that cannot be read: {error}");
        }
    }
}

impl Upstream {
    /// Learns from how an exchange ended, given the query's `first` form. `question` gives something
    /// cheap to test the server with.
    pub fn learn(
        self: &Arc<Self>,
        query: &Arc<Outgoing>,
        first: Form,
        last: &Exchange,
        question: impl FnOnce() -> Query,
        now: Instant,
    ) {
        let (mut state, now) = (self.needs.0.lock(), Some(now));
        if !last.is_definite() {
            return;
        }
        if last.outcome.as_ref().is_ok_and(|it| it.is_truncated()) {
            // TCP has failed, so large datagrams are the only hope.
            state.lost_large_datagram = None;
            return;
        }
        let transports = (first.transport, last.form.transport);
        if transports == (Transport::Tcp, Transport::Udp) {
            state.failed_over_tcp = now;
        }
        if last.form.shape == Shape::Full {
            state.proven = now;
        } else if last.form.shape > first.shape {
            if transports == (Transport::Udp, Transport::Tcp) && !state.is_testing_size {
                state.is_testing_size = true;
                tokio::spawn(self.clone().test_size(query.clone()));
            }
            if !state.is_under_test && !is_within(state.proven, PROOF_LIFETIME) {
                self.adopt(&mut state, last.form.shape.min(Shape::Plain), question());
            }
        }
    }

    /// Whether this error may be the server's way of rejecting EDNS. That is worth one test, unless
    /// it has lately answered a full query.
    pub fn claim_test(&self, last: &Exchange) -> bool {
        let is_error = matches!(
            last.rcode(),
            Some(ResponseCode::ServFail | ResponseCode::Refused)
        );
        if !is_error || last.form.shape != Shape::Full {
            return false;
        }
        let mut state = self.needs.0.lock();
        let is_due = !is_within(state.proven, MEMORY);
        if is_due {
            state.proven = Some(Instant::now());
        }
        is_due
    }

    /// Returns the shape that it needs, if that is not the full one.
    pub async fn test_now(self: &Arc<Self>, question: Query) -> Option<Shape> {
        let shape = self.fullest_shape(&question).await;
        if shape == Shape::Full {
            return None;
        }
        let mut state = self.needs.0.lock();
        state.proven = None;
        if !state.is_under_test {
            self.adopt(&mut state, shape, question);
        }
        Some(shape)
    }

    /// Only a query with a large reply can show whether those get lost.
    async fn test_size(self: Arc<Self>, query: Arc<Outgoing>) {
        let mut losses = 0;
        while losses < LARGE_DATAGRAM_TESTS
            && (timeout(TEST_TIMEOUT, self.send(&query, Transport::Udp)).await).is_err()
        {
            losses += 1;
        }
        let mut state = self.needs.0.lock();
        state.is_testing_size = false;
        state.lost_large_datagram = (losses == LARGE_DATAGRAM_TESTS).then(Instant::now);
    }

    fn adopt(self: &Arc<Self>, state: &mut State, shape: Shape, question: Query) {
        (state.shape, state.is_under_test) = (shape, true);
        tokio::spawn(test_until_disproved(Arc::downgrade(self), question));
    }

    /// Asks in each shape at once, and returns the fullest of those that fare best.
    async fn fullest_shape(&self, question: &Query) -> Shape {
        let query = Outgoing::for_client(question, &Client::DAEMON, Purpose::Asked, u16::MAX);
        let transport = Transport::Udp;
        let mut exchanges: FuturesUnordered<_> = (Shape::USUAL.into_iter())
            .map(|shape| self.exchange(&query, Form { shape, transport }))
            .collect();
        let deadline = Instant::now() + TEST_TIMEOUT;
        // The smallest is the best: first an answer, then an error that shows understanding.
        let mut best = None;
        while let Ok(Some(exchange)) = timeout_at(deadline, exchanges.next()).await {
            if exchange.rcode().is_some() && !exchange.is_misunderstood() {
                let grade = (!exchange.is_definite(), exchange.form.shape);
                best = best.into_iter().chain([grade]).min();
            }
            if best == Some((false, Shape::Full)) {
                break;
            }
        }
        best.map_or(Shape::Full, |(_, shape)| shape)
    }
}

async fn test_until_disproved(watched: Weak<Upstream>, question: Query) -> Option<()> {
    for (round, pause) in TEST_PAUSES.into_iter().enumerate() {
        let upstream = watched.upgrade()?;
        let shape = upstream.fullest_shape(&question).await;
        if shape == Shape::Full {
            upstream.needs.0.lock().proven = Some(Instant::now());
            break;
        }
        // By the second round, a lost packet is an unlikely cause.
        if round == 1 {
            let address = upstream.address;
            tracing::info!("upstream {address} mishandles EDNS, so it is asked without");
        }
        upstream.needs.0.lock().shape = shape;
        // Holding it through the pause would keep a removed upstream alive.
        drop(upstream);
        sleep(Duration::from_secs(pause)).await;
    }
    let upstream = watched.upgrade()?;
    let mut state = upstream.needs.0.lock();
    (state.shape, state.is_under_test) = (Shape::Full, false);
    Some(())
}
