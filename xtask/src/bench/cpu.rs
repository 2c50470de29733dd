//! Measuring and limiting processor time.

use std::fs;
use std::path::PathBuf;
use std::process;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// Measures how long the machine's cores are busy, so that the kernel's work for a query counts too.
pub struct MachineTime {
    start: Instant,
    idle: Duration,
}

impl MachineTime {
    pub fn start() -> Result<Self> {
        Ok(Self {
            idle: idle_time()?.0,
            start: Instant::now(),
        })
    }

    pub fn spent(&self) -> Result<Duration> {
        let elapsed = self.start.elapsed();
        let (idle, cores) = idle_time()?;
        Ok((elapsed * cores).saturating_sub(idle.saturating_sub(self.idle)))
    }
}

/// Returns the idle time of all cores together, and their number. The kernel measures idle time
/// exactly, whereas it only samples busy time at each tick.
fn idle_time() -> Result<(Duration, u32)> {
    const TICK: Duration = Duration::from_millis(10);
    let text = fs::read_to_string("/proc/stat")?;
    let ticks: Vec<u64> = text
        .split_whitespace()
        .skip(1)
        .map_while(|word| word.parse().ok())
        .collect();
    let [_, _, _, idle, waiting, _, _, stolen, ..] = ticks[..] else {
        bail!("/proc/stat has too few columns");
    };
    let cores = text.lines().filter(|line| line.starts_with("cpu")).count() - 1;
    Ok((TICK.mul_f64((idle + waiting + stolen) as f64), cores as u32))
}

pub fn process_time(pid: u32) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(pid as i32))?
        .now()?
        .into())
}

/// A container's CPU request or limit, in thousandths of a core.
#[derive(Clone, Copy)]
pub enum Allowance {
    Request(u32),
    Limit(u32),
}

impl Allowance {
    /// Returns the cgroup's file and its value. A limit is for a period of 100 ms, the default.
    fn setting(self, is_version_2: bool) -> (&'static str, u32) {
        match (self, is_version_2) {
            (Self::Request(millicores), false) => ("cpu.shares", millicores * 1024 / 1000),
            (Self::Request(millicores), true) => ("cpu.weight", (millicores / 10).max(1)),
            (Self::Limit(millicores), false) => ("cpu.cfs_quota_us", millicores * 100),
            (Self::Limit(millicores), true) => ("cpu.max", millicores * 100),
        }
    }
}

/// Holds a process to an allowance, in a cgroup below ours, until dropped.
pub struct Cap {
    group: PathBuf,
    pid: u32,
}

impl Cap {
    pub fn on(pid: u32, allowance: Allowance) -> Result<Self> {
        let (parent, is_version_2) = own_cgroup()?;
        let (file, value) = allowance.setting(is_version_2);
        let cap = Self {
            group: parent.join(format!("dnsebpf-bench-{}", process::id())),
            pid,
        };
        fs::create_dir(&cap.group).with_context(|| format!("create {}", cap.group.display()))?;
        fs::write(cap.group.join(file), value.to_string()).with_context(|| {
            format!("{} does not delegate the cpu controller", parent.display())
        })?;
        fs::write(cap.group.join("cgroup.procs"), pid.to_string())?;
        Ok(cap)
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        let _ = fs::write(
            self.group.with_file_name("cgroup.procs"),
            self.pid.to_string(),
        );
        if let Err(error) = fs::remove_dir(&self.group) {
            eprintln!("warning: cannot remove {}: {error}", self.group.display());
        }
    }
}

/// Returns our cgroup for the cpu controller, and whether it is of version 2.
fn own_cgroup() -> Result<(PathBuf, bool)> {
    let text = fs::read_to_string("/proc/self/cgroup")?;
    let groups = || {
        text.lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'))
    };
    if let Some((_, path)) = groups().find(|(names, _)| names.split(',').any(|name| name == "cpu"))
    {
        return Ok((format!("/sys/fs/cgroup/cpu{path}").into(), false));
    }
    let (_, path) = groups()
        .find(|(names, _)| names.is_empty())
        .context("no cgroup")?;
    Ok((format!("/sys/fs/cgroup{path}").into(), true))
}
