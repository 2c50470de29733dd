//! The `process_*` metrics that every Prometheus client has.

use std::time::SystemTime;
use std::{fmt, fs};

use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::{SysconfVar, sysconf};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::encoding::EncodeMetric;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

#[derive(Debug)]
struct Process {
    started: SystemTime,
}

/// Adds the process's metrics to the page. Call it once.
pub fn register(started: SystemTime) {
    crate::metrics::register_collector(Process { started });
}

/// The virtual and the resident size, in bytes.
fn memory() -> Option<(f64, f64)> {
    let page = sysconf(SysconfVar::PAGE_SIZE).ok()?? as f64;
    let statm = fs::read_to_string("/proc/self/statm").ok()?;
    let mut sizes = statm
        .split(' ')
        .map_while(|pages| pages.parse::<f64>().ok());
    Some((sizes.next()? * page, sizes.next()? * page))
}

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
            let micros = (usage.user_time() + usage.system_time()).num_microseconds();
            let help = "User and system CPU time.";
            let series = encoder.encode_descriptor(
                "process_cpu_seconds",
                help,
                None,
                MetricType::Counter,
            )?;
            ConstCounter::new(micros as f64 / 1e6).encode(series)?;
        }
        let (size, resident) = memory().unzip();
        let open = fs::read_dir("/proc/self/fd")
            .ok()
            .map(|fds| fds.count() as f64);
        let most = getrlimit(Resource::RLIMIT_NOFILE)
            .ok()
            .map(|(soft, _)| soft as f64);
        let started = self.started.duration_since(SystemTime::UNIX_EPOCH).ok();
        let started = started.map(|since| since.as_secs_f64());
        for (name, help, value) in [
            (
                "process_resident_memory_bytes",
                "Resident memory.",
                resident,
            ),
            ("process_virtual_memory_bytes", "Virtual memory.", size),
            ("process_open_fds", "Open file descriptors.", open),
            (
                "process_max_fds",
                "The limit on open file descriptors.",
                most,
            ),
            (
                "process_start_time_seconds",
                "When the process started, in Unix time.",
                started,
            ),
        ] {
            if let Some(value) = value {
                encoder
                    .encode_descriptor(name, help, None, MetricType::Gauge)?
                    .encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}
