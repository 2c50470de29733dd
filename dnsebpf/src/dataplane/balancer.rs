//! Finding out whether a socket load balancer translates the ClusterIP.
//!
//! Such a balancer is a cgroup program that changes the address given to `connect`. So this connects
//! and sees where the socket leads, which holds for any vendor and setting. No packet leaves.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use anyhow::Result;
use dnsebpf_common::shared::Balanced;
use nix::sys::socket::{MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt};
use socket2::{Domain, SockAddr, SockAddrStorage, Socket, Type};

use super::netlink::{LOOPBACK_INDEX, Netlink, Route, route_socket};
use super::unshare::{in_new_namespace, socket_of_each_family, with_or_without_user_namespace};

/// One byte more than fits in an IPv6 packet, and more than fits in an IPv4 one.
const OVERSIZED_DATAGRAM_LEN: usize = 65_528;

pub(crate) struct BalancerProbe {
    /// These are in a namespace of their own, as a pod's are. Its only route is to the ClusterIP.
    netlink: Netlink,
    udp: [io::Result<Socket>; 2],
    tcp: [io::Result<Socket>; 2],
    routed: Option<IpAddr>,
}

impl BalancerProbe {
    pub fn new() -> Result<Self> {
        let (netlink, [udp, tcp]) = with_or_without_user_namespace(|flags| {
            in_new_namespace(flags, || {
                let sockets = [Type::DGRAM, Type::STREAM].map(socket_of_each_family);
                (route_socket(), sockets)
            })
        })?;
        let mut netlink = Netlink::over(netlink?)?;
        netlink.bring_up("lo")?;
        Ok(Self {
            netlink,
            udp,
            tcp,
            routed: None,
        })
    }

    /// Fails if it cannot tell, as when the balancer has no backend to choose.
    pub fn run(&mut self, service: SocketAddr) -> io::Result<Balanced> {
        self.route_only(service.ip())?;
        let family = usize::from(service.is_ipv6());
        let mut balanced = Balanced::NONE;
        if leads_elsewhere(&self.udp[family], service)? {
            balanced = balanced.with(Balanced::PODS_UDP);
        }
        // Every balancer that takes pods' sockets takes the host's too.
        if leads_elsewhere(&self.tcp[family], service)? {
            balanced = balanced.with(Balanced::PODS_TCP).with(Balanced::HOST_TCP);
        }
        // No balancer takes UDP alone. If the host has no route to the peer, it has no balancer.
        let peer = real_peer_on_host(service);
        if balanced.includes(Balanced::PODS_UDP) || peer.is_ok_and(|peer| peer != service.ip()) {
            balanced = balanced.with(Balanced::HOST_UDP).with(Balanced::HOST_TCP);
        }
        Ok(balanced)
    }

    fn route_only(&mut self, ip: IpAddr) -> io::Result<()> {
        let route = |ip: IpAddr| {
            let len = if ip.is_ipv6() { 128 } else { 32 };
            Route::local(ip, len, LOOPBACK_INDEX)
        };
        if self.routed != Some(ip) {
            if let Some(old) = self.routed.take() {
                self.netlink.remove_route(&route(old))?;
            }
            self.netlink.set_route(&route(ip))?;
            self.routed = Some(ip);
        }
        Ok(())
    }
}

/// Whether connecting finds no route, though there is one to `service`.
fn leads_elsewhere(socket: &io::Result<Socket>, service: SocketAddr) -> io::Result<bool> {
    let socket = socket.as_ref().map_err(io::Error::kind)?;
    let connected = socket.connect(&service.into());
    disconnect(socket);
    match connected.as_ref().map_err(io::Error::raw_os_error) {
        Ok(()) | Err(Some(libc::EINPROGRESS | libc::ECONNREFUSED)) => Ok(false),
        Err(Some(libc::ENETUNREACH | libc::EADDRNOTAVAIL)) => Ok(true),
        Err(_) => connected.map(|()| false),
    }
}

#[allow(unsafe_code)]
fn disconnect(socket: &Socket) {
    let storage = SockAddrStorage::zeroed();
    let len = storage.size_of();
    // SAFETY: zeros are an address of the family `AF_UNSPEC`, whatever the length.
    let unspecified = unsafe { SockAddr::new(storage, len) };
    let _ = socket.connect(&unspecified);
    let _ = socket.take_error();
}

/// A balancer makes `getpeername` give the ClusterIP. But the error for a datagram that is too large
/// names the real destination.
fn real_peer_on_host(service: SocketAddr) -> io::Result<IpAddr> {
    let kind = Type::DGRAM.nonblocking();
    let socket = Socket::new(Domain::for_address(service), kind, None)?;
    match service {
        SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?,
        SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?,
    }
    socket.connect(&service.into())?;

    let _ = socket.send(&vec![0; OVERSIZED_DATAGRAM_LEN]);
    let (fd, mut nothing) = (socket.as_raw_fd(), [IoSliceMut::new(&mut [])]);
    let error = recvmsg::<SockaddrStorage>(fd, &mut nothing, None, MsgFlags::MSG_ERRQUEUE)?;
    let peer = error.address.and_then(|address| {
        let ipv4 = address.as_sockaddr_in().map(|peer| peer.ip().into());
        ipv4.or(address.as_sockaddr_in6().map(|peer| peer.ip().into()))
    });
    peer.ok_or_else(|| io::Error::other("the error names no destination"))
}

/// Says for people whose sockets a balancer translates. `None` if there is no balancer.
pub(crate) fn describe_balanced(balanced: Balanced) -> Option<&'static str> {
    if balanced.includes(Balanced::PODS_UDP) {
        Some("pods and the host")
    } else if balanced.includes(Balanced::PODS_TCP) {
        Some("pods and the host, over TCP only")
    } else if balanced.includes(Balanced::HOST_UDP) {
        Some("the host only")
    } else {
        None
    }
}
