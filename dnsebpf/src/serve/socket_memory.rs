//! How much of a socket's buffers is in use.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use tokio::net::UdpSocket;

/// A socket's receive queue.
pub(super) struct QueueState {
    pub used: u32,
    pub capacity: u32,
    /// How many datagrams have not fitted, since the socket was made.
    pub overflows: u32,
}

/// In the order of the kernel's `SK_MEMINFO_` constants.
fn memory_info(socket: &impl AsRawFd) -> io::Result<[u32; 9]> {
    let mut fields = [0u32; 9];
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&fields) as libc::socklen_t);
    let buffer = fields.as_mut_ptr().cast();
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `fields`.
    if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, buffer, &mut len) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(fields)
}

/// The memory of what a TCP socket has yet to send, or to have acknowledged.
pub(super) fn send_queue_bytes(socket: &impl AsRawFd) -> io::Result<usize> {
    Ok(memory_info(socket)?[libc::SK_MEMINFO_WMEM_QUEUED as usize] as usize)
}

pub(super) fn queue_state(socket: &UdpSocket) -> io::Result<QueueState> {
    let [used, capacity, .., overflows] = memory_info(socket)?;
    Ok(QueueState {
        used,
        capacity,
        overflows,
    })
}
