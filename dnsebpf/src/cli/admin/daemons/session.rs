//! Follows the lines of each daemon in a task of its own, within limits of time and size.
//!
//! A node may be down, slow or hostile. Whatever it sends or withholds costs only its own reply.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::shutdown::{Pending, Shutdown};
use crate::admin::protocol::{Control, explain_refusal};

/// How often a remote process is told that we are still here. It answers with an empty line.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// How many nodes may be between the request and the end of their reply, or the start of their watch.
const AT_ONCE: usize = 100;
/// By then every node must be that far, unless the timeout itself is longer.
const ALL_WITHIN: Duration = Duration::from_secs(300);
const MAX_LINE: u64 = 16 << 20;
const QUEUED_EVENTS: usize = 32;

#[derive(Debug)]
pub enum Event {
    Watching,
    Reply(String),
    Ended(Result<()>),
}

pub(super) struct Started {
    /// Absent for the local daemon.
    pub node: Option<String>,
    pub task: AbortHandle,
}

pub struct Sessions {
    pub(super) runtime: Handle,
    pub(super) started: Vec<Started>,
    /// With the index into `started`.
    pub(super) events: mpsc::Receiver<(usize, Event)>,
    pub(super) shutdown: Shutdown,
    sender: mpsc::Sender<(usize, Event)>,
    turns: Arc<Semaphore>,
    timeout: Duration,
    deadline: Instant,
}

impl Sessions {
    pub fn new(runtime: &Handle, timeout: Duration) -> Self {
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let _context = runtime.enter();
        Self {
            runtime: runtime.clone(),
            started: Vec::new(),
            events,
            sender,
            turns: Arc::new(Semaphore::new(AT_ONCE)),
            timeout,
            deadline: Instant::now() + ALL_WITHIN.max(timeout),
            shutdown: Shutdown::default(),
        }
    }

    /// Has a signal that ends this process end the sessions first.
    pub fn end_on_signals(&self) {
        self.shutdown.on_signals(&self.runtime);
    }

    pub fn start<F>(
        &mut self,
        node: Option<String>,
        follow: impl FnOnce(Session) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<()>> + Send,
    {
        let (index, sender, turns) = (self.started.len(), self.sender.clone(), self.turns.clone());
        let (timeout, deadline) = (self.timeout, self.deadline);
        let pending = self.shutdown.pending();
        let task = async move {
            let result = match timeout_at(deadline, turns.acquire_owned()).await {
                Ok(turn) if Instant::now() < deadline => {
                    let session = Session {
                        index,
                        sender: sender.clone(),
                        turn: turn.ok(),
                        pending,
                        has_replied: false,
                        timeout,
                        deadline,
                    };
                    follow(session).await
                }
                _ => Err(anyhow!("it was not asked, since other nodes took too long")),
            };
            let _ = sender.send((index, Event::Ended(result))).await;
        };
        let task = self
            .runtime
            .spawn(self.shutdown.cancels(task))
            .abort_handle();
        self.started.push(Started { node, task });
    }
}

pub struct Session {
    index: usize,
    sender: mpsc::Sender<(usize, Event)>,
    /// Given up once the daemon watches.
    turn: Option<OwnedSemaphorePermit>,
    pub pending: Pending,
    pub has_replied: bool,
    pub timeout: Duration,
    deadline: Instant,
}

impl Session {
    pub fn is_watching(&self) -> bool {
        self.turn.is_none()
    }

