//! Loading the embedded object.

use std::io;

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Map, MapData, MapInfo};
use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use dnsebpf_common::{MAX_PAGES, MIN_PAGES, PREEMPTIBLE_WORKSPACES, Page};
use nix::sys::utsname::uname;

use super::debug_log::DebugLog;
use super::memlock;
use super::pins::Pins;
use super::settings::{Mode, Options};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/dnsebpf.o");

pub const FROM_POD: &str = "dnsebpf_from_pod";
pub const TO_POD: &str = "dnsebpf_to_pod";
pub const TO_NETKIT: &str = "dnsebpf_to_netkit";
pub const NETKIT_LAST: &str = "dnsebpf_netkit_last";
pub const FROM_NETKIT: &str = "dnsebpf_from_netkit";
pub const FROM_HOST: &str = "dnsebpf_from_host";
pub const FROM_CACHE: &str = "dnsebpf_from_cache";
pub const FROM_NETWORK: &str = "dnsebpf_from_network";
pub const SENDMSG: [&str; 2] = ["dnsebpf_sendmsg4", "dnsebpf_sendmsg6"];
pub const XDP: &str = "dnsebpf_xdp";

pub const BUCKETS: &str = "BUCKETS";
pub const CONTROL: &str = "CONTROL";
pub const ENDPOINTS: &str = "ENDPOINTS";
pub const OBSERVED: &str = "OBSERVED";
pub const PAGES: &str = "PAGES";
/// An instance shares these maps with its predecessor, so that flows survive the handover.
const FLOW_TABLES: [&str; 4] = [
    "CONNECTIONS",
    "TRANSLATIONS",
    "EXCESS_CONNECTIONS",
    "EXCESS_TRANSLATIONS",
];
/// With entries of about 110 bytes this leaves buckets at most a quarter full, so that hardly any
/// overflows.
const CACHE_BYTES_PER_BUCKET: usize = 160;
/// This holds about 8,000 observed packets.
const MAX_RING_BYTES: usize = 4 << 20;

/// Each CPU reserves this many of an LRU map's free entries. Other CPUs evict live entries instead
/// of using those, so the maps are made larger by that much.
const LRU_RESERVE_PER_CPU: u32 = 128;
/// How many pairs of label and address have their hits counted. A pair takes memory once it is
/// used.
const HIT_LABELS: u32 = 512;

/// The programs and maps of one instance, loaded into the kernel.
pub struct LoadedObject {
    ebpf: Ebpf,
    /// How many entries the smallest flow table can be counted on to hold.
    pub flows: u32,
}

