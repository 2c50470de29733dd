//! XDP on a named interface: answers hits, and leaves everything else to tc.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX};
use aya_ebpf::helpers::bpf_xdp_adjust_tail;
use aya_ebpf::macros::xdp;
use aya_ebpf::programs::XdpContext;
use dnsebpf_common::bounded::{masked, reload};
use dnsebpf_common::{MAX_LOADED_LEN, MAX_REPLY_LEN, Outcome, Workspace, protocol, shared};

use crate::skb::linear;
use crate::verdict::Verdict;
use crate::{hit, maps};

const PASSED: Verdict = Verdict::new(Outcome::XdpPassed, XDP_PASS as i32);
const MAX_HEADERS_LEN: usize = 64;

#[xdp]
pub fn dnsebpf_xdp(context: XdpContext) -> u32 {
    handle(&context).unwrap_or(PASSED).count(&context) as u32
}

#[inline(always)]
fn handle(context: &XdpContext) -> Option<Verdict> {
    let control = maps::control()?;
    // Even the shortest query is this long.
    // SAFETY: the bounds are the packet's, and `frame` is not used after the next statement.
    let frame = unsafe { linear::<58>(context.data(), context.data_end()) }?;
    let (ipv6, protocol, port) = match [frame[12], frame[13]] {
        [0x08, 0x00] => (false, frame[23], [frame[36], frame[37]]),
        [0x86, 0xdd] => (true, frame[20], [frame[56], frame[57]]),
        _ => return None,
    };
    if protocol != protocol::UDP
        || u32::from(u16::from_be_bytes(port)) != control.port.load(Relaxed)
    {
        return None;
    }
    // SAFETY: this is the program's only call.
    let workspace = &mut *unsafe { crate::workspace::borrow() }?;
    let len = frame_len(context);
    if len > MAX_LOADED_LEN {
        return None;
    }
    let query = &mut workspace.bytes[masked::<31>(Workspace::frame_at(ipv6))..];
    copy::<MAX_LOADED_LEN>(context, query, Direction::FromPacket)?;
    if !workspace.parse_headers(ipv6, len) {
        return None;
    }
    workspace.exchange.ifindex = context.ingress_ifindex() as u32;
    let steered = hit::find_address(control, workspace)?;
    let interface = hit::admit(workspace, steered).filter(|it| !it.is_excluded())?;
    hit::answer(control, workspace, hit::scope(steered, interface)).ok()?;

    let departure = workspace.turn_around();
    // The UDP header is at the same offset in the workspace for both families.
    let checksum_at = Workspace::frame_at(true) + MAX_HEADERS_LEN - 4;
    workspace.bytes[checksum_at..][..2].copy_from_slice(&departure.checksum());
    let growth = departure.len as i32 - i32::from(workspace.exchange.packet.loaded_len);
    // SAFETY: no pointer into the packet is live. On failure the packet is unchanged.
    if unsafe { bpf_xdp_adjust_tail(context.ctx, growth) } != 0 {
        return None;
    }
    let frame_at = masked::<31>(Workspace::frame_at(workspace.exchange.packet.is_ipv6()));
    let reply = &mut workspace.bytes[frame_at..];
    if copy::<{ MAX_HEADERS_LEN + MAX_REPLY_LEN }>(context, reply, Direction::ToPacket).is_none() {
        return Some(Verdict::new(Outcome::DroppedError, XDP_DROP as i32));
    }
    shared::add(&interface.packets, 1);
    hit::record(control, workspace);
    Some(Verdict::new(Outcome::XdpHit, XDP_TX as i32))
}

#[inline(always)]
fn frame_len(context: &XdpContext) -> usize {
    context.data_end() - context.data()
}

enum Direction {
    FromPacket,
    ToPacket,
}

/// Copies the whole frame by words. The helpers for this came only with Linux 5.18.
#[inline(always)]
fn copy<const MAX_LEN: usize>(
    context: &XdpContext,
    buffer: &mut [u8],
    direction: Direction,
) -> Option<()> {
    let mut copy_word = |at: usize| {
        let start = context.data() + at;
        if start + 8 > context.data_end() {
            return None;
        }
        // SAFETY: the bytes are inside the frame, an XDP program has its frame to itself, and the
        // borrow ends with this closure.
        let in_packet = unsafe { &mut *(start as *mut [u8; 8]) };
        let in_buffer = buffer.get_mut(at..)?.first_chunk_mut::<8>()?;
        match direction {
            Direction::FromPacket => *in_buffer = *in_packet,
            Direction::ToPacket => *in_packet = *in_buffer,
        }
        Some(())
    };
    for index in 0..MAX_LEN / 8 {
        if copy_word(masked::<2047>(index * 8)).is_none() {
            break;
        }
    }
    reload(context);
    // The last word overlaps the one before it.
    copy_word(masked::<2047>(frame_len(context).wrapping_sub(8)))
}
