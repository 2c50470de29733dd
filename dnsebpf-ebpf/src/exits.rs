//! The *exits*: the devices by which the host's own packets leave for cluster DNS. Some have no
//! Ethernet header.
//!
//! Our reply to the host is received on the exit that its query left by. So the reverse-path check,
//! the firewall and conntrack see what they would see of cluster DNS's reply.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{TC_ACT_OK, bpf_hdr_start_off};
use aya_ebpf::helpers::{bpf_redirect_neigh, bpf_skb_change_head, bpf_skb_load_bytes_relative};
use aya_ebpf::programs::TcContext;
use dnsebpf_common::{Outcome, Workspace, protocol};

use crate::maps;
use crate::skb::{self, ETH_P_IP, ETH_P_IPV6, ETHERNET_LEN, End};
use crate::verdict::Verdict;

/// Our reply has both this `tc_index` and this mark. A pod could forge the first, and a tunnel's
/// far end the second.
const OWN_REPLY_INDEX: u32 = 0xd46;
/// Calico's eBPF mode has the firewall drop whatever comes from a pod's veth without this bit.
const OWN_REPLY_MARK: u32 = 0x0100_0000;

/// Whether this is TCP or UDP with one of `ports` at `end`, whatever the link's header. Nearly all
/// traffic stops here.
#[inline(always)]
pub fn has_port(context: &TcContext, end: End, ports: [u32; 2]) -> bool {
    match skb::ether_type(context) {
        ETH_P_IP => header_with_port::<24>(context, end, ports)
            .is_some_and(|header| header[0] == 0x45 && has_ports(header[9])),
        ETH_P_IPV6 => {
            header_with_port::<44>(context, end, ports).is_some_and(|header| has_ports(header[6]))
        }
        _ => false,
    }
}

#[inline(always)]
fn has_ports(protocol: u8) -> bool {
    matches!(protocol, protocol::UDP | protocol::TCP)
}

/// Returns the IP header and the two ports after it, if the one at `end` is among `ports`.
#[inline(always)]
fn header_with_port<const LEN: usize>(
    context: &TcContext,
    end: End,
    ports: [u32; 2],
) -> Option<[u8; LEN]> {
    let at = if end == End::Source { LEN - 4 } else { LEN - 2 };
    let is_among = |bytes: [u8; 2]| {
        let port = u32::from(u16::from_be_bytes(bytes));
        port == ports[0] || port == ports[1]
    };
    // Looking at both places where the port can be is cheaper than finding out which is right.
    let may_be_after = |link_len: usize| {
        // SAFETY: the bounds are the packet's, and no helper is called while the bytes are borrowed.
        let port = unsafe { skb::linear::<2>(context.data() + link_len + at, context.data_end()) };
        port.is_none_or(|&port| is_among(port))
    };
    if !may_be_after(ETHERNET_LEN) && !may_be_after(0) {
        return None;
    }
    network_header::<LEN>(context).filter(|header| is_among([header[at], header[at + 1]]))
}

/// The buffer is not zeroed first, since that takes a call of `memset`.
#[inline(always)]
fn network_header<const LEN: usize>(context: &TcContext) -> Option<[u8; LEN]> {
    let mut header = MaybeUninit::<[u8; LEN]>::uninit();
    let (skb, to) = (context.skb.skb.cast(), header.as_mut_ptr().cast());
    let start = bpf_hdr_start_off::BPF_HDR_START_NET;
    // SAFETY: the buffer has that length, and the helper has filled it when it succeeds.
    unsafe {
        (bpf_skb_load_bytes_relative(skb, 0, to, LEN as u32, start) == 0)
            .then(|| header.assume_init())
    }
}

/// Does what [`skb::load`] does, on any exit. Call [`add_missing_header`] before changing the packet.
#[inline(always)]
pub fn load(context: &TcContext, workspace: &mut Workspace) -> bool {
    let is_headerless = maps::is_headerless(skb::ifindex(context));
    skb::load_as_ethernet(context, workspace, is_headerless)
}

#[inline(always)]
pub fn add_missing_header(context: &TcContext) -> Option<()> {
    if !maps::is_headerless(skb::ifindex(context)) {
        return Some(());
    }
    // SAFETY: no pointer into the packet is live.
    if unsafe { bpf_skb_change_head(context.skb.skb, ETHERNET_LEN as u32, 0) } != 0 {
        return None;
    }
    (context.store(12, &(skb::ether_type(context) as u16), 0)).ok()
}

/// Has the host receive our reply on an exit.
#[inline(always)]
pub fn deliver(context: &TcContext, ifindex: u32, outcome: Outcome) -> Verdict {
    skb::set_tc_index(context, OWN_REPLY_INDEX);
    skb::set_mark(context, OWN_REPLY_MARK);
    skb::receive(ifindex, outcome)
}

/// At an exit's ingress, takes our reply past the CNI's programs. They have not seen its query.
#[inline(always)]
pub fn admit_own_reply(context: &TcContext) -> Option<Verdict> {
    if skb::tc_index(context) != OWN_REPLY_INDEX {
        return None;
    }
    skb::set_tc_index(context, 0);
    // On netkit the hook runs before the packet is received, and its mark may be the pod's.
    let is_ours = skb::mark(context) == OWN_REPLY_MARK && skb::ingress_ifindex(context) != 0;
    if !is_ours {
        return None;
    }
    // A CNI may have redirected the query here from another device, whose MAC the reply then has.
    Some(match skb::address_to_this_host(context) {
        Some(()) => Verdict::new(Outcome::OtherTraffic, TC_ACT_OK),
        None => Verdict::ERROR,
    })
}

/// Sends a query that was handed back out of its exit, to whichever neighbour the routes name. It gets
/// its mark back, without which Cilium would not take it for the host's.
#[inline(always)]
pub fn send_again(context: &TcContext, ifindex: u32, mark: u32) -> Verdict {
    skb::set_mark(context, mark);
    skb::take_hand_back_mark(context);
    // SAFETY: the helper takes a null pointer with a length of zero.
    let action = unsafe { bpf_redirect_neigh(ifindex, core::ptr::null_mut(), 0, 0) };
    Verdict::new(Outcome::HandedBack, action as i32)
}
