//! `dnsebpf uninstall`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::config::{Settings, parse_duration};
use crate::{dataplane, host, state};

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
    /// How long to wait for a daemon that is still stopping
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    wait: Duration,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let deadline = Instant::now() + args.wait;
    while dataplane::is_running(&args.pin_dir) {
        anyhow::ensure!(
            Instant::now() < deadline,
            "dnsebpf is still running on this node; stop it first"
        );
        std::thread::sleep(POLL);
    }
    // Restore resolv.conf first. Otherwise its first resolver would be an address that no longer
    // exists.
    let restored = host::restore(&args.state_dir)?;
    if let Some(path) = &restored {
        println!("restored {}", path.display());
    }
    let mut removed = dataplane::uninstall(&args.pin_dir)?;
    removed.extend(
        state::remove_all(&args.state_dir)?
            .iter()
            .map(|path| path.display().to_string()),
    );
    for item in &removed {
        println!("removed {item}");
    }
    if removed.is_empty() && restored.is_none() {
        println!("nothing to remove");
    }
    Ok(ExitCode::SUCCESS)
}
