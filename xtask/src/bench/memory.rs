//! Reading and showing sizes of memory.

use std::fs;

use anyhow::{Context, Result};
use dnsebpf_tests::Process;

/// A size from the process's `status` file in /proc.
pub fn status_bytes(process: &Process, label: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
    let size = status.lines().find_map(|line| line.strip_prefix(label));
    let size = size.with_context(|| format!("no {label}"))?;
    Ok(size.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
