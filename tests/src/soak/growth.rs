//! What must not grow, measured in the calm after each fault.

use std::fmt::Write;
use std::fs;
use std::time::{Duration, Instant};

use super::testbed::Testbed;
use crate::Daemon;

/// A daemon takes a third of this to fill its cache and to see each kind of reply and fault.
const SHORTEST_TELLING_LIFE: Duration = Duration::from_secs(180);

struct Measure {
    name: &'static str,
    read: fn(&Testbed, &Daemon) -> u64,
    /// How far it moves up and down in a daemon that leaks nothing.
    noise: u64,
    /// It rises at first, until the daemon has seen everything.
    warms_up: bool,
}

const MEASURES: [Measure; 6] = [
    Measure {
        name: "resident KiB",
        read: |_, daemon| daemon.memory().resident >> 10,
        noise: 2048,
        warms_up: true,
    },
    Measure {
        name: "descriptors",
        read: |_, daemon| count_in_proc(daemon, "fd"),
        noise: 8,
        warms_up: true,
    },
    Measure {
        name: "threads",
        read: |_, daemon| count_in_proc(daemon, "task"),
        noise: 2,
        warms_up: false,
    },
    Measure {
        name: "metric series",
        read: |_, daemon| daemon.metrics().samples.len() as u64,
        noise: 8,
        warms_up: true,
    },
    Measure {
        name: "pins",
        read: |testbed, _| Footprint::of(testbed).pins,
        // A stopped instance's pins stay until the next one starts.
        noise: 8,
        warms_up: false,
    },
    Measure {
        name: "interfaces",
        read: |testbed, _| Footprint::of(testbed).interfaces,
        noise: 0,
        warms_up: false,
    },
];

fn count_in_proc(daemon: &Daemon, directory: &str) -> u64 {
    let entries = fs::read_dir(format!("/proc/{}/{directory}", daemon.pid()));
    entries.expect("a running daemon").count() as u64
}

/// What instances can leave behind on the node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Footprint {
    pins: u64,
    interfaces: u64,
}

impl Footprint {
    pub fn of(testbed: &Testbed) -> Self {
        let count = |command| testbed.rig.sh(command).lines().count() as u64;
        Self {
            pins: count("find /sys/fs/bpf"),
            interfaces: count("ls /sys/class/net"),
        }
    }
}

/// The samples of one daemon's life.
#[derive(Default)]
pub struct Growth(Vec<(Instant, [u64; MEASURES.len()])>);

impl Growth {
    pub fn sample(&mut self, testbed: &Testbed, daemon: &Daemon) {
        let values = MEASURES.map(|measure| (measure.read)(testbed, daemon));
        self.0.push((Instant::now(), values));
    }

    /// Returns a table, and the names of the measures that rose from the second third of the samples
    /// to the last. Medians are compared, since a sample can catch the tail of a fault.
    pub fn judge(&self) -> (String, Vec<&'static str>) {
        let [(born, _), _, .., (last, _)] = self.0[..] else {
            let text = "No daemon lived long enough for its growth to be measured.\n";
            return (text.to_owned(), Vec::new());
        };
        let (life, count) = (last - born, self.0.len());
        let mut table = format!(
            "The last daemon, over {} s: medians of {count} samples, by thirds\n\
             {:<16}{:>8}{:>8}{:>8}{:>8}\n",
            life.as_secs(),
            "",
            "first",
            "second",
            "last",
            "most"
        );
        let mut grown = Vec::new();
        for (index, measure) in MEASURES.iter().enumerate() {
            let values: Vec<_> = self.0.iter().map(|(_, values)| values[index]).collect();
            let [first, second, last] =
                [0, 1, 2].map(|third| median(&values[count * third / 3..count * (third + 1) / 3]));
            let most = values.iter().max().copied().unwrap_or_default();
            let remark = if measure.warms_up && life < SHORTEST_TELLING_LIFE {
                "  too short a life to judge"
            } else if last > second + measure.noise {
                grown.push(measure.name);
                "  GROWS"
            } else {
                ""
            };
            let name = measure.name;
            let _ = writeln!(
                table,
                "{name:<16}{first:>8}{second:>8}{last:>8}{most:>8}{remark}"
            );
        }
        (table, grown)
    }
}

fn median(values: &[u64]) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort();
    sorted[(sorted.len() - 1) / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_leak_shows_and_a_warm_up_or_a_spike_does_not() {
        let start = Instant::now();
        let sample = |n: u64| {
            let (warming, spiking) = (n.min(15) * 1000, if n == 50 { 99 } else { 9 });
            let at = start + Duration::from_secs(10 * n);
            (at, [warming, 40 + n, spiking, 300, 20 + n, 9])
        };
        let (table, grown) = Growth((0..60).map(sample).collect()).judge();
        assert_eq!(grown, ["descriptors", "pins"], "{table}");
    }
}
