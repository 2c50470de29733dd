//! Every program passes this kernel's verifier with room to spare. Prints what each one costs.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use aya::Ebpf;
use aya::maps::Map;
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_insn, bpf_prog_type};
use aya_obj::{Object, ProgramSection};
use dnsebpf_tests::OBJECT;

/// This is half of the kernel's limit, since verifiers that we do not run may need more.
const MAX_PROCESSED: u32 = 500_000;
const LOG_INSTRUCTIONS: u32 = 1;
const LOG_STATISTICS: u32 = 4;

/// The start of `bpf_attr` for `BPF_PROG_LOAD`.
#[repr(C)]
struct LoadRequest {
    kind: u32,
    length: u32,
    instructions: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    /// The kernel's version, flags, a name and a device.
    unused: [u32; 7],
    attach_type: u32,
}

/// Loads a program and returns the verifier's log. aya keeps that log only when loading fails.
#[allow(unsafe_code)]
fn verify(
    kind: (bpf_prog_type, u32),
    instructions: &[bpf_insn],
    license: &CStr,
    log_level: u32,
) -> String {
    let mut log = vec![
        0u8;
        if log_level == LOG_STATISTICS {
            1 << 16
        } else {
            1 << 24
        }
    ];
    let request = LoadRequest {
        kind: kind.0 as u32,
        length: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: license.as_ptr() as u64,
        log_level,
        log_size: log.len() as u32,
        log: log.as_mut_ptr() as u64,
        unused: [0; 7],
        attach_type: kind.1,
    };
    let command = bpf_cmd::BPF_PROG_LOAD as i32;
    // SAFETY: the request points to buffers of the sizes that it states, which outlive the call.
    let program = unsafe { libc::syscall(libc::SYS_bpf, command, &request, size_of_val(&request)) };
    let error = io::Error::last_os_error();
    let log = CStr::from_bytes_until_nul(&log).expect("a string");
    let log = log.to_string_lossy().into_owned();
    if program < 0 && log_level == LOG_STATISTICS {
        return verify(kind, instructions, license, LOG_INSTRUCTIONS);
    }
    let lines: Vec<_> = log.lines().collect();
    let ending = lines[lines.len().saturating_sub(40)..].join("\n");
    assert!(program >= 0, "{error}\n{ending}");
    // SAFETY: the kernel has just returned this descriptor, and nothing else owns it.
    drop(unsafe { OwnedFd::from_raw_fd(program as i32) });
    log
}

fn number_after<'a>(label: &str, log: &'a str) -> &'a str {
    let is_number = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit());
    let word = log
        .split_once(label)
        .and_then(|(_, rest)| rest.split_whitespace().find(is_number));
    word.unwrap_or_else(|| panic!("no {label:?} in {log}"))
}

/// Resolves the programs' references to each other, and to the maps that aya made for `loaded`.
fn link(object: &mut Object, loaded: &Ebpf) {
    let definitions: Vec<_> = object.maps.drain().collect();
    let descriptor = |name| match loaded.map(name) {
        Some(
            Map::Array(map)
            | Map::HashMap(map)
            | Map::LpmTrie(map)
            | Map::LruHashMap(map)
            | Map::PerCpuArray(map)
            | Map::PerCpuHashMap(map)
            | Map::RingBuf(map),
        ) => map.fd().as_fd().as_raw_fd(),
        other => panic!("{name} is a new kind of map: {other:?}"),
    };
    let code: HashSet<_> = object
        .functions
        .keys()
        .map(|(section, _)| *section)
        .collect();
    let maps = definitions
        .iter()
        .map(|(name, map)| (name.as_str(), descriptor(name), map));
    object.relocate_maps(maps, &code).expect("relocate maps");
    object.relocate_calls(&code).expect("relocate calls");
}

#[test]
fn every_program_is_accepted_with_room_to_spare() {
    let mut object = Object::parse(OBJECT).expect("a valid object");
    let loaded = Ebpf::load(OBJECT).expect("create the maps");
    link(&mut object, &loaded);
    let mut programs: Vec<_> = object.programs.iter().collect();
    programs.sort_by_key(|(name, _)| *name);
    assert!(!programs.is_empty());

    let mut table = format!(
        "\n{:<20} {:>12} {:>10}  stack\n",
        "program", "instructions", "processed"
    );
    for (name, program) in programs {
        let kind = match program.section {
            ProgramSection::Xdp { .. } => (bpf_prog_type::BPF_PROG_TYPE_XDP, 0),
            ProgramSection::CgroupSockAddr { attach_type } => (
                bpf_prog_type::BPF_PROG_TYPE_CGROUP_SOCK_ADDR,
                bpf_attach_type::from(attach_type) as u32,
            ),
            _ => (bpf_prog_type::BPF_PROG_TYPE_SCHED_CLS, 0),
        };
        let instructions = &object.functions[&program.function_key()].instructions;
        println!("{name}");
        let log = verify(kind, instructions, &object.license, LOG_STATISTICS);
        let processed: u32 = number_after("processed ", &log).parse().expect("a count");
        let stack = number_after("stack depth ", &log);
        table += &format!(
            "{name:<20} {:>12} {processed:>10}  {stack}\n",
            instructions.len()
        );
        assert!(processed <= MAX_PROCESSED, "{table}");
    }
    // The test runner would hide the output of `print!`.
    io::stdout().write_all(table.as_bytes()).expect("print");
}
