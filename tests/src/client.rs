//! DNS clients, usable from any namespace.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;

use crate::addresses::Endpoint;
use crate::framing::{MAX_MESSAGE_LEN, framed, read_frame};
use crate::message::{encode, query};
use crate::namespace::Namespace;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Udp,
    Tcp,
}

pub const TRANSPORTS: [Transport; 2] = [Transport::Udp, Transport::Tcp];

/// One socket. It never retries, and takes only replies from the address that it asked.
pub enum Client {
    Udp(UdpSocket),
    /// It names this server in each `sendto`, as musl does.
    Unconnected(UdpSocket, SocketAddr),
    Tcp(TcpStream),
}

impl Client {
    /// Sets how long to wait for a reply. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        match &self {
            Self::Udp(socket) | Self::Unconnected(socket, _) => {
                socket.set_read_timeout(Some(timeout))
            }
            Self::Tcp(stream) => stream.set_read_timeout(Some(timeout)),
        }
        .expect("a timeout above zero");
        self
    }

    pub fn send_bytes(&self, message: &[u8]) -> io::Result<()> {
        match self {
            Self::Udp(socket) => socket.send(message).map(drop),
            Self::Unconnected(socket, server) => socket.send_to(message, server).map(drop),
            Self::Tcp(stream) => (&*stream).write_all(&framed(message)),
        }
    }

    pub fn receive_bytes(&self) -> io::Result<Vec<u8>> {
        let mut buffer = [0; MAX_MESSAGE_LEN];
        let length = match self {
            Self::Udp(socket) => socket.recv(&mut buffer)?,
            Self::Unconnected(socket, server) => match socket.recv_from(&mut buffer)? {
                (length, source) if source == *server => length,
                (_, source) => return Err(io::Error::other(format!("a reply from {source}"))),
            },
            Self::Tcp(stream) => read_frame(&mut &*stream, &mut buffer)?.len(),
        };
        Ok(buffer[..length].to_vec())
    }

    pub fn send(&self, query: &Message) -> io::Result<()> {
        self.send_bytes(&encode(query))
    }

    pub fn receive(&self) -> io::Result<Message> {
        Message::from_vec(&self.receive_bytes()?).map_err(io::Error::other)
    }

    /// Sends `query` and returns the next message, which must carry its ID.
    pub fn exchange(&self, query: &Message) -> io::Result<Message> {
        self.send(query)?;
        let reply = self.receive()?;
        if reply.id != query.id {
            return Err(io::Error::other(format!(
                "a reply with another ID: {reply}"
            )));
        }
        Ok(reply)
    }
}

impl Namespace {
    /// Asks for the A records of `name` over UDP. Panics if there is no reply.
    #[track_caller]
    pub fn ask(&self, server: impl Endpoint, name: &str) -> Message {
        self.exchange(Transport::Udp, server, &query(name, RecordType::A))
    }

    /// Sends one query from a new socket. Panics if there is no reply.
    #[track_caller]
    pub fn exchange(
        &self,
        transport: Transport,
        server: impl Endpoint,
        query: &Message,
    ) -> Message {
        let server = server.socket_addr();
        match self
            .connect(transport, server)
            .and_then(|client| client.exchange(query))
        {
            Ok(reply) => reply,
            Err(error) => panic!("no reply from {server} over {transport:?}: {error}\n{query}"),
        }
    }

    pub fn connect(&self, transport: Transport, server: impl Endpoint) -> io::Result<Client> {
        let client = match transport {
            Transport::Udp => Client::Udp(self.udp_socket(server)?),
            Transport::Tcp => Client::Tcp(self.tcp_stream(server)?),
        };
        Ok(client.timeout(TIMEOUT))
    }

    /// A UDP socket connected to `server`.
    pub fn udp_socket(&self, server: impl Endpoint) -> io::Result<UdpSocket> {
        let server = server.socket_addr();
        let socket = self.udp_socket_for(server)?;
        socket.connect(server)?;
        Ok(socket)
    }

    pub fn unconnected(&self, server: impl Endpoint) -> Client {
        let server = server.socket_addr();
        let socket = self.udp_socket_for(server).expect("a socket");
        Client::Unconnected(socket, server).timeout(TIMEOUT)
    }

    fn udp_socket_for(&self, server: SocketAddr) -> io::Result<UdpSocket> {
        let any: IpAddr = match server.ip() {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        self.run(|| UdpSocket::bind((any, 0)))
    }

    pub fn tcp_stream(&self, server: impl Endpoint) -> io::Result<TcpStream> {
        let server = server.socket_addr();
        let stream = self.run(|| TcpStream::connect_timeout(&server, TIMEOUT))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(stream)
    }
}
