//! DNS over TCP: queries are pipelined, and each reply leaves as soon as it is ready (RFC 7766).

use std::cell::LazyCell;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::batch::Path;
use super::connections::Account;
use super::hand_back::HandBack;
use super::job::{Progress, Reply};
use super::tcp_socket::{Accepted, ClientSocket};
use super::{ListenerKind, MAX_QUERY_LEN, Server, restart_on_panic};
use crate::client::Transport;
use crate::config::Timeouts;
use crate::wire::framing::{declared_len, split_frame};

const READ_SIZE: usize = 2048;
/// With this much unsent, or this many queries upstream, a connection is not read from.
const MAX_UNSENT: usize = 8192;
const MAX_PENDING: usize = 128;
/// How much is read and dropped after the last query that `maxtcpqueries` allows.
const MAX_DISCARDED: u64 = 64 << 10;
/// A client that sends this much at once gets the larger receive buffer.
const BURST: usize = 512;

/// About what the kernel adds to each write while it keeps it.
const WRITE_OVERHEAD: usize = 1024;
/// The kernel is asked what it keeps only once that could be this much, which spares most writes a call.
const MEASURED_FROM: usize = 3072;
/// Nothing says when the client acknowledges, so the kernel is asked again this often.
const MEASURE_INTERVAL: Duration = Duration::from_millis(50);

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(super) async fn accept(listener: TcpListener, server: Arc<Server>, kind: ListenerKind) {
    restart_on_panic(|| listen(&listener, &server, kind)).await;
}

async fn listen(listener: &TcpListener, server: &Arc<Server>, kind: ListenerKind) {
    let hand_back = HandBack::new(server, kind);
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of descriptors or memory, most likely.
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        if let Ok(local) = stream.local_addr()
            && let Some(mut connection) = Connection::new(server, kind, peer, local.ip())
        {
            connection.hand_back = hand_back.clone();
            let accepted = Accepted {
                stream,
                is_delivered: false,
            };
            let account = connection.account.clone();
            server.connections.spawn(account, async move {
                let mut accepted = accepted;
                let (reader, writer) = accepted.stream.split();
                accepted.is_delivered = connection.serve(reader, writer).await;
            });
        }
    }
}

