//! Reading, changing and redirecting a socket buffer.

use aya_ebpf::bindings::{
    __sk_buff, BPF_F_INGRESS, BPF_F_MARK_ENFORCE, BPF_F_MARK_MANGLED_0, BPF_F_PSEUDO_HDR,
    BPF_F_RECOMPUTE_CSUM,
};
use aya_ebpf::helpers::{
    bpf_redirect, bpf_redirect_peer, bpf_skb_change_tail, bpf_skb_load_bytes, bpf_skb_store_bytes,
};
use aya_ebpf::programs::TcContext;
use dnsebpf_common::bounded::masked;
use dnsebpf_common::{
    Address, Interface, MAX_LOADED_LEN, Outcome, Packet, Workspace, checksum, protocol,
};

use crate::maps;
use crate::verdict::Verdict;

const ETH_P_IP: u32 = 0x0800_u16.to_be() as u32;
const ETH_P_IPV6: u32 = 0x86dd_u16.to_be() as u32;
const PACKET_HOST: u32 = 0;
const IPV4_CHECKSUM_AT: usize = 24;

/// One end of a packet's path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Source,
    Destination,
}

#[inline(always)]
pub fn fields(context: &TcContext) -> &__sk_buff {
    // SAFETY: the context is valid for the whole run.
    unsafe { &*context.skb.skb }
}

/// False when a glance at the headers rules out DNS at `end`. Nearly all traffic stops here.
#[inline(always)]
pub fn may_be_dns(context: &TcContext, end: End, port: u32) -> bool {
    let port_at = if end == End::Source { 0 } else { 2 };
    let is_dns = |protocol: u8, port_bytes: [u8; 2]| {
        u32::from(u16::from_be_bytes(port_bytes)) == port
            && matches!(protocol, protocol::UDP | protocol::TCP)
    };
    match fields(context).protocol {
        ETH_P_IP => linear::<38>(context.data(), context.data_end()).is_none_or(|frame| {
            let is_plain =
                frame[14] == 0x45 && u16::from_be_bytes([frame[20], frame[21]]) & 0x3fff == 0;
            !is_plain || is_dns(frame[23], [frame[34 + port_at], frame[35 + port_at]])
        }),
        ETH_P_IPV6 => linear::<58>(context.data(), context.data_end()).is_none_or(|frame| {
            frame[20] == protocol::FRAGMENT
                || is_dns(frame[20], [frame[54 + port_at], frame[55 + port_at]])
        }),
        _ => false,
    }
}

/// The `LEN` bytes at `start`, if the packet's linear part, which stops at `end`, has them.
#[inline(always)]
pub fn linear<const LEN: usize>(start: usize, end: usize) -> Option<&'static mut [u8; LEN]> {
    // SAFETY: the bytes are inside the packet, and are used only until it next changes size.
    (start + LEN <= end).then(|| unsafe { &mut *(start as *mut [u8; LEN]) })
}

/// This CPU's workspace, with the packet in it.
#[inline(always)]
pub fn loaded(context: &TcContext) -> Option<&'static mut Workspace> {
    let workspace = maps::workspace()?;
    load(context, workspace).then_some(workspace)
}

/// Copies the frame's start into the workspace and parses it. False unless it is sound IP.
#[inline(always)]
pub fn load(context: &TcContext, workspace: &mut Workspace) -> bool {
    let skb = fields(context);
    let ipv6 = skb.protocol == ETH_P_IPV6;
    if skb.vlan_present != 0 || !(ipv6 || skb.protocol == ETH_P_IP) {
        return false;
    }
    let len = (skb.len as usize).min(MAX_LOADED_LEN);
    let to = workspace.bytes[Workspace::frame_at(ipv6)..].as_mut_ptr();
    // SAFETY: the workspace has room for 512 bytes there.
    let failed =
        unsafe { bpf_skb_load_bytes(context.skb.skb.cast(), 0, to.cast(), nonzero::<511>(len)) };
    failed == 0 && workspace.parse_headers(ipv6, len)
}

/// `len`, in a form that every verifier sees to be from 1 to `MASK + 1`.
#[inline(always)]
fn nonzero<const MASK: usize>(len: usize) -> u32 {
    (masked::<MASK>(len.wrapping_sub(1)) + 1) as u32
}

