//! Reading how much memory a process uses.

use std::collections::HashMap;
use std::fs;

use crate::process::Process;

/// The memory that a process uses, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// Resident memory, without the mapped parts of BPF maps.
    pub resident: u64,
    /// Every BPF map that the process holds open.
    pub maps: u64,
}

impl Memory {
    pub fn total(&self) -> u64 {
        self.resident + self.maps
    }
}

impl Process {
    /// A size from its `status` file in /proc, such as `VmHWM:`.
    pub fn status_bytes(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()));
        number_after(label, &status.expect("a running process")).expect("a size's label") * 1024
    }

    /// The highest [`Memory::resident`] so far. `VmHWM` alone would count the mapped maps too.
    pub fn peak_resident(&self) -> u64 {
        let [highest, now] = ["VmHWM:", "VmRSS:"].map(|label| self.status_bytes(label));
        self.memory().resident + highest.saturating_sub(now)
    }

    pub fn memory(&self) -> Memory {
        let proc = format!("/proc/{}", self.pid());
        let smaps = fs::read_to_string(format!("{proc}/smaps")).expect("a running process");
        let (mut resident, mut in_bpf_map) = (0, false);
        for line in smaps.lines() {
            in_bpf_map |= line.ends_with("bpf-map");
            if let Some(kibibytes) = number_after("Rss:", line) {
                resident += if in_bpf_map { 0 } else { kibibytes * 1024 };
                in_bpf_map = false;
            }
        }
        let maps: HashMap<u64, u64> = fs::read_dir(format!("{proc}/fdinfo"))
            .expect("a running process")
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
            .filter_map(|info| number_after("map_id:", &info).zip(number_after("memlock:", &info)))
            .collect();
        Memory {
            resident,
            maps: maps.values().sum(),
        }
    }
}

fn number_after(label: &str, text: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}
