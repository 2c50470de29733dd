//! The private network namespace in which an instance's steered listeners live.
//!
//! It has no netfilter rules and no conntrack. No thread stays inside: a short-lived child opens
//! every socket that will be needed, and the namespace lasts as long as they do.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::util::KernelVersion;
use dnsebpf_common::shared::MAX_LISTENERS;
use dnsebpf_common::{CACHE_MAC, Tag};
use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use super::netlink::{LOOPBACK_INDEX, Link, Netlink, Route, VethEnd, route_socket};
use super::unshare::{in_new_namespace, socket_of_each_family, with_or_without_user_namespace};

/// The name of the host's end of an instance's veth is this prefix and the instance's ID.
pub const LINK_PREFIX: &str = "dnsebpf-";
const INNER_NAME: &str = "cache";
const NO_VETH: &str = "cannot create a veth; load the module veth";
const IPV6_MIN_MTU: u32 = 1280;
const BACKLOG: i32 = 1024;

pub struct PrivateNamespace {
    link: Link,
    udp: Vec<Socket>,
    tcp: Vec<Socket>,
    others: Mutex<OtherListeners>,
}

struct OtherListeners {
    spare: Vec<Socket>,
    by_port: HashMap<u16, Socket>,
}

impl PrivateNamespace {
    pub fn new(instance: &str, port: u16) -> Result<Self> {
        let Sockets {
            netlink,
            udp,
            tcp,
            spare,
        } = Sockets::in_private_namespace(port)?;
        let name = format!("{LINK_PREFIX}{instance}");
        let namespace = namespace_of(&netlink)?;
        let inner = VethEnd::named(INNER_NAME)
            .with_mac(CACHE_MAC)
            .in_namespace(namespace.as_fd());
        let mut host = Netlink::open()?;
        host.add_veth(VethEnd::named(&name), inner)
            .context(NO_VETH)?;
        let link = host.bring_up(&name)?;
        compute_checksums(&udp[0])
            .context("cannot turn off checksum offload in the private namespace")?;
        route(&mut Netlink::over(netlink)?).context("cannot set up the private namespace")?;
        let others = Mutex::new(OtherListeners {
            spare,
            by_port: HashMap::new(),
        });
        Ok(Self {
            link,
            udp,
            tcp,
            others,
        })
    }

    /// Returns the host's end of the veth.
    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn dns_sockets(&self) -> io::Result<(Vec<UdpSocket>, Vec<TcpListener>)> {
        Ok((duplicate(&self.udp)?, duplicate(&self.tcp)?))
    }

    pub fn listen_tcp(&self, port: u16) -> io::Result<TcpListener> {
        let mut others = self.others.lock();
        if !others.by_port.contains_key(&port) {
            let socket = others.spare.last().ok_or_else(|| {
                io::Error::other(format!("{MAX_LISTENERS} ports of the steered addresses were used; restart to use another"))
            })?;
            bind(socket, port, false)?;
            socket.listen(BACKLOG)?;
            let socket = others.spare.pop();
            others.by_port.extend(socket.map(|socket| (port, socket)));
        }
        others.by_port[&port].try_clone().map(Into::into)
    }

    /// The kernel would remove the veth after we exit, but only after a delay.
    pub fn remove_link(&self) -> io::Result<()> {
        Netlink::open()?.remove_link(self.link.index)
    }
}

/// Checks that a namespace and a veth can be made. Both are gone when this returns.
pub fn try_private_namespace() -> Result<()> {
    let mut netlink = Netlink::over(Sockets::in_private_namespace(53)?.netlink)?;
    let (end, peer) = (VethEnd::named(INNER_NAME), VethEnd::named("peer"));
    netlink.add_veth(end, peer).context(NO_VETH)
}

fn duplicate<T: From<Socket>>(sockets: &[Socket]) -> io::Result<Vec<T>> {
    sockets
        .iter()
        .map(|socket| socket.try_clone().map(Into::into))
        .collect()
}

/// Makes every tag a local address of the namespace, and routes all other addresses to the veth.
fn route(netlink: &mut Netlink) -> io::Result<()> {
    netlink.bring_up("lo")?;
    let inner = netlink.bring_up(INNER_NAME)?;
    let mut route_family = |ipv6| {
        let (prefix, len) = Tag::prefix(ipv6);
        netlink.set_route(&Route::local(prefix.into(), len, LOOPBACK_INDEX))?;
        let default = Route::default_by(any_address(ipv6), inner.index);
        // Only its sender can fragment an IPv6 packet, and a pod may have to forward it.
        netlink.set_route(&if ipv6 || redirects_obey_mtu() {
            default.with_mtu(IPV6_MIN_MTU)
        } else {
            default
        })
    };
    if let Err(error) = route_family(true) {
        tracing::info!("serving IPv4 only, since this kernel has IPv6 turned off: {error}");
    }
    route_family(false)
}

