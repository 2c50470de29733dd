//! The embedded object, loaded with maps that a test writes to directly.

#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aya::maps::{HashMap, Map, PerCpuArray};
use aya::programs::{Program, TestRun, TestRunOptions};
use aya::{Ebpf, EbpfLoader};
use dnsebpf_common::shared::{
    SharedBucket, SharedControl, SharedInterface, SharedPage, SharedTableWriter,
};
use dnsebpf_common::{AddressKind, Audience, Cursor, Key, Outcome, PodRole, Reply, Steered};
use dnsebpf_tests::{CLUSTER_IP, CLUSTER_IP_V6, LOCAL_IP, LOCAL_IP_V6, OBJECT};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

pub const FROM_POD: &str = "dnsebpf_from_pod";
pub const TO_POD: &str = "dnsebpf_to_pod";
pub const XDP: &str = "dnsebpf_xdp";
pub const PROGRAMS: [&str; 5] = [
    FROM_POD,
    TO_POD,
    "dnsebpf_from_host",
    "dnsebpf_from_cache",
    XDP,
];

pub const NEXT_PROGRAM: i32 = -1;
pub const REDIRECT: i32 = 7;
pub const POD_SLOT: u16 = 5;
/// The packets of test runs appear to arrive on the loopback device, though none really does.
const POD_IFINDEX: u32 = 1;

pub struct Kernel {
    ebpf: Ebpf,
    pub control: &'static SharedControl,
    pub pod: &'static SharedInterface,
    pub cache: Cache,
}

pub struct Cache {
    pub buckets: &'static [SharedBucket],
    pub pages: &'static [SharedPage],
    cursor: Cursor,
}

pub const SEED: u64 = 0x5eed;

/// The fields of the control block that say whether the daemon takes misses.
pub struct DaemonState {
    pub owner: u32,
    pub awake_until_ns: u64,
    pub audience: Audience,
}

pub const LIVE_DAEMON: DaemonState = DaemonState {
    owner: 1,
    awake_until_ns: u64::MAX,
    audience: Audience::Everyone,
};

#[derive(Debug)]
pub struct Run {
    pub action: i32,
    pub outcome: Outcome,
    pub frame: Vec<u8>,
}

impl Kernel {
    /// Sets up one hooked pod, the four usual addresses in scope 0, and a live daemon.
    pub fn load(programs: &[&str]) -> Self {
        Self::load_with(&mut EbpfLoader::new(), programs)
    }

    pub fn load_with(loader: &mut EbpfLoader, programs: &[&str]) -> Self {
        let mut ebpf = loader
            .override_global("AYA_LOG_LEVEL", &0_u8, true)
            .load(OBJECT)
            .unwrap();
        for name in programs {
            let loaded = match ebpf.program_mut(name).unwrap() {
                Program::SchedClassifier(program) => program.load(),
                Program::Xdp(program) => program.load(),
                _ => unreachable!(),
            };
            loaded.unwrap_or_else(|error| panic!("{name}: {error}"));
        }
        // SAFETY: all four types consist only of atomics.
        let (buckets, pages, control, interfaces) = unsafe {
            (
                map_array::<SharedBucket>(&ebpf, "BUCKETS"),
                map_array::<SharedPage>(&ebpf, "PAGES"),
                &map_array::<SharedControl>(&ebpf, "CONTROL")[0],
                map_array::<SharedInterface>(&ebpf, "INTERFACES"),
            )
        };
        let cache = Cache {
            buckets,
            pages,
            cursor: Cursor::default(),
        };

        control.hash_seed.store(SEED, Relaxed);
        let bucket_mask = cache.buckets.len() as u32 - 1;
        control.bucket_mask.store(bucket_mask, Relaxed);
        control.port.store(53, Relaxed);
        control.cache_ifindex.store(99, Relaxed);
        let addresses = [
            (LOCAL_IP, AddressKind::Local, Some(CLUSTER_IP)),
            (LOCAL_IP_V6, AddressKind::Local, Some(CLUSTER_IP_V6)),
            (CLUSTER_IP, AddressKind::ClusterIp, None),
            (CLUSTER_IP_V6, AddressKind::ClusterIp, None),
        ];
        for (steered, (ip, kind, fallback)) in control.addresses.iter().zip(addresses) {
            let fallback = fallback.map(Into::into).unwrap_or_default();
            steered.store(&Steered {
                ip: ip.into(),
                fallback,
                kind: kind as u32,
                scope: 0,
            });
        }

        let pod = &interfaces[usize::from(POD_SLOT)];
        pod.ifindex.store(POD_IFINDEX, Relaxed);
        let mut slots = HashMap::try_from(ebpf.map_mut("SLOTS").unwrap()).unwrap();
        slots.insert(POD_IFINDEX, u32::from(POD_SLOT), 0).unwrap();
        let kernel = Self {
            ebpf,
            control,
            pod,
            cache,
        };
        kernel.set_daemon(LIVE_DAEMON);
        kernel
    }

