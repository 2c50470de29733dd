//! What the listeners do with a datagram and with a new connection, for tests that have no socket.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{DuplexStream, WriteHalf};
use tokio::time::Instant;

use super::job::Progress;
use super::tcp::Connection;
use super::tcp_socket::ClientSocket;
use super::{ListenerKind, Server};
use crate::client::Transport;

const STEERED: ListenerKind = ListenerKind::Steered { port: 53 };

impl ClientSocket for WriteHalf<DuplexStream> {
    fn unacknowledged_bytes(&self) -> usize {
        0
    }

    fn enlarge_receive_buffer(&self) -> usize {
        0
    }
}

impl Server {
    /// Starts the query at once. The future gives its reply, if it has one.
    pub(crate) fn receive_datagram(
        &self,
        packet: &[u8],
        peer: SocketAddr,
        tag: IpAddr,
    ) -> BoxFuture<'static, Option<Vec<u8>>> {
        let origin = self.origin(STEERED, peer, tag, Transport::Udp, Instant::now());
        let progress = origin.map(|origin| self.start(packet, origin));
        Box::pin(async {
            let reply = match progress? {
                Progress::Ignored => return None,
                Progress::Ready(reply) => reply,
                Progress::Pending(work) => work.await,
            };
            let mut datagram = Vec::new();
            reply.write(&mut datagram);
            Some(datagram)
        })
    }

    pub(crate) fn accept_stream(
        self: &Arc<Self>,
        stream: DuplexStream,
        peer: SocketAddr,
        tag: IpAddr,
    ) {
        if let Some(connection) = Connection::new(self, STEERED, peer, tag) {
            self.connections
                .spawn(connection.account.clone(), async move {
                    let (reader, writer) = tokio::io::split(stream);
                    connection.serve(reader, writer).await;
                });
        }
    }
}
