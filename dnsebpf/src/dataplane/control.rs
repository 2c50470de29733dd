//! The daemon's side of the control block, the map that holds the programs' settings.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use aya::maps::MapData;
use dnsebpf_common::shared::SharedControl;
use dnsebpf_common::{Address, AddressKind, Audience, MAX_ADDRESSES, Steered};
use parking_lot::Mutex;

use super::kernel_cache::KernelCache;
use super::programs::{CONTROL, LoadedObject};
use super::settings::{Options, SteeredAddress, Steering};
use super::shared_memory::SharedMemory;
use crate::clock::now_ns;

/// After this long with no heartbeat, misses bypass the daemon. It spans several heartbeats, so
/// that CPU throttling is not taken for a hang.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(750);

/// The address that each index of `SharedControl::addresses` holds, or held last. Tags and hit
/// counts name an address by its index.
type Assignments = [Option<IpAddr>; MAX_ADDRESSES];

pub struct ControlBlock {
    memory: SharedMemory<SharedControl>,
    /// The daemon also holds this lock while it reads or writes `SharedControl::addresses`, so that
    /// it never sees an address half written.
    assignments: Mutex<Assignments>,
    /// The predecessor's fallback for each local address. It stays in use until we know one.
    inherited_fallbacks: Vec<(Address, Address)>,
}

impl ControlBlock {
    pub(super) fn new(
        object: &mut LoadedObject,
        cache: &KernelCache,
        options: &Options,
        cache_ifindex: u32,
        predecessor: Option<&Path>,
    ) -> Result<Arc<Self>> {
        let memory = SharedMemory::<SharedControl>::map(object.take_array(CONTROL)?)?;
        // The programs are attached only later, by a system call that makes these stores visible.
        let control = &memory[0];
        control.hash_seed.store(cache.seed(), Relaxed);
        control.bucket_mask.store(cache.bucket_mask(), Relaxed);
        control.port.store(options.port.into(), Relaxed);
        let may_loop = options.cluster_dns_may_loop.into();
        control.strangers_may_loop.store(may_loop, Relaxed);
        control.cache_ifindex.store(cache_ifindex, Relaxed);
        Ok(Arc::new(Self {
            memory,
            assignments: Mutex::default(),
            inherited_fallbacks: predecessor.and_then(fallbacks_in).unwrap_or_default(),
        }))
    }

    fn shared(&self) -> &SharedControl {
        &self.memory[0]
    }

    /// Returns the word that holds a thread's ID for as long as this instance is alive.
    pub fn owner_futex(&self) -> &AtomicU32 {
        &self.shared().owner
    }

    /// Makes the programs treat this instance as dead, for good.
    pub fn mark_dead(&self) {
        self.shared().owner.store(0, Relaxed);
    }

    pub fn is_marked_dead(&self) -> bool {
        self.shared().owner.load(Relaxed) == 0
    }

    pub fn heartbeat(&self) {
        let deadline = now_ns() + HEARTBEAT_TIMEOUT.as_nanos() as u64;
        self.shared().awake_until_ns.store(deadline, Relaxed);
    }

    pub fn set_audience(&self, audience: Audience) {
        self.heartbeat();
        self.shared().audience.store(audience as u32, Relaxed);
    }

    pub fn serves_anyone(&self) -> bool {
        !self.is_marked_dead() && self.shared().audience.load(Relaxed) != Audience::Nobody as u32
    }

    pub fn set_tracing(&self, on: bool) {
        self.shared().tracing.store(on.into(), Relaxed);
    }

    pub fn events_lost(&self) -> u32 {
        self.shared().events_lost.load(Relaxed)
    }

    pub fn port(&self) -> u16 {
        self.shared().port.load(Relaxed) as u16
    }

    pub fn front_ifindex(&self) -> u32 {
        self.shared().front_ifindex.load(Relaxed)
    }

    pub fn set_front_ifindex(&self, ifindex: u32) {
        self.shared().front_ifindex.store(ifindex, Relaxed);
    }

    /// Returns the address that is steered at `index`, and its scope.
    pub fn steered(&self, index: usize) -> Option<(IpAddr, u8)> {
        let _locked = self.assignments.lock();
        let steered = self.shared().addresses.get(index)?;
        let ip = steered.ip.load();
        (ip != Address::NONE).then(|| (ip.into(), steered.scope.load(Relaxed) as u8))
    }

    /// Whether a query to the address at `index` has anywhere to go without the daemon.
    pub fn has_fallback(&self, index: usize) -> bool {
        let steered = self.shared().steered(index);
        !steered.is_local() || steered.fallback.load() != Address::NONE
    }

