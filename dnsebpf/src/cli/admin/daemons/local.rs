//! The daemon of this node, through its socket.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::session::{Session, read_line};

pub const STOPPED: &str = "the daemon has stopped, or handed over to a newer instance";

pub async fn local(mut session: Session, socket: PathBuf, request: String) -> Result<()> {
    let stream = UnixStream::connect(&socket).await;
    let mut stream = BufReader::new(stream.map_err(|error| cannot_connect(&socket, &error))?);
    // Ignore a failed write. A daemon that refuses us sends its reason before it closes, and that
    // is the more useful error.
    let _ = stream.write_all(request.as_bytes()).await;
    loop {
        // The socket itself carries no heartbeats.
        let line = if session.is_watching() {
            read_line(&mut stream).await?
        } else {
            session.read(&mut stream).await?
        };
        let Some(line) = line else { bail!(STOPPED) };
        if session.deliver(line).await?.is_break() {
            return Ok(());
        }
    }
}

pub fn cannot_connect(socket: &Path, error: &io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => "run this as root",
        _ => "is the daemon running on this node, with this --run-dir?",
    };
    anyhow!("cannot connect to {}: {error}; {advice}", socket.display())
}
