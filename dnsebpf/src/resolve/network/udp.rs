//! A real UDP socket to one upstream, with many datagrams for each system call.

use std::cell::RefCell;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use futures_util::future::BoxFuture;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg, sendmmsg};
use smallvec::SmallVec;
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::{DatagramSocket, Deliver};
use crate::own_socket::exempt_from_steering;

const BATCH: usize = 32;
/// Servers do send more than they were offered, so there is room for any datagram.
const MAX_DATAGRAM: usize = 65_536;
const RECEIVE_BUFFER: usize = 512 * 1024;

thread_local! {
    static SEND_HEADERS: RefCell<MultiHeaders<()>> =
        RefCell::new(MultiHeaders::preallocate(BATCH, None));
    static RECEIVE_HEADERS: RefCell<MultiHeaders<()>> =
        RefCell::new(MultiHeaders::preallocate(BATCH, None));
    /// Only the pages that replies touch become resident.
    static RECEIVE_SPACE: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH * MAX_DATAGRAM]);
}

/// Connecting makes the kernel pick a random port, drop other senders' datagrams and report ICMP errors.
pub(super) fn connect(server: SocketAddr, source: Option<SocketAddr>) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(server), Type::DGRAM.nonblocking(), None)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    exempt_from_steering(&socket);
    if let Some(source) = source {
        socket.bind(&source.into())?;
    }
    socket.connect(&server.into())?;
    UdpSocket::from_std(socket.into())
}

impl DatagramSocket for UdpSocket {
    fn send(&self, mut datagrams: &[&[u8]]) -> io::Result<()> {
        while !datagrams.is_empty() {
            let batch = datagrams.iter().take(BATCH);
            let batch: SmallVec<[_; BATCH]> = batch.map(|bytes| [IoSlice::new(bytes)]).collect();
            let sent = SEND_HEADERS.with_borrow_mut(|headers| {
                let (fd, flags) = (self.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
                sendmmsg(fd, headers, &batch[..], [None; BATCH], [], flags).map(Iterator::count)
            });
            match sent {
                Ok(sent) => datagrams = &datagrams[sent.max(1)..],
                Err(Errno::EAGAIN | Errno::ENOBUFS) => break,
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn receive<'a>(&'a self, deliver: Deliver<'a>) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            let interest = Interest::READABLE | Interest::ERROR;
            loop {
                let received = self.async_io(interest, || receive_batch(self, deliver));
                if let Err(error) = received.await {
                    return error;
                }
            }
        })
    }

    fn local_address(&self) -> Option<SocketAddr> {
        self.local_addr().ok()
    }
}

/// Reports `WouldBlock` after a short batch too, which saves the call that would find nothing.
fn receive_batch(socket: &UdpSocket, deliver: Deliver) -> io::Result<()> {
    RECEIVE_SPACE.with_borrow_mut(|space| {
        let lengths: SmallVec<[usize; BATCH]> = RECEIVE_HEADERS.with_borrow_mut(|headers| {
            let mut chunks = space.chunks_mut(MAX_DATAGRAM);
            let mut buffers: [_; BATCH] =
                std::array::from_fn(|_| [IoSliceMut::new(chunks.next().unwrap_or_default())]);
            let (fd, flags) = (socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
            let received = recvmmsg(fd, headers, buffers.iter_mut(), flags, None)?;
            Ok::<_, Errno>(received.map(|message| message.bytes).collect())
        })?;
        let filled = space.chunks(MAX_DATAGRAM).zip(lengths);
        let datagrams: SmallVec<[_; BATCH]> = filled.map(|(buffer, len)| &buffer[..len]).collect();
        deliver(&datagrams);
        if datagrams.len() < BATCH {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(())
    })
}
