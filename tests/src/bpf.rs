//! The `bpf` system call, for what the tests do without aya.

use std::io;

use aya_obj::generated::{bpf_attach_type, bpf_cmd};

/// Where `BPF_PROG_QUERY`'s attributes have `prog_cnt`.
const PROGRAM_COUNT: usize = 6;

#[allow(unsafe_code)]
pub(crate) fn bpf(command: bpf_cmd, attributes: &mut [u32; 16]) -> i32 {
    // SAFETY: these commands touch nothing beyond the attributes.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command as i32, attributes.as_mut_ptr(), 64) };
    assert!(result >= 0, "{command:?}: {}", io::Error::last_os_error());
    result as i32
}

/// Counts the programs on one hook of `target`, which is a cgroup's descriptor or an interface's index.
pub(crate) fn count_programs(target: u32, hook: bpf_attach_type) -> u32 {
    let mut attributes = [0; 16];
    attributes[..2].copy_from_slice(&[target, hook as u32]);
    bpf(bpf_cmd::BPF_PROG_QUERY, &mut attributes);
    attributes[PROGRAM_COUNT]
}