pub(super) struct Connection {
    /// Holds its unsent replies, and is charged for its other buffers.
    pub account: Arc<Account>,
    server: Arc<Server>,
    kind: ListenerKind,
    peer: SocketAddr,
    local: IpAddr,
    hand_back: Option<Arc<HandBack>>,
    /// Set once a reply has shown that the client is better off with the fallback.
    should_end: bool,
    timeouts: Timeouts,
    /// How many more queries `maxtcpqueries` allows.
    queries_left: Option<u32>,
    input: Vec<u8>,
    /// The length of the account's unsent replies, when this task last looked.
    unsent: usize,
    /// The most that the kernel may be keeping of what was written.
    unacknowledged: usize,
    added_receive_buffer: usize,
    /// Each waiting query has a task of its own, which queues its reply. So a client that stops
    /// reading does not hold up others who wait for the same answer. It returns `should_end`.
    pending: FuturesUnordered<JoinHandle<bool>>,
    has_asked: bool,
    /// When a query last began or finished arriving, or a reply was last written.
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
        let origin = server.origin(kind, peer, local, Transport::Tcp, Instant::now())?;
        Some(Self {
            account: server.connections.open_account(origin.client.id),
            timeouts: server.instance.routing().config.timeouts,
            queries_left: origin.view.max_tcp_queries,
            server: server.clone(),
            kind,
            peer,
            local,
            hand_back: None,
            should_end: false,
            input: Vec::new(),
            unsent: 0,
            unacknowledged: 0,
            added_receive_buffer: 0,
            pending: FuturesUnordered::new(),
            has_asked: false,
            progress_at: Instant::now(),
        })
    }

    /// Returns whether the client has acknowledged all that was written, and the stream's end.
    pub async fn serve(
        mut self,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl ClientSocket,
    ) -> bool {
        let _ = self.exchange(&mut reader, &mut writer).await;
        if self.unsent > 0 || writer.shutdown().await.is_err() {
            return false;
        }
        if self.queries_left == Some(0) {
            // Closing with queries unread would reset the connection, and lose replies on their way.
            let discard = async {
                let mut unread = reader.take(MAX_DISCARDED);
                while unread
                    .read_buf(&mut self.input)
                    .await
                    .is_ok_and(|len| len > 0)
                {
                    self.input.clear();
                }
            };
            let _ = timeout(self.timeouts.read, discard).await;
        }
        let (deadline, mut pause) = (Instant::now() + self.timeouts.write, Duration::ZERO);
        while writer.unacknowledged_bytes() > 0 {
            if Instant::now() >= deadline {
                return false;
            }
            pause = (2 * pause).clamp(Duration::from_millis(1), MEASURE_INTERVAL);
            sleep(pause).await;
        }
        true
    }

    async fn exchange(
        &mut self,
        mut reader: impl AsyncRead + Unpin,
        writer: &mut impl ClientSocket,
    ) -> io::Result<()> {
        let mut closing = self.server.closing_connections.subscribe();
        let mut closing = pin!(async { closing.wait_for(|&closing| closing).await.is_ok() });
        let mut timer = pin!(sleep_until(self.progress_at + self.timeouts.read));
        let mut is_open = true;
        loop {
            self.settle_account()?;
            self.take_queries()?;
            is_open &= !(self.should_end && self.input.is_empty()) && self.queries_left != Some(0);
            if !is_open && self.pending.is_empty() && self.unsent == 0 {
                return Ok(());
            }
            let (has_room, timeout) = (self.has_room(), self.timeout());
            if let Some(timeout) = timeout {
                timer.as_mut().reset(self.progress_at + timeout);
            }
            let between_queries = self.input.is_empty();
            tokio::select! {
                biased;
                Some(queued) = self.pending.next() => {
                    self.should_end |= queued?;
                    if self.unsent == 0 {
                        self.progress_at = Instant::now();
                    }
                }
                written = write_unsent(&self.account, writer), if self.unsent > 0 => {
                    self.unacknowledged += written? + WRITE_OVERHEAD;
                    if self.unacknowledged >= MEASURED_FROM {
                        self.unacknowledged = writer.unacknowledged_bytes();
                    }
                    self.progress_at = Instant::now();
                }
                _ = &mut closing, if is_open && between_queries => is_open = false,
                read = reader.read_buf(&mut self.input), if is_open && has_room => {
                    let read = read?;
                    is_open = read > 0;
                    if read >= BURST && self.added_receive_buffer == 0 {
                        self.added_receive_buffer = writer.enlarge_receive_buffer();
                    }
                    if between_queries && self.has_asked {
                        self.progress_at = Instant::now();
                    }
                }
                () = &mut timer, if timeout.is_some() => return Err(io::ErrorKind::TimedOut.into()),
                () = async { sleep(MEASURE_INTERVAL).await }, if self.unacknowledged >= MEASURED_FROM => {
                    self.unacknowledged = writer.unacknowledged_bytes();
                }
            }
        }
    }

    /// Makes room for the next read, and has the account charged for every buffer. Fails if the
    /// connection has been evicted.
    fn settle_account(&mut self) -> io::Result<()> {
        if self.input.is_empty() {
            self.input.shrink_to(READ_SIZE);
        }
        if self.input.len() == self.input.capacity() {
            self.input.reserve_exact(READ_SIZE);
        }
        let unsent = self.account.update(|held| {
            held.buffers = self.input.capacity() + self.unacknowledged + self.added_receive_buffer;
            held.unsent.len()
        });
        self.unsent = unsent.ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.unsent < MAX_UNSENT && self.pending.len() < MAX_PENDING
    }

    /// How long the client may go without progress. `None` while it is waiting for us.
    fn timeout(&self) -> Option<Duration> {
        if self.unsent > 0 {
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
        let (peer, local) = (self.peer, self.local);
        let path = Path { peer, local };
        let mut taken = 0;
        // No reload can come between these queries, so they have one origin.
        let (server, kind) = (&self.server, self.kind);
        let origin =
            LazyCell::new(|| server.origin(kind, peer, local, Transport::Tcp, Instant::now()));
        while self.has_room() && self.queries_left != Some(0) {
            let unread = &self.input[taken..];
            if declared_len(unread).is_some_and(|len| len > MAX_QUERY_LEN) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let Some((packet, rest)) = split_frame(unread) else {
                break;
            };
            taken = self.input.len() - rest.len();
            self.queries_left = self.queries_left.map(|left| left - 1);
            let origin = (*origin).clone().ok_or(io::ErrorKind::AddrNotAvailable)?;
            match server.start(packet, origin) {
                Progress::Ignored => return Err(io::ErrorKind::InvalidData.into()),
                Progress::Ready(mut reply) => {
                    // What is answered at once is from the cache, and is right in any fault.
                    if reply.response().is_some_and(|it| !it.is_definite()) {
                        self.should_end |= settle(self.hand_back.as_deref(), path, &mut reply);
                    }
                    self.unsent = queue(&self.account, reply).ok_or(io::ErrorKind::OutOfMemory)?;
                }
                Progress::Pending(work) => {
                    let (account, hand_back) = (self.account.clone(), self.hand_back.clone());
                    self.pending.push(tokio::spawn(async move {
                        let mut reply = work.await;
                        let should_end = settle(hand_back.as_deref(), path, &mut reply);
                        queue(&account, reply);
                        should_end
                    }));
                }
            }
        }
        if taken > 0 {
            let is_spent = self.queries_left == Some(0);
            self.input
                .drain(..if is_spent { self.input.len() } else { taken });
            self.has_asked = true;
            self.progress_at = Instant::now();
        }
        Ok(())
    }
}

fn settle(hand_back: Option<&HandBack>, path: Path, reply: &mut Reply) -> bool {
    hand_back.is_some_and(|hand_back| hand_back.settle_on_connection(path, reply))
}

/// Returns how much is unsent now, or `None` if the connection is gone.
fn queue(account: &Account, reply: Reply) -> Option<usize> {
    account.update(|held| {
        held.unsent.push(|out| reply.write(out));
        held.unsent.len()
    })
}

/// Returns how many bytes the kernel took.
async fn write_unsent(
    account: &Account,
    writer: &mut (impl AsyncWrite + Unpin),
) -> io::Result<usize> {
    poll_fn(|context| {
        let written = account.update(|held| {
            let written = ready!(Pin::new(&mut *writer).poll_write(context, held.unsent.front()))?;
            held.unsent.advance(written);
            Poll::Ready(Ok(written))
        });
        written.unwrap_or(Poll::Ready(Err(io::ErrorKind::OutOfMemory.into())))
    })
    .await
}