/// Replaces the packet by the reply that the workspace holds.
#[inline(always)]
pub fn store_reply(context: &TcContext, workspace: &mut Workspace) -> Option<()> {
    let departure = workspace.turn_around();
    let packet = &workspace.exchange.packet;
    let from = workspace.bytes[Workspace::frame_at(packet.is_ipv6())..].as_ptr();
    let skb = context.skb.skb;
    // SAFETY: no pointer into the packet is live, and the workspace has 2,048 bytes there.
    let failed = unsafe {
        bpf_skb_change_tail(skb, departure.len as u32, 0) != 0
            || bpf_skb_store_bytes(skb, 0, from.cast(), nonzero::<2047>(departure.len), 0) != 0
    };
    if failed {
        return None;
    }
    // A program cannot see whether the checksum is offloaded. Added to zero like this, the two sums
    // leave the pseudo-header's alone if it is, and the whole checksum if it is not.
    let at = packet.checksum_offset()? as usize;
    context
        .l4_csum_replace(
            at,
            0,
            departure.pseudo_header_sum.into(),
            BPF_F_PSEUDO_HDR.into(),
        )
        .ok()?;
    let never_zero = BPF_F_MARK_MANGLED_0 | BPF_F_MARK_ENFORCE;
    context
        .l4_csum_replace(at, 0, departure.transport_sum.into(), never_zero.into())
        .ok()
}

/// Changes one of the packet's addresses, and its checksums with it.
#[inline(always)]
pub fn readdress(context: &TcContext, packet: &Packet, end: End, new: Address) -> Option<()> {
    let (old, ipv4_at, ipv6_at) = match end {
        End::Source => (packet.source, 26, 22),
        End::Destination => (packet.destination, 30, 38),
    };
    let difference = checksum::difference(old, new).into();
    if let Some(at) = packet.checksum_offset() {
        // A UDP checksum of zero means that there is none, and stays.
        let keep_zero = if packet.protocol == protocol::UDP {
            BPF_F_MARK_MANGLED_0
        } else {
            0
        };
        context
            .l4_csum_replace(
                at as usize,
                0,
                difference,
                (BPF_F_PSEUDO_HDR | keep_zero).into(),
            )
            .ok()?;
    }
    if packet.is_ipv6() {
        context
            .store(ipv6_at, &new, BPF_F_RECOMPUTE_CSUM.into())
            .ok()
    } else {
        context
            .l3_csum_replace(IPV4_CHECKSUM_AT, 0, difference, 0)
            .ok()?;
        context.store(ipv4_at, &new.last_octets(), 0).ok()
    }
}

/// Out of an interface.
#[inline(always)]
pub fn transmit(ifindex: u32, outcome: Outcome) -> Verdict {
    // SAFETY: the helper takes no pointer.
    Verdict::new(outcome, unsafe { bpf_redirect(ifindex, 0) } as i32)
}

/// Into the host's stack, as if an interface had received it.
#[inline(always)]
pub fn receive(ifindex: u32, outcome: Outcome) -> Verdict {
    // SAFETY: the helper takes no pointer.
    Verdict::new(
        outcome,
        unsafe { bpf_redirect(ifindex, BPF_F_INGRESS.into()) } as i32,
    )
}

/// Straight into the namespace at a veth's other end, whatever its MTU. Works at ingress only.
#[inline(always)]
pub fn enter_peer(context: &TcContext, ifindex: u32, outcome: Outcome) -> Verdict {
    // A frame for a bridge's MAC is still marked as another host's, and older kernels keep that.
    if fields(context).pkt_type != PACKET_HOST && context.change_type(PACKET_HOST).is_err() {
        return Verdict::ERROR;
    }
    // SAFETY: the helper takes no pointer.
    Verdict::new(outcome, unsafe { bpf_redirect_peer(ifindex, 0) } as i32)
}

/// Back the way that a query came by a hooked interface. Works at ingress only.
#[inline(always)]
pub fn to_client(context: &TcContext, interface: &Interface, outcome: Outcome) -> Verdict {
    if interface.shared == 0 {
        enter_peer(context, interface.ifindex, outcome)
    } else {
        transmit(interface.ifindex, outcome)
    }
}
