//! The keys and values that the tests write and the programs read. Both include this file.

use bytemuck::{Pod, Zeroable};
use dnsebpf_common::Address;

pub const EGRESS: u32 = 0;
pub const INGRESS: u32 = 1;

pub const DENY: u32 = 0;
pub const ALLOW: u32 = 1;

/// Indexes of the counters.
pub const DROPS: u32 = 0;
pub const FLOWS_FROM_PODS: u32 = 1;

/// A local pod.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Endpoint {
    /// Of the host's end.
    pub ifindex: u32,
    /// The pod's, and then the host's.
    pub macs: [u8; 12],
}

/// `Address::NONE` stands for any peer that has no entry of its own.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PolicyKey {
    pub peer: Address,
    pub ifindex: u32,
    pub direction: u32,
}
