//! Reading, changing and redirecting a socket buffer.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::bindings::{
    BPF_F_INGRESS, BPF_F_MARK_ENFORCE, BPF_F_MARK_MANGLED_0, BPF_F_PSEUDO_HDR, BPF_F_RECOMPUTE_CSUM,
};
use aya_ebpf::helpers::{
    bpf_redirect, bpf_redirect_peer, bpf_sk_lookup_udp, bpf_sk_release, bpf_skb_change_tail,
    bpf_skb_load_bytes, bpf_skb_store_bytes,
};
use aya_ebpf::programs::TcContext;
use dnsebpf_common::bounded::masked;
use dnsebpf_common::shared::{HANDED_BACK, SharedInterface};
use dnsebpf_common::{Address, MAX_LOADED_LEN, Outcome, Packet, Workspace, checksum, protocol};

use crate::netkit::{self, Note};
use crate::verdict::Verdict;

pub const ETHERNET_LEN: usize = 14;
pub const ETH_P_IP: u32 = 0x0800_u16.to_be() as u32;
pub const ETH_P_IPV6: u32 = 0x86dd_u16.to_be() as u32;
const PACKET_HOST: u32 = 0;
const IPV4_CHECKSUM_AT: usize = 24;
/// The "more fragments" flag and the fragment offset.
const IPV4_FRAGMENT_BITS: u16 = 0x3fff;

/// One end of a packet's path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Source,
    Destination,
}

/// Defines a function that reads each field of `__sk_buff`. Helpers change the fields, so no
/// reference to them is ever made.
macro_rules! fields {
    ($($name:ident => $field:ident),*) => {$(
        #[inline(always)]
        pub fn $name(context: &TcContext) -> u32 {
            // SAFETY: the context is valid for the whole run.
            unsafe { (*context.skb.skb).$field }
        }
    )*};
}

fields! {
    ether_type => protocol,
    frame_len => len,
    gso_size => gso_size,
    ifindex => ifindex,
    ingress_ifindex => ingress_ifindex,
    mark => mark,
    packet_type => pkt_type,
    tc_index => tc_index,
    vlan_present => vlan_present
}

#[inline(always)]
pub fn set_mark(context: &TcContext, value: u32) {
    // SAFETY: the context is valid for the whole run, and a tc program may write this field.
    unsafe { (*context.skb.skb).mark = value }
}

#[inline(always)]
pub fn set_tc_index(context: &TcContext, value: u32) {
    // SAFETY: the context is valid for the whole run, and a tc program may write this field.
    unsafe { (*context.skb.skb).tc_index = value }
}

/// Sets the mark for which kube-proxy, in each of its modes, forwards a packet and masquerades its
/// flow.
#[inline(always)]
pub fn ask_for_masquerade(context: &TcContext) {
    const KUBE_MARK_MASQ: u32 = 0x4000;
    // SAFETY: the context is valid for the whole run, and a tc program may write this field.
    unsafe { (*context.skb.skb).mark |= KUBE_MARK_MASQ }
}

#[inline(always)]
pub fn mark_handed_back(context: &TcContext) {
    set_tc_index(context, HANDED_BACK);
}

/// Whether the daemon handed this query back. The mark is removed, since CNIs use the field too.
#[inline(always)]
pub fn take_hand_back_mark(context: &TcContext) -> bool {
    let is_marked = tc_index(context) == HANDED_BACK;
    if is_marked {
        set_tc_index(context, 0);
    }
    is_marked
}

/// Makes a query that the daemon sent to its client into the client's own query to `asked`, and
/// marks it. The packet's source must already be `asked` and `port`. Swapping changes no checksum.
#[inline(always)]
pub fn turn_into_query(
    context: &TcContext,
    packet: &Packet,
    asked: Address,
    port: u16,
) -> Option<()> {
    store_addresses(context, packet, packet.destination, asked)?;
    let ports = [packet.destination_port, port].map(u16::to_be);
    context
        .store(packet.transport_offset.into(), &ports, 0)
        .ok()?;
    mark_handed_back(context);
    Some(())
}

