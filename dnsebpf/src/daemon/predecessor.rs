//! Asks the running instance whether it can answer for the cluster's zone.
//!
//! It is asked as any host process would ask it, so this works with every release. That is why
//! the socket, unlike the daemon's others, is not exempt from steering.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::config::Zone;
use crate::wire::{Answer, Edns, MIN_UDP_SIZE, Name, Query, RecordType, ResponseCode};

/// An instance whose upstreams are silent says SERVFAIL after 3.5 s.
const TIMEOUT: Duration = Duration::from_millis(4500);
/// From the range for local use (RFC 6891, section 9). The answer to a query with an option that we
/// pass on is never cached.
const UNCACHED_OPTION: u16 = 65_001;

/// Whether the reply at `address` is NOERROR or NXDOMAIN. `None` if there is no reply, which may
/// only mean that the instance has other addresses.
pub(super) async fn answers(address: SocketAddr, domain: &Zone) -> Option<bool> {
    // Nobody else asks for this name, so no cache holds it.
    let name: Name = format!("dnsebpf-probe.{domain}").parse().ok()?;
    let query = Query::new(name, RecordType::SOA);
    let rcode = timeout(TIMEOUT, exchange(address, &query))
        .await
        .ok()?
        .ok()?;
    Some(matches!(
        rcode,
        ResponseCode::NoError | ResponseCode::NXDomain
    ))
}

async fn exchange(address: SocketAddr, query: &Query) -> io::Result<ResponseCode> {
    let any: IpAddr = match address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(address).await?;

    let mut edns = Edns::new(MIN_UDP_SIZE, false);
    edns.options.push(UNCACHED_OPTION, &[]);
    let mut packet = Vec::new();
    query.write(rand::random(), Some(&edns), &mut packet);
    socket.send(&packet).await?;

    let mut reply = [0; MIN_UDP_SIZE as usize];
    let length = socket.recv(&mut reply).await?;
    let answer = Answer::parse(&reply[..length], query).map_err(io::Error::other)?;
    Ok(answer.rcode)
}
