//! The embedded object, loaded with maps that a test writes to directly.

#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::time::Duration;

use aya::maps::{HashMap, Map, PerCpuArray};
use aya::programs::{Program, TestRun, TestRunOptions};
use aya::{Ebpf, EbpfLoader};
use dnsebpf_common::{
    AddressKind, Audience, Bucket, Control, Cursor, Interface, Key, Outcome, Page, Reply, Steered,
    Store,
};
use dnsebpf_tests::{CLUSTER_IP, CLUSTER_IP_V6, LOCAL_IP, LOCAL_IP_V6};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

pub const FROM_POD: &str = "dnsebpf_from_pod";
pub const TO_POD: &str = "dnsebpf_to_pod";
pub const XDP: &str = "dnsebpf_xdp";

pub const NEXT_PROGRAM: i32 = -1;
pub const REDIRECT: i32 = 7;
pub const POD_SLOT: u16 = 5;
/// Test runs appear to come by the loopback device. Nothing is attached to it, or sent.
const POD_IFINDEX: u32 = 1;

pub struct Kernel {
    ebpf: Ebpf,
    pub control: &'static mut Control,
    pub pod: &'static mut Interface,
    pub cache: Cache,
}

pub struct Cache {
    pub buckets: &'static mut [Bucket],
    pub pages: &'static mut [Page],
    cursor: Cursor,
}

pub const SEED: u64 = 0x5eed;

#[derive(Debug)]
pub struct Run {
    pub action: i32,
    pub outcome: Outcome,
    pub frame: Vec<u8>,
}

impl Kernel {
    /// One hooked pod, the four usual addresses in scope 0, and a live daemon.
    pub fn load(programs: &[&str]) -> Self {
        let object = aya::include_bytes_aligned!("../../../dnsebpf/bpf/dnsebpf.o");
        let mut ebpf = EbpfLoader::new()
            .override_global("AYA_LOG_LEVEL", &0_u8, true)
            .load(object)
            .unwrap();
        for name in programs {
            let loaded = match ebpf.program_mut(name).unwrap() {
                Program::SchedClassifier(program) => program.load(),
                Program::Xdp(program) => program.load(),
                _ => unreachable!(),
            };
            loaded.unwrap_or_else(|error| panic!("{name}: {error}"));
        }
        let cache = Cache {
            buckets: shared(&ebpf, "BUCKETS"),
            pages: shared(&ebpf, "PAGES"),
            cursor: Cursor::default(),
        };

        let control: &mut Control = &mut shared(&ebpf, "CONTROL")[0];
        (control.owner, control.audience, control.awake_until_ns) =
            (1, Audience::Everyone as u32, u64::MAX);
        (control.hash_seed, control.bucket_mask) = (SEED, cache.buckets.len() as u32 - 1);
        (control.port, control.cache_ifindex) = (53, 99);
        let addresses = [
            (LOCAL_IP, AddressKind::Local, Some(CLUSTER_IP)),
            (LOCAL_IP_V6, AddressKind::Local, Some(CLUSTER_IP_V6)),
            (CLUSTER_IP, AddressKind::ClusterIp, None),
            (CLUSTER_IP_V6, AddressKind::ClusterIp, None),
        ];
        for (steered, (ip, kind, fallback)) in control.addresses.iter_mut().zip(addresses) {
            let fallback = fallback.map(Into::into).unwrap_or_default();
            *steered = Steered {
                ip: ip.into(),
                fallback,
                kind: kind as u32,
                scope: 0,
            };
        }

        let pod: &mut Interface = &mut shared(&ebpf, "INTERFACES")[usize::from(POD_SLOT)];
        pod.ifindex = POD_IFINDEX;
        let mut slots = HashMap::try_from(ebpf.map_mut("SLOTS").unwrap()).unwrap();
        slots.insert(POD_IFINDEX, u32::from(POD_SLOT), 0).unwrap();
        Self {
            ebpf,
            control,
            pod,
            cache,
        }
    }

    pub fn run(&self, program: &str, frame: &[u8]) -> Run {
        self.run_with_context(program, frame, None)
    }

    /// Also checks that exactly one outcome was counted.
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

    /// For a test that writes to the cache while it runs the programs.
    pub fn split(&mut self) -> (&Ebpf, &mut Cache) {
        (&self.ebpf, &mut self.cache)
    }
}

impl Cache {
    pub fn publish(&mut self, key: &Key, reply: &Reply) -> bool {
        let Self {
            buckets,
            pages,
            cursor,
        } = self;
        Store {
            buckets,
            pages,
            cursor,
            seed: SEED,
        }
        .publish(key, reply)
    }
}

/// `None` if the kernel does not take the frame for a test run.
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

fn shared<T: bytemuck::Pod>(ebpf: &Ebpf, name: &str) -> &'static mut [T] {
    let Some(Map::Array(map)) = ebpf.map(name) else {
        panic!("no array {name}")
    };
    let len = map.info().unwrap().max_entries() as usize;
    let bytes = NonZeroUsize::new(len * size_of::<T>()).unwrap();
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: a new mapping of `len` plain values, which is never unmapped.
    unsafe {
        let start = mmap(None, bytes, access, MapFlags::MAP_SHARED, map.fd(), 0).unwrap();
        std::slice::from_raw_parts_mut(start.cast().as_ptr(), len)
    }
}

pub fn now_ns() -> u64 {
    Duration::from(nix::time::ClockId::CLOCK_MONOTONIC.now().unwrap()).as_nanos() as u64
}