    pub fn set_daemon(&self, state: DaemonState) {
        self.control.owner.store(state.owner, Relaxed);
        let awake_until_ns = state.awake_until_ns;
        self.control.awake_until_ns.store(awake_until_ns, Relaxed);
        self.set_audience(state.audience);
    }

    pub fn set_audience(&self, audience: Audience) {
        self.control.audience.store(audience as u32, Relaxed);
    }

    pub fn set_pod_role(&self, role: PodRole) {
        self.pod.role.store(role as u32, Relaxed);
    }

    pub fn run(&self, program: &str, frame: &[u8]) -> Run {
        self.run_with_context(program, frame, None)
    }

    /// Runs the program, and checks that exactly one outcome was counted.
    pub fn run_with_context(&self, program: &str, frame: &[u8], context: Option<&[u8]>) -> Run {
        let before = outcomes(&self.ebpf);
        let (action, frame) = run(&self.ebpf, program, frame, context).unwrap();
        let grown = Outcome::ALL.iter().zip(outcomes(&self.ebpf)).zip(before);
        let counted: Vec<_> = grown
            .flat_map(|((&outcome, after), before)| (before..after).map(move |_| outcome))
            .collect();
        assert_eq!(counted.len(), 1, "{counted:?}");
        Run {
            action,
            outcome: counted[0],
            frame,
        }
    }

    pub fn map_mut(&mut self, name: &str) -> &mut Map {
        self.ebpf.map_mut(name).unwrap()
    }

    /// Lets a test write to the cache while it runs the programs.
    pub fn split(&mut self) -> (&Ebpf, &mut Cache) {
        (&self.ebpf, &mut self.cache)
    }
}

impl Cache {
    pub fn publish(&mut self, key: &Key, reply: &Reply) -> bool {
        SharedTableWriter {
            buckets: self.buckets,
            pages: self.pages,
            cursor: &mut self.cursor,
            seed: SEED,
        }
        .publish(key, reply)
    }
}

/// Returns the action and the frame, or `None` if the kernel does not take the frame for a test
/// run.
pub fn run(
    ebpf: &Ebpf,
    program: &str,
    frame: &[u8],
    context: Option<&[u8]>,
) -> Option<(i32, Vec<u8>)> {
    let mut output = vec![0; 2048];
    let options = TestRunOptions {
        data_in: Some(frame),
        data_out: Some(&mut output),
        ctx_in: context,
        ..Default::default()
    };
    let result = match ebpf.program(program).unwrap() {
        Program::SchedClassifier(program) => program.test_run(options),
        Program::Xdp(program) => program.test_run(options),
        _ => unreachable!(),
    }
    .ok()?;
    output.truncate(result.data_size_out as usize);
    Some((result.return_value as i32, output))
}

fn outcomes(ebpf: &Ebpf) -> Vec<u64> {
    let counts = PerCpuArray::<_, u64>::try_from(ebpf.map("OUTCOMES").unwrap()).unwrap();
    counts
        .iter()
        .map(|per_cpu| per_cpu.unwrap().iter().sum())
        .collect()
}

/// # Safety
///
/// `T` must consist only of atomics.
unsafe fn map_array<T>(ebpf: &Ebpf, name: &str) -> &'static [T] {
    let Some(Map::Array(map)) = ebpf.map(name) else {
        panic!("no array {name}")
    };
    let info = map.info().unwrap();
    assert_eq!(info.value_size() as usize, size_of::<T>());
    let len = info.max_entries() as usize;
    let bytes = NonZeroUsize::new(len * size_of::<T>()).unwrap();
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: this makes a new mapping of `len` values, which is never unmapped.
    unsafe {
        let start = mmap(None, bytes, access, MapFlags::MAP_SHARED, map.fd(), 0).unwrap();
        std::slice::from_raw_parts(start.cast().as_ptr(), len)
    }
}

pub fn now_ns() -> u64 {
    Duration::from(nix::time::ClockId::CLOCK_MONOTONIC.now().unwrap()).as_nanos() as u64
}
