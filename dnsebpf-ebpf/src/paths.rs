//! The *paths* on which the host's queries to the ClusterIP were found: an exit, and the server that
//! the service proxy chose. A miss's tag holds its path's number, and so names its way back.
//!
//! The programs number the paths as they meet them. So a miss needs no flow entry, and the daemon
//! need not know the server.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use bytemuck::{Pod, Zeroable, must_cast};
use dnsebpf_common::shared::ENDPOINT_TABLE_LEN;
use dnsebpf_common::{Address, Workspace};

use crate::hit::now_ns;
use crate::maps::{self, HOST_PATHS};

/// How many numbers are tried for one path.
const ATTEMPTS: u32 = 6;
/// After this long unused, a path may lose its number. That outlasts idle TCP connections.
const IDLE_NS: u64 = 120_000_000_000;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Path {
    pub server: Address,
    /// The destination and source MACs of a reply.
    pub macs: [u32; 3],
    pub ifindex: u32,
    pub port: u32,
    /// The mark that the host's firewall gave the query.
    pub mark: u32,
}

/// Returns the number of the loaded packet's path, unless too many paths are in use.
#[inline(always)]
pub fn number(workspace: &Workspace, mark: u32) -> Option<u16> {
    let packet = &workspace.exchange.packet;
    let [a, b, c, d, e]: [u64; 5] = must_cast(Path {
        server: packet.destination.copied(),
        macs: workspace.reply_macs(),
        ifindex: workspace.exchange.ifindex,
        port: workspace.endpoint_port.into(),
        mark,
    });
    let wanted = [a, b, c, d, e, now_ns()];
    let mut hash = (a ^ b.rotate_left(32) ^ d ^ e) | 1 << 63;
    for _ in 0..ATTEMPTS {
        hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let number = 1 + (hash >> 32) as u32 % (ENDPOINT_TABLE_LEN - 1);
        if claim(key(number, packet.is_ipv6()), &wanted) {
            return Some(number as u16);
        }
    }
    None
}

/// `wanted` is a path and the time.
#[inline(always)]
fn claim(key: u32, wanted: &[u64; 6]) -> bool {
    let mut flags = BPF_NOEXIST;
    if let Some(held) = maps::host_path(key) {
        let [a, b, c, d, e] = held.path();
        if (a ^ wanted[0]) | (b ^ wanted[1]) | (c ^ wanted[2]) | (d ^ wanted[3]) | (e ^ wanted[4])
            == 0
        {
            held.set_used_at(wanted[5]);
            return true;
        }
        if wanted[5] < held.used_at().wrapping_add(IDLE_NS) {
            return false;
        }
        flags = BPF_ANY;
    }
    HOST_PATHS.insert(key, wanted, flags.into()).is_ok()
}

#[inline(always)]
pub fn get(number: u16, ipv6: bool) -> Option<Path> {
    let held = maps::host_path(key(number.into(), ipv6))?;
    held.set_used_at(now_ns());
    Some(must_cast(held.path()))
}

#[inline(always)]
fn key(number: u32, ipv6: bool) -> u32 {
    number << 1 | u32::from(ipv6)
}
