//! A cgroup's `sendmsg` hooks: they note what an unconnected socket asks, which its packet no longer
//! shows at an exit. They change nothing, and refuse nothing.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::helpers::bpf_get_socket_cookie;
use aya_ebpf::macros::cgroup_sock_addr;
use aya_ebpf::programs::SockAddrContext;
use dnsebpf_common::Address;

use crate::maps;

const ALLOW: i32 = 1;

#[cgroup_sock_addr(sendmsg4)]
pub fn dnsebpf_sendmsg4(context: SockAddrContext) -> i32 {
    // SAFETY: the context is valid for the whole run.
    let address = unsafe { (&raw const (*context.sock_addr).user_ip4).read_volatile() };
    note(&context, Address::v4(address.to_le_bytes()));
    ALLOW
}

#[cgroup_sock_addr(sendmsg6)]
pub fn dnsebpf_sendmsg6(context: SockAddrContext) -> i32 {
    // SAFETY: as for IPv4.
    let word =
        |at: usize| unsafe { (&raw const (*context.sock_addr).user_ip6[at]).read_volatile() };
    let address = bytemuck::must_cast([word(0), word(1), word(2), word(3)]);
    note(&context, address);
    ALLOW
}

#[inline(always)]
fn note(context: &SockAddrContext, destination: Address) -> Option<()> {
    let control = maps::control()?;
    // SAFETY: the context is valid for the whole run.
    let (port, cookie) = unsafe {
        let port = (&raw const (*context.sock_addr).user_port).read_volatile();
        (port, bpf_get_socket_cookie(context.sock_addr.cast()))
    };
    let mut asked = None;
    if u32::from(u16::from_be(port as u16)) == control.port.load(Relaxed) {
        asked = control.find(destination);
    }
    maps::host()?.note_asked(cookie, asked);
    Some(())
}
