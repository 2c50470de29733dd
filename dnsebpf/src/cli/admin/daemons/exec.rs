//! The daemon of any node, through the API's exec.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::{Api, Client};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::api::call;
use super::local::STOPPED;
use super::pod::DaemonPod;
use super::released::Tool;
use super::session::{HEARTBEAT, Session};
use super::shutdown::EXIT_WAIT;
use crate::admin::protocol::{Request, TOO_OLD};

/// A rollout has two on a node.
const PODS_TRIED: usize = 3;
const MAX_COMPLAINT: u64 = 4096;
const BUFFER: usize = 16 << 10;
/// Ctrl-R. A terminal answers it with a line, and queues no input.
const REPRINT: &[u8] = b"\x12";
/// Ctrl-C. It is repeated, since one that comes before the process has started is lost.
const INTERRUPT: &[u8] = b"\x03";
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(200);

/// One request, for any number of nodes.
pub struct Exec {
    client: Client,
    request: String,
    /// The same request for a pod of the first release, if it can be put to one.
    tool: Option<Tool>,
    /// In place of the one in each pod's arguments.
    run_dir: Option<String>,
}

/// How a process ended whose reply was not complete.
enum Exit {
    Success,
    Failure(String),
}

impl Exec {
    pub fn new(client: Client, request: &Request, run_dir: Option<String>) -> Result<Self> {
        Ok(Self {
            client,
            request: request.to_line()?.trim_end().to_owned(),
            tool: request.as_released().map(Tool::new),
            run_dir,
        })
    }

    /// Tries the node's pods in turn until one reaches the daemon. The first one's failure counts.
    pub async fn ask(&self, mut session: Session, pods: Vec<DaemonPod>) -> Result<()> {
        let mut first_failure = None;
        for pod in pods.iter().take(PODS_TRIED) {
            match self.ask_in(&mut session, pod).await {
                Err(error) if !session.has_replied => first_failure.get_or_insert(error),
                result => return result,
            };
        }
        Err(first_failure.context("no dnsebpf pod is there")?)
    }

    async fn ask_in(&self, session: &mut Session, pod: &DaemonPod) -> Result<()> {
        let complaint = match self.run(session, pod, None).await? {
            None => return Ok(()),
            Some(Exit::Success) => bail!(STOPPED),
            Some(Exit::Failure(complaint)) => complaint,
        };
        if complaint.contains("executable file not found") {
            bail!("the pod {} does not run dnsebpf", pod.name);
        }
        if !complaint.contains("unrecognized subcommand") {
            bail!(complaint);
        }
        let tool = self.tool.as_ref();
        let tool = tool.with_context(|| format!("{TOO_OLD} or one of its options: upgrade it"))?;
        match self.run(session, pod, Some(tool)).await? {
            None => Ok(()),
            Some(Exit::Success) if session.has_replied && !tool.watches() => Ok(()),
            Some(Exit::Success) => bail!(STOPPED),
            Some(Exit::Failure(complaint)) => bail!(complaint),
        }
    }

