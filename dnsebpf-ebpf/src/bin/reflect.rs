//! A tc program that sends each IPv4 query back as its own reply.
//!
//! The benchmark measures it as the limit that no cache can beat, and a test uses it as another
//! vendor's program. It is compiled into an object of its own, which the daemon does not embed.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![allow(
    unsafe_code,
    reason = "helpers and the packet are reached through raw pointers"
)]

#[path = "../required.rs"]
mod required;

use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::bpf_redirect_peer;
use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::protocol;

/// The Ethernet, IPv4 and UDP headers, and the DNS ID and flags.
const HEADERS_LEN: usize = 46;
const PACKET_HOST: u32 = 0;

#[classifier]
pub fn reflect(context: TcContext) -> i32 {
    if context.data() + HEADERS_LEN > context.data_end() {
        return TC_ACT_UNSPEC;
    }
    // SAFETY: the bytes are inside the packet, and are not used after a helper has been called.
    let frame = unsafe { &mut *(context.data() as *mut [u8; HEADERS_LEN]) };
    let is_plain_ipv4 = frame[12..15] == [0x08, 0x00, 0x45];
    if !is_plain_ipv4 || frame[23] != protocol::UDP || frame[36..38] != [0, 53] {
        return TC_ACT_UNSPEC;
    }
    // Swapping the MACs, addresses and ports leaves the checksums valid.
    for (at, len) in [(0, 6), (26, 4), (34, 2)] {
        for index in at..at + len {
            frame.swap(index, index + len);
        }
    }
    // Setting QR makes the UDP checksum wrong, but a veth does not check an offloaded checksum.
    frame[44] |= 0x80;

    // SAFETY: the context is valid for the whole run.
    let (packet_type, ifindex) =
        unsafe { ((*context.skb.skb).pkt_type, (*context.skb.skb).ifindex) };
    if packet_type != PACKET_HOST && context.change_type(PACKET_HOST).is_err() {
        return TC_ACT_SHOT;
    }
    // SAFETY: the helper takes no pointer.
    unsafe { bpf_redirect_peer(ifindex, 0) as i32 }
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}
