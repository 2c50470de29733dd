//! A stand-in for Cilium's datapath with BPF host routing, at the points where it touches dnsebpf.
//!
//! It checks a pod's source address, translates Services, enforces policy on the first packet of a
//! flow, admits replies, and delivers to local pods past the host's stack. Like Cilium's programs,
//! these never go on to a later one. Only tests load this object.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![allow(
    unsafe_code,
    reason = "helpers and map values are reached through raw pointers"
)]
#![allow(
    clippy::needless_borrows_for_generic_args,
    reason = "a copy of each key would not fit the stack"
)]

mod packet;
#[path = "../../required.rs"]
mod required;
mod tables;

use core::sync::atomic::AtomicU64;

use aya_ebpf::bindings::{TC_ACT_OK, TC_ACT_SHOT};
use aya_ebpf::helpers::{bpf_redirect, bpf_redirect_peer};
use aya_ebpf::macros::{classifier, map};
use aya_ebpf::maps::{HashMap, LruHashMap, PerCpuArray};
use aya_ebpf::programs::TcContext;
use dnsebpf_common::{Address, shared};

use packet::{DESTINATION, Flow, Packet, SOURCE};
use tables::{ALLOW, DENY, DROPS, EGRESS, Endpoint, FLOWS_FROM_PODS, INGRESS, PolicyKey};

#[map]
static ENDPOINTS: HashMap<Address, Endpoint> = HashMap::with_max_entries(512, 0);
#[map]
static POLICY: HashMap<PolicyKey, u32> = HashMap::with_max_entries(512, 0);
/// Each ClusterIP's backend.
#[map]
static SERVICES: HashMap<Address, Address> = HashMap::with_max_entries(16, 0);
/// The flows that pods have opened, each with the address that the pod asked for.
#[map]
static OUTBOUND: LruHashMap<Flow, Address> = LruHashMap::with_max_entries(16384, 0);
/// The flows that pods have accepted.
#[map]
static INBOUND: LruHashMap<Flow, u32> = LruHashMap::with_max_entries(16384, 0);
#[map]
static COUNTERS: PerCpuArray<AtomicU64> = PerCpuArray::with_max_entries(2, 0);

/// Runs on what a pod sends.
#[classifier]
pub fn from_container(context: TcContext) -> i32 {
    run(&context, |packet| {
        leave_pod(&context, packet)?;
        route(&context, packet)
    })
}

/// Runs at the uplink's ingress.
#[classifier]
pub fn from_netdev(context: TcContext) -> i32 {
    run(&context, |packet| route(&context, packet))
}

/// Runs on what is transmitted to a pod.
#[classifier]
pub fn to_container(context: TcContext) -> i32 {
    run(&context, |packet| {
        let pod = endpoint(&packet.flow.addresses[DESTINATION])?;
        enter_pod(&context, packet, pod).map(|()| TC_ACT_OK)
    })
}

/// `judge` returns `None` to drop the packet.
#[inline(always)]
fn run(context: &TcContext, judge: impl FnOnce(&mut Packet) -> Option<i32>) -> i32 {
    for index in 0..5 {
        // SAFETY: the context is valid for the whole run. Cilium too starts by clearing this buffer.
        unsafe { (&raw mut (*context.skb.skb).cb[index]).write_volatile(0) };
    }
    let Some(mut packet) = Packet::read(context) else {
        return TC_ACT_OK;
    };
    judge(&mut packet).unwrap_or_else(|| {
        count(DROPS);
        TC_ACT_SHOT
    })
}

#[inline(always)]
fn leave_pod(context: &TcContext, packet: &mut Packet) -> Option<()> {
    // SAFETY: the context is valid for the whole run.
    let ifindex = unsafe { (*context.skb.skb).ifindex };
    if endpoint(&packet.flow.addresses[SOURCE])?.ifindex != ifindex {
        return None;
    }
    if INBOUND.get_ptr(&packet.flow.reversed()).is_some() {
        return Some(());
    }
    let asked = packet.flow.addresses[DESTINATION];
    // SAFETY: the tests never change an entry.
    if let Some(&backend) = unsafe { SERVICES.get(&asked) } {
        packet.readdress(context, DESTINATION, backend)?;
    }
    if OUTBOUND.get_ptr(&packet.flow).is_none() {
        count(FLOWS_FROM_PODS);
    }
    enforce(ifindex, EGRESS, packet.flow.addresses[DESTINATION])?;
    OUTBOUND.insert(&packet.flow, &asked, 0).ok()
}

#[inline(always)]
fn enter_pod(context: &TcContext, packet: &mut Packet, pod: &Endpoint) -> Option<()> {
    // SAFETY: the value is copied at once.
    if let Some(&asked) = unsafe { OUTBOUND.get(&packet.flow.reversed()) } {
        return packet.readdress(context, SOURCE, asked);
    }
    enforce(pod.ifindex, INGRESS, packet.flow.addresses[SOURCE])?;
    INBOUND.insert(&packet.flow, ALLOW, 0).ok()
}

/// Delivers a packet that is for a local pod, and leaves any other to the host.
#[inline(always)]
fn route(context: &TcContext, packet: &mut Packet) -> Option<i32> {
    let Some(pod) = endpoint(&packet.flow.addresses[DESTINATION]) else {
        return Some(TC_ACT_OK);
    };
    enter_pod(context, packet, pod)?;
    context.store(0, &pod.macs, 0).ok()?;
    // SAFETY: the context is valid for the whole run, and the helpers take no pointer.
    let action = unsafe {
        // A netkit device runs its programs as it transmits, where no peer can be entered.
        if (*context.skb.skb).ingress_ifindex == 0 {
            bpf_redirect(pod.ifindex, 0)
        } else {
            bpf_redirect_peer(pod.ifindex, 0)
        }
    };
    Some(action as i32)
}

#[inline(always)]
fn enforce(ifindex: u32, direction: u32, peer: Address) -> Option<()> {
    let rule = |peer| {
        let key = PolicyKey {
            peer,
            ifindex,
            direction,
        };
        // SAFETY: the value is copied at once.
        unsafe { POLICY.get(&key) }.copied()
    };
    let verdict = rule(peer).or_else(|| rule(Address::NONE));
    (verdict != Some(DENY)).then_some(())
}

#[inline(always)]
fn endpoint(address: &Address) -> Option<&'static Endpoint> {
    // SAFETY: the tests never change an entry.
    unsafe { ENDPOINTS.get(address) }
}

#[inline(always)]
fn count(counter: u32) {
    if let Some(count) = COUNTERS.get(counter) {
        shared::add(count, 1);
    }
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}
