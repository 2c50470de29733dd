//! The notes that the programs on a pod's netkit device leave for each other, on a packet.
//!
//! Each end of the device runs programs as it transmits. `from_pod` is first on the pod's end, where
//! it cannot enter a peer. So its replies go out of the host's end, where the CNI would take them for
//! new flows. A note takes them past its programs.

use aya_ebpf::programs::TcContext;

use crate::skb;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Note {
    /// It goes into the pod.
    Deliver = 1,
    /// It is a query that was handed back, and is sent again from the pod's end.
    TurnAround = 2,
    /// `from_pod` has left it to the CNI.
    Passed = 3,
    /// It was passed, and came to the end of the chain untouched.
    Unclaimed = 4,
}

/// A note is in the end of the control buffer, which qdiscs leave alone. Unlike `tc_index`, a pod
/// cannot set that, so it cannot use a note to get past another pod's policy.
const SIGNATURE: u32 = 0xd45e_b9f1;

/// Whether `from_pod` runs on a netkit device. No interface has received the packet yet then.
#[inline(always)]
pub fn is_transmitting(context: &TcContext) -> bool {
    skb::ingress_ifindex(context) == 0
}

#[inline(always)]
fn write(context: &TcContext, signature: u32, note: u32) {
    // SAFETY: the context is valid for the whole run, and a tc program may write these fields. The
    // verifier allows no wider access.
    unsafe {
        (&raw mut (*context.skb.skb).cb[3]).write_volatile(signature);
        (&raw mut (*context.skb.skb).cb[4]).write_volatile(note);
    }
}

#[inline(always)]
pub fn attach_note(context: &TcContext, note: Note) {
    write(context, SIGNATURE, note as u32);
}

#[inline(always)]
pub fn has_note(context: &TcContext, note: Note) -> bool {
    // SAFETY: the context is valid for the whole run.
    unsafe { (*context.skb.skb).cb[3] == SIGNATURE && (*context.skb.skb).cb[4] == note as u32 }
}

/// Removes the note if the packet has it, and says whether it had.
#[inline(always)]
pub fn take_note(context: &TcContext, note: Note) -> bool {
    let has_it = has_note(context, note);
    if has_it {
        write(context, 0, 0);
    }
    has_it
}
