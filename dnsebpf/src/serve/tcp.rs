//! DNS over TCP: queries are pipelined, and each reply leaves as soon as it is ready (RFC 7766).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::job::{Progress, Reply};
use super::{Door, Server, despite_panics};
use crate::config::Timeouts;
use crate::resolve::Transport;

const LENGTH_LEN: usize = 2;
const MAX_QUERY_LEN: usize = 9216;
const READ_SIZE: usize = 2048;
/// With this much unsent, or this many queries upstream, a connection is not read from.
const MAX_UNSENT: usize = 8192;
const MAX_PENDING: usize = 128;
/// In each direction. It caps what a client that never reads can pin in the kernel.
const SOCKET_BUFFER: usize = 16 << 10;

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Connections inherit the options that this sets.
pub(super) fn listener(socket: std::net::TcpListener) -> io::Result<TcpListener> {
    let options = SockRef::from(&socket);
    options.set_tcp_nodelay(true)?;
    options.set_send_buffer_size(SOCKET_BUFFER)?;
    options.set_recv_buffer_size(SOCKET_BUFFER)?;
    TcpListener::from_std(socket)
}

pub(super) async fn accept(listener: TcpListener, server: Arc<Server>, door: Door) {
    despite_panics(|| listen(&listener, &server, door)).await;
}

async fn listen(listener: &TcpListener, server: &Arc<Server>, door: Door) {
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of descriptors or memory, most likely.
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        if let Ok(local) = stream.local_addr()
            && let Some(origin) = server.origin(door, peer, local.ip(), Transport::Tcp)
        {
            let connection = Connection::new(server.clone(), door, peer, local.ip());
            server.connections.spawn(origin.client.id, async move {
                let _ = connection.serve(stream).await;
            });
        }
    }
}

struct Connection {
    server: Arc<Server>,
    door: Door,
    peer: SocketAddr,
    local: IpAddr,
    timeouts: Timeouts,
    input: Vec<u8>,
    output: Vec<u8>,
    /// Tasks of their own, so that a client that stops reading holds up nobody who waits for the same answer.
    pending: FuturesUnordered<JoinHandle<Reply>>,
    has_asked: bool,
    /// When a query was last begun or completed, or a reply last moved.
    progress_at: Instant,
}

impl Connection {
    fn new(server: Arc<Server>, door: Door, peer: SocketAddr, local: IpAddr) -> Self {
        Self {
            timeouts: server.instance.sites.load().routing.config.timeouts,
            server,
            door,
            peer,
            local,
            input: Vec::new(),
            output: Vec::new(),
            pending: FuturesUnordered::new(),
            has_asked: false,
            progress_at: Instant::now(),
        }
    }

    async fn serve(mut self, mut stream: TcpStream) -> io::Result<()> {
        let (mut reader, mut writer) = stream.split();
        let mut closing = self.server.closing_connections.subscribe();
        let mut closing = pin!(async { closing.wait_for(|&closing| closing).await.is_ok() });
        let mut timer = pin!(sleep_until(self.progress_at + self.timeouts.read));
        let mut is_open = true;
        loop {
            self.take_queries()?;
            if !is_open && self.pending.is_empty() && self.output.is_empty() {
                return Ok(());
            }
            let (has_room, timeout) = (self.has_room(), self.timeout());
            if let Some(timeout) = timeout {
                timer.as_mut().reset(self.progress_at + timeout);
            }
            let between_queries = self.input.is_empty();
            self.input.reserve(if has_room { READ_SIZE } else { 0 });
            tokio::select! {
                biased;
                Some(reply) = self.pending.next(), if self.output.len() < MAX_UNSENT => {
                    self.queue(reply?);
                    self.progress_at = Instant::now();
                }
                written = writer.write(&self.output), if !self.output.is_empty() => {
                    self.output.drain(..written?);
                    self.output.shrink_to(2 * MAX_UNSENT);
                    self.progress_at = Instant::now();
                }
                _ = &mut closing, if is_open && between_queries => is_open = false,
                read = reader.read_buf(&mut self.input), if is_open && has_room => {
                    is_open = read? > 0;
                    if between_queries && self.has_asked {
                        self.progress_at = Instant::now();
                    }
                }
                () = &mut timer, if timeout.is_some() => return Err(io::ErrorKind::TimedOut.into()),
            }
        }
    }

    fn has_room(&self) -> bool {
        self.output.len() < MAX_UNSENT && self.pending.len() < MAX_PENDING
    }

    /// `None` while the client is waiting for us.
    fn timeout(&self) -> Option<Duration> {
        if !self.output.is_empty() {
            Some(self.timeouts.write)
        } else if !self.pending.is_empty() {
            None
        } else if self.has_asked && self.input.is_empty() {
            Some(self.timeouts.idle)
        } else {
            Some(self.timeouts.read)
        }
    }

    /// Starts the queries that have arrived whole. Fails on what is not DNS.
    fn take_queries(&mut self) -> io::Result<()> {
        let mut taken = 0;
        while self.has_room()
            && let Some((&length, rest)) = self.input[taken..].split_first_chunk()
        {
            let length = usize::from(u16::from_be_bytes(length));
            if length > MAX_QUERY_LEN {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let Some(packet) = rest.get(..length) else {
                break;
            };
            let origin = self
                .server
                .origin(self.door, self.peer, self.local, Transport::Tcp);
            match self
                .server
                .start(packet, origin.ok_or(io::ErrorKind::AddrNotAvailable)?)
            {
                Progress::Ignored => return Err(io::ErrorKind::InvalidData.into()),
                Progress::Ready(reply) => self.queue(reply),
                Progress::Pending(work) => self.pending.push(tokio::spawn(work)),
            }
            taken += LENGTH_LEN + length;
        }
        if taken > 0 {
            self.input.drain(..taken);
            self.has_asked = true;
            self.progress_at = Instant::now();
        }
        Ok(())
    }

    fn queue(&mut self, reply: Reply) {
        let start = self.output.len() + LENGTH_LEN;
        self.output.resize(start, 0);
        reply.write(&mut self.output);
        let length = (self.output.len() - start) as u16;
        self.output[start - LENGTH_LEN..start].copy_from_slice(&length.to_be_bytes());
    }
}
