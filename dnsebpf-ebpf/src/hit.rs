//! Answering from the cache, for tc and XDP alike.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::programs::TcContext;
use dnsebpf_common::bounded::{masked, reload};
use dnsebpf_common::{
    CLUSTER_DNS_SCOPE, Control, Exchange, HitKey, HitTotals, Interface, MAX_ADDRESSES, Outcome,
    PodRole, Steered, Workspace,
};

use crate::maps::{self, BUCKETS, HIT_EVENTS, HIT_TOTALS, PAGES};
use crate::skb;
use crate::verdict::Verdict;

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper takes no argument.
    unsafe { bpf_ktime_get_ns() }
}

/// Notes which steered address the packet is for, and returns it.
#[inline(always)]
pub fn find_address<'a>(control: &'a Control, workspace: &mut Workspace) -> Option<&'a Steered> {
    workspace.exchange.address = control.find(workspace.exchange.packet.destination)? as u16;
    reload(workspace);
    Some(&control.addresses[masked::<{ MAX_ADDRESSES - 1 }>(workspace.exchange.address.into())])
}

/// Notes which hooked interface the packet came by, and returns it unless the CNI must see the
/// packet first. Cluster DNS's own pods keep their ordinary path to its ClusterIP.
#[inline(always)]
pub fn admit(workspace: &mut Workspace, steered: &Steered) -> Option<&'static mut Interface> {
    let slot = maps::slot_of(workspace.exchange.ifindex)?;
    workspace.exchange.slot = slot as u16;
    let interface = maps::interface(slot)?;
    let served = interface.role == PodRole::Served as u32
        || (is_cluster_dns(interface) && steered.is_local());
    served.then_some(interface)
}

#[inline(always)]
pub fn is_cluster_dns(interface: &Interface) -> bool {
    interface.role == PodRole::ClusterDns as u32
}

#[inline(always)]
pub fn scope(steered: &Steered, interface: &Interface) -> u8 {
    if is_cluster_dns(interface) {
        CLUSTER_DNS_SCOPE
    } else {
        steered.scope as u8
    }
}

/// Builds the reply in the workspace, or says why this is a miss.
#[inline(always)]
pub fn answer(control: &Control, workspace: &mut Workspace, scope: u8) -> Result<(), Outcome> {
    // Reading the clock stalls the CPU, which should not fall between the hash and its bucket.
    let now_ns = now_ns();
    if !workspace.read_query(scope, control.hash_seed) {
        return Err(Outcome::MissUnusual);
    }
    let index = workspace.exchange.query.hash() as u32 & control.bucket_mask;
    let bucket = maps::value(BUCKETS.get_ptr_mut(index)).ok_or(Outcome::Miss)?;
    workspace.answer(bucket, |page| PAGES.get(page), now_ns)
}

/// Counts a hit that is on its way, and tells the daemon of it if it wants to know.
#[inline(always)]
pub fn record(workspace: &Workspace) {
    let exchange = &workspace.exchange;
    let key = HitKey {
        label: exchange.label,
        address: exchange.address,
        // SAFETY: the helper takes no argument.
        cpu: unsafe { bpf_get_smp_processor_id() } as u16,
    };
    if let Some(totals) = maps::value(HIT_TOTALS.get_ptr_mut(key)).or_else(|| first_totals(&key)) {
        totals.record(exchange.query.len, exchange.reply_len);
    }
    let Some(control) = maps::control() else {
        return;
    };
    if workspace.log | control.tracing != 0 {
        let len = Exchange::NAME_AT + masked::<255>(exchange.query.name_len.into());
        if HIT_EVENTS
            .output::<[u8]>(&bytemuck::bytes_of(exchange)[..len], 0)
            .is_err()
        {
            control.events_lost = control.events_lost.wrapping_add(1);
        }
    }
}

#[inline(always)]
fn first_totals(key: &HitKey) -> Option<&'static mut HitTotals> {
    // A reference to a constant takes no room on the stack.
    let zero: &HitTotals = &HitTotals {
        requests: [0; 8],
        responses: [0; 8],
    };
    let _ = HIT_TOTALS.insert(key, zero, BPF_NOEXIST.into());
    maps::value(HIT_TOTALS.get_ptr_mut(key))
}

/// [`Outcome::Hit`] with the reply in the workspace, or what to count if a daemon gets the packet.
#[inline(always)]
pub fn try_skb(
    context: &TcContext,
    control: &Control,
    workspace: &mut Workspace,
    scope: u8,
) -> Outcome {
    let packet = &workspace.exchange.packet;
    if packet.is_tcp() || !packet.is_dns_to(control.port) {
        return Outcome::Steered;
    }
    // With segmentation offload, one buffer holds many datagrams.
    if skb::fields(context).gso_size != 0 {
        return Outcome::MissUnusual;
    }
    answer(control, workspace, scope)
        .err()
        .unwrap_or(Outcome::Hit)
}

/// Replaces the packet by the hit in the workspace, or by a refusal.
#[inline(always)]
pub fn reply_in_skb(
    context: &TcContext,
    workspace: &mut Workspace,
    outcome: Outcome,
) -> Result<(), Verdict> {
    // A lookup that failed late has overwritten part of the query.
    if outcome == Outcome::Refused && !(skb::load(context, workspace) && workspace.refuse()) {
        return Err(Verdict::UNROUTABLE);
    }
    skb::store_reply(context, workspace).ok_or(Verdict::ERROR)?;
    if outcome == Outcome::Hit {
        record(workspace);
    }
    Ok(())
}