    /// Runs the relay, or else `tool`, and delivers what it prints. There is no [`Exit`] if that
    /// was a complete reply.
    async fn run(
        &self,
        session: &mut Session,
        pod: &DaemonPod,
        tool: Option<&Tool>,
    ) -> Result<Option<Exit>> {
        let mut command = vec![pod.program.clone()];
        command.extend(tool.map_or(vec!["relay".into(), self.request.clone()], Tool::arguments));
        let run_dir = self.run_dir.as_ref().or(pod.run_dir.as_ref());
        command.extend(run_dir.map(|dir| format!("--run-dir={dir}")));
        // A runtime does not end a process when its client goes. The relay watches its input for
        // that. A released tool does not, so it gets a terminal, on which we can type Ctrl-C.
        let tty = tool.is_some_and(Tool::watches);
        let parameters = (AttachParams::default().container(&pod.container))
            .stdin(true)
            .tty(tty)
            .stderr(!tty)
            .max_stdout_buf_size(BUFFER);
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let mut process = call(session.timeout, api.exec(&pod.name, command, &parameters)).await?;
        let streams = (process.stdin(), process.stdout(), process.take_status());
        let (Some(stdin), Some(stdout), Some(status)) = streams else {
            bail!("the exec lacks a stream");
        };
        let mut stderr = JoinSet::new();
        if let Some(stream) = process.stderr() {
            stderr.spawn(first_line(stream));
        }
        let shared = Arc::new(Mutex::new(BufReader::new(stdout)));
        let mut stdout = Arc::clone(&shared).lock_owned().await;
        let pending = session.pending.clone();
        tokio::spawn(async move {
            keep_alive_then_end(stdin, &shared, tty).await;
            drop((process, pending));
        });

        while let Some(line) = session.read(&mut *stdout).await.map_err(|error| {
            // Until then nothing shows that the process has even started.
            match session.has_replied {
                true => error,
                false => anyhow!("{error}, or its kubelet may be out of reach"),
            }
        })? {
            let lines = match tool {
                Some(tool) => tool.translate(&line)?,
                None => vec![line],
            };
            for line in lines {
                if session.deliver(line).await?.is_break() {
                    return Ok(None);
                }
            }
        }
        let ending = timeout(EXIT_WAIT, async {
            (status.await, stderr.join_next().await)
        });
        let (status, complaint) = ending.await.unwrap_or_default();
        let complaint = complaint.and_then(Result::ok).filter(|it| !it.is_empty());
        let status = status.context("the connection to the node was lost")?;
        Ok(Some(match status.status.as_deref() {
            Some("Success") => Exit::Success,
            _ => Exit::Failure(
                complaint
                    .or(status.message.map(without_url))
                    .unwrap_or(STOPPED.to_owned()),
            ),
        }))
    }
}

/// Sends heartbeats for as long as the session holds `stdout`, and then ends the process. It is a
/// task of its own, so that it does that however the session ends.
async fn keep_alive_then_end(
    mut stdin: impl AsyncWrite + Unpin,
    stdout: &Mutex<impl AsyncRead + Unpin>,
    tty: bool,
) {
    let heartbeat = if tty { REPRINT } else { b"\n" };
    let mut stdout = tokio::select! {
        stdout = stdout.lock() => stdout,
        () = repeat(&mut stdin, heartbeat, HEARTBEAT) => return,
    };
    if !tty {
        let _ = stdin.shutdown().await;
    }
    let mut sink = tokio::io::sink();
    tokio::select! {
        _ = timeout(EXIT_WAIT, tokio::io::copy(&mut *stdout, &mut sink)) => {}
        () = repeat(&mut stdin, INTERRUPT, INTERRUPT_INTERVAL), if tty => {}
    }
}

async fn repeat(stdin: &mut (impl AsyncWrite + Unpin), bytes: &[u8], interval: Duration) {
    loop {
        sleep(interval).await;
        let _ = stdin.write_all(bytes).await;
    }
}

/// The API server quotes the whole URL at which it could not reach a kubelet.
fn without_url(message: String) -> String {
    match message
        .split_once("error sending request: ")
        .and_then(|(_, rest)| rest.split_once("\": "))
    {
        Some((_, cause)) => format!("the API server cannot reach its kubelet: {cause}"),
        None => message,
    }
}

/// Reads to the end, since a full pipe would hold up the other streams.
async fn first_line(mut stderr: impl AsyncRead + Unpin) -> String {
    let mut start = Vec::new();
    let _ = (&mut stderr)
        .take(MAX_COMPLAINT)
        .read_to_end(&mut start)
        .await;
    let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
    let start = String::from_utf8_lossy(&start);
    let line = start.lines().next().unwrap_or_default();
    line.trim_start_matches("error: ").to_owned()
}