/// Before Linux 5.12, a packet that is redirected into a pod is dropped if it exceeds the pod's MTU.
/// Fragments do no harm on any kernel, so backports need no probe.
fn redirects_obey_mtu() -> bool {
    KernelVersion::current().is_ok_and(|version| version < KernelVersion::new(5, 12, 0))
}

fn any_address(ipv6: bool) -> IpAddr {
    if ipv6 {
        Ipv6Addr::UNSPECIFIED.into()
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    }
}

struct Sockets {
    netlink: Socket,
    /// The IPv4 socket comes first.
    udp: Vec<Socket>,
    tcp: Vec<Socket>,
    spare: Vec<Socket>,
}

impl Sockets {
    fn in_private_namespace(port: u16) -> Result<Self> {
        with_or_without_user_namespace(|flags| Self::open(flags, port))
    }

    fn open(flags: CloneFlags, port: u16) -> io::Result<Self> {
        let (netlink, udp, tcp, spare) = in_new_namespace(flags, || {
            let open = |domain, kind: Type| Socket::new(domain, kind.nonblocking(), None);
            let spare: [_; MAX_LISTENERS] = std::array::from_fn(|_| {
                open(Domain::IPV6, Type::STREAM).or_else(|_| open(Domain::IPV4, Type::STREAM))
            });
            let [udp, tcp] = [Type::DGRAM, Type::STREAM].map(socket_of_each_family);
            (route_socket(), udp, tcp, spare)
        })?;
        let with_ipv6_if_any = |[ipv4, ipv6]: [io::Result<Socket>; 2]| {
            io::Result::Ok([ipv4?].into_iter().chain(ipv6).collect())
        };
        let sockets = Self {
            netlink: netlink?,
            udp: with_ipv6_if_any(udp)?,
            tcp: with_ipv6_if_any(tcp)?,
            spare: spare.into_iter().collect::<io::Result<_>>()?,
        };
        for socket in &sockets.udp {
            if bind(socket, port, true)?.is_ipv6() {
                setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true)?;
            } else {
                setsockopt(socket, sockopt::Ipv4PacketInfo, &true)?;
                allow_fragmentation_on_the_way(socket)?;
            }
        }
        for socket in &sockets.tcp {
            bind(socket, port, true)?;
            socket.listen(BACKLOG)?;
        }
        Ok(sockets)
    }
}

/// Binds to the wildcard address of the socket's family, and returns that address.
fn bind(socket: &Socket, port: u16, only_v6: bool) -> io::Result<IpAddr> {
    let address = any_address(socket.domain()? == Domain::IPV6);
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
        // IPv6 does not count an address as ours merely because a local route covers it.
        socket.set_freebind_v6(true)?;
    }
    socket.bind(&SocketAddr::new(address, port).into())?;
    Ok(address)
}

/// A pod may forward a reply to a namespace of its own, over a link with an ordinary MTU.
fn allow_fragmentation_on_the_way(socket: &Socket) -> io::Result<()> {
    let (level, option) = (libc::IPPROTO_IP, libc::IP_MTU_DISCOVER);
    let value = libc::IP_PMTUDISC_DONT;
    let (pointer, len) = (
        (&raw const value).cast(),
        size_of_val(&value) as libc::socklen_t,
    );
    // SAFETY: the option takes an integer, which outlives the call.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, pointer, len) })?;
    Ok(())
}

fn namespace_of(socket: &Socket) -> io::Result<OwnedFd> {
    const SIOCGSKNS: libc::Ioctl = 0x894c;
    // SAFETY: the request takes no argument.
    let fd = Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGSKNS) })?;
    // SAFETY: it returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Turns off checksum offload in the namespace. Replies are redirected past the pod's veth, so
/// nothing would finish an offloaded checksum for a pod that needs it finished.
fn compute_checksums(socket: &Socket) -> io::Result<()> {
    const ETHTOOL_STXCSUM: u32 = 0x17;
    let mut turn_off = [ETHTOOL_STXCSUM, 0];
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: turn_off.as_mut_ptr().cast(),
        },
    };
    for (to, from) in request.ifr_name.iter_mut().zip(INNER_NAME.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: the request points at an `ethtool_value`, and both outlive the call.
    Errno::result(unsafe {
        libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCETHTOOL as libc::Ioctl,
            &raw mut request,
        )
    })?;
    Ok(())
}
