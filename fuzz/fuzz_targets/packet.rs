//! Takes any frame through the logic that runs in the kernel. A reply must be well formed, and a hit
//! must be the bytes that the daemon would have sent.

#![no_main]

use std::sync::{LazyLock, Mutex};

use bytemuck::Zeroable;
use dnsebpf_common::Workspace;
use dnsebpf_fuzz::frame;
use dnsebpf_fuzz::table::{self, Table};
use dnsebpf_fuzz::wire::{Answer, DNSClass, Query};

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[form, records], bytes)) = input.split_first_chunk() else {
        return;
    };
    let frame = match form % 3 {
        0 => bytes.to_vec(),
        family => frame::wrap(bytes, family == 2),
    };
    // In the kernel the workspace still holds the last packet, so it is filled with junk here.
    let mut workspace = Workspace::zeroed();
    workspace.bytes.fill(form);
    if !workspace.load(&frame) {
        return;
    }
    let mut refusal = workspace;
    if refusal.refuse() {
        frame::finish_reply(&mut refusal, &frame);
    }

    let packet = workspace.exchange.packet;
    let start = usize::from(packet.transport_offset);
    let message = frame.get(start + 8..start + usize::from(packet.transport_len));
    let query = message.and_then(|message| Query::parse(message).ok());
    let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 192, 0, 2, 1];
    let answer = Answer::from_parts(
        0x84a0,
        [records.into(), 0, 0],
        record.repeat(records.into()),
    );
    let mut table = TABLE.lock().unwrap();
    table.store().clear();
    if let Some(query) = &query {
        table
            .store()
            .publish(&table::key(query), &table::reply(&answer));
    }

    if table.answer(&mut workspace) {
        let query = query.expect("a hit for what the daemon would reject");
        assert_eq!((query.qclass, query.flags.opcode()), (DNSClass::IN, 0));
        assert!(query.edns.as_ref().is_none_or(|edns| edns.version == 0));
        let datagram = frame::finish_reply(&mut workspace, &frame);
        assert_eq!(datagram[8..], table::userspace_hit(&query, &answer));
    }
});
