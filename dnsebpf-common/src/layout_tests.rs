//! Compares the layout of every shared type with the one recorded for [`LAYOUT_VERSION`].
//!
//! The `object` suite in `tests/` does the same for the maps that the compiled object declares.

extern crate std;

use core::mem::offset_of;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::string::String;
use std::vec::Vec;
use std::{format, fs, vec};

use bytemuck::Zeroable;

use crate::shared::{
    SharedAddress, SharedBucket, SharedControl, SharedEndpoint, SharedHitTotals, SharedInterface,
    SharedPage, SharedSteered,
};
use crate::table::{EntryPointer, Header, PAGE_SPAN};
use crate::*;

/// A struct's size, and the name, offset and size of each of its fields.
#[derive(Debug, PartialEq)]
struct Layout {
    size: usize,
    fields: Vec<(&'static str, usize, usize)>,
}

fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

macro_rules! layout {
    ($type:ident { $($field:ident),* }) => {
        Layout {
            size: size_of::<$type>(),
            fields: vec![$((
                stringify!($field),
                offset_of!($type, $field),
                size_of_field(|value: &$type| &value.$field),
            )),*],
        }
    };
}

/// Describes a struct. If its shared form is named too, this asserts that the two are laid out
/// alike.
macro_rules! describe {
    ($type:ident $fields:tt) => {
        describe(stringify!($type), &layout!($type $fields))
    };
    ($type:ident = $shared:ident $fields:tt) => {{
        assert_eq!(layout!($shared $fields), layout!($type $fields), stringify!($shared));
        describe!($type $fields)
    }};
}

fn describe(name: &str, layout: &Layout) -> String {
    let covered: usize = layout.fields.iter().map(|&(_, _, size)| size).sum();
    assert_eq!(covered, layout.size, "list every field of {name} here");
    let mut text = format!("{name}: {} bytes", layout.size);
    for (field, offset, size) in &layout.fields {
        text += &format!("\n  {field}: {size} at {offset}");
    }
    text
}

fn structs() -> Vec<String> {
    assert_eq!(size_of::<SharedAddress>(), size_of::<Address>());
    assert_eq!(size_of::<SharedPage>(), size_of::<Page>());
    vec![
        format!("Address: {} bytes", size_of::<Address>()),
        format!("Page: {} bytes", size_of::<Page>()),
        describe!(Bucket = SharedBucket { pointers, hits }),
        describe!(Header {
            selector,
            expires_ns,
            origin,
            counts,
            label,
            flags,
            udp_size_cap,
            body_len,
            run_at,
            run_count,
            run_stride,
            records,
            options
        }),
        describe!(
            Control = SharedControl {
                owner,
                audience,
                awake_until_ns,
                hash_seed,
                bucket_mask,
                port,
                cache_ifindex,
                front_ifindex,
                tracing,
                events_lost,
                strangers_may_loop,
                host_resolvers,
                addresses
            }
        ),
        describe!(
            Steered = SharedSteered {
                ip,
                fallback,
                kind,
                scope
            }
        ),
        describe!(
            Interface = SharedInterface {
                ifindex,
                role,
                shared,
                reply_macs,
                packets,
                unsteered,
                unsteered_to,
                padding
            }
        ),
        describe!(ConnectionKey {
            client,
            asked,
            ifindex,
            client_port,
            asked_port
        }),
        describe!(Connection {
            destination,
            cache_ifindex
        }),
        describe!(TranslationKey {
            client,
            ifindex,
            id,
            client_port,
            protocol
        }),
        describe!(Translation {
            client,
            asked,
            fallback
        }),
        describe!(NeighbourKey { client, slot }),
        describe!(HitKey {
            label,
            address,
            cpu
        }),
        describe!(
            HitTotals = SharedHitTotals {
                requests,
                responses
            }
        ),
        describe!(SharedEndpoint {
            ip,
            service,
            port,
            has_tcp,
            is_current,
            is_on_node
        }),
        describe!(Transaction {
            packet,
            ifindex,
            slot,
            address,
            label,
            reply_flags,
            reply_len,
            query
        }),
        describe!(Packet {
            source,
            destination,
            fragment_id,
            source_port,
            destination_port,
            dns_id,
            transport_offset,
            transport_len,
            loaded_len,
            protocol,
            tcp_flags,
            piece,
            ipv6,
            plain
        }),
        describe!(Query {
            selector,
            hash,
            len,
            flags,
            qtype,
            edns_size,
            edns_flags,
            name_len,
            padding,
            name
        }),
    ]
}

fn numbers() -> Vec<String> {
    macro_rules! values {
        ($($name:expr),*) => { vec![$(format!("{} = {}", stringify!($name), $name as u64)),*] };
    }
    values![
        Audience::Nobody,
        Audience::Host,
        Audience::LocalAddresses,
        Audience::Everyone,
        AddressKind::Local,
        AddressKind::ClusterIp,
        PodRole::Served,
        PodRole::ClusterDns,
        PodRole::LeftToCni,
        Piece::Whole,
        Piece::First,
        Piece::Later,
        HOST_SLOT,
        FORWARDED_SLOT,
        UPLINK_MARK,
        CLUSTER_DNS_SCOPE,
        PAGE_SPAN
    ]
}

fn hex(bytes: &[u8]) -> String {
    let words = bytes.chunks(8).map(|word| {
        let digits = word.iter().map(|byte| format!("{byte:02x}"));
        digits.collect::<String>()
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Tags are left out. A connection holds one, but only the instance that made it decodes it.
fn addresses() -> Vec<String> {
    let ipv4 = IpAddr::from(Ipv4Addr::new(1, 2, 3, 4));
    let ipv6 = IpAddr::from(Ipv6Addr::new(1, 2, 3, 4, 5, 6, 7, 8));
    let addresses = [
        ("1.2.3.4", Address::from(ipv4)),
        ("1:2:3:4:5:6:7:8", Address::from(ipv6)),
        ("IPv4 transit address", Address::transit(false)),
        ("IPv6 transit address", Address::transit(true)),
    ];
    let describe = |(name, address)| format!("{name}: {}", hex(bytemuck::bytes_of(&address)));
    addresses.map(describe).into()
}

fn pointers() -> Vec<String> {
    let pointers = [
        ("nothing", EntryPointer::new(0, 0, 0, 0)),
        ("hash", EntryPointer::new(u64::MAX, 0, 0, 0)),
        ("generation", EntryPointer::new(0, u16::MAX, 0, 0)),
        ("page", EntryPointer::new(0, 0, MAX_PAGES - 1, 0)),
        ("offset", EntryPointer::new(0, 0, 0, PAGE_SPAN - 8)),
    ];
    let describe = |(name, EntryPointer(bits))| format!("pointer with {name} set: {bits:016x}");
    pointers.map(describe).into()
}

/// Publishes three entries, so that each flag is seen on its own, and shows the table's bytes.
fn table() -> Vec<String> {
    const SEED: u64 = 0x0123_4567_89ab_cdef;
    let record = |last| [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 30, 0, 4, 192, 0, 2, last];
    let body = [record(1), record(2), record(3)].concat();
    let (mut buckets, mut pages) = ([Bucket::zeroed(); 4], vec![Page::zeroed(); MIN_PAGES]);
    let mut writer = TableWriter {
        buckets: &mut buckets,
        pages: &mut pages,
        cursor: &mut Cursor::default(),
        seed: SEED,
    };
    let mut lines = Vec::new();
    for flag in 0..3 {
        let key = Key {
            name: b"\x03web\x07example\x04test\0",
            qtype: 0x0102,
            dnssec_ok: flag == 0,
            checking_disabled: flag == 1,
            scope: 7,
        };
        let reply = Reply {
            flags: 0x8180,
            counts: [2, 0, 1],
            body: &body,
            expires_ns: 0x1112_1314_1516_1718,
            keep_ttls: flag == 0,
            udp_size_cap: 1232,
            log: flag == 1,
            rotate: flag == 2,
            label: 0x2122_2324,
            origin: 0x3132_3334_3536_3738,
        };
        assert!(writer.publish(&key, &reply));
        lines.push(format!("hash of key {flag}: {:016x}", key.hash(SEED)));
    }
    for (index, bucket) in buckets.iter().enumerate() {
        lines.push(format!(
            "bucket {index}: {}",
            hex(bytemuck::bytes_of(bucket))
        ));
    }
    let used = &bytemuck::bytes_of(&pages[0])[..448];
    for (index, bytes) in used.chunks(32).enumerate() {
        lines.push(format!("page 0 at {}: {}", index * 32, hex(bytes)));
    }
    lines
}

/// What two instances must agree on for a flow to outlive a handover.
fn flows() -> Vec<String> {
    let ethernet = [0; 14];
    let ipv4 = [
        0x45, 0, 0, 40, 0xa1, 0xa2, 0, 0, 64, 17, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8,
    ];
    let udp = [0xb1, 0xb2, 0, 53, 0, 20, 0, 0];
    let dns = [0xc1, 0xc2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let frame = [&ethernet[..], &ipv4, &udp, &dns].concat();
    let mut workspace = Workspace::zeroed();
    workspace.bytes[Workspace::frame_at(false)..][..frame.len()].copy_from_slice(&frame);
    assert!(workspace.parse_headers(false, frame.len()));
    workspace.exchange.ifindex = 9;

    let packet = &workspace.exchange.packet;
    let connection = ConnectionKey::of(&workspace.exchange);
    let query = TranslationKey::new(packet, 9, packet.source, packet.source_port);
    let fragments = TranslationKey::of_fragments(packet, 9);
    vec![
        format!("FRONT_MAC: {}", hex(&FRONT_MAC)),
        format!("CACHE_MAC: {}", hex(&CACHE_MAC)),
        format!("connection key: {}", hex(bytemuck::bytes_of(&connection))),
        format!("translation key: {}", hex(bytemuck::bytes_of(&query))),
        format!("fragments' key: {}", hex(bytemuck::bytes_of(&fragments))),
    ]
}

#[test]
fn the_types_have_the_layout_that_is_recorded_for_this_version() {
    let parts = [
        structs(),
        numbers(),
        addresses(),
        pointers(),
        table(),
        flows(),
    ];
    let actual = parts.concat().join("\n") + "\n";
    let path = format!("layout/v{LAYOUT_VERSION}/types.txt");
    let Ok(recorded) = fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))) else {
        panic!("this version has no record yet. Save this as dnsebpf-common/{path}:\n{actual}");
    };
    let difference = recorded.lines().zip(actual.lines()).find(|(a, b)| a != b);
    assert!(
        recorded == actual,
        "the layout differs from dnsebpf-common/{path}, first at {difference:?}.\n\
         Releases hand the cache and the flow tables to each other, and would misread a change to \
         those. Undo the change, or raise LAYOUT_VERSION and run this test again to get the new \
         version's record. Edit an existing record only to follow a renamed field. The layout is:\n\
         {actual}"
    );
}
