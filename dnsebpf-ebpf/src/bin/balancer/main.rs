//! A stand-in for Cilium's socket load balancer and Calico's connect-time one.
//!
//! `connect` and `sendmsg` replace a ClusterIP by one of its backends. `recvmsg` and `getpeername`
//! show the ClusterIP again, but only for a backend that this socket was sent to. Only tests load
//! this object.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![allow(
    unsafe_code,
    reason = "helpers and the context are reached through raw pointers"
)]

#[path = "../../required.rs"]
mod required;
mod tables;

use aya_ebpf::bindings::bpf_sock_addr;
use aya_ebpf::helpers::{bpf_get_netns_cookie, bpf_get_prandom_u32, bpf_get_socket_cookie};
use aya_ebpf::macros::{cgroup_sock_addr, map};
use aya_ebpf::maps::{Array, HashMap, LruHashMap};
use aya_ebpf::programs::SockAddrContext;
use bytemuck::must_cast;
use dnsebpf_common::{Address, protocol};

use tables::{MAX_BACKENDS, Service, Session};

const DNS_PORT: u16 = 53;
const REJECT: i32 = 0;
const PROCEED: i32 = 1;

#[map]
static SERVICES: HashMap<Address, Service> = HashMap::with_max_entries(2, 0);
#[map]
static BACKENDS: Array<Address> = Array::with_max_entries(2 * MAX_BACKENDS, 0);
/// The ClusterIP that each session asked.
#[map]
static SESSIONS: LruHashMap<Session, Address> = LruHashMap::with_max_entries(16384, 0);

macro_rules! programs {
    ($($hook:ident => $handle:ident::<$ipv6:literal>,)*) => {$(
        #[cgroup_sock_addr($hook)]
        pub fn $hook(context: SockAddrContext) -> i32 {
            $handle::<$ipv6>(context.sock_addr)
        }
    )*};
}

programs! {
    connect4 => translate::<false>,
    connect6 => translate::<true>,
    sendmsg4 => translate::<false>,
    sendmsg6 => translate::<true>,
    recvmsg4 => restore::<false>,
    recvmsg6 => restore::<true>,
    getpeername4 => restore::<false>,
    getpeername6 => restore::<true>,
}

#[inline(always)]
fn translate<const IPV6: bool>(context: *mut bpf_sock_addr) -> i32 {
    let (asked, port) = peer::<IPV6>(context);
    // SAFETY: the value is copied at once.
    let Some(service) = unsafe { SERVICES.get(asked) }.copied() else {
        return PROCEED;
    };
    // SAFETY: the context is valid for the whole run.
    let (protocol, namespace, random) = unsafe {
        let namespace = bpf_get_netns_cookie(context.cast());
        ((*context).protocol, namespace, bpf_get_prandom_u32())
    };
    if port != DNS_PORT
        || (service.only_tcp != 0 && protocol != protocol::TCP.into())
        || (service.only_namespace != 0 && service.only_namespace != namespace)
    {
        return PROCEED;
    }
    let chosen = random.checked_rem(service.count);
    let Some(&backend) = chosen.and_then(|chosen| BACKENDS.get(service.first + chosen)) else {
        return REJECT;
    };
    let port = service.backend_port as u16;
    let _ = SESSIONS.insert(session(context, backend, port), asked, 0);
    set_peer::<IPV6>(context, backend, port);
    PROCEED
}

#[inline(always)]
fn restore<const IPV6: bool>(context: *mut bpf_sock_addr) -> i32 {
    let (backend, port) = peer::<IPV6>(context);
    // SAFETY: the value is copied at once.
    if let Some(&asked) = unsafe { SESSIONS.get(session(context, backend, port)) } {
        set_peer::<IPV6>(context, asked, DNS_PORT);
    }
    PROCEED
}

#[inline(always)]
fn session(context: *mut bpf_sock_addr, backend: Address, port: u16) -> Session {
    Session {
        backend,
        backend_port: port.into(),
        // SAFETY: the context is valid for the whole run.
        socket: unsafe { bpf_get_socket_cookie(context.cast()) },
    }
}

/// The accesses are volatile, since the verifier allows only whole words at fixed offsets.
#[inline(always)]
fn peer<const IPV6: bool>(context: *mut bpf_sock_addr) -> (Address, u16) {
    // SAFETY: the context is valid for the whole run.
    unsafe {
        let address = if IPV6 {
            let word = |index: usize| (&raw const (*context).user_ip6[index]).read_volatile();
            must_cast([word(0), word(1), word(2), word(3)])
        } else {
            Address::v4(
                (&raw const (*context).user_ip4)
                    .read_volatile()
                    .to_ne_bytes(),
            )
        };
        let port = (&raw const (*context).user_port).read_volatile();
        (address, u16::from_be(port as u16))
    }
}

#[inline(always)]
fn set_peer<const IPV6: bool>(context: *mut bpf_sock_addr, address: Address, port: u16) {
    let words: [u32; 4] = must_cast(address);
    // SAFETY: the context is valid for the whole run, and these hooks may write these fields.
    unsafe {
        if IPV6 {
            for (index, word) in words.into_iter().enumerate() {
                (&raw mut (*context).user_ip6[index]).write_volatile(word);
            }
        } else {
            (&raw mut (*context).user_ip4).write_volatile(words[3]);
        }
        (&raw mut (*context).user_port).write_volatile(port.to_be().into());
    }
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}