/// Leaves the checksums as they are, so the two must be the packet's own addresses, in either order.
#[inline(always)]
pub fn store_addresses(
    context: &TcContext,
    packet: &Packet,
    source: Address,
    destination: Address,
) -> Option<()> {
    let (source, destination) = (source.copied(), destination.copied());
    if packet.is_ipv6() {
        context.store(22, &[source, destination], 0).ok()
    } else {
        let addresses = [source.last_octets(), destination.last_octets()];
        context.store(26, &addresses, 0).ok()
    }
}

/// Returns false if the last bytes of the address at `end` show that it is not the one of its family.
#[inline(always)]
pub fn may_have_address(context: &TcContext, end: End, [ipv4, ipv6]: [Address; 2]) -> bool {
    let ends_as = |bytes: &[u8], address: Address| {
        let last = [bytes[0], bytes[1], bytes[2], bytes[3]];
        u32::from_le_bytes(last) == u32::from_le_bytes(address.last_octets())
    };
    let (ipv4_at, ipv6_at) = match end {
        End::Source => (26, 34),
        End::Destination => (30, 50),
    };
    match ether_type(context) {
        // SAFETY: the bounds are the packet's, and no helper is called while `frame` lives.
        ETH_P_IP => unsafe { linear::<34>(context.data(), context.data_end()) }
            .is_some_and(|frame| ends_as(&frame[ipv4_at..], ipv4)),
        // SAFETY: as for IPv4.
        ETH_P_IPV6 => unsafe { linear::<54>(context.data(), context.data_end()) }
            .is_some_and(|frame| ends_as(&frame[ipv6_at..], ipv6)),
        _ => false,
    }
}

/// Returns false if the headers alone show that the port at `end` is neither of `ports`. Nearly all traffic
/// stops here, before anything is copied.
#[inline(always)]
pub fn may_be_dns(context: &TcContext, end: End, ports: [u32; 2]) -> bool {
    let port_at = if end == End::Source { 0 } else { 2 };
    let is_dns = |protocol: u8, port_bytes: [u8; 2]| {
        let port = u32::from(u16::from_be_bytes(port_bytes));
        (port == ports[0] || port == ports[1]) && matches!(protocol, protocol::UDP | protocol::TCP)
    };
    match ether_type(context) {
        ETH_P_IP => {
            // SAFETY: the bounds are the packet's, and no helper is called while `frame` lives.
            let Some(frame) = (unsafe { linear::<38>(context.data(), context.data_end()) }) else {
                return true;
            };
            let has_options = frame[14] != 0x45;
            has_options
                || u16::from_be_bytes([frame[20], frame[21]]) & IPV4_FRAGMENT_BITS != 0
                || is_dns(frame[23], [frame[34 + port_at], frame[35 + port_at]])
        }
        ETH_P_IPV6 => {
            // SAFETY: as for IPv4.
            let Some(frame) = (unsafe { linear::<58>(context.data(), context.data_end()) }) else {
                return true;
            };
            frame[20] == protocol::FRAGMENT
                || is_dns(frame[20], [frame[54 + port_at], frame[55 + port_at]])
        }
        _ => false,
    }
}

#[inline(always)]
pub fn is_icmp(context: &TcContext) -> bool {
    // SAFETY: the bounds are the packet's, and no helper is called while `frame` lives.
    let Some(frame) = (unsafe { linear::<24>(context.data(), context.data_end()) }) else {
        return false;
    };
    match ether_type(context) {
        ETH_P_IP => frame[23] == protocol::ICMP,
        ETH_P_IPV6 => frame[20] == protocol::ICMPV6,
        _ => false,
    }
}

