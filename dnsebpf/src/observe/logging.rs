//! The daemon's own log on standard error, and the query log on standard output.
//!
//! A thread of its own writes each of them. If its reader stalls, lines are dropped and no query waits.

use std::io::{self, Write};
use std::sync::{LazyLock, Once, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::directory::PodName;
use crate::config::LogFormat;
use crate::metrics::register;

const MAX_QUEUED_BYTES: usize = 512 << 10;
const FLUSH_WAIT: Duration = Duration::from_millis(200);

static STDERR: Sink = Sink::new(|bytes| io::stderr().write_all(bytes));
static STDOUT: Sink = Sink::new(|bytes| io::stdout().write_all(bytes));
static FORMAT: OnceLock<LogFormat> = OnceLock::new();

static DROPPED: LazyLock<Counter> = LazyLock::new(|| {
    let help = "Log lines dropped because they came faster than they could be written";
    register("dnsebpf_dropped_log_lines", help, Counter::default())
});

/// Starts logging, and has each panic logged and counted.
pub fn init(format: LogFormat, level: Level) {
    LazyLock::force(&DROPPED);
    FORMAT.get_or_init(|| format);
    // We report libraries' failures in our own words.
    let libraries = if level >= Level::DEBUG {
        level.into()
    } else {
        LevelFilter::OFF
    };
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("dnsebpf", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| &STDERR)
        .with_target(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let _ = tracing_subscriber::registry()
        .with(lines.with_filter(filter))
        .try_init();

    let help = "Panics, each of which cost one query or task";
    let panics: Counter = register("coredns_panics", help, Counter::default());
    std::panic::set_hook(Box::new(move |panic| {
        panics.inc();
        tracing::error!("{panic}");
    }));
}

/// Gives the threads a moment to write what is queued.
pub fn flush() {
    STDOUT.drain();
    STDERR.drain();
}

/// Only JSON has room for the pod: a line of text must stay as its format says.
pub(super) fn print_query(line: &str, pod: Option<&PodName>) {
    let line = match FORMAT.get() {
        Some(LogFormat::Json) => {
            let mut object = serde_json::json!({"level": "INFO", "message": line});
            if let Some(pod) = pod {
                object["pod"] = pod.as_str().into();
            }
            format!("{object}\n")
        }
        _ => format!("[INFO] {line}\n"),
    };
    STDOUT.push(line.as_bytes());
}

struct Sink {
    write: fn(&[u8]) -> io::Result<()>,
    queue: Mutex<Queue>,
    filled: Condvar,
    emptied: Condvar,
    thread: Once,
}

struct Queue {
    bytes: Vec<u8>,
    is_idle: bool,
}

impl Sink {
    const fn new(write: fn(&[u8]) -> io::Result<()>) -> Self {
        Self {
            write,
            queue: Mutex::new(Queue {
                bytes: Vec::new(),
                is_idle: true,
            }),
            filled: Condvar::new(),
            emptied: Condvar::new(),
            thread: Once::new(),
        }
    }

    fn push(&'static self, line: &[u8]) {
        self.thread.call_once(|| {
            let _ = crate::essential::spawn_thread("log", || self.run());
        });
        let mut queue = self.queue.lock();
        if queue.bytes.len() >= MAX_QUEUED_BYTES {
            DROPPED.inc();
            return;
        }
        queue.bytes.extend_from_slice(line);
        queue.is_idle = false;
        self.filled.notify_one();
    }

    fn run(&self) {
        loop {
            let mut queue = self.queue.lock();
            while queue.bytes.is_empty() {
                queue.is_idle = true;
                self.emptied.notify_all();
                self.filled.wait(&mut queue);
            }
            let bytes = std::mem::take(&mut queue.bytes);
            drop(queue);
            let _ = (self.write)(&bytes);
        }
    }

    fn drain(&self) {
        self.emptied
            .wait_while_for(&mut self.queue.lock(), |queue| !queue.is_idle, FLUSH_WAIT);
    }
}

/// The subscriber writes each event whole.
impl Write for &'static Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
