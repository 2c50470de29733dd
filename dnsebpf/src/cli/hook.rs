//! `dnsebpf hook`: helpers for the chart's uninstall hook, since the image has no shell and no
//! kubectl.

use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};

use crate::config::parse_duration;
use crate::kube::{self, BestEffort};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Do nothing until told to stop
    Idle,
    /// Wait until a DaemonSet in this pod's namespace is ready on all its nodes
    Wait {
        daemonset: String,
        /// Also wait for this DaemonSet, whose pods may be unable to start on some nodes
        #[arg(long, value_name = "DAEMONSET", env = "DNSEBPF_BEST_EFFORT")]
        best_effort: Option<String>,
        /// Give up on that one when none of its pods has become ready for this long
        #[arg(long, value_name = "DURATION", env = "DNSEBPF_PATIENCE", default_value = "60s", value_parser = parse_duration)]
        patience: Duration,
    },
}

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Idle => {
            let signals = Signal::SIGTERM | Signal::SIGINT;
            SigSet::thread_block(&signals)?;
            signals.wait()?;
        }
        Command::Wait {
            daemonset,
            best_effort,
            patience,
        } => {
            let best_effort = best_effort.as_deref().map(|name| BestEffort {
                name,
                patience: *patience,
            });
            kube::wait_for_daemonsets(daemonset, best_effort, |name, progress| {
                eprintln!("{name}: {progress}");
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
