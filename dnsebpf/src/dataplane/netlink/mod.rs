//! A blocking rtnetlink client.
//!
//! [`Netlink`] sends requests, and has methods in one file for each kind of object. [`Monitor`]
//! receives the kernel's announcements of changes.
//!
//! Requests are typed messages. Replies are read attribute by attribute, so that one which a newer
//! kernel has added cannot make an interface or a route unreadable.

mod addresses;
mod filters;
mod links;
mod monitor;
mod routes;

use std::io::{self, Read};
use std::os::fd::AsRawFd;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkMessage,
};
use netlink_packet_route::RouteNetlinkMessage;
use socket2::{Domain, Socket, Type};

pub use self::filters::Direction;
pub(crate) use self::links::Netkit;
pub use self::links::{Link, VethEnd};
pub use self::monitor::{Change, Monitor};
pub use self::routes::Route;

/// The index of `lo` in every namespace.
pub(super) const LOOPBACK_INDEX: u32 = 1;
pub(super) const HEADER_LEN: usize = 16;
/// The kernel fills dumps up to 32 KiB.
pub(super) const BUFFER_LEN: usize = 64 << 10;
const DUMP_ATTEMPTS: usize = 8;

pub struct Netlink {
    socket: Socket,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Netlink {
    /// Opens a socket in the calling thread's network namespace.
    pub fn open() -> io::Result<Self> {
        Self::over(route_socket()?)
    }

    pub(super) fn over(socket: Socket) -> io::Result<Self> {
        // Without this the kernel ignores a dump's filters.
        set_option(&socket, libc::NETLINK_GET_STRICT_CHK, 1)?;
        Ok(Self {
            socket,
            sequence: 0,
            buffer: vec![0; BUFFER_LEN],
        })
    }

    fn change(&mut self, request: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        self.request(request, flags | NLM_F_ACK, |_| {}).map(drop)
    }

    /// Lists objects. If they change during the dump, one may be left out, so it is then repeated.
    fn dump<T>(
        &mut self,
        request: RouteNetlinkMessage,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        for _ in 0..DUMP_ATTEMPTS {
            let mut items = Vec::new();
            let collect = |payload: &[u8]| items.extend(read(payload));
            let is_whole = self.request(request.clone(), NLM_F_DUMP, collect)?;
            if is_whole {
                return Ok(items);
            }
        }
        Err(io::Error::other("the kernel's list kept changing"))
    }

    /// Calls `each` with every payload of the answer. Returns false if a change interrupted a dump.
    fn request(
        &mut self,
        request: RouteNetlinkMessage,
        flags: u16,
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<bool> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut request = NetlinkMessage::from(request);
        request.header.flags = flags | NLM_F_REQUEST;
        request.header.sequence_number = self.sequence;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.socket.send(&bytes)?;

        let mut is_whole = true;
        loop {
            let len = match self.socket.read(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            for message in
                messages(&self.buffer[..len]).filter(|message| message.sequence == self.sequence)
            {
                is_whole &= message.flags & NLM_F_DUMP_INTR == 0;
                if ![NLMSG_DONE, NLMSG_ERROR].contains(&message.kind) {
                    each(message.payload);
                    continue;
                }
                return match number(message.payload).unwrap_or(0) as i32 {
                    code @ ..0 => Err(io::Error::from_raw_os_error(-code)),
                    _ => Ok(is_whole),
                };
            }
        }
    }
}

pub(super) fn route_socket() -> io::Result<Socket> {
    Socket::new(
        Domain::from(libc::AF_NETLINK),
        Type::DGRAM,
        Some(libc::NETLINK_ROUTE.into()),
    )
}

#[allow(unsafe_code)]
fn set_option(socket: &Socket, option: libc::c_int, value: u32) -> io::Result<()> {
    // SAFETY: the value outlives the call, and its size is given.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_NETLINK,
            option,
            (&raw const value).cast(),
            4,
        )
    };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

pub(super) struct Message<'a> {
    pub kind: u16,
    flags: u16,
    sequence: u32,
    pub payload: &'a [u8],
}

pub(super) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let len = number(bytes)? as usize;
        let payload = bytes.get(HEADER_LEN..len)?;
        let message = Message {
            kind: short(&bytes[4..])?,
            flags: short(&bytes[6..])?,
            sequence: number(&bytes[8..])?,
            payload,
        };
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

/// Returns each attribute's kind and value.
pub(super) fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let len = usize::from(short(bytes)?);
        let value = bytes.get(4..len)?;
        let kind = short(&bytes[2..])? & netlink_packet_core::NLA_TYPE_MASK;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, value))
    })
}

/// Returns the value of the first attribute of this kind.
pub(super) fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(found, value)| (found == kind).then_some(value))
}

fn short(bytes: &[u8]) -> Option<u16> {
    bytes.first_chunk().copied().map(u16::from_ne_bytes)
}

pub(super) fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

pub(super) fn ip_address(bytes: &[u8]) -> Option<std::net::IpAddr> {
    (<[u8; 4]>::try_from(bytes).map(Into::into))
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(Into::into))
        .ok()
}

fn family_of(address: std::net::IpAddr) -> netlink_packet_route::AddressFamily {
    use netlink_packet_route::AddressFamily::{Inet, Inet6};
    if address.is_ipv6() { Inet6 } else { Inet }
}

fn host_prefix_len(address: std::net::IpAddr) -> u8 {
    if address.is_ipv6() { 128 } else { 32 }
}
