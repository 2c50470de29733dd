//! `dnsebpf uninstall`.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::output;
use crate::config::{Settings, parse_duration};
use crate::daemon::lock;
use crate::{dataplane, host, state};

/// Longer than an instance takes to get the lock that another has released.
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "\
Pods that are set to ask only the local address cannot resolve afterwards.

Examples:
  dnsebpf uninstall
  dnsebpf uninstall --wait 60s    Right after deleting the DaemonSet")]
pub struct Args {
    /// The daemon's --pin-dir
    #[arg(long, value_name = "DIR", env = "DNSEBPF_PIN_DIR", default_value = Settings::PIN_DIR)]
    pin_dir: PathBuf,
    /// The daemon's --state-dir
    #[arg(long, value_name = "DIR", default_value = Settings::STATE_DIR)]
    state_dir: PathBuf,
    /// The daemon's --run-dir
    #[arg(long, value_name = "DIR", default_value = Settings::RUN_DIR)]
    run_dir: PathBuf,
    /// Do nothing if the node's last daemon had another name in this variable
    #[arg(long, value_name = "NAME", env = lock::INSTALLATION_VARIABLE)]
    installation: Option<String>,
    /// How long to wait for a daemon that is still stopping
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    wait: Duration,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    /// The installation that the node was left to.
    served_by: Option<String>,
    restored: Option<String>,
    removed: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    output::print(args.json, &uninstall(args)?, render)?;
    Ok(ExitCode::SUCCESS)
}

fn render(report: &Report) -> String {
    if let Some(installation) = &report.served_by {
        return format!("nothing removed: this node is served by {installation}\n");
    }
    if report.removed.is_empty() && report.restored.is_none() {
        return "nothing to remove\n".to_owned();
    }
    let restored = report
        .restored
        .iter()
        .map(|path| format!("restored {path}\n"));
    let removed = report
        .removed
        .iter()
        .map(|item| format!("removed {item}\n"));
    restored.chain(removed).collect()
}

fn uninstall(args: &Args) -> Result<Report> {
    // A node that has run no daemon since it booted has no such file.
    let run_lock = File::options()
        .write(true)
        .open(lock::path(&args.run_dir))
        .ok();
    if let Owner::Other(installation) = wait_for_daemon(args, run_lock.as_ref())? {
        return Ok(Report {
            served_by: Some(installation),
            ..Report::default()
        });
    }
    // Restore resolv.conf first. Otherwise its first resolver would be an address that no longer
    // exists.
    let restored = host::restore(&args.state_dir)?;
    let mut removed = dataplane::uninstall(&args.pin_dir)?;
    removed.extend(
        state::remove_all(&args.state_dir)?
            .iter()
            .map(|path| path.display().to_string()),
    );
    if let Some(file) = &run_lock {
        file.set_len(0)?;
    }
    Ok(Report {
        served_by: None,
        restored: restored.map(|path| path.display().to_string()),
        removed,
    })
}

/// Whose the node's hooks and files are.
enum Owner {
    Us,
    Other(String),
}

/// Waits until no daemon runs, or another installation's does. In the first case `run_lock` is held
/// on return, which keeps a second `uninstall` out.
fn wait_for_daemon(args: &Args, run_lock: Option<&File>) -> Result<Owner> {
    let deadline = Instant::now() + args.wait;
    let mut was_running = false;
    loop {
        if let (Some(own), Some(last)) = (&args.installation, lock::installation(&args.run_dir))
            && *own != last
        {
            return Ok(Owner::Other(last));
        }
        // Without a bpffs, only the lock shows that a daemon runs.
        let is_held = |file: &File| matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        let is_running = dataplane::is_running(&args.pin_dir) || run_lock.is_some_and(is_held);
        // When a daemon has just gone, another may be about to take its place.
        if !is_running && !was_running {
            return Ok(Owner::Us);
        }
        anyhow::ensure!(
            !is_running || Instant::now() < deadline,
            "dnsebpf is still running on this node; stop it first"
        );
        run_lock.map(File::unlock).transpose()?;
        was_running = is_running;
        std::thread::sleep(POLL);
    }
}
