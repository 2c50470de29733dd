//! What the shipped eBPF object contains. These tests only parse it, and need no root.

use std::fs;

use aya_obj::Object;
use aya_obj::generated::{bpf_insn, bpf_map_type};
use dnsebpf_common::LAYOUT_VERSION;
use dnsebpf_tests::{OBJECT, workspace_dir};

/// No other instance ever sees the other maps.
const PINNED_MAPS: [&str; 8] = [
    "BUCKETS",
    "CONNECTIONS",
    "CONTROL",
    "ENDPOINTS",
    "EXCESS_CONNECTIONS",
    "EXCESS_TRANSLATIONS",
    "PAGES",
    "TRANSLATIONS",
];

fn object() -> Object {
    Object::parse(OBJECT).expect("a valid object")
}

#[test]
fn it_holds_only_the_programs_that_the_daemon_loads() {
    let mut programs: Vec<_> = object().programs.into_keys().collect();
    programs.sort();
    let expected = [
        "dnsebpf_from_cache",
        "dnsebpf_from_host",
        "dnsebpf_from_netkit",
        "dnsebpf_from_network",
        "dnsebpf_from_pod",
        "dnsebpf_netkit_last",
        "dnsebpf_sendmsg4",
        "dnsebpf_sendmsg6",
        "dnsebpf_to_netkit",
        "dnsebpf_to_pod",
        "dnsebpf_xdp",
    ];
    assert_eq!(programs, expected);
}

/// The number of entries is left out, since the daemon chooses it for the maps that are handed on.
/// `layout_tests.rs` in `dnsebpf-common` checks the layout of the keys and values themselves.
#[test]
fn the_pinned_maps_are_those_that_are_recorded_for_this_layout_version() {
    let mut lines = Vec::new();
    for (name, map) in object().maps {
        if !PINNED_MAPS.contains(&name.as_str()) {
            continue;
        }
        let Ok(kind) = bpf_map_type::try_from(map.map_type()) else {
            panic!("{name} is of an unknown type");
        };
        let (key, value, flags) = (map.key_size(), map.value_size(), map.map_flags());
        lines.push(format!(
            "{name}: {kind:?}, key {key}, value {value}, flags {flags:#x}\n"
        ));
    }
    lines.sort();
    let actual = lines.concat();

    let path = format!("dnsebpf-common/layout/v{LAYOUT_VERSION}/maps.txt");
    let Ok(recorded) = fs::read_to_string(workspace_dir().join(&path)) else {
        panic!("this version has no record yet. Save this as {path}:\n{actual}");
    };
    assert!(
        recorded == actual,
        "the maps differ from {path}. They are:\n{actual}\
         Releases hand the cache and the flow tables to each other, and would misread a change to \
         those. Undo the change, or raise LAYOUT_VERSION and run this test again to get the new version's record."
    );
}

/// Names an instruction that Linux 5.10 lacks or mishandles, on x86-64 or arm64. The encodings are RFC 9669's.
fn too_new(instruction: &bpf_insn) -> Option<&'static str> {
    let class = instruction.code & 0x07;
    let (mode, operation) = (instruction.code & 0xe0, instruction.code & 0xf0);
    let is_arithmetic = matches!(class, 0x04 | 0x07);
    match instruction.code {
        0x06 => Some("a jump with a 32-bit offset"),
        0x0d => Some("an indirect jump"),
        0xd7 => Some("an unconditional byte swap"),
        _ if class == 0x02 => Some("a store of an immediate, which old verifiers lose track of"),
        _ if class == 0x01 && mode == 0x80 => Some("a sign-extending load"),
        _ if class == 0x03 && mode == 0xc0 && instruction.imm != 0 => {
            Some("an atomic operation other than addition")
        }
        _ if is_arithmetic && matches!(operation, 0x30 | 0x90 | 0xb0) && instruction.off != 0 => {
            Some("a signed division or a sign-extending move")
        }
        _ => None,
    }
}

/// The compiler is told to target v4 of the instruction set, with v4's new instructions turned off.
#[test]
fn it_uses_only_instructions_that_the_oldest_kernel_has() {
    let functions = object().functions;
    assert!(!functions.is_empty());
    for function in functions.values() {
        for (index, instruction) in function.instructions.iter().enumerate() {
            let found = too_new(instruction);
            assert_eq!(found, None, "instruction {index} of {}", function.name);
        }
    }
}
