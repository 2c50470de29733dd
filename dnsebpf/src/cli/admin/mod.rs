//! The subcommands that talk to the running daemon.
//!
//! Each sends one [`Request`] over the admin socket through a [`Connection`], and prints the
//! [`Reply`] lines that come back. Both are JSON, one to a line.

pub mod cache;
pub mod status;
pub mod top;
pub mod trace;

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::num::NonZeroU64;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;

use super::output;
use crate::admin::protocol::{Envelope, Reply, Request, VERSION};
use crate::admin::socket_path;
use crate::config::Settings;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub struct Connection {
    /// The daemon's --run-dir, which holds its socket
    #[arg(long, global = true, value_name = "DIR", default_value = Settings::RUN_DIR)]
    run_dir: PathBuf,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

impl Connection {
    /// Passes each reply to `each` until that returns false, or the replies end.
    fn ask(&self, request: Request, mut each: impl FnMut(Reply) -> io::Result<bool>) -> Result<()> {
        self.ask_for_lines(request, |reply, _| each(reply))
    }

    /// Like [`Self::ask`], and also passes the line that each reply was read from.
    fn ask_for_lines(
        &self,
        request: Request,
        mut each: impl FnMut(Reply, &str) -> io::Result<bool>,
    ) -> Result<()> {
        let mut stream = self.connect()?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let line = serde_json::to_string(&Envelope {
            version: VERSION,
            request,
        })? + "\n";
        // Ignore a failed write. A daemon that refuses us sends its reason before it closes, and
        // that is the more useful error.
        let _ = stream.write_all(line.as_bytes());
        for line in BufReader::new(&stream).lines() {
            let line = line.map_err(|error| match error.kind() {
                ErrorKind::WouldBlock => anyhow!("the daemon does not reply: it may be frozen"),
                _ => error.into(),
            })?;
            let reply = serde_json::from_str(&line).context("the daemon's reply is malformed")?;
            match reply {
                Reply::Error(message) => bail!(message),
                Reply::End => return Ok(()),
                Reply::Watching => stream.set_read_timeout(None)?,
                _ => {}
            }
            match each(reply, &line) {
                Ok(true) => {}
                Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
                _ => return Ok(()),
            }
        }
        bail!("the daemon has stopped, or handed over to a newer instance")
    }

    /// Like [`Self::ask`], for a request whose replies never end. `show` returns whether a reply
    /// counts as an item, and this returns after `count` items.
    fn watch(
        &self,
        request: Request,
        activity: &str,
        count: Option<NonZeroU64>,
        mut show: impl FnMut(Reply) -> io::Result<bool>,
    ) -> Result<()> {
        let mut left = count.map_or(u64::MAX, NonZeroU64::get);
        self.ask(request, |reply| {
            match reply {
                Reply::Watching => eprintln!("{activity}. Ctrl-C stops."),
                reply => left -= u64::from(show(reply)?),
            }
            Ok(left > 0)
        })
    }

    fn connect(&self) -> Result<UnixStream> {
        let path = socket_path(&self.run_dir);
        UnixStream::connect(&path).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::PermissionDenied => "run this as root",
                _ => "is the daemon running on this node, with this --run-dir?",
            };
            anyhow!("cannot connect to {}: {error}; {advice}", path.display())
        })
    }

    fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> io::Result<()> {
        output::print(self.json, value, text)
    }
}

fn percent(part: u64, whole: u64) -> String {
    match whole {
        0 => "-".to_owned(),
        _ => format!("{:.1}%", 100.0 * part as f64 / whole as f64),
    }
}

fn entries(count: usize) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

fn joined(items: &[impl ToString]) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

/// An enum variant's name as JSON spells it, with spaces for underscores.
fn variant_name(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().replace('_', " ")
}
