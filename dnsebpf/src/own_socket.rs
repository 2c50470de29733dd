//! Keeps the daemon's own queries from being steered back to it, or to an overlapping instance.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;

use dnsebpf_common::shared::OWN_PRIORITY;
use nix::sys::socket::{setsockopt, sockopt};

/// Call this before the socket sends anything. It takes CAP_NET_ADMIN, and so does steering.
pub(crate) fn exempt_from_steering(socket: &impl AsFd) {
    let _ = setsockopt(socket, sockopt::Priority, &(OWN_PRIORITY as i32));
}

/// Opens a blocking socket that is exempt. This sends nothing, and fails if there is no route.
pub(crate) fn connect_udp(server: SocketAddr) -> io::Result<UdpSocket> {
    let socket = match server {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    exempt_from_steering(&socket);
    socket.connect(server)?;
    Ok(socket)
}
