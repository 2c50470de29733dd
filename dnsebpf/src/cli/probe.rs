//! `dnsebpf probe`: kubelet's check of one instance. It uses a Unix socket, because during a
//! rollout two instances share the node's ports.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::output;
use crate::runtime::Phase;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dnsebpf run --probe-socket /run/probe/socket
  dnsebpf probe ready --probe-socket /run/probe/socket")]
pub struct Args {
    check: Check,
    /// The socket that the instance was given
    #[arg(long, value_name = "PATH", env = "DNSEBPF_PROBE_SOCKET")]
    probe_socket: PathBuf,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Check {
    /// It has started, and the thread that answers queries responds
    Live,
    /// It also gets answers for the cluster's zone, and serves every steered address
    Ready,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut reply = String::new();
    UnixStream::connect(&args.probe_socket)
        .and_then(|stream| {
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.take(64).read_to_string(&mut reply)
        })
        .with_context(|| format!("no answer at {}", args.probe_socket.display()))?;
    let phase = Phase::ALL.into_iter().find(|phase| phase.name() == reply);
    let passes = phase.is_some_and(|phase| match args.check {
        Check::Live => phase != Phase::Starting,
        Check::Ready => phase == Phase::Serving,
    });
    let result = json!({"passed": passes, "phase": reply});
    output::print(args.json, &result, |_| String::new())?;
    ensure!(passes, "its phase is {reply}");
    Ok(ExitCode::SUCCESS)
}
