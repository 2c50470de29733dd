//! Asks cluster DNS one question, as a pod's resolver would.
//!
//! It uses sockets of its own, since the address need not be an upstream and must not be counted as
//! one.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::time::{Instant, timeout};

use crate::config::Addresses;
use crate::own_socket::{connect_udp, exempt_from_steering};
use crate::wire::framing::append_frame;
use crate::wire::{Answer, Edns, Query};

const PORT: u16 = 53;
const UDP_SIZE: u16 = 1232;
/// CoreDNS gives up on its own upstreams in less time.
const TIMEOUT: Duration = Duration::from_millis(4500);

pub(crate) struct ClusterDnsReply {
    pub server: SocketAddr,
    pub answer: Answer,
    pub latency: Duration,
}

/// Asks the Service, and then one of its pods, since not every node can reach both.
pub(crate) async fn ask_cluster_dns(
    addresses: &Addresses,
    query: &Query,
) -> Result<ClusterDnsReply> {
    let mut failure = None;
    let candidates = [addresses.fallback.first(), addresses.endpoints.first()];
    for &ip in candidates.into_iter().flatten() {
        let (server, started) = (SocketAddr::new(ip, PORT), Instant::now());
        let cause = match timeout(TIMEOUT, exchange(server, query)).await {
            Ok(Ok(answer)) => {
                return Ok(ClusterDnsReply {
                    server,
                    answer,
                    latency: started.elapsed(),
                });
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no reply in {TIMEOUT:?}"),
        };
        failure.get_or_insert(anyhow!("{server}: {cause}"));
    }
    Err(failure.unwrap_or_else(|| anyhow!("its address is not known")))
}

async fn exchange(server: SocketAddr, query: &Query) -> io::Result<Answer> {
    let mut message = Vec::new();
    let edns = Edns::new(UDP_SIZE, query.dnssec_ok());
    query.write(rand::random(), Some(&edns), &mut message);
    let answer = over_udp(server, &message, query).await?;
    if answer.is_truncated() {
        return over_tcp(server, &message, query).await;
    }
    Ok(answer)
}

async fn over_udp(server: SocketAddr, message: &[u8], query: &Query) -> io::Result<Answer> {
    let socket = connect_udp(server)?;
    socket.set_nonblocking(true)?;
    let socket = UdpSocket::from_std(socket)?;
    socket.send(message).await?;
    // Some servers send more than they were offered.
    let mut reply = Vec::with_capacity(u16::MAX.into());
    while !reply.starts_with(&message[..2]) {
        reply.clear();
        socket.recv_buf(&mut reply).await?;
    }
    Answer::parse(&reply, query).map_err(io::Error::other)
}

async fn over_tcp(server: SocketAddr, message: &[u8], query: &Query) -> io::Result<Answer> {
    let socket = match server {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    exempt_from_steering(&socket);
    let mut stream = socket.connect(server).await?;
    let mut frame = Vec::new();
    append_frame(&mut frame, |out| out.extend_from_slice(message));
    stream.write_all(&frame).await?;
    let mut reply = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut reply).await?;
    Answer::parse(&reply, query).map_err(io::Error::other)
}
