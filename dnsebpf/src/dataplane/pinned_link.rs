//! Changing a link through its pin. aya cannot detach a pinned link, and if the pin is merely
//! deleted, the kernel detaches the link only some time later.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;

const BPF_OBJ_GET: libc::c_int = 7;
const BPF_LINK_UPDATE: libc::c_int = 29;
const BPF_LINK_DETACH: libc::c_int = 34;

/// Swaps the link's program with no gap. Fails if there is no such pin, or its interface is gone.
pub fn update(pin: &Path, program: BorrowedFd) -> io::Result<()> {
    bpf(
        BPF_LINK_UPDATE,
        &[open(pin)?.as_raw_fd(), program.as_raw_fd()],
    )
    .map(drop)
}

/// Detaches the link and unpins it. Returns false if there was no such pin.
pub fn remove(pin: &Path) -> bool {
    if let Ok(link) = open(pin) {
        let _ = bpf(BPF_LINK_DETACH, &[link.as_raw_fd()]);
    }
    fs::remove_file(pin).is_ok()
}

fn open(pin: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(pin.as_os_str().as_bytes())?;
    let fd = bpf(BPF_OBJ_GET, &(path.as_ptr().expose_provenance() as u64))?;
    // SAFETY: the command returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// `attributes` are the leading fields of the command's `bpf_attr`; the kernel zeroes the rest.
fn bpf<T>(command: libc::c_int, attributes: &T) -> io::Result<i32> {
    // SAFETY: these commands only read the attributes, and the path that one of them points to.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            std::ptr::from_ref(attributes),
            size_of::<T>(),
        )
    };
    Ok(Errno::result(result)? as i32)
}