/// Borrows the `LEN` bytes at `start`, unless they reach past `end`. Clones of a socket buffer share
/// its bytes, so they may only be read.
///
/// # Safety
///
/// `start` must not be before the packet's linear part, and `end` must be that part's end. While
/// the result lives, the caller must not change the packet, or call a helper that does.
#[inline(always)]
pub unsafe fn linear<'packet, const LEN: usize>(
    start: usize,
    end: usize,
) -> Option<&'packet [u8; LEN]> {
    if start + LEN > end {
        return None;
    }
    // SAFETY: the bytes are inside the packet, and the kernel copies shared bytes before it changes
    // them.
    Some(unsafe { &*(start as *const [u8; LEN]) })
}

/// Copies the frame's start into the workspace and parses it. Returns false unless it is valid IP.
#[inline(always)]
pub fn load(context: &TcContext, workspace: &mut Workspace) -> bool {
    load_as_ethernet(context, workspace, false)
}

/// The copy of a packet that has no Ethernet header gets one of zeros.
#[inline(always)]
pub fn load_as_ethernet(
    context: &TcContext,
    workspace: &mut Workspace,
    is_headerless: bool,
) -> bool {
    let ipv6 = ether_type(context) == ETH_P_IPV6;
    if vlan_present(context) != 0 || !(ipv6 || ether_type(context) == ETH_P_IP) {
        return false;
    }
    let (frame, mut missing) = (&mut workspace.bytes[Workspace::frame_at(ipv6)..], 0);
    if is_headerless {
        frame[..ETHERNET_LEN].fill(0);
        missing = ETHERNET_LEN;
    }
    let len = (frame_len(context) as usize).min(MAX_LOADED_LEN - missing);
    let to = frame[missing..].as_mut_ptr();
    // SAFETY: the workspace has room for 512 bytes there.
    let failed =
        unsafe { bpf_skb_load_bytes(context.skb.skb.cast(), 0, to.cast(), nonzero::<511>(len)) };
    failed == 0 && workspace.parse_headers(ipv6, missing + len)
}

/// Returns `len`, in a form that every verifier sees to be from 1 to `MASK + 1`.
#[inline(always)]
fn nonzero<const MASK: usize>(len: usize) -> u32 {
    (masked::<MASK>(len.wrapping_sub(1)) + 1) as u32
}

