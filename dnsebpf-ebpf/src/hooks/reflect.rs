//! The benchmark's limit: sends each IPv4 query back as its own reply. The daemon never loads it.

use aya_ebpf::bindings::TC_ACT_UNSPEC;
use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::{Outcome, protocol};

use crate::skb;

#[classifier]
pub fn reflect(context: TcContext) -> i32 {
    let Some(frame) = skb::linear::<46>(context.data(), context.data_end()) else {
        return TC_ACT_UNSPEC;
    };
    if frame[12..15] != [0x08, 0x00, 0x45] || frame[23] != protocol::UDP || frame[36..38] != [0, 53]
    {
        return TC_ACT_UNSPEC;
    }
    // Swapping leaves the checksums as they are, and offload hides the changed flag.
    for (at, len) in [(0, 6), (26, 4), (34, 2)] {
        for index in at..at + len {
            frame.swap(index, index + len);
        }
    }
    frame[44] |= 0x80;
    skb::enter_peer(&context, skb::fields(&context).ifindex, Outcome::Hit).action()
}
