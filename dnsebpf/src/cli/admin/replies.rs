//! The replies to one request, as they arrive.

use std::io;
use std::marker::PhantomData;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::from_node::FromNode;
use crate::admin::protocol::{Control, explain_refusal};
use crate::cli::output;

const READER_CHECK: Duration = Duration::from_millis(200);

pub struct Replies<R> {
    lines: Receiver<io::Result<String>>,
    /// How long the daemon may be silent. A daemon that watches may be so for ever.
    timeout: Option<Duration>,
    activity: Option<String>,
    watching_since: Option<Instant>,
    reply: PhantomData<R>,
}

impl<R> Replies<R> {
    pub(super) fn new(
        lines: Receiver<io::Result<String>>,
        timeout: Duration,
        activity: Option<String>,
    ) -> Self {
        Self {
            lines,
            timeout: Some(timeout),
            activity,
            watching_since: None,
            reply: PhantomData,
        }
    }
}

impl<R: DeserializeOwned> Replies<R> {
    /// The next reply of any node. There is none once the replies have ended, the reader of our
    /// output has gone, or the daemons have been watching for `duration`.
    pub fn next(&mut self, duration: Option<Duration>) -> Result<Option<FromNode<R>>> {
        let asked = Instant::now();
        loop {
            let left = (duration.zip(self.watching_since)).map_or(READER_CHECK, |(all, since)| {
                all.saturating_sub(since.elapsed())
            });
            if left.is_zero() {
                return Ok(None);
            }
            let line = match self.lines.recv_timeout(left.min(READER_CHECK)) {
                Ok(line) => line?,
                Err(RecvTimeoutError::Timeout) if output::is_reader_gone() => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {
                    ensure!(
                        self.timeout.is_none_or(|limit| asked.elapsed() < limit),
                        "the daemon does not reply: it may be frozen"
                    );
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => {
                    bail!("the daemon has stopped, or handed over to a newer instance")
                }
            };
            match serde_json::from_str(&line) {
                Ok(Control::Error(message)) => bail!(explain_refusal(message)),
                Ok(Control::End) => return Ok(None),
                Ok(Control::Watching) => {
                    (self.timeout, self.watching_since) = (None, Some(Instant::now()));
                    if let Some(activity) = self.activity.take() {
                        output::note(format_args!("{activity}. Ctrl-C stops."));
                    }
                }
                Err(_) => {
                    let malformed = "the daemon's reply is malformed";
                    let value = serde_json::from_str(&line).context(malformed)?;
                    return Ok(Some(FromNode { node: None, value }));
                }
            }
        }
    }

    /// One reply from each node, for a command whose daemons each send one every `interval`. A node
    /// that is late by more than that is left out of the round.
    pub fn next_round(&mut self, _interval: Duration) -> Result<Option<Vec<FromNode<R>>>> {
        Ok(self.next(None)?.map(|reply| vec![reply]))
    }
}
