//! Sending and receiving many datagrams in one system call.

#![allow(unsafe_code, reason = "sendmmsg and recvmmsg take raw pointers")]

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::{array, mem, ptr};

pub const CAPACITY: usize = 64;
pub const MAX_MESSAGE: usize = 512;

pub struct Batch {
    buffers: Box<[[u8; MAX_MESSAGE]; CAPACITY]>,
    headers: Box<[libc::mmsghdr; CAPACITY]>,
    vectors: Box<[libc::iovec; CAPACITY]>,
    peers: Box<[libc::sockaddr_in; CAPACITY]>,
    remembers_peers: bool,
}

impl Batch {
    /// Makes a batch for a connected socket.
    pub fn new() -> Self {
        // SAFETY: these C structs are valid when zeroed.
        let (header, vector, peer) = unsafe { mem::zeroed() };
        Self {
            buffers: Box::new([[0; MAX_MESSAGE]; CAPACITY]),
            headers: Box::new(array::repeat(header)),
            vectors: Box::new(array::repeat(vector)),
            peers: Box::new(array::repeat(peer)),
            remembers_peers: false,
        }
    }

    /// Makes a batch that sends each buffer back to the IPv4 peer from which it was received.
    pub fn for_server() -> Self {
        Self {
            remembers_peers: true,
            ..Self::new()
        }
    }

    pub fn received(&self, index: usize) -> &[u8] {
        &self.buffers[index][..self.headers[index].msg_len as usize]
    }

    /// Waits, up to the socket's timeout, for one datagram, and takes at most `limit`.
    pub fn receive(&mut self, socket: &UdpSocket, limit: usize) -> usize {
        (0..limit).for_each(|index| self.point_header(index, MAX_MESSAGE));
        let (headers, flags) = (self.headers.as_mut_ptr(), libc::MSG_WAITFORONE);
        // SAFETY: the first `limit` headers have just been pointed at this batch's own buffers.
        let count = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers,
                limit as u32,
                flags,
                ptr::null_mut(),
            )
        };
        count.max(0) as usize
    }

    /// Sends the first `count` buffers, each of which `fill` prepares and gives the length of.
    pub fn send(
        &mut self,
        socket: &UdpSocket,
        count: usize,
        mut fill: impl FnMut(&mut [u8; MAX_MESSAGE]) -> usize,
    ) {
        for index in 0..count {
            let length = fill(&mut self.buffers[index]);
            self.point_header(index, length);
        }
        // SAFETY: the first `count` headers have just been pointed at this batch's own buffers.
        unsafe {
            libc::sendmmsg(
                socket.as_raw_fd(),
                self.headers.as_mut_ptr(),
                count as u32,
                0,
            )
        };
    }

    /// Points the header at `index` to the first `length` bytes of its buffer.
    fn point_header(&mut self, index: usize, length: usize) {
        self.vectors[index] = libc::iovec {
            iov_base: self.buffers[index][..length].as_mut_ptr().cast(),
            iov_len: length,
        };
        let header = &mut self.headers[index].msg_hdr;
        header.msg_iov = &raw mut self.vectors[index];
        header.msg_iovlen = 1;
        if self.remembers_peers {
            header.msg_name = (&raw mut self.peers[index]).cast();
            header.msg_namelen = size_of::<libc::sockaddr_in>() as u32;
        }
    }
}
