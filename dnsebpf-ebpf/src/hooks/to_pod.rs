//! tc egress of a pod's veth: gives the fallback's replies the source that the pod asked.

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
    let port = maps::control()?.port;
    if !skb::may_be_dns(context, End::Source, port) {
        return None;
    }
    let workspace = skb::loaded(context)?;
    let packet = &workspace.exchange.packet;
    let translation = fallback::find(packet, skb::fields(context).ifindex, port)?;
    let changed = skb::readdress(context, packet, End::Source, translation.asked);
    Some(changed.map_or(Verdict::ERROR, |()| Verdict::pass(Outcome::FallbackReply)))
}
