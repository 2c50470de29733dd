//! Queries over UDP, from ports that change too fast to be learnt (RFC 5452, section 9.2).
//!
//! A socket for each query would cost more than the rest of a miss. So queries that come within
//! milliseconds of each other share one, and with it their system calls.

use std::cell::RefCell;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg, sendmmsg};
use parking_lot::Mutex;
use smallvec::SmallVec;
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};

use super::Outgoing;
use super::channel::{Channel, Ticket, split_frame};
use super::{Counters, Failure};

/// How long, and for how many queries, one port is used.
const PORT_LIFE: Duration = Duration::from_millis(20);
const QUERIES_PER_PORT: u32 = 256;
/// With this many sockets waiting on a slow upstream, each new one is used for longer.
const CROWDED: usize = 32;
const CROWDED_PORT_LIFE: Duration = Duration::from_millis(250);
const MAX_SOCKETS: usize = 256;

const BATCH: usize = 16;
/// Servers do send more than they were offered, so there is room for any datagram.
const MAX_DATAGRAM: usize = 65_536;
const RECEIVE_BUFFER: usize = 512 * 1024;

pub struct UdpPool {
    address: SocketAddr,
    current: Mutex<Option<Arc<Channel>>>,
    /// Each socket's task holds a reference, which is how they are counted.
    counters: Arc<Counters>,
}

impl UdpPool {
    pub fn new(address: SocketAddr, counters: Counters) -> Self {
        Self {
            address,
            current: Mutex::new(None),
            counters: Arc::new(counters),
        }
    }

    pub fn submit(&self, query: &Arc<Outgoing>, now: Instant) -> Result<Ticket, Failure> {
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
        let socket = connect(self.address)?;
        self.counters.opened.inc();
        let life = match sockets {
            ..CROWDED => PORT_LIFE,
            _ => CROWDED_PORT_LIFE,
        };
        let channel = Channel::new(now);
        let counters = Arc::clone(&self.counters);
        let ticket = current.insert(Arc::clone(&channel)).submit(query, now);
        tokio::spawn(async move {
            let ended = drive(&socket, &channel, now + life, &counters).await;
            channel.close(&ended.map_or_else(Failure::from, |()| Failure::Closed));
        });
        Ok(ticket)
    }
}

/// Connecting makes the kernel pick a random port, drop other senders' datagrams and report ICMP errors.
fn connect(address: SocketAddr) -> io::Result<UdpSocket> {
    let domain = Domain::for_address(address);
    let socket = Socket::new(domain, Type::DGRAM.nonblocking(), None)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.connect(&address.into())?;
    UdpSocket::from_std(socket.into())
}

async fn drive(
    socket: &UdpSocket,
    channel: &Channel,
    retire_at: Instant,
    counters: &Counters,
) -> io::Result<()> {
    let interest = Interest::READABLE | Interest::ERROR;
    let mut retirement = std::pin::pin!(sleep_until(retire_at));
    let mut retired = false;
    let mut frames = Vec::new();
    while !channel.is_finished() {
        tokio::select! {
            biased;
            () = channel.wake.notified() => {
                channel.take_outbox(&mut frames);
                send(socket, &frames)?;
            }
            () = &mut retirement, if !retired => {
                retired = true;
                channel.retire();
            }
            received = socket.async_io(interest, || receive(socket, channel, counters)) => received?,
        }
    }
    Ok(())
}

thread_local! {
    static SEND_HEADERS: RefCell<MultiHeaders<()>> =
        RefCell::new(MultiHeaders::preallocate(BATCH, None));
    static RECEIVE_HEADERS: RefCell<MultiHeaders<()>> =
        RefCell::new(MultiHeaders::preallocate(BATCH, None));
    /// Only the pages that replies touch become resident.
    static RECEIVE_SPACE: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH * MAX_DATAGRAM]);
}

fn send(socket: &UdpSocket, frames: &[u8]) -> io::Result<()> {
    let first = split_frame(frames);
    let mut unsent = std::iter::successors(first, |(_, rest)| split_frame(rest));
    loop {
        let mut batch = [[IoSlice::new(&[])]; BATCH];
        let mut count = 0;
        for ([slot], (message, _)) in batch.iter_mut().zip(unsent.clone()) {
            *slot = IoSlice::new(message);
            count += 1;
        }
        if count == 0 {
            return Ok(());
        }
        let sent = SEND_HEADERS.with_borrow_mut(|headers| {
            let (fd, flags) = (socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
            sendmmsg(fd, headers, &batch[..count], [None; BATCH], [], flags).map(Iterator::count)
        });
        match sent {
            Ok(sent) => unsent.by_ref().take(sent.max(1)).for_each(drop),
            // As good as lost on the wire: the queries are sent again.
            Err(Errno::EAGAIN | Errno::ENOBUFS) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        }
    }
}

/// Reports `WouldBlock` after a short batch too, which saves the call that would find nothing.
fn receive(socket: &UdpSocket, channel: &Channel, counters: &Counters) -> io::Result<()> {
    RECEIVE_SPACE.with_borrow_mut(|space| {
        let lengths: SmallVec<[usize; BATCH]> = RECEIVE_HEADERS.with_borrow_mut(|headers| {
            let mut chunks = space.chunks_mut(MAX_DATAGRAM);
            let mut slots: [_; BATCH] =
                std::array::from_fn(|_| [IoSliceMut::new(chunks.next().unwrap_or_default())]);
            let (fd, flags) = (socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
            let received = recvmmsg(fd, headers, slots.iter_mut(), flags, None)?;
            Ok::<_, Errno>(received.map(|message| message.bytes).collect())
        })?;
        let now = Instant::now();
        for (slot, &length) in space.chunks(MAX_DATAGRAM).zip(&lengths) {
            if !channel.deliver(&slot[..length], now) {
                counters.discarded.inc();
            }
        }
        match lengths.len() {
            BATCH => Ok(()),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    })
}
