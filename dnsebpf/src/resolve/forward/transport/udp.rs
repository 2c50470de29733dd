//! Queries over UDP, from ports that change too fast to be learnt (RFC 5452, section 9.2).
//!
//! A socket for each query would cost more than the rest of a miss. So queries that come within
//! milliseconds of each other share one, and with it their system calls.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};

use super::channel::{Channel, PendingReply};
use super::{Counters, Failure, Outgoing};
use crate::client::Transport;
use crate::observe::dnstap::Sockets;
use crate::resolve::network::{DatagramSocket, Network};
use crate::wire::framing::messages;

/// How long, and for how many queries, one port is used.
const PORT_LIFE: Duration = Duration::from_millis(20);
const QUERIES_PER_PORT: u32 = 256;
/// With this many sockets waiting on a slow upstream, each new one is used for longer.
const CROWDED: usize = 32;
const CROWDED_PORT_LIFE: Duration = Duration::from_millis(250);
const MAX_SOCKETS: usize = 256;

pub struct UdpPool {
    network: Arc<dyn Network>,
    address: SocketAddr,
    current: Mutex<Option<Arc<Channel>>>,
    /// Each socket's task holds a reference, which is how they are counted.
    counters: Arc<Counters>,
}

impl UdpPool {
    pub fn new(network: Arc<dyn Network>, address: SocketAddr, counters: Counters) -> Self {
        Self {
            network,
            address,
            current: Mutex::new(None),
            counters: Arc::new(counters),
        }
    }

    pub fn submit(&self, query: &Arc<Outgoing>, now: Instant) -> Result<PendingReply, Failure> {
        let mut current = self.current.lock();
        let sockets = Arc::strong_count(&self.counters) - 1;
        if let Some(channel) = &*current {
            let load = channel.load();
            if load.accepting && (load.sent < QUERIES_PER_PORT || sockets >= CROWDED) {
                self.counters.reused.inc();
                return Ok(channel.submit(query, now));
            }
            channel.retire();
        }
        if sockets >= MAX_SOCKETS {
            return Err(Failure::Overloaded);
        }
        let socket = self.network.connect_udp(self.address)?;
        self.counters.opened.inc();
        let life = if sockets < CROWDED {
            PORT_LIFE
        } else {
            CROWDED_PORT_LIFE
        };
        let channel = Channel::new(now);
        let (counters, server) = (Arc::clone(&self.counters), self.address);
        let reply = current.insert(Arc::clone(&channel)).submit(query, now);
        tokio::spawn(async move {
            let ended = drive(&*socket, server, &channel, now + life, &counters).await;
            channel.close(&ended.map_or_else(Failure::from, |()| Failure::Closed));
        });
        Ok(reply)
    }
}

/// Carries the channel's queries until it is finished or the socket fails.
async fn drive(
    socket: &dyn DatagramSocket,
    server: SocketAddr,
    channel: &Channel,
    retire_at: Instant,
    counters: &Counters,
) -> io::Result<()> {
    let deliver = |datagrams: &[&[u8]]| {
        let now = Instant::now();
        for datagram in datagrams {
            if !channel.deliver(datagram, now) {
                counters.discarded.inc();
            }
        }
    };
    let sockets = || Sockets {
        asker: socket.local_address(),
        server,
        transport: Transport::Udp,
    };
    let mut receiving = socket.receive(&deliver);
    let mut retirement = pin!(sleep_until(retire_at));
    let mut retired = false;
    let mut frames = Vec::new();
    while !channel.is_finished() {
        tokio::select! {
            biased;
            () = channel.wake.notified() => {
                channel.take_outbox(&mut frames, sockets);
                let queries: SmallVec<[_; 32]> = messages(&frames).collect();
                socket.send(&queries)?;
            }
            () = &mut retirement, if !retired => {
                retired = true;
                channel.retire();
            }
            error = &mut receiving => return Err(error),
        }
    }
    Ok(())
}
