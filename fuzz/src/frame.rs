//! Ethernet frames, built and checked without the code under test.

use dnsebpf_common::{Workspace, protocol};

/// Wraps `message` in valid headers, so that the fuzzer need not keep their lengths right.
pub fn wrap(message: &[u8], ipv6: bool) -> Vec<u8> {
    let udp_len = (8 + message.len()) as u16;
    let mut frame = vec![2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2];
    if ipv6 {
        frame.extend([0x86, 0xdd, 0x60, 0, 0, 0]);
        frame.extend(udp_len.to_be_bytes());
        frame.extend([protocol::UDP, 64]);
        frame.extend([[0xfd; 16], [0xfc; 16]].concat());
    } else {
        frame.extend([0x08, 0x00, 0x45, 0]);
        frame.extend(udp_len.wrapping_add(20).to_be_bytes());
        frame.extend([
            0,
            0,
            0,
            0,
            64,
            protocol::UDP,
            0,
            0,
            10,
            0,
            0,
            1,
            10,
            0,
            0,
            2,
        ]);
    }
    frame.extend([40_000, 53, udp_len, 0].map(u16::to_be_bytes).concat());
    frame.extend(message);
    frame
}

/// Finishes the reply to `request`, checks its headers, and returns its transport header and payload.
pub fn finish_reply(workspace: &mut Workspace, request: &[u8]) -> Vec<u8> {
    let departure = workspace.turn_around();
    let packet = workspace.exchange.packet;
    let frame = &workspace.bytes[Workspace::frame_at(packet.is_ipv6())..][..departure.len];
    let (addresses, stated_len) = if packet.is_ipv6() {
        (22..54, word(frame, 18))
    } else {
        assert_eq!(sum(&frame[14..34]), 0xffff, "the IP checksum");
        (26..34, word(frame, 16) - 20)
    };
    for pair in [0..12, addresses.clone(), addresses.end..addresses.end + 4] {
        let (first, second) = request[pair.clone()].split_at(pair.len() / 2);
        assert_eq!(
            frame[pair],
            [second, first].concat(),
            "not addressed to the sender"
        );
    }

    let mut segment = frame[addresses.end..].to_vec();
    assert_eq!(segment.len(), usize::from(stated_len));
    let checksum_at = if packet.is_tcp() { 16 } else { 6 };
    segment[checksum_at..][..2].copy_from_slice(&departure.checksum());
    let covered = [
        &frame[addresses],
        &[0, packet.protocol],
        &stated_len.to_be_bytes(),
        &segment,
    ];
    assert_eq!(sum(&covered.concat()), 0xffff, "the transport checksum");
    segment
}

pub fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes.get(at + 1).copied().unwrap_or(0)])
}

fn sum(bytes: &[u8]) -> u16 {
    bytes.chunks(2).fold(0, |sum: u16, pair| {
        let (sum, carry) = sum.overflowing_add(word(pair, 0));
        sum + u16::from(carry)
    })
}
