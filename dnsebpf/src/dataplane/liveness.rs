//! Letting the programs know at once when the daemon dies.
//!
//! As a thread exits, for whatever reason, the kernel clears its ID from the robust futexes that it
//! holds. One thread holds the control block's `owner` word for good.

#![allow(unsafe_code)]

use std::sync::{Arc, mpsc};
use std::{io, thread};

use anyhow::{Context, Result};

use super::control::ControlBlock;

/// The kernel's `robust_list_head`, followed by the list's only entry.
#[repr(C)]
#[derive(Default)]
struct RobustList {
    first: usize,
    futex_offset: usize,
    pending: usize,
    entry: usize,
}

pub fn claim(control: Arc<ControlBlock>) -> Result<()> {
    let (report, registered) = mpsc::sync_channel(1);
    thread::Builder::new()
        .name("liveness".into())
        .stack_size(64 << 10)
        .spawn(move || {
            let _ = report.send(hold(&control));
            loop {
                thread::park();
            }
        })?;
    registered
        .recv()?
        .context("cannot register a robust futex; allow set_robust_list(2)")
}

/// Replaces libc's list for this thread, which never takes a robust mutex of libc's.
fn hold(control: &ControlBlock) -> io::Result<()> {
    let word = control.set_owner(nix::unistd::gettid().as_raw() as u32);
    let list = Box::leak(Box::<RobustList>::default());
    list.first = (&raw const list.entry).addr();
    list.entry = (&raw const list.first).addr();
    list.futex_offset = word.wrapping_sub(list.first);
    let head_len = std::mem::offset_of!(RobustList, entry);
    // SAFETY: the list is never freed, and the thread keeps the control block mapped.
    let result = unsafe { libc::syscall(libc::SYS_set_robust_list, &raw mut *list, head_len) };
    nix::errno::Errno::result(result)
        .map(drop)
        .map_err(Into::into)
}
