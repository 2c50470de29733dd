//! Accepts root's connections, and answers one request on each.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::IgnoredAny;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::protocol::{Envelope, Flushed, Reply, Request, Selection, VERSION};
use super::{entries, inspect, socket_path, top, trace};
use crate::observe::{Instance, keep_trying};
use crate::wire::Name;

const MAX_SESSIONS: usize = 8;
const MAX_REQUEST_LEN: u64 = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Lines are written this many at a time, and DNS runs in between.
const LINES_PER_WRITE: usize = 32;
const RETRY: Duration = Duration::from_secs(1);

/// Replaces any socket that is there, so it is for the instance that holds the lock. It never returns.
pub async fn serve(daemon: Arc<Instance>) {
    let path = socket_path(&daemon.settings.run_dir);
    let listener = keep_trying(format!("operators at {}", path.display()), || bind(&path)).await;
    let mut sessions = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        while sessions.try_join_next().is_some() {}
        if sessions.len() < MAX_SESSIONS {
            sessions.spawn(session(stream, Arc::clone(&daemon)));
        } else {
            let busy = Reply::Error(format!("{MAX_SESSIONS} sessions are already open"));
            let _ = timeout(RETRY, Replies(stream.into_split().1).send([busy])).await;
        }
    }
}

fn bind(path: &Path) -> std::io::Result<UnixListener> {
    // If this fails for any reason but absence, so does binding.
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn session(stream: UnixStream, daemon: Arc<Instance>) {
    let own = nix::unistd::geteuid().as_raw();
    let is_root = stream
        .peer_cred()
        .is_ok_and(|peer| [0, own].contains(&peer.uid()));
    let (reader, writer) = stream.into_split();
    let (mut reader, mut replies) = (BufReader::new(reader), Replies(writer));
    let served = async {
        let request = read_request(&mut reader).await?;
        ensure!(is_root, "only root may use this socket");
        tokio::select! {
            biased;
            served = respond(request, &daemon, &mut replies) => served,
            // The client has gone, so tracing stops even on a quiet node.
            _ = reader.read_u8() => Ok(()),
        }
    };
    let last = served
        .await
        .map_or_else(|error| Reply::Error(format!("{error:#}")), |()| Reply::End);
    let _ = replies.send([last]).await;
}

async fn read_request(reader: &mut BufReader<OwnedReadHalf>) -> Result<Request> {
    let mut line = String::new();
    let mut reader = reader.take(MAX_REQUEST_LEN);
    timeout(REQUEST_TIMEOUT, reader.read_line(&mut line))
        .await
        .context("no request came")??;
    let malformed = "the request is malformed";
    let Envelope::<IgnoredAny> { version, .. } = serde_json::from_str(&line).context(malformed)?;
    ensure!(
        version == VERSION,
        "the daemon speaks version {VERSION} of this protocol, not {version}: use its own binary"
    );
    Ok(serde_json::from_str::<Envelope<Request>>(&line)
        .context(malformed)?
        .request)
}

async fn respond(request: Request, daemon: &Instance, replies: &mut Replies) -> Result<()> {
    match request {
        Request::Status => {
            replies
                .send([Reply::Status(Box::new(inspect::status(daemon)))])
                .await
        }
        Request::Top { interval, rows } => top::stream(daemon, replies, interval, rows).await,
        Request::Trace { pod, name } => {
            trace::stream(
                daemon,
                replies,
                pod.as_deref(),
                parse_name(name.as_deref())?,
            )
            .await
        }
        Request::CacheList(selection) => {
            let entries = entries::snapshot(&daemon.cache, selector(&selection)?);
            replies
                .send(entries.into_iter().map(entries::describe))
                .await
        }
        Request::CacheFlush(selection) => {
            let flushed = daemon.cache.flush(selector(&selection)?);
            tracing::info!("flushed {flushed} cache entries at an operator's request");
            replies.send([Reply::Flushed(Flushed { flushed })]).await
        }
    }
}

fn parse_name(text: Option<&str>) -> Result<Name> {
    let text = text.unwrap_or(".");
    text.parse()
        .map_err(|error| anyhow!("`{text}` is not a domain name: {error}"))
}

fn selector(selection: &Selection) -> Result<impl Fn(&Name) -> bool + use<>> {
    let selected = parse_name(selection.name.as_deref())?;
    let subdomains = selection.subdomains || selection.name.is_none();
    Ok(move |name: &Name| *name == selected || subdomains && name.is_within(&selected))
}

pub struct Replies(OwnedWriteHalf);

impl Replies {
    pub async fn send(&mut self, replies: impl IntoIterator<Item = Reply>) -> Result<()> {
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
