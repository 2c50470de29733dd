//! The programs that only a netkit device needs. They act on notes, and count no outcome: `from_pod`
//! or `to_pod` has seen each packet before.
//!
//! A device applies its default verdict only while it has no program at all. So if that is a drop, and
//! the CNI's program goes, ours must do the dropping. `netkit_last` cannot simply drop, since a CNI
//! that comes back puts its program behind it. It leaves that to `from_netkit`, by a note which Cilium
//! wipes as it starts on a packet.

use aya_ebpf::bindings::{TC_ACT_OK, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::bpf_redirect;
use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::shared;

use crate::netkit::{self, Note};
use crate::{maps, skb};

/// First on the host's end.
#[classifier]
pub fn dnsebpf_to_netkit(context: TcContext) -> i32 {
    if netkit::take_note(&context, Note::Deliver) {
        TC_ACT_OK
    } else if netkit::take_note(&context, Note::TurnAround) {
        // tcx erased the mark when `to_pod` accepted the packet.
        skb::mark_handed_back(&context);
        // SAFETY: the helper takes no pointer. The packet already belongs to the pod's end.
        unsafe { bpf_redirect(skb::ifindex(&context), 0) as i32 }
    } else {
        TC_ACT_UNSPEC
    }
}

/// Last on the pod's end, if that drops by default.
#[classifier]
pub fn dnsebpf_netkit_last(context: TcContext) -> i32 {
    if netkit::has_note(&context, Note::Passed) {
        netkit::attach_note(&context, Note::Unclaimed);
    }
    TC_ACT_UNSPEC
}

/// tc ingress of the host's end, if the pod's end drops by default.
#[classifier]
pub fn dnsebpf_from_netkit(context: TcContext) -> i32 {
    if !netkit::has_note(&context, Note::Unclaimed) {
        return TC_ACT_UNSPEC;
    }
    if let Some(interface) = maps::interface_of(skb::ifindex(&context)) {
        shared::add(interface.unclaimed(), 1);
    }
    TC_ACT_SHOT
}
