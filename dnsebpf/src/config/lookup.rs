//! Resolves an upstream that is given by name. libc is no use here, since it may ask this cache.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};

use super::Zone;

const TIMEOUT: Duration = Duration::from_millis(500);

/// The IPv4 addresses of `host`, or else its IPv6 ones, from the first resolver that has any.
pub(super) fn addresses(host: &Zone, resolvers: &[SocketAddr]) -> Vec<IpAddr> {
    let ask_both = |&resolver| match ask(resolver, host, RecordType::A)? {
        found if found.is_empty() => ask(resolver, host, RecordType::AAAA),
        found => Ok(found),
    };
    let mut found = resolvers
        .iter()
        .flat_map(ask_both)
        .find(|found| !found.is_empty())
        .unwrap_or_default();
    // A rotated answer must not look like a new configuration.
    found.sort();
    found
}

fn ask(resolver: SocketAddr, host: &Zone, record_type: RecordType) -> io::Result<Vec<IpAddr>> {
    let name = Name::from_ascii(host.to_string()).map_err(io::Error::other)?;
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(name, record_type));

    let any: IpAddr = if resolver.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(resolver)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.send(&query.to_vec().map_err(io::Error::other)?)?;
    let mut buffer = [0; 4096];
    let length = socket.recv(&mut buffer)?;

    let reply = Message::from_vec(&buffer[..length]).map_err(io::Error::other)?;
    if reply.metadata.id != query.metadata.id || reply.queries != query.queries {
        return Err(io::Error::other("the reply is to another query"));
    }
    Ok(reply
        .answers
        .iter()
        .filter_map(|record| record.data.ip_addr())
        .collect())
}
