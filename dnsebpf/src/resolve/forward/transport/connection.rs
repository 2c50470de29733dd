//! The task that owns one TCP or TLS connection.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, Socket};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use super::channel::{Channel, split_frame};
use super::{Counters, Failure, PacketBudget, TlsClient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than any query is waited for.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that has owed replies this long, and given none, takes no more queries.
const STUCK: Duration = Duration::from_secs(3);
const SHORTEST_CHECK: Duration = Duration::from_millis(10);
const READ_SIZE: usize = 4096;

pub struct Dialer {
    pub address: SocketAddr,
    pub tls: Option<TlsClient>,
    pub budget: Option<Arc<PacketBudget>>,
    pub max_idle: Duration,
    pub max_age: Duration,
    pub counters: Counters,
}

impl Dialer {
    /// Connects, and carries the channel's queries until it is finished or the server closes.
    pub async fn run(&self, channel: &Channel) -> io::Result<()> {
        tokio::select! {
            ended = self.connect_and_carry(channel) => ended,
            () = self.outlive(channel) => Ok(()),
        }
    }

    async fn connect_and_carry(&self, channel: &Channel) -> io::Result<()> {
        if let Some(budget) = &self.budget {
            budget.spend(PacketBudget::CONNECTION).await;
        }
        let tcp = timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address)).await??;
        tcp.set_nodelay(true)?;
        let socket = SockRef::from(&tcp).try_clone()?;
        let Some(tls) = &self.tls else {
            return self.carry(tcp, &socket, channel).await;
        };
        // Boxed, so that plain connections do not pay for TLS's state.
        Box::pin(async {
            let stream = timeout(CONNECT_TIMEOUT, tls.connect(tcp)).await??;
            self.carry(stream, &socket, channel).await
        })
        .await
    }

    async fn outlive(&self, channel: &Channel) {
        let too_old = channel.opened + self.max_age;
        loop {
            let load = channel.load();
            let now = Instant::now();
            let allowed = if load.unanswered == 0 {
                self.max_idle
            } else {
                STUCK
            };
            let due = too_old.min(load.progressed + allowed);
            if due <= now {
                break;
            }
            // It may change between idle and busy meanwhile.
            sleep_until(due.min(now + self.max_idle.clamp(SHORTEST_CHECK, STUCK))).await;
        }
        channel.retire();
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    }

    async fn carry(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        socket: &Socket,
        channel: &Channel,
    ) -> io::Result<()> {
        let (reader, writer) = tokio::io::split(stream);
        let mut reading = std::pin::pin!(self.read_replies(reader, socket, channel));
        tokio::select! {
            biased;
            read = &mut reading => read,
            written = write_queries(writer, channel) => {
                if written.is_ok() {
                    return written;
                }
                // A server that closes after so many queries has still answered those.
                channel.retire();
                reading.await
            }
        }
    }

    async fn read_replies(
        &self,
        mut reader: impl AsyncRead + Unpin,
        socket: &Socket,
        channel: &Channel,
    ) -> io::Result<()> {
        let mut buffer = Vec::new();
        loop {
            buffer.reserve(READ_SIZE);
            if reader.read_buf(&mut buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let now = Instant::now();
            let mut unread = buffer.as_slice();
            while let Some((message, rest)) = split_frame(unread) {
                if !channel.deliver(message, now) {
                    self.counters.discarded.inc();
                }
                unread = rest;
            }
            // A server with Nagle's algorithm on, such as Unbound, holds its next reply until this
            // one is acknowledged, which Linux would put off for 40 ms.
            if channel.load().unanswered > 0 {
                socket.set_tcp_quickack(true)?;
            }
            buffer.drain(..buffer.len() - unread.len());
            if buffer.is_empty() {
                buffer.shrink_to(2 * READ_SIZE);
            }
        }
    }
}

/// This task runs after every task that was ready before it, so one write carries all their queries.
async fn write_queries(mut writer: impl AsyncWrite + Unpin, channel: &Channel) -> io::Result<()> {
    let mut frames = Vec::new();
    while !channel.is_finished() {
        channel.take_outbox(&mut frames);
        if frames.is_empty() {
            channel.wake.notified().await;
        } else {
            writer.write_all(&frames).await?;
            writer.flush().await?;
        }
    }
    // Sends TLS's closing alert. Nobody is left to hear of a failure.
    let _ = writer.shutdown().await;
    Ok(())
}

/// What a connection's end means to the queries that it left unanswered.
pub fn failure_of(ended: io::Result<()>, answered: u32) -> Failure {
    match ended {
        Err(error) if answered == 0 => error.into(),
        Ok(()) if answered == 0 => Failure::TimedOut,
        _ => Failure::Closed,
    }
}
