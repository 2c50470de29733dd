//! The kernel's announcements of changes to interfaces, routes and filters.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::sys::socket::{NetlinkAddr, bind};
use socket2::Socket;

use super::routes::Reported;
use super::{BUFFER_LEN, Link, Message, addresses, filters, messages, route_socket};

const GROUPS: i32 = libc::RTMGRP_LINK
    | libc::RTMGRP_TC
    | libc::RTMGRP_IPV4_IFADDR
    | libc::RTMGRP_IPV6_IFADDR
    | libc::RTMGRP_IPV4_ROUTE
    | libc::RTMGRP_IPV6_ROUTE;
/// One call reads the socket at most this often. Further announcements wait for the next call.
const MAX_READS: usize = 1024;

pub enum Change {
    /// An interface was added or changed.
    Link(Link),
    LinkGone(u32),
    /// A default route was added or removed.
    DefaultRoute,
    RouteOrAddressGone(u32),
    /// A filter or a qdisc was removed from this interface.
    FilterGone(u32),
    /// The socket overflowed, so anything may have happened.
    Missed,
}

pub struct Monitor {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Monitor {
    pub fn open() -> io::Result<Self> {
        let socket = route_socket()?;
        socket.set_nonblocking(true)?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, GROUPS as u32))?;
        Ok(Self {
            socket,
            buffer: vec![0; BUFFER_LEN],
        })
    }

    /// Returns what has been announced since the last call.
    pub fn changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for _ in 0..MAX_READS {
            match self.socket.read(&mut self.buffer) {
                Ok(len) => changes.extend(messages(&self.buffer[..len]).filter_map(read)),
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    changes.push(Change::Missed)
                }
                Err(_) => break,
            }
        }
        changes
    }
}

impl AsFd for Monitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn read(Message { kind, payload, .. }: Message) -> Option<Change> {
    match kind {
        libc::RTM_NEWLINK => Link::read(payload).map(Change::Link),
        libc::RTM_DELLINK => Link::read(payload).map(|link| Change::LinkGone(link.index)),
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE if Reported::read(payload)?.is_default() => {
            Some(Change::DefaultRoute)
        }
        libc::RTM_DELROUTE => Reported::read(payload)?
            .interfaces()
            .pop()
            .map(Change::RouteOrAddressGone),
        libc::RTM_DELADDR => {
            addresses::read(payload).map(|(index, _)| Change::RouteOrAddressGone(index))
        }
        libc::RTM_DELQDISC | libc::RTM_DELTFILTER => {
            filters::read(payload).map(|(index, _)| Change::FilterGone(index))
        }
        _ => None,
    }
}
