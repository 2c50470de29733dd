//! DNS over TCP: queries are pipelined, and each reply leaves as soon as it is ready (RFC 7766).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::job::{Progress, Reply};
use super::{ListenerKind, Server, restart_on_panic};
use crate::client::{ClientId, Transport};
use crate::config::Timeouts;
use crate::wire::framing::{append_frame, declared_len, split_frame};

const MAX_QUERY_LEN: usize = 9216;
const READ_SIZE: usize = 2048;
/// With this much unsent, or this many queries upstream, a connection is not read from.
const MAX_UNSENT: usize = 8192;
const MAX_PENDING: usize = 128;
/// The size in each direction. It bounds the kernel memory that a client that never reads can hold.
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

pub(super) async fn accept(listener: TcpListener, server: Arc<Server>, kind: ListenerKind) {
    restart_on_panic(|| listen(&listener, &server, kind)).await;
}

async fn listen(listener: &TcpListener, server: &Arc<Server>, kind: ListenerKind) {
    loop {
        let Ok((mut stream, peer)) = listener.accept().await else {
            // Out of descriptors or memory, most likely.
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        if let Ok(local) = stream.local_addr()
            && let Some(connection) = Connection::new(server, kind, peer, local.ip())
        {
            server.connections.spawn(connection.client, async move {
                let (reader, writer) = stream.split();
                let _ = connection.serve(reader, writer).await;
            });
        }
    }
}

pub(super) struct Connection {
    pub client: ClientId,
    server: Arc<Server>,
    kind: ListenerKind,
    peer: SocketAddr,
    local: IpAddr,
    timeouts: Timeouts,
    input: Vec<u8>,
    output: Vec<u8>,
    /// Each waiting query has a task of its own. So a client that stops reading does not hold up
    /// others who wait for the same answer.
    pending: FuturesUnordered<JoinHandle<Reply>>,
    has_asked: bool,
    /// When a query last began or finished arriving, or a reply was last queued or written.
    progress_at: Instant,
}

impl Connection {
    /// `None` if nothing is served at `local`.
    pub fn new(
        server: &Arc<Server>,
        kind: ListenerKind,
        peer: SocketAddr,
        local: IpAddr,
    ) -> Option<Self> {
        let origin = server.origin(kind, peer, local, Transport::Tcp)?;
        Some(Self {
            client: origin.client.id,
            timeouts: server.instance.routing().config.timeouts,
            server: server.clone(),
            kind,
            peer,
            local,
            input: Vec::new(),
            output: Vec::new(),
            pending: FuturesUnordered::new(),
            has_asked: false,
            progress_at: Instant::now(),
        })
    }

    pub async fn serve(
        mut self,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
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

    /// How long the client may go without progress. `None` while it is waiting for us.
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
        while self.has_room() {
            let unread = &self.input[taken..];
            if declared_len(unread).is_some_and(|len| len > MAX_QUERY_LEN) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let Some((packet, rest)) = split_frame(unread) else {
                break;
            };
            taken = self.input.len() - rest.len();
            let server = &self.server;
            let origin = server.origin(self.kind, self.peer, self.local, Transport::Tcp);
            match server.start(packet, origin.ok_or(io::ErrorKind::AddrNotAvailable)?) {
                Progress::Ignored => return Err(io::ErrorKind::InvalidData.into()),
                Progress::Ready(reply) => self.queue(reply),
                Progress::Pending(work) => self.pending.push(tokio::spawn(work)),
            }
        }
        if taken > 0 {
            self.input.drain(..taken);
            self.has_asked = true;
            self.progress_at = Instant::now();
        }
        Ok(())
    }

    fn queue(&mut self, reply: Reply) {
        append_frame(&mut self.output, |out| reply.write(out));
    }
}
