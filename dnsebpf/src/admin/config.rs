//! The configuration in force, for `dnsebpf config`.
//!
//! It can be megabytes long. Another thread writes it, and waits for each piece to be sent.

use std::fmt::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::protocol::config::ConfigReply;
use super::replies::Replies;
use crate::runtime::Instance;

const PIECE_BYTES: usize = 16 << 10;
/// A client that does not read would keep a replaced configuration in memory.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn send(instance: &Instance, replies: &mut Replies) -> Result<()> {
    let provenance = instance.applied.load().provenance.clone();
    let mut set_aside = instance.sources.lock().clone();
    set_aside.retain(|source| source.error.is_some());
    let left = instance.left_to_cluster_dns.lock().clone();
    let (outbox, mut pieces) = mpsc::channel(1);
    let writing = spawn_blocking(move || {
        let piece = String::new();
        let mut out = Pieces { piece, outbox };
        provenance.write_corefile(&set_aside, &left, &mut out)?;
        out.flush()
    });
    while let Some(piece) = pieces.recv().await {
        let sending = timeout(SEND_TIMEOUT, replies.send([ConfigReply::Text(piece)]));
        sending.await.context("the client does not read")??;
    }
    Ok(writing.await??)
}

struct Pieces {
    piece: String,
    outbox: mpsc::Sender<String>,
}

impl Pieces {
    fn flush(&mut self) -> fmt::Result {
        let piece = std::mem::take(&mut self.piece);
        self.outbox.blocking_send(piece).map_err(|_| fmt::Error)
    }
}

impl Write for Pieces {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        while !text.is_empty() {
            let (start, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
            self.piece += start;
            text = rest;
            if self.piece.len() >= PIECE_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }
}
