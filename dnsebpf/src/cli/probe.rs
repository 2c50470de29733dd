//! `dnsebpf probe`: kubelet's check of one instance, while another may share the node's ports.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::runtime::Phase;

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dnsebpf run --probe-socket /run/probe/socket
  dnsebpf probe ready --probe-socket /run/probe/socket")]
pub struct Args {
    check: Check,
    /// The socket that the instance was given
    #[arg(long, value_name = "PATH", env = "DNSEBPF_PROBE_SOCKET")]
    probe_socket: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Check {
    /// It has started, and the thread that answers queries responds
    Live,
    /// It also gets answers for the cluster's zone, and serves every steered address
    Ready,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut phase = String::new();
    UnixStream::connect(&args.probe_socket)
        .and_then(|stream| {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.take(64).read_to_string(&mut phase)
        })
        .with_context(|| format!("no answer at {}", args.probe_socket.display()))?;
    let passes = |known: &Phase| match args.check {
        Check::Live => *known != Phase::Starting,
        Check::Ready => *known == Phase::Serving,
    };
    let passing = Phase::ALL.iter().filter(|known| passes(known));
    ensure!(
        passing.map(|known| known.name()).any(|name| name == phase),
        "its phase is {phase}"
    );
    Ok(ExitCode::SUCCESS)
}