/// Replaces the packet by the reply that the workspace holds.
///
/// This uses a helper, not direct packet access. If a program writes directly anywhere, the kernel
/// makes a private copy of every cloned packet that crosses its hook, whether it is DNS or not.
#[inline(always)]
pub fn store_reply(context: &TcContext, workspace: &mut Workspace) -> Option<()> {
    let departure = workspace.turn_around();
    let (field, difference) = departure.field_and_difference();
    let packet = &workspace.exchange.packet;
    let checksum_at = masked::<127>(packet.checksum_offset()? as usize);
    let frame = &mut workspace.bytes[Workspace::frame_at(packet.is_ipv6())..];
    frame[checksum_at..][..2].copy_from_slice(&field);
    let (skb, from) = (context.skb.skb, frame.as_ptr());
    // SAFETY: no pointer into the packet is live, and the workspace has 2,048 bytes there.
    let failed = unsafe {
        bpf_skb_change_tail(skb, departure.len as u32, 0) != 0
            || bpf_skb_store_bytes(skb, 0, from.cast(), nonzero::<2047>(departure.len), 0) != 0
    };
    if failed {
        return None;
    }
    let never_zero = BPF_F_MARK_MANGLED_0 | BPF_F_MARK_ENFORCE;
    let flags = BPF_F_PSEUDO_HDR | never_zero;
    context
        .l4_csum_replace(checksum_at, 0, difference.into(), flags.into())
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
        // A UDP checksum of zero means that there is none, and must stay zero.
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

/// Changes one of the ports of a TCP or UDP packet, and its checksum with it.
#[inline(always)]
pub fn change_port(
    context: &TcContext,
    packet: &Packet,
    end: End,
    old: u16,
    new: u16,
) -> Option<()> {
    let Some(checksum_at) = packet.checksum_offset().filter(|_| old != new) else {
        return Some(());
    };
    let keep_zero = if packet.is_tcp() {
        0
    } else {
        BPF_F_MARK_MANGLED_0
    };
    let (old, new) = (old.to_be(), new.to_be());
    context
        .l4_csum_replace(
            checksum_at as usize,
            old.into(),
            new.into(),
            (keep_zero | 2).into(),
        )
        .ok()?;
    let at = usize::from(packet.transport_offset) + if end == End::Source { 0 } else { 2 };
    context.store(at, &new, 0).ok()
}

/// Sends the packet out of an interface.
#[inline(always)]
pub fn transmit(ifindex: u32, outcome: Outcome) -> Verdict {
    // SAFETY: the helper takes no pointer.
    Verdict::new(outcome, unsafe { bpf_redirect(ifindex, 0) } as i32)
}

/// Sends the packet into the host's stack, as if an interface had received it.
#[inline(always)]
pub fn receive(ifindex: u32, outcome: Outcome) -> Verdict {
    // SAFETY: the helper takes no pointer.
    let action = unsafe { bpf_redirect(ifindex, BPF_F_INGRESS.into()) };
    Verdict::new(outcome, action as i32)
}

/// Has the stack accept the packet, whatever its destination MAC.
#[inline(always)]
pub fn address_to_this_host(context: &TcContext) -> Option<()> {
    if packet_type(context) != PACKET_HOST {
        context.change_type(PACKET_HOST).ok()?;
    }
    Some(())
}

/// Sends the packet straight into the namespace at a device's other end, whatever the MTU. This works
/// only at ingress, and at the pod's end of a netkit device.
#[inline(always)]
pub fn enter_peer(context: &TcContext, ifindex: u32, outcome: Outcome) -> Verdict {
    if netkit::is_transmitting(context) {
        netkit::attach_note(context, Note::Deliver);
        return transmit(ifindex, outcome);
    }
    // A frame that was sent to a bridge's MAC is marked as meant for another host. Older kernels
    // keep that mark across the redirect, and would drop the packet.
    if address_to_this_host(context).is_none() {
        return Verdict::ERROR;
    }
    // SAFETY: the helper takes no pointer.
    Verdict::new(outcome, unsafe { bpf_redirect_peer(ifindex, 0) } as i32)
}

/// Sends the packet to the client behind a hooked interface, from where `enter_peer` works.
#[inline(always)]
pub fn to_client(context: &TcContext, interface: &SharedInterface, outcome: Outcome) -> Verdict {
    let ifindex = interface.ifindex.load(Relaxed);
    if interface.is_shared() {
        transmit(ifindex, outcome)
    } else {
        enter_peer(context, ifindex, outcome)
    }
}

/// Whether a UDP socket in the host's namespace is bound to the packet's destination and `port`. A
/// socket on the wildcard address does not count, since the host need not have that address.
#[inline(always)]
pub fn has_listener_on_host(context: &TcContext, packet: &Packet, port: u32) -> bool {
    const CURRENT_NAMESPACE: u64 = u64::MAX;
    let [a, b, c, d]: [u32; 4] = bytemuck::must_cast(packet.destination);
    let ports = u32::from((port as u16).to_be()) << 16;
    // This is a `bpf_sock_tuple` with no source.
    let mut tuple = [0, 0, 0, 0, a, b, c, d, ports];
    let (start, len) = if packet.is_ipv6() { (0, 36) } else { (6, 12) };
    let skb = context.skb.skb.cast();
    // SAFETY: the tuple has `len` bytes from `start`, and the socket is released after its last use.
    unsafe {
        let tuple = tuple[start..].as_mut_ptr().cast();
        let socket = bpf_sk_lookup_udp(skb, tuple, len, CURRENT_NAMESPACE, 0);
        if socket.is_null() {
            return false;
        }
        // Both are read, since the verifier allows no choice between two fields' offsets.
        let ipv4 = (&raw const (*socket).src_ip4).read_volatile();
        let ipv6 = (&raw const (*socket).src_ip6[0]).read_volatile();
        bpf_sk_release(socket.cast());
        (if packet.is_ipv6() { ipv6 } else { ipv4 }) != 0
    }
}
