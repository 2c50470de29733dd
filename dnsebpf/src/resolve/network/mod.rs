//! The sockets that upstreams are reached through.
//!
//! The daemon uses [`SystemNetwork`]. A test supplies a network of its own, and everything above it,
//! from the connection pools up, runs unchanged.

mod udp;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use socket2::SockRef;
use tokio::net::TcpSocket;

use crate::own_socket::exempt_from_steering;
use crate::stream::Stream;

/// The kernel doubles this. Left to itself, it would buffer megabytes of large answers on each connection.
const TCP_RECEIVE_BUFFER: u32 = 32 << 10;

pub(crate) trait Network: Send + Sync {
    /// A socket on a new, random port that exchanges datagrams with `server` alone.
    fn connect_udp(&self, server: SocketAddr) -> io::Result<Box<dyn DatagramSocket>>;

    fn connect_tcp(&self, server: SocketAddr) -> BoxFuture<'_, io::Result<UpstreamStream>>;

    /// The same network, with every socket bound to `source`.
    fn sending_from(&self, source: IpAddr) -> Arc<dyn Network>;
}

/// Takes a batch of datagrams that have arrived.
pub(crate) type Deliver<'a> = &'a (dyn Fn(&[&[u8]]) + Sync);

pub(crate) trait DatagramSocket: Send + Sync {
    /// Sends without waiting. Datagrams for which there is no room are lost, as on the wire.
    fn send(&self, datagrams: &[&[u8]]) -> io::Result<()>;

    /// Delivers whatever arrives, until the socket fails, as it does when the server's port is closed.
    fn receive<'a>(&'a self, deliver: Deliver<'a>) -> BoxFuture<'a, io::Error>;

    fn local_address(&self) -> Option<SocketAddr> {
        None
    }
}

/// Acknowledges at once what a connection has received, instead of after TCP's usual delay.
pub(crate) type QuickAck = dyn Fn() -> io::Result<()> + Send + Sync;

pub(crate) struct UpstreamStream {
    pub stream: Box<dyn Stream>,
    pub quick_ack: Box<QuickAck>,
    pub local_address: Option<SocketAddr>,
}

/// The real sockets of the host's network namespace.
#[derive(Default)]
pub(crate) struct SystemNetwork {
    source: Option<SocketAddr>,
}

impl Network for SystemNetwork {
    fn connect_udp(&self, server: SocketAddr) -> io::Result<Box<dyn DatagramSocket>> {
        Ok(Box::new(udp::connect(server, self.source)?))
    }

    fn connect_tcp(&self, server: SocketAddr) -> BoxFuture<'_, io::Result<UpstreamStream>> {
        Box::pin(async move {
            let socket = match server {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_recv_buffer_size(TCP_RECEIVE_BUFFER)?;
            exempt_from_steering(&socket);
            if let Some(source) = self.source {
                socket.bind(source)?;
            }
            let stream = socket.connect(server).await?;
            stream.set_nodelay(true)?;
            let socket = SockRef::from(&stream).try_clone()?;
            Ok(UpstreamStream {
                local_address: stream.local_addr().ok(),
                stream: Box::new(stream),
                quick_ack: Box::new(move || socket.set_tcp_quickack(true)),
            })
        })
    }

    fn sending_from(&self, source: IpAddr) -> Arc<dyn Network> {
        let source = Some(SocketAddr::new(source, 0));
        Arc::new(Self { source })
    }
}
