//! A network whose servers a test controls.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hickory_proto::op::Message;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

use super::message::{framed, name_of, read_frame};
use crate::client::Transport;
use crate::essential::Task;
use crate::resolve::network::{DatagramSocket, Deliver, Network, UpstreamStream};

const STREAM_BUFFER: usize = 256 << 10;

/// A query, as it reached a server.
#[derive(Clone)]
pub struct Received {
    pub server: IpAddr,
    pub transport: Transport,
    pub name: String,
    pub message: Message,
    pub at: Instant,
}

pub enum Action {
    Send(Vec<u8>),
    /// Closes a connection, or reports that a UDP port is closed.
    Close,
}

impl From<Message> for Action {
    fn from(reply: Message) -> Self {
        Self::Send(reply.to_vec().unwrap())
    }
}

/// What a server does with a new TCP connection.
#[derive(Clone, Copy)]
pub enum Accept {
    Refuse,
    /// As behind a firewall that drops TCP.
    Ignore,
    Serve(TcpStyle),
}

#[derive(Clone, Copy, Default)]
pub struct TcpStyle {
    /// It reads a query only once it has answered the last, as CoreDNS does.
    pub one_at_a_time: bool,
    /// It closes the connection after so many replies.
    pub query_limit: Option<usize>,
}

pub trait Upstreams: Send + Sync {
    fn accept(&self, server: IpAddr) -> Accept;

    /// The future may sleep before it gives its actions. With none, the query is lost.
    fn react(&self, query: &Received) -> BoxFuture<'static, Vec<Action>>;
}

#[derive(Clone, Copy, Default)]
pub struct Sockets {
    pub opened: usize,
    pub open: usize,
}

#[derive(Default)]
pub struct Traffic {
    pub received: Vec<Received>,
    pub udp: BTreeMap<IpAddr, Sockets>,
    pub tcp: BTreeMap<IpAddr, Sockets>,
}

impl Traffic {
    fn sockets(&mut self, server: IpAddr, transport: Transport) -> &mut Sockets {
        match transport {
            Transport::Udp => self.udp.entry(server).or_default(),
            Transport::Tcp => self.tcp.entry(server).or_default(),
        }
    }
}

#[derive(Clone)]
pub struct SimulatedNetwork {
    pub upstreams: Arc<dyn Upstreams>,
    pub traffic: Arc<Mutex<Traffic>>,
}

/// The server's end of one socket.
#[derive(Clone)]
struct Endpoint {
    network: SimulatedNetwork,
    server: IpAddr,
    transport: Transport,
}

/// Counts a socket as open until the daemon drops it.
struct OpenSocket(Endpoint);

impl SimulatedNetwork {
    fn open(&self, server: SocketAddr, transport: Transport) -> OpenSocket {
        let mut traffic = self.traffic.lock();
        let sockets = traffic.sockets(server.ip(), transport);
        sockets.opened += 1;
        sockets.open += 1;
        OpenSocket(Endpoint {
            network: self.clone(),
            server: server.ip(),
            transport,
        })
    }
}

impl Drop for OpenSocket {
    fn drop(&mut self) {
        let mut traffic = self.0.network.traffic.lock();
        traffic.sockets(self.0.server, self.0.transport).open -= 1;
    }
}

impl Endpoint {
    fn react(&self, bytes: &[u8]) -> BoxFuture<'static, Vec<Action>> {
        let message = Message::from_vec(bytes).expect("the daemon sent a well-formed query");
        let query = Received {
            server: self.server,
            transport: self.transport,
            name: name_of(&message),
            message,
            at: Instant::now(),
        };
        let reaction = self.network.upstreams.react(&query);
        self.network.traffic.lock().received.push(query);
        reaction
    }
}

async fn queue_actions(reaction: BoxFuture<'static, Vec<Action>>, queue: UnboundedSender<Action>) {
    for action in reaction.await {
        let _ = queue.send(action);
    }
}

impl Network for SimulatedNetwork {
    /// Its servers do not see addresses.
    fn sending_from(&self, _: IpAddr) -> Arc<dyn Network> {
        Arc::new(self.clone())
    }

    fn connect_udp(&self, server: SocketAddr) -> io::Result<Box<dyn DatagramSocket>> {
        let (to_daemon, from_server) = mpsc::unbounded_channel();
        Ok(Box::new(UdpSocket {
            open: self.open(server, Transport::Udp),
            to_daemon,
            from_server: from_server.into(),
        }))
    }

    fn connect_tcp(&self, server: SocketAddr) -> BoxFuture<'_, io::Result<UpstreamStream>> {
        Box::pin(async move {
            let open = self.open(server, Transport::Tcp);
            let style = match self.upstreams.accept(server.ip()) {
                Accept::Refuse => return Err(ErrorKind::ConnectionRefused.into()),
                Accept::Ignore => std::future::pending().await,
                Accept::Serve(style) => style,
            };
            let (daemon_end, server_end) = tokio::io::duplex(STREAM_BUFFER);
            tokio::spawn(serve_stream(open.0.clone(), server_end, style));
            Ok(UpstreamStream {
                stream: Box::new(daemon_end),
                local_address: None,
                // The daemon keeps this for as long as the connection.
                quick_ack: Box::new(move || {
                    let _ = &open;
                    Ok(())
                }),
            })
        })
    }
}

struct UdpSocket {
    open: OpenSocket,
    to_daemon: UnboundedSender<Action>,
    from_server: tokio::sync::Mutex<UnboundedReceiver<Action>>,
}

impl DatagramSocket for UdpSocket {
    fn send(&self, datagrams: &[&[u8]]) -> io::Result<()> {
        for datagram in datagrams {
            let reaction = self.open.0.react(datagram);
            tokio::spawn(queue_actions(reaction, self.to_daemon.clone()));
        }
        Ok(())
    }

    fn receive<'a>(&'a self, deliver: Deliver<'a>) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            let mut from_server = self.from_server.lock().await;
            while let Some(Action::Send(datagram)) = from_server.recv().await {
                deliver(&[&datagram]);
            }
            ErrorKind::ConnectionRefused.into()
        })
    }
}

async fn serve_stream(endpoint: Endpoint, stream: DuplexStream, style: TcpStyle) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (queue, mut actions) = mpsc::unbounded_channel();
    let _reading = Task::spawn(async move {
        while let Ok(query) = read_frame(&mut reader).await {
            let answering = queue_actions(endpoint.react(&query), queue.clone());
            if style.one_at_a_time {
                answering.await;
            } else {
                tokio::spawn(answering);
            }
        }
    });
    for _ in 0..style.query_limit.unwrap_or(usize::MAX) {
        let Some(Action::Send(reply)) = actions.recv().await else {
            return;
        };
        if writer.write_all(&framed(&reply)).await.is_err() {
            return;
        }
    }
}
