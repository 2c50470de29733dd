//! Letting the programs know at once when the daemon dies.
//!
//! As a thread exits, for whatever reason, the kernel clears its ID from the robust futexes that it
//! holds. One thread holds the control block's `owner` word for good.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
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

/// Starts the thread that holds the futex.
pub fn register(control: Arc<ControlBlock>) -> Result<()> {
    let (report, registered) = mpsc::sync_channel(1);
    thread::Builder::new()
        .name("liveness".into())
        .stack_size(64 << 10)
        .spawn(move || {
            let _ = report.send(hold_futex(&control));
            loop {
                thread::park();
            }
        })?;
    registered
        .recv()?
        .context("cannot register a robust futex; allow set_robust_list(2)")
}

/// This replaces the list that libc registered for the thread. That is harmless, since the thread
/// never locks one of libc's robust mutexes.
fn hold_futex(control: &ControlBlock) -> io::Result<()> {
    let futex = control.owner_futex();
    futex.store(nix::unistd::gettid().as_raw() as u32, Relaxed);
    let list = Box::leak(Box::<RobustList>::default());
    // The list is circular, and the kernel finds the futex at an offset from the entry.
    list.first = (&raw const list.entry).expose_provenance();
    list.entry = (&raw const list.first).expose_provenance();
    list.futex_offset = futex.as_ptr().expose_provenance().wrapping_sub(list.first);
    let head_len = std::mem::offset_of!(RobustList, entry);
    // SAFETY: the list is never freed, and the thread keeps the control block mapped. The kernel
    // changes the futex atomically.
    let result = unsafe { libc::syscall(libc::SYS_set_robust_list, &raw mut *list, head_len) };
    nix::errno::Errno::result(result)
        .map(drop)
        .map_err(Into::into)
}
