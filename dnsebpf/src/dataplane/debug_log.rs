//! The log that the programs write under `--bpf-debug`.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya_log::EbpfLogger;

/// The reader of the programs' log. Its descriptor is readable when they have written something.
pub struct DebugLog {
    fd: OwnedFd,
    flush: Box<dyn FnMut() + Send>,
}

impl DebugLog {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let mut logger = EbpfLogger::init(ebpf).context("cannot read the programs' log")?;
        Ok(Self {
            fd: logger.as_fd().try_clone_to_owned()?,
            flush: Box::new(move || logger.flush()),
        })
    }

    /// Copies what the programs have written to the daemon's log.
    pub fn flush(&mut self) {
        (self.flush)();
    }
}

impl AsFd for DebugLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
