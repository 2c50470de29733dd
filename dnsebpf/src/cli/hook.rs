//! `dnsebpf hook`: helpers for the chart's uninstall hook, since the image has no shell and no
//! kubectl.

use std::process::ExitCode;

use nix::sys::signal::{SigSet, Signal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Do nothing until told to stop
    Idle,
    /// Wait until a DaemonSet in this pod's namespace is ready on all its nodes
    Wait { daemonset: String },
}

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Idle => {
            let signals = Signal::SIGTERM | Signal::SIGINT;
            SigSet::thread_block(&signals)?;
            signals.wait()?;
        }
        Command::Wait { daemonset } => crate::kube::wait_for_daemonset(daemonset, |progress| {
            eprintln!("{daemonset}: {progress}");
        })?,
    }
    Ok(ExitCode::SUCCESS)
}
