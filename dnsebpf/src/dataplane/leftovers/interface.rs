//! node-cache's dummy interface, which makes its addresses the host's own.

use std::net::{IpAddr, SocketAddr};
use std::{fmt, fs, io};

use crate::dataplane::netlink::{Link, Netlink, ip_address};

pub struct Interface {
    link: Link,
    addresses: Vec<IpAddr>,
}

impl Interface {
    /// An interface that could carry traffic is never taken for node-cache's, whatever its name.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        let mut netlink = Netlink::open()?;
        let Some(link) = netlink.link_named(name)? else {
            return Ok(None);
        };
        let carries_nothing = match link.kind.as_str() {
            "dummy" => true,
            "bridge" => !netlink
                .links()?
                .iter()
                .any(|port| port.controller == Some(link.index)),
            _ => false,
        };
        let own = netlink
            .addresses()?
            .into_iter()
            .filter(|(index, _)| *index == link.index);
        let addresses = own.map(|(_, address)| address).collect();
        Ok(carries_nothing.then_some(Self { link, addresses }))
    }

    /// Whether a UDP socket on the host receives what is sent to `port` of one of its addresses.
    pub fn is_listened_on(&self, port: u16) -> io::Result<bool> {
        let ipv4 = fs::read_to_string("/proc/thread-self/net/udp")?;
        // There is no such file where IPv6 is turned off.
        let ipv6 = fs::read_to_string("/proc/thread-self/net/udp6").unwrap_or_default();
        let mut sockets = ipv4.lines().chain(ipv6.lines()).filter_map(local_address);
        Ok(sockets.any(|socket| {
            let ip = socket.ip().to_canonical();
            socket.port() == port && (ip.is_unspecified() || self.addresses.contains(&ip))
        }))
    }

    pub fn remove(&self) -> io::Result<()> {
        Netlink::open()?.remove_link(self.link.index)
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "interface {} {:?}", self.link.name, self.addresses)
    }
}

/// The kernel prints an address as 32-bit words in its own byte order.
fn local_address(line: &str) -> Option<SocketAddr> {
    let (words, port) = line.split_whitespace().nth(1)?.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(words.get(start..start + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    Some(SocketAddr::new(
        ip_address(&bytes)?,
        u16::from_str_radix(port, 16).ok()?,
    ))
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    #[test]
    fn socket_tables_give_local_addresses() {
        let read = |line| super::local_address(line).map(|address| address.to_string());
        assert_eq!(read("  sl  local_address rem_address"), None);
        assert_eq!(
            read(" 7: 0A14FEA9:0035 00000000:0000 07").unwrap(),
            "169.254.20.10:53"
        );
        let ipv6 = " 9: 000030FD000000000000000001000000:0035 0:0";
        assert_eq!(read(ipv6).unwrap(), "[fd30::1]:53");
    }
}
