//! The kernel's side of a client's TCP connection, whose memory is charged to the daemon too.

use std::io;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWrite;
use tokio::net::tcp::WriteHalf;
use tokio::net::{TcpListener, TcpStream};

use super::socket_memory::send_queue_bytes;

/// These sizes are the kernel's, which doubles what it is given.
const SEND_BUFFER: usize = 32 << 10;
const FIRST_RECEIVE_BUFFER: usize = 8 << 10;
/// For a client that sends many queries at once. The first size would drop some of its segments.
const LARGE_RECEIVE_BUFFER: usize = 32 << 10;

/// Connections inherit the options that this sets.
pub(super) fn listener(socket: std::net::TcpListener) -> io::Result<TcpListener> {
    let options = SockRef::from(&socket);
    options.set_tcp_nodelay(true)?;
    options.set_send_buffer_size(SEND_BUFFER / 2)?;
    options.set_recv_buffer_size(FIRST_RECEIVE_BUFFER / 2)?;
    TcpListener::from_std(socket)
}

/// The writing half of a connection, and its buffers in the kernel.
pub(super) trait ClientSocket: AsyncWrite + Unpin {
    /// The memory of what was written and the client has yet to acknowledge.
    fn unacknowledged_bytes(&self) -> usize;

    /// Returns how many bytes that adds.
    fn enlarge_receive_buffer(&self) -> usize;
}

impl ClientSocket for WriteHalf<'_> {
    fn unacknowledged_bytes(&self) -> usize {
        send_queue_bytes(self.as_ref()).unwrap_or(SEND_BUFFER)
    }

    fn enlarge_receive_buffer(&self) -> usize {
        let _ = SockRef::from(self.as_ref()).set_recv_buffer_size(LARGE_RECEIVE_BUFFER / 2);
        LARGE_RECEIVE_BUFFER - FIRST_RECEIVE_BUFFER
    }
}

/// Resets the connection when it is dropped, unless the client has all that was written. After an
/// ordinary close, the kernel would keep the rest for minutes, outside any bound of ours.
pub(super) struct Accepted {
    pub stream: TcpStream,
    pub is_delivered: bool,
}

impl Drop for Accepted {
    fn drop(&mut self) {
        if !self.is_delivered {
            let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}
