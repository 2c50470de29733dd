//! The `bpf` system call, for the commands that aya lacks.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;

/// `attributes` are the leading fields of the command's `bpf_attr`; the kernel zeroes the rest.
///
/// # Safety
///
/// They must include every field that the command writes, and each pointer in them must be valid for
/// what the command does with it.
pub unsafe fn bpf<T>(command: libc::c_int, attributes: &mut T) -> io::Result<i32> {
    let attributes = std::ptr::from_mut(attributes);
    // SAFETY: the size is that of the attributes, and the caller answers for what they point to.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    Ok(Errno::result(result)? as i32)
}

/// # Safety
///
/// As for [`bpf`], and the command must return a new descriptor.
pub unsafe fn bpf_for_descriptor<T>(
    command: libc::c_int,
    attributes: &mut T,
) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(command, attributes)?) })
}