    /// The next line, or none at the end. A daemon that watches has to send only heartbeats.
    pub async fn read(&self, reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<String>> {
        let patience = if self.is_watching() {
            self.timeout + HEARTBEAT
        } else {
            ensure!(Instant::now() < self.deadline, "its reply takes too long");
            self.timeout
        };
        let frozen = || anyhow!("the daemon does not reply: it may be frozen");
        (timeout(patience, read_line(reader)).await).map_err(|_| frozen())?
    }

    /// Passes one line of the protocol on, and breaks if it is the last.
    pub async fn deliver(&mut self, line: String) -> Result<ControlFlow<()>> {
        if line.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        self.has_replied = true;
        let event = match serde_json::from_str(&line) {
            Ok(Control::Error(message)) => bail!(explain_refusal(message)),
            Ok(Control::End) => return Ok(ControlFlow::Break(())),
            Ok(Control::Watching) => {
                self.turn = None;
                Event::Watching
            }
            Err(_) => Event::Reply(line),
        };
        let sent = self.sender.send((self.index, event)).await;
        sent.context("nobody listens")?;
        Ok(ControlFlow::Continue(()))
    }
}

/// A last line that was cut short counts as none.
pub async fn read_line(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<String>> {
    let mut line = Vec::new();
    let length = reader.take(MAX_LINE).read_until(b'\n', &mut line).await?;
    let is_whole = line.ends_with(b"\n");
    ensure!(
        is_whole || (length as u64) < MAX_LINE,
        "a line of its reply is too long"
    );
    Ok(is_whole.then(|| String::from_utf8_lossy(line.trim_ascii_end()).into_owned()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::io::{AsyncWriteExt, BufReader};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(15);

    async fn follow(mut session: Session, lines: impl tokio::io::AsyncRead + Unpin) -> Result<()> {
        let mut lines = BufReader::new(lines);
        while let Some(line) = session.read(&mut lines).await? {
            let _ = session.deliver(line).await?;
        }
        Ok(())
    }

    async fn next_failure(sessions: &mut Sessions) -> String {
        loop {
            if let (_, Event::Ended(result)) = sessions.events.recv().await.unwrap() {
                return result.unwrap_err().to_string();
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn five_thousand_silent_nodes_take_bounded_time_and_connections() {
        static ASKED: AtomicUsize = AtomicUsize::new(0);
        let (started, mut sessions) = (Instant::now(), Sessions::new(&Handle::current(), TIMEOUT));
        for _ in 0..5000 {
            sessions.start(None, async |session| {
                ASKED.fetch_add(1, Relaxed);
                let (_open, silent) = tokio::io::duplex(1);
                follow(session, silent).await
            });
        }
        tokio::time::sleep(TIMEOUT / 2).await;
        assert_eq!(ASKED.load(Relaxed), AT_ONCE);
        let mut frozen = 0;
        for _ in 0..5000 {
            frozen += usize::from(next_failure(&mut sessions).await.contains("frozen"));
        }
        assert_eq!(frozen, ASKED.load(Relaxed));
        assert!(started.elapsed() <= ALL_WITHIN + TIMEOUT);
    }

    /// Follows a node that sends `first`, and then a few minutes of heartbeats, and then nothing.
    async fn after_heartbeats(first: &'static str) -> (String, Duration) {
        let (started, mut sessions) = (Instant::now(), Sessions::new(&Handle::current(), TIMEOUT));
        let (mut node, lines) = tokio::io::duplex(1024);
        sessions.start(None, |session| follow(session, lines));
        tokio::spawn(async move {
            node.write_all(first.as_bytes()).await?;
            for _ in 0..60 {
                tokio::time::sleep(HEARTBEAT).await;
                node.write_all(b"\n").await?;
            }
            std::future::pending::<std::io::Result<()>>().await
        });
        (next_failure(&mut sessions).await, started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn heartbeats_keep_up_a_watch_but_not_a_reply_that_should_end() {
        let (cause, elapsed) = after_heartbeats("\"watching\"\n").await;
        assert!(cause.contains("frozen"), "{cause}");
        assert_eq!(elapsed, 61 * HEARTBEAT + TIMEOUT);
        let (cause, elapsed) = after_heartbeats("").await;
        assert_eq!((&*cause, elapsed), ("its reply takes too long", ALL_WITHIN));
    }

    #[tokio::test]
    async fn an_endless_line_is_refused() {
        let mut sessions = Sessions::new(&Handle::current(), 10 * TIMEOUT);
        sessions.start(None, |session| follow(session, tokio::io::repeat(b'x')));
        assert!(next_failure(&mut sessions).await.contains("too long"));
    }
}
