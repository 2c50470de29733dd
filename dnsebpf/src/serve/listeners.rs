//! Opens and closes the DNS sockets.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::udp::UdpListener;
use super::{ListenerKind, Server, tcp, tcp_socket};
use crate::dataplane::Dataplane;
use crate::essential::Task;
use crate::runtime::keep_trying;

const BACKLOG: i32 = 1024;

pub struct Listeners {
    server: Arc<Server>,
    host: BTreeMap<SocketAddr, HostListener>,
}

struct HostListener {
    udp: Arc<OnceLock<Arc<UdpListener>>>,
    _udp_task: Task,
    tcp_task: Option<Task>,
}

impl Listeners {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            host: BTreeMap::new(),
        }
    }

    /// Serves the dataplane's sockets, for as long as the process lives.
    pub fn open_steered(&self, dataplane: &Dataplane, port: u16) -> io::Result<()> {
        let (datagrams, streams) = dataplane.dns_sockets()?;
        let kind = ListenerKind::Steered { port };
        for socket in datagrams {
            let listener = UdpListener::new(socket, self.server.limits.socket_buffer_bytes)?;
            tokio::spawn(listener.serve(self.server.clone(), kind));
        }
        for socket in streams {
            tokio::spawn(tcp::accept(
                tcp_socket::listener(socket)?,
                self.server.clone(),
                kind,
            ));
        }
        Ok(())
    }

    /// Makes these the addresses of the host's sockets. One that cannot be bound is tried again and again.
    pub fn set_host(&mut self, addresses: Vec<SocketAddr>) {
        self.host.retain(|address, _| addresses.contains(address));
        for address in addresses.into_iter().filter(has_family) {
            let open = || HostListener::open(&self.server, address);
            self.host.entry(address).or_insert_with(open);
        }
    }

    /// Stops the host's sockets from taking new queries and connections.
    pub fn stop_accepting(&mut self) {
        for listener in self.host.values_mut() {
            listener.tcp_task = None;
            if let Some(Err(error)) = listener.udp.get().map(|udp| udp.stop_receiving()) {
                tracing::debug!("cannot stop a UDP socket from receiving: {error}");
            }
        }
    }
}

impl HostListener {
    fn open(server: &Arc<Server>, address: SocketAddr) -> Self {
        let (kind, bound) = (ListenerKind::Host(address), Arc::new(OnceLock::new()));
        let buffer_bytes = server.limits.socket_buffer_bytes;
        let dataplane = server.instance.dataplane.as_ref();
        let on_host = dataplane.and_then(|dataplane| dataplane.address_on_host(address.ip()));
        let binding = Binding {
            address: SocketAddr::new(on_host.unwrap_or(address.ip()), address.port()),
            may_be_absent: on_host.is_some(),
        };
        let udp = keep_trying(format!("DNS over UDP at {address}"), move || {
            bind_udp(binding, buffer_bytes)
        });
        let tcp = keep_trying(format!("DNS over TCP at {address}"), move || {
            bind_tcp(binding)
        });
        let (for_udp, for_tcp) = (server.clone(), server.clone());
        Self {
            udp: bound.clone(),
            _udp_task: Task::spawn(async move {
                let listener = udp.await;
                bound
                    .get_or_init(|| listener)
                    .clone()
                    .serve(for_udp, kind)
                    .await;
            }),
            tcp_task: Some(Task::spawn(async move {
                tcp::accept(tcp.await, for_tcp, kind).await
            })),
        }
    }
}

/// A block without `bind` listens in both families, unless the kernel has no IPv6.
fn has_family(address: &SocketAddr) -> bool {
    let opened = Socket::new(Domain::for_address(*address), Type::DGRAM, None);
    let unsupported = opened.is_err_and(|error| error.raw_os_error() == Some(libc::EAFNOSUPPORT));
    !(unsupported && address.ip().is_unspecified())
}

#[derive(Clone, Copy)]
struct Binding {
    address: SocketAddr,
    /// The front device gets its addresses only when the hooks are taken over.
    may_be_absent: bool,
}

fn bind(binding: Binding, kind: Type) -> io::Result<Socket> {
    let address = binding.address;
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    // Two instances overlap during an upgrade.
    socket.set_reuse_port(true)?;
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.set_freebind_v4(binding.may_be_absent)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    match (kind, address) {
        (Type::DGRAM, SocketAddr::V4(_)) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
        (Type::DGRAM, SocketAddr::V6(_)) => {
            setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?
        }
        _ => {}
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

fn bind_udp(binding: Binding, buffer_bytes: usize) -> io::Result<Arc<UdpListener>> {
    UdpListener::new(bind(binding, Type::DGRAM)?.into(), buffer_bytes)
}

fn bind_tcp(binding: Binding) -> io::Result<TcpListener> {
    let socket = bind(binding, Type::STREAM)?;
    socket.listen(BACKLOG)?;
    tcp_socket::listener(socket.into())
}