    pub fn has_host_resolver(&self, ipv6: bool) -> bool {
        self.shared().host_resolvers[usize::from(ipv6)].load() != Address::NONE
    }

    pub fn strangers_may_loop(&self) -> bool {
        self.shared().strangers_may_loop.load(Relaxed) != 0
    }

    /// Returns the address that `index` held last, even if that address is no longer steered.
    pub fn last_address(&self, index: usize) -> Option<IpAddr> {
        *self.assignments.lock().get(index)?
    }

    pub fn local_addresses(&self) -> Vec<IpAddr> {
        let _locked = self.assignments.lock();
        (self.shared().addresses.iter())
            .filter(|steered| steered.is_local())
            .map(|steered| steered.ip.load())
            .filter(|&ip| ip != Address::NONE)
            .map(IpAddr::from)
            .collect()
    }

    /// Returns the first steered ClusterIP of a family.
    pub fn cluster_ip(&self, ipv6: bool) -> Option<IpAddr> {
        let _locked = self.assignments.lock();
        (self.shared().addresses.iter())
            .filter(|steered| !steered.is_local())
            .map(|steered| steered.ip.load())
            .find(|&ip| ip != Address::NONE && ip.is_ipv6() == ipv6)
            .map(IpAddr::from)
    }

    /// Replaces the steered addresses. One that stays keeps its index, and is steered throughout.
    pub fn steer(&self, steering: &Steering) -> Result<()> {
        let count = steering.addresses.len();
        ensure!(
            count <= MAX_ADDRESSES,
            "cannot steer {count} addresses: the limit is {MAX_ADDRESSES}"
        );
        let mut assignments = self.assignments.lock();
        let control = self.shared();
        for (steered, assigned) in control.addresses.iter().zip(*assignments) {
            if !assigned.is_some_and(|ip| steering.contains(ip)) {
                steered.ip.store(Address::NONE);
            }
        }
        for wanted in &steering.addresses {
            if let Some(index) = choose_index(&assignments, wanted.ip, steering) {
                assignments[index] = Some(wanted.ip);
                control.addresses[index].store(&self.encode(wanted));
            }
        }
        for (resolver, ipv6) in control.host_resolvers.iter().zip([false, true]) {
            resolver.store(host_resolver(steering, ipv6));
        }
        Ok(())
    }

    fn encode(&self, address: &SteeredAddress) -> Steered {
        let is_usable = |ip: &IpAddr| *ip != address.ip && ip.is_ipv6() == address.ip.is_ipv6();
        let inherited = || {
            let mut fallbacks = self.inherited_fallbacks.iter();
            let (_, fallback) = fallbacks.find(|(ip, _)| *ip == address.ip.into())?;
            (address.kind == AddressKind::Local).then_some(*fallback)
        };
        let fallback = address.fallback.filter(is_usable).map(Address::from);
        Steered {
            ip: address.ip.into(),
            fallback: fallback.or_else(inherited).unwrap_or(Address::NONE),
            kind: address.kind as u32,
            scope: address.scope.into(),
        }
    }
}

/// Prefers the index that `ip` had, then one that was never used, then one that is no longer used.
fn choose_index(assignments: &Assignments, ip: IpAddr, steering: &Steering) -> Option<usize> {
    let own = assignments.iter().position(|&held| held == Some(ip));
    let never_used = assignments.iter().position(Option::is_none);
    let is_given_up = |held: &Option<IpAddr>| held.is_some_and(|ip| !steering.contains(ip));
    own.or(never_used)
        .or_else(|| assignments.iter().position(is_given_up))
}

/// Returns each steered address and its fallback, from the control block pinned in `directory`.
fn fallbacks_in(directory: &Path) -> Option<Vec<(Address, Address)>> {
    let pinned = MapData::from_pin(directory.join(CONTROL)).ok()?;
    let control = SharedMemory::<SharedControl>::map(pinned).ok()?;
    let addresses = control[0].addresses.iter();
    Some(
        addresses
            .map(|steered| (steered.ip.load(), steered.fallback.load()))
            .collect(),
    )
}

/// Returns the first of the host's resolvers of this family that a pod can reach without dnsebpf.
fn host_resolver(steering: &Steering, ipv6: bool) -> Address {
    let is_usable =
        |ip: &IpAddr| ip.is_ipv6() == ipv6 && !ip.is_loopback() && !steering.contains(*ip);
    let first = steering.host_resolvers.iter().copied().find(is_usable);
    first.map_or(Address::NONE, Address::from)
}
