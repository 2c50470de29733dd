//! Writes replies to an admin connection, one line of JSON each.

use anyhow::Result;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;

/// Lines are written this many at a time, and queries are answered in between.
const LINES_PER_WRITE: usize = 32;

pub struct Replies(pub OwnedWriteHalf);

impl Replies {
    pub async fn send(&mut self, replies: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
        let mut replies = replies.into_iter();
        loop {
            let mut lines = Vec::new();
            for reply in replies.by_ref().take(LINES_PER_WRITE) {
                serde_json::to_writer(&mut lines, &reply)?;
                lines.push(b'\n');
            }
            if lines.is_empty() {
                return Ok(());
            }
            self.0.write_all(&lines).await?;
            tokio::task::yield_now().await;
        }
    }
}
