//! Accepts root's connections, and answers one request on each.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, copy_bidirectional};
use tokio::net::unix::OwnedReadHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::name_filter::parse_name;
use super::protocol::cache::{FlushReply, Flushed, Selection};
use super::protocol::status::StatusReply;
use super::protocol::{Control, Request};
use super::replies::Replies;
use super::{config, entries, explain, failures, inspect, preview, standby, top, trace};
use crate::runtime::{Instance, keep_trying};
use crate::wire::Name;

const MAX_SESSIONS: usize = 8;
const MAX_REQUEST_LEN: u64 = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);
/// For telling a client that there are too many sessions.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

pub fn socket_path(run_dir: &Path) -> PathBuf {
    run_dir.join("admin.sock")
}

/// Replaces any socket that is there, so only the instance that holds the lock may call it. It
/// never returns.
pub async fn serve(instance: Arc<Instance>) {
    let path = socket_path(&instance.settings.run_dir);
    accept(instance, path, session_with_owner).await;
}

/// Answers what the lock's holder passes on. Call it once this instance holds the hooks.
pub(crate) async fn serve_as_owner(instance: Arc<Instance>) {
    let path = standby::owner_socket_path(&instance.settings.run_dir);
    accept(instance, path, session).await;
}

async fn accept<F>(
    instance: Arc<Instance>,
    path: PathBuf,
    session: fn(UnixStream, Arc<Instance>) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = keep_trying(format!("operators at {}", path.display()), || bind(&path)).await;
    let mut sessions = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while sessions.try_join_next().is_some() {}
        if sessions.len() < MAX_SESSIONS {
            sessions.spawn(session(stream, Arc::clone(&instance)));
        } else {
            let busy = Control::Error(format!("{MAX_SESSIONS} sessions are already open"));
            let _ = timeout(REFUSAL_TIMEOUT, Replies(stream.into_split().1).send([busy])).await;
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

/// Whether the peer is root, or the daemon's own user.
fn is_allowed(stream: &UnixStream) -> bool {
    let own = nix::unistd::geteuid().as_raw();
    (stream.peer_cred()).is_ok_and(|peer| [0, own].contains(&peer.uid()))
}

async fn session_with_owner(mut stream: UnixStream, instance: Arc<Instance>) {
    if is_allowed(&stream)
        && let Some(mut owner) = standby::connect_to_owner(&instance).await
    {
        let _ = copy_bidirectional(&mut stream, &mut owner).await;
    } else {
        session(stream, instance).await;
    }
}

async fn session(stream: UnixStream, instance: Arc<Instance>) {
    let is_allowed = is_allowed(&stream);
    let (reader, writer) = stream.into_split();
    let (mut reader, mut replies) = (BufReader::new(reader), Replies(writer));
    let served = async {
        let request = read_request(&mut reader).await?;
        ensure!(is_allowed, "only root may use this socket");
        tokio::select! {
            biased;
            served = respond(request, &instance, &mut replies) => served,
            // The client has gone, so tracing stops even on a quiet node.
            _ = reader.read_u8() => Ok(()),
        }
    };
    let last = served.await.map_or_else(
        |error| Control::Error(format!("{error:#}")),
        |()| Control::End,
    );
    let _ = replies.send([last]).await;
}

async fn read_request(reader: &mut BufReader<OwnedReadHalf>) -> Result<Request> {
    let mut line = String::new();
    let mut reader = reader.take(MAX_REQUEST_LEN);
    timeout(REQUEST_TIMEOUT, reader.read_line(&mut line))
        .await
        .context("no request came")??;
    Request::from_line(&line)
}

async fn respond(request: Request, instance: &Instance, replies: &mut Replies) -> Result<()> {
    match request {
        Request::Status => {
            let status = inspect::full_status(instance);
            replies.send([StatusReply { status }]).await
        }
        Request::Top(request) => top::stream(instance, replies, request).await,
        Request::Config => config::send(instance, replies).await,
        Request::Explain(request) => explain::send(instance, replies, request).await,
        Request::Preview => replies.send(preview::report(instance)?).await,
        Request::Trace(request) => trace::stream(instance, replies, request).await,
        Request::Failures(request) => failures::list(instance, replies, request).await,
        Request::CacheList(selection) => {
            entries::list(&instance.cache, selector(&selection)?, replies).await
        }
        Request::CacheFlush(selection) => {
            let mut purge = instance.cache.invalidate(None, selector(&selection)?);
            // In a task, so that it is not left half done if the operator hangs up.
            let flushed = tokio::spawn(async move { purge.finish().await }).await?;
            tracing::info!(
                "flushed the cache at an operator's request; entries dropped: {flushed}"
            );
            replies
                .send([FlushReply::Flushed(Flushed { flushed })])
                .await
        }
    }
}

fn selector(selection: &Selection) -> Result<impl Fn(&Name) -> bool + use<>> {
    let selected = parse_name(selection.name.as_deref())?;
    let subdomains = selection.subdomains || selection.name.is_none();
    Ok(move |name: &Name| *name == selected || subdomains && name.is_within(&selected))
}
