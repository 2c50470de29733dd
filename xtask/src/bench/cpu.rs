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

/// Holds a process to a tenth of a core, in a cgroup below ours, until dropped.
pub struct Cap {
    group: PathBuf,
    pid: u32,
}

impl Cap {
    pub fn on(pid: u32) -> Result<Self> {
        let (parent, file, limit) = own_cgroup()?;
        let cap = Self {
            group: parent.join(format!("dnsebpf-bench-{}", process::id())),
            pid,
        };
        fs::create_dir(&cap.group).with_context(|| format!("create {}", cap.group.display()))?;
        fs::write(cap.group.join(file), limit).with_context(|| {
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

/// Returns our cgroup, and the file and value that limit a child of it to 10 ms in every 100 ms.
fn own_cgroup() -> Result<(PathBuf, &'static str, &'static str)> {
    let text = fs::read_to_string("/proc/self/cgroup")?;
    let groups = || {
        text.lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'))
    };
    if let Some((_, path)) = groups().find(|(names, _)| names.split(',').any(|name| name == "cpu"))
    {
        return Ok((
            format!("/sys/fs/cgroup/cpu{path}").into(),
            "cpu.cfs_quota_us",
            "10000",
        ));
    }
    let (_, path) = groups()
        .find(|(names, _)| names.is_empty())
        .context("no cgroup")?;
    Ok((
        format!("/sys/fs/cgroup{path}").into(),
        "cpu.max",
        "10000 100000",
    ))
}
