//! Changing a link through its pin. aya cannot detach a pinned link, and if the pin is merely
//! deleted, the kernel detaches the link only some time later.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use super::bpf_syscall::{bpf, bpf_for_descriptor};

const BPF_OBJ_PIN: libc::c_int = 6;
const BPF_OBJ_GET: libc::c_int = 7;
const BPF_OBJ_GET_INFO_BY_FD: libc::c_int = 15;
const BPF_LINK_UPDATE: libc::c_int = 29;
const BPF_LINK_DETACH: libc::c_int = 34;

/// Swaps the link's program with no gap. Fails if there is no such pin, or its interface is gone.
pub fn update(pin: &Path, program: BorrowedFd) -> io::Result<()> {
    let link = open(pin)?;
    // SAFETY: the command takes no pointer, and writes nothing.
    unsafe {
        bpf(
            BPF_LINK_UPDATE,
            &mut [link.as_raw_fd(), program.as_raw_fd()],
        )
    }
    .map(drop)
}

/// Detaches the link and unpins it. Returns false if there was no such pin.
pub fn remove(pin: &Path) -> bool {
    if let Ok(link) = open(pin) {
        // SAFETY: the command takes no pointer, and writes nothing.
        let _ = unsafe { bpf(BPF_LINK_DETACH, &mut [link.as_raw_fd()]) };
    }
    fs::remove_file(pin).is_ok()
}

/// Pins a link that aya did not make.
pub fn pin(link: BorrowedFd, pin: &Path) -> io::Result<()> {
    let path = CString::new(pin.as_os_str().as_bytes())?;
    let path = path.as_ptr().expose_provenance() as u64;
    // SAFETY: the command only reads the path, which outlives it.
    unsafe { bpf(BPF_OBJ_PIN, &mut [path, link.as_raw_fd() as u64]) }.map(drop)
}

/// Returns the link's ID, if it is a netkit link.
pub fn netkit_id(link: BorrowedFd) -> Option<u32> {
    const BPF_LINK_TYPE_NETKIT: u32 = 13;
    let mut info = [0u32; 2];
    let descriptor_and_len = [link.as_raw_fd() as u32, size_of_val(&info) as u32];
    let mut attributes: [u64; 2] = [
        bytemuck::must_cast(descriptor_and_len),
        info.as_mut_ptr().expose_provenance() as u64,
    ];
    // SAFETY: the command writes only the length, and that many bytes of `info`.
    unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }.ok()?;
    let [kind, id] = info;
    (kind == BPF_LINK_TYPE_NETKIT).then_some(id)
}

pub fn open(pin: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(pin.as_os_str().as_bytes())?;
    // SAFETY: the command only reads the path, which outlives it, and returns a new descriptor.
    unsafe { bpf_for_descriptor(BPF_OBJ_GET, &mut (path.as_ptr().expose_provenance() as u64)) }
}
