//! The values of the stand-in's maps. The tests include this file too.

use bytemuck::{Pod, Zeroable};
use dnsebpf_common::Address;

pub const MAX_BACKENDS: u32 = 128;

/// Port 53 of a ClusterIP.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Service {
    /// If this is not zero, only sockets in the network namespace with this cookie are translated.
    pub only_namespace: u64,
    /// Its backends are `count` elements of `BACKENDS`, from `first`.
    pub first: u32,
    pub count: u32,
    pub backend_port: u32,
    pub only_tcp: u32,
}

/// A socket, and a backend that it was sent to.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Session {
    pub backend: Address,
    pub backend_port: u64,
    pub socket: u64,
}
