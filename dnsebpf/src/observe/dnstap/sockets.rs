//! Connections to readers, and from them.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::frame_streams;
use crate::config::{DnstapEndpoint, DnstapSocket};
use crate::stream::Stream;

/// For connecting to one address, and again for the handshakes.
const TIMEOUT: Duration = Duration::from_secs(4);
/// Finds a reader whose host has gone while there was nothing to send.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub type Connection = Box<dyn Stream>;

/// Returns a connection that is ready for data frames.
pub async fn connect(endpoint: &DnstapEndpoint) -> Result<Connection> {
    let (host, port) = match &endpoint.socket {
        DnstapSocket::Unix(path) => {
            let stream = UnixStream::connect(socket_path(path)).await?;
            return start(async { Ok(buffered(stream, endpoint)?) }).await;
        }
        DnstapSocket::Tcp { host, port, .. } if host.is_empty() => ("localhost", *port),
        DnstapSocket::Tcp { host, port, .. } => (host.as_str(), *port),
    };
    let stream = buffered(kept_alive(connect_tcp(host, port).await?)?, endpoint)?;
    start(async {
        if !endpoint.is_tls() {
            return Ok(stream);
        }
        let name = ServerName::try_from(host.to_owned())?;
        let connector = TlsConnector::from(endpoint.client_config()?);
        let stream = connector.connect(name, stream).await?;
        Ok(Box::new(stream) as Connection)
    })
    .await
}

/// It looks the host up each time, since a reader that comes back may have moved.
async fn connect_tcp(host: &str, port: u16) -> Result<TcpStream> {
    let mut failure = anyhow!("{host} has no address");
    for address in lookup_host((host, port)).await? {
        match timeout(TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = error.into(),
            Err(_) => failure = anyhow!("{address} does not answer"),
        }
    }
    Err(failure)
}

/// Makes a connection that [`Listener::accept`] gave ready for data frames.
pub async fn greet(stream: Connection, endpoint: &DnstapEndpoint) -> Result<Connection> {
    start(async {
        if !endpoint.is_tls() {
            return Ok(stream);
        }
        let acceptor = TlsAcceptor::from(endpoint.server_config()?);
        let stream = acceptor.accept(stream).await?;
        Ok(Box::new(stream) as Connection)
    })
    .await
}

async fn start(opening: impl Future<Output = Result<Connection>>) -> Result<Connection> {
    let starting = async {
        let mut stream = opening.await?;
        frame_streams::handshake(&mut stream).await?;
        anyhow::Ok(stream)
    };
    let started = timeout(TIMEOUT, starting).await;
    let started = started.unwrap_or_else(|_| Err(anyhow!("the reader is silent")));
    started.context("the handshake failed")
}

pub enum Listener {
    Unix(UnixListener, String),
    Tcp(TcpListener),
}

impl Listener {
    pub async fn bind(endpoint: &DnstapEndpoint) -> Result<Self> {
        if endpoint.is_tls() {
            endpoint.server_config()?;
        }
        Ok(match &endpoint.socket {
            DnstapSocket::Unix(path) => {
                let path = socket_path(path);
                remove_if_abandoned(&path).await;
                Self::Unix(UnixListener::bind(&path)?, path)
            }
            DnstapSocket::Tcp { host, port, .. } if host.is_empty() => {
                // The first takes both families. The second is for a node without IPv6.
                let any: [IpAddr; 2] = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
                let any = any.map(|ip| SocketAddr::new(ip, *port));
                Self::Tcp(TcpListener::bind(&any[..]).await?)
            }
            DnstapSocket::Tcp { host, port, .. } => {
                Self::Tcp(TcpListener::bind((host.as_str(), *port)).await?)
            }
        })
    }

    pub async fn accept(&self, endpoint: &DnstapEndpoint) -> io::Result<Connection> {
        match self {
            Self::Unix(listener, _) => buffered(listener.accept().await?.0, endpoint),
            Self::Tcp(listener) => buffered(kept_alive(listener.accept().await?.0)?, endpoint),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // The socket is still open, so no successor has taken the path.
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

/// A daemon that was killed leaves its socket's file behind.
async fn remove_if_abandoned(path: &str) {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).await.is_err_and(is_refused) {
        let _ = fs::remove_file(path);
    }
}

/// Go writes an abstract name with `@`, and the kernel with a zero.
fn socket_path(written: &str) -> String {
    match written.strip_prefix('@') {
        Some(name) => format!("\0{name}"),
        None => written.to_owned(),
    }
}

fn kept_alive(stream: TcpStream) -> io::Result<TcpStream> {
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive.with_interval(KEEPALIVE))?;
    Ok(stream)
}

fn buffered(
    stream: impl Stream + AsFd + 'static,
    endpoint: &DnstapEndpoint,
) -> io::Result<Connection> {
    // The kernel doubles the size that it is given.
    SockRef::from(&stream).set_send_buffer_size(endpoint.send_buffer_bytes / 2)?;
    Ok(Box::new(stream))
}
