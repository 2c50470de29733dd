//! Keeps what the daemon logs, for each test's thread.

use std::cell::RefCell;
use std::io::{self, Write};

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThreadLog;

impl Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_capture() {
    // This fails for every test but the first, whose subscriber serves them all.
    let _ = tracing_subscriber::fmt()
        .with_writer(|| ThreadLog)
        .try_init();
    LOG.take();
}

pub fn captured() -> String {
    LOG.with_borrow(|log| String::from_utf8_lossy(log).into_owned())
}
