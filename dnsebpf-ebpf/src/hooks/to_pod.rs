//! tc egress of a pod's veth: gives the fallback's replies the source that the pod asked.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::Outcome;

use crate::skb::{self, End};
use crate::verdict::Verdict;
use crate::{fallback, maps};

#[classifier]
pub fn dnsebpf_to_pod(context: TcContext) -> i32 {
    handle(&context)
        .unwrap_or(Verdict::OTHER_TRAFFIC)
        .count(&context)
}

#[inline(always)]
fn handle(context: &TcContext) -> Option<Verdict> {
    let port = maps::control()?.port.load(Relaxed);
    if !skb::may_be_dns(context, End::Source, port) {
        return None;
    }
    // SAFETY: this is the program's only call.
    let workspace = unsafe { maps::workspace() }?;
    if !skb::load(context, workspace) {
        return None;
    }
    let packet = &workspace.exchange.packet;
    let translation = fallback::find(packet, skb::ifindex(context), port)?;
    if skb::readdress(context, packet, End::Source, translation.asked).is_none() {
        return Some(Verdict::ERROR);
    }
    Some(Verdict::pass(Outcome::FallbackReply))
}