impl LoadedObject {
    pub fn new(options: &Options, mode: Mode, pins: Option<&Pins>) -> Result<Self> {
        // An instance that observes caches nothing in the kernel, so its ring gets that memory.
        let (cache_bytes, ring_bytes) = match mode {
            Mode::Serve => (options.cache_bytes, 0),
            Mode::Observe => (0, (options.cache_bytes / 2).min(MAX_RING_BYTES)),
        };
        let pages = (cache_bytes / size_of::<Page>()).clamp(MIN_PAGES, MAX_PAGES);
        let buckets = (pages * size_of::<Page>() / CACHE_BYTES_PER_BUCKET).next_power_of_two();
        let cpus = aya::util::nr_cpus().map_or(1, |count| count as u32);
        let flows = options.flows + LRU_RESERVE_PER_CPU * cpus;
        let log_level = if options.debug { u8::MAX } else { 0 };

        memlock::lift();
        let mut loader = EbpfLoader::new();
        loader
            .btf(None)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("HIT_TOTALS", HIT_LABELS * cpus.max(4))
            .map_max_entries(OBSERVED, ring_bytes.max(1) as u32)
            .map_max_entries(PAGES, pages as u32)
            .map_max_entries(BUCKETS, buckets as u32);
        if !(options.xdp.is_empty() && options.include.is_empty()) {
            loader.map_max_entries("NEIGHBOURS", flows);
        }
        if is_real_time_kernel() {
            loader
                .override_global("IS_PREEMPTIBLE", &1_u8, true)
                .map_max_entries("WORKSPACE", PREEMPTIBLE_WORKSPACES);
        }
        if !options.debug {
            loader.map_max_entries("AYA_LOGS", 1);
        }
        let predecessor = pins.and_then(Pins::predecessor);
        let mut smallest = flows;
        for name in FLOW_TABLES {
            loader.map_max_entries(name, flows);
            // A table keeps its size, since flows would be lost on their way to a new one.
            if let Some(path) = predecessor.as_ref().map(|directory| directory.join(name))
                && let Ok(table) = MapInfo::from_pin(&path)
            {
                smallest = smallest.min(table.max_entries());
                loader.map_max_entries(name, table.max_entries());
                loader.map_pin_path(name, path);
            }
        }
        let mut loaded = Self {
            ebpf: loader
                .load(OBJECT)
                .map_err(|error| unsupported("create the eBPF maps", &error))?,
            flows: smallest.saturating_sub(LRU_RESERVE_PER_CPU * cpus),
        };
        drop(loader);

        for name in [
            FROM_POD,
            TO_POD,
            FROM_HOST,
            FROM_CACHE,
            FROM_NETWORK,
            TO_NETKIT,
            NETKIT_LAST,
            FROM_NETKIT,
        ] {
            loaded.load(name)?;
        }
        if !options.xdp.is_empty() {
            loaded.load(XDP)?;
        }
        if let Some(pins) = pins {
            for name in [BUCKETS, PAGES, CONTROL, ENDPOINTS]
                .into_iter()
                .chain(FLOW_TABLES)
            {
                let map = loaded
                    .ebpf
                    .map(name)
                    .with_context(|| format!("no map {name}"))?;
                map.pin(pins.own_directory().join(name))
                    .with_context(|| format!("cannot pin {name}"))?;
            }
        }
        // The loader reads all of the kernel's BTF, and glibc would keep those megabytes for good.
        super::allocator::release_freed_memory();
        Ok(loaded)
    }

    fn load(&mut self, name: &str) -> Result<()> {
        let loaded = match self.program(name)? {
            Program::SchedClassifier(program) => program.load(),
            Program::Xdp(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        loaded.map_err(|error| match error {
            ProgramError::LoadError {
                io_error,
                verifier_log,
            } => {
                let log = verifier_log.to_string();
                tracing::debug!("the verifier's log for {name}:\n{log}");
                let cause = io::Error::other(format!("{io_error}: {}", verifier_reason(&log)));
                unsupported(&format!("load {name}"), &cause)
            }
            other => unsupported(&format!("load {name}"), &other),
        })
    }

    pub fn program(&mut self, name: &str) -> Result<&mut Program> {
        self.ebpf
            .program_mut(name)
            .with_context(|| format!("no program {name}"))
    }

    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        self.ebpf
            .take_map(name)
            .with_context(|| format!("no map {name}"))
    }

    pub fn take_array(&mut self, name: &str) -> Result<MapData> {
        match self.take_map(name)? {
            Map::Array(data) => Ok(data),
            _ => bail!("{name} is not an array"),
        }
    }

    pub fn debug_log(&mut self) -> Result<DebugLog> {
        DebugLog::new(&mut self.ebpf)
    }
}

fn is_real_time_kernel() -> bool {
    uname().is_ok_and(|name| name.version().to_string_lossy().contains("PREEMPT_RT"))
}

/// Returns the line of a verifier's log that says why it refused: the last before its statistics.
fn verifier_reason(log: &str) -> &str {
    const STATISTICS: [&str; 4] = ["processed ", "verification time", "stack depth", "subprog "];
    let is_statistics = |line: &str| STATISTICS.iter().any(|start| line.starts_with(start));
    log.lines()
        .rfind(|line| !line.is_empty() && !is_statistics(line))
        .unwrap_or("no reason given")
}

fn unsupported(action: &str, error: &dyn std::error::Error) -> anyhow::Error {
    let cause = std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error);
    let remedy = memlock::remedy();
    let remedy = remedy.as_deref().unwrap_or(
        "dnsebpf needs Linux 5.10 or later with CONFIG_BPF_SYSCALL and CONFIG_NET_CLS_ACT, and \
         leave to call bpf(2)",
    );
    anyhow!("cannot {action}: {cause}; {remedy}; --dataplane off runs without eBPF")
}
