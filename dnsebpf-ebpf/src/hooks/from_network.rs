//! tc ingress of each exit that is not a pod's veth: the replies to the host's queries, and cluster
//! DNS's replies to pods.

use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;

use crate::skb::{self, End};
use crate::verdict::Verdict;
use crate::{arrivals, endpoints, exits, maps};

#[classifier]
pub fn dnsebpf_from_network(context: TcContext) -> i32 {
    handle(&context)
        .unwrap_or(Verdict::OTHER_TRAFFIC)
        .count(&context)
}

#[inline(always)]
fn handle(context: &TcContext) -> Option<Verdict> {
    if let Some(verdict) = exits::admit_own_reply(context) {
        // Only a pod's veth needs the mark any further.
        skb::set_mark(context, 0);
        return Some(verdict);
    }
    let control = maps::control()?;
    if !exits::has_port(context, End::Source, endpoints::dns_ports(control)) {
        return None;
    }
    arrivals::handle(context, control)
}
