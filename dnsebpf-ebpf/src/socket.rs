//! The socket that sent a packet. Netfilter and IPVS change the packet, but not the socket.

use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::helpers::{
    bpf_get_socket_cookie, bpf_sk_fullsock, bpf_sk_lookup_tcp, bpf_sk_lookup_udp, bpf_sk_release,
};
use aya_ebpf::programs::TcContext;
use bytemuck::must_cast;
use dnsebpf_common::shared::OWN_PRIORITY;
use dnsebpf_common::{Address, Packet};

const CURRENT_NAMESPACE: u64 = u64::MAX;
const SOCK_DGRAM: u32 = 2;

pub struct Sender {
    /// The address and port that it is connected to. The port is zero if it is not connected.
    pub peer: Address,
    pub peer_port: u16,
    pub priority: u32,
    pub mark: u32,
}

/// Returns the packet's socket, if that is in the host's namespace.
///
/// A pod behind ipvlan, macvlan or netkit sends through the host's devices with its own socket still
/// attached. So the socket counts only if a look-up of its addresses here finds it again.
#[inline(always)]
pub fn sender_on_host(context: &TcContext, packet: &Packet) -> Option<Sender> {
    let (skb, socket) = (context.skb.skb, full_socket(context)?);
    // SAFETY: each pointer is checked before it is used, the tuples have the lengths that are given,
    // and the socket that is found is released.
    unsafe {
        let priority = (&raw const (*socket).priority).read_volatile();
        let mark = (&raw const (*socket).mark).read_volatile();
        let (mut ipv4, mut ipv6) = tuples(socket);
        let peer_port = u16::from_be(ipv4[2] as u16);
        let (peer, tuple, len) = if packet.is_ipv6() {
            let peer = must_cast([ipv6[0], ipv6[1], ipv6[2], ipv6[3]]);
            (peer, ipv6.as_mut_ptr(), 36)
        } else {
            (Address::v4(ipv4[0].to_le_bytes()), ipv4.as_mut_ptr(), 12)
        };
        let found = if packet.is_tcp() {
            bpf_sk_lookup_tcp(skb.cast(), tuple.cast(), len, CURRENT_NAMESPACE, 0)
        } else {
            bpf_sk_lookup_udp(skb.cast(), tuple.cast(), len, CURRENT_NAMESPACE, 0)
        };
        if found.is_null() {
            return None;
        }
        bpf_sk_release(found.cast());
        (found == socket).then_some(Sender {
            peer,
            peer_port,
            priority,
            mark,
        })
    }
}

/// Whether a daemon's UDP socket sent the packet. Every miss sends one, and this spares it the look-up.
#[inline(always)]
pub fn is_own_datagram(context: &TcContext) -> bool {
    // SAFETY: a full socket has every field.
    full_socket(context).is_some_and(|socket| unsafe {
        (&raw const (*socket).priority).read_volatile() == OWN_PRIORITY
            && (&raw const (*socket).type_).read_volatile() == SOCK_DGRAM
    })
}

#[inline(always)]
fn full_socket(context: &TcContext) -> Option<*mut bpf_sock> {
    // SAFETY: the context is valid for the whole run, and its socket is checked before it is used.
    let socket = unsafe {
        let socket = (*context.skb.skb).__bindgen_anon_2.sk;
        if socket.is_null() {
            return None;
        }
        bpf_sk_fullsock(socket)
    };
    (!socket.is_null()).then_some(socket)
}

#[inline(always)]
pub fn cookie(context: &TcContext) -> u64 {
    // SAFETY: the context is valid for the whole run.
    unsafe { bpf_get_socket_cookie(context.skb.skb.cast()) }
}

/// Returns each family's `bpf_sock_tuple` of a packet that the socket would receive. Both are read,
/// since the verifier allows no choice between two fields' offsets.
///
/// # Safety
///
/// `socket` must be a full socket.
#[inline(always)]
unsafe fn tuples(socket: *const bpf_sock) -> ([u32; 3], [u32; 9]) {
    macro_rules! read {
        ($($field:tt)*) => {
            // SAFETY: a full socket has every field.
            unsafe { (&raw const (*socket).$($field)*).read_volatile() }
        };
    }
    let ports = u32::from(read!(dst_port)) | u32::from((read!(src_port) as u16).to_be()) << 16;
    let ipv6 = [
        read!(dst_ip6[0]),
        read!(dst_ip6[1]),
        read!(dst_ip6[2]),
        read!(dst_ip6[3]),
        read!(src_ip6[0]),
        read!(src_ip6[1]),
        read!(src_ip6[2]),
        read!(src_ip6[3]),
        ports,
    ];
    ([read!(dst_ip4), read!(src_ip4), ports], ipv6)
}
