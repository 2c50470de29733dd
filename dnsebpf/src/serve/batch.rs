//! Many datagrams for each system call, each with its own local address.

#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use nix::sys::socket::{SockaddrIn, SockaddrIn6};
use tokio::net::UdpSocket;

use super::MAX_QUERY_LEN;

pub(super) const BATCH: usize = 32;

/// The two ends of a datagram.
#[derive(Clone, Copy, Debug)]
pub(super) struct Path {
    pub peer: SocketAddr,
    pub local: IpAddr,
}

#[repr(C)]
#[derive(Clone, Copy)]
union Address {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

#[repr(C)]
#[derive(Clone, Copy)]
union PacketInfo {
    v4: libc::in_pktinfo,
    v6: libc::in6_pktinfo,
    _alignment: usize,
}

/// What one `mmsghdr` points to. Its last two fields form the one control message that we use.
#[repr(C)]
#[derive(Clone, Copy)]
struct Envelope {
    data: libc::iovec,
    peer: Address,
    _alignment: [usize; 0],
    control: libc::cmsghdr,
    info: PacketInfo,
}

const CONTROL_LEN: usize = size_of::<libc::cmsghdr>() + size_of::<PacketInfo>();

/// The arguments of one call. They hold pointers, so they live only for its duration.
struct Call {
    envelopes: [Envelope; BATCH],
    headers: [libc::mmsghdr; BATCH],
}

impl Call {
    fn new() -> Self {
        // SAFETY: these are C structs of integers and raw pointers, for which zero is valid.
        unsafe { mem::zeroed() }
    }

    /// Points the first `count` headers at their envelopes.
    fn link(&mut self, count: usize) -> *mut libc::mmsghdr {
        for (header, envelope) in self.headers.iter_mut().zip(&mut self.envelopes).take(count) {
            let control_len = envelope.control.cmsg_len;
            let (header, envelope) = (&mut header.msg_hdr, ptr::from_mut(envelope));
            header.msg_iov = envelope.cast();
            header.msg_iovlen = 1;
            header.msg_name = envelope
                .wrapping_byte_add(mem::offset_of!(Envelope, peer))
                .cast();
            header.msg_namelen = size_of::<Address>() as _;
            header.msg_control = envelope
                .wrapping_byte_add(mem::offset_of!(Envelope, control))
                .cast();
            // The exact length fits the kernel's own buffer. With padding, it would allocate one.
            header.msg_controllen = control_len;
        }
        self.headers.as_mut_ptr()
    }
}

impl Envelope {
    fn path(&self) -> Option<Path> {
        let (peer, local) = match (self.control.cmsg_level, self.control.cmsg_type) {
            (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                // SAFETY: both unions were zeroed whole, and any bytes are valid for their members.
                let (peer, info) = unsafe { (self.peer.v4, self.info.v4) };
                let local = Ipv4Addr::from(info.ipi_addr.s_addr.to_ne_bytes());
                (SocketAddr::V4(SockaddrIn::from(peer).into()), local.into())
            }
            (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                // SAFETY: as above.
                let (peer, info) = unsafe { (self.peer.v6, self.info.v6) };
                (
                    SocketAddr::V6(SockaddrIn6::from(peer).into()),
                    info.ipi6_addr.s6_addr.into(),
                )
            }
            _ => return None,
        };
        Some(Path { peer, local })
    }

    fn set_path(&mut self, path: Path) {
        match path.peer {
            SocketAddr::V4(peer) => self.peer.v4 = *SockaddrIn::from(peer).as_ref(),
            SocketAddr::V6(peer) => self.peer.v6 = *SockaddrIn6::from(peer).as_ref(),
        }
        let (level, kind, len) = match path.local {
            IpAddr::V4(local) => {
                self.info.v4.ipi_spec_dst.s_addr = u32::from_ne_bytes(local.octets());
                (
                    libc::IPPROTO_IP,
                    libc::IP_PKTINFO,
                    size_of::<libc::in_pktinfo>(),
                )
            }
            IpAddr::V6(local) => {
                self.info.v6.ipi6_addr.s6_addr = local.octets();
                (
                    libc::IPPROTO_IPV6,
                    libc::IPV6_PKTINFO,
                    size_of::<libc::in6_pktinfo>(),
                )
            }
        };
        self.control.cmsg_level = level;
        self.control.cmsg_type = kind;
        self.control.cmsg_len = (size_of::<libc::cmsghdr>() + len) as _;
    }
}

/// A batch of datagrams, kept as ranges of one buffer.
#[derive(Default)]
pub(super) struct Datagrams {
    bytes: Vec<u8>,
    spans: Vec<(Range<usize>, Path)>,
}

impl Datagrams {
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Path)> + Clone {
        self.spans
            .iter()
            .map(|(span, path)| (&self.bytes[span.clone()], *path))
    }

    /// Forgets the datagrams that were received.
    pub fn clear(&mut self) {
        self.spans.clear();
    }

    /// Fills an empty batch with what is waiting at a socket that reports packet information.
    /// Returns whether more may be waiting.
    pub fn receive(&mut self, socket: &UdpSocket) -> io::Result<bool> {
        if self.bytes.is_empty() {
            // Zeroed pages take up no memory until a long query touches them.
            self.bytes = vec![0; BATCH * MAX_QUERY_LEN];
        }
        let mut call = Call::new();
        for (envelope, buffer) in call
            .envelopes
            .iter_mut()
            .zip(self.bytes.chunks_mut(MAX_QUERY_LEN))
        {
            envelope.data.iov_base = buffer.as_mut_ptr().cast();
            envelope.data.iov_len = buffer.len();
            envelope.control.cmsg_len = CONTROL_LEN as _;
        }
        let headers = call.link(BATCH);
        // SAFETY: each header points into `call` and `self.bytes`, which outlive the call, with their true lengths.
        let count =
            unsafe { libc::recvmmsg(socket.as_raw_fd(), headers, BATCH as _, 0, ptr::null_mut()) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for index in 0..count {
            let start = index * MAX_QUERY_LEN;
            let span = start..start + call.headers[index].msg_len as usize;
            self.spans
                .extend(call.envelopes[index].path().map(|path| (span, path)));
        }
        Ok(count == BATCH)
    }

    /// Adds the datagram that `write` appends to the buffer.
    pub fn push(&mut self, path: Path, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.spans.push((start..self.bytes.len(), path));
    }

    /// Sends everything without waiting, and returns how many datagrams the socket refused.
    pub fn send(&mut self, socket: &UdpSocket) -> u64 {
        let mut refused = 0;
        let mut rest = &self.spans[..];
        while !rest.is_empty() {
            let mut call = Call::new();
            for (envelope, (span, path)) in call.envelopes.iter_mut().zip(rest) {
                envelope.data.iov_base = self.bytes[span.clone()].as_ptr().cast_mut().cast();
                envelope.data.iov_len = span.len();
                envelope.set_path(*path);
            }
            let count = rest.len().min(BATCH);
            let headers = call.link(count);
            // SAFETY: the first `count` headers point into `call` and `self.bytes`, which the kernel only reads.
            let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers, count as _, 0) };
            // An error concerns the first datagram alone.
            refused += u64::from(sent <= 0);
            rest = &rest[sent.max(1) as usize..];
        }
        self.spans.clear();
        self.bytes.clear();
        self.bytes.shrink_to(BATCH * 2048);
        refused
    }
}
