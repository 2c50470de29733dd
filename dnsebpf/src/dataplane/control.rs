//! The daemon's side of the control block.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use anyhow::{Result, ensure};
use dnsebpf_common::{Address, Audience, Control, MAX_ADDRESSES};
use parking_lot::Mutex;

use super::programs::Loaded;
use super::shared_memory::SharedMemory;
use super::{KernelCache, Options, Steering};
use crate::clock::now_ns;

/// Several heartbeats, so that CPU throttling is not taken for a hang.
const PATIENCE: Duration = Duration::from_millis(750);

pub struct ControlBlock(Mutex<State>);

struct State {
    memory: SharedMemory<Control>,
    /// What each place holds or last held. Tags and hit counts name an address by its place.
    places: [Option<IpAddr>; MAX_ADDRESSES],
}

impl ControlBlock {
    pub(super) fn new(
        loaded: &mut Loaded,
        cache: &KernelCache,
        options: &Options,
        cache_ifindex: u32,
    ) -> Result<Arc<Self>> {
        let mut memory = SharedMemory::<Control>::map(loaded.take_array("CONTROL")?)?;
        let control = &mut memory[0];
        (control.hash_seed, control.bucket_mask) = cache.addressing();
        control.port = options.port.into();
        control.strangers_may_loop = options.cluster_dns_may_loop.into();
        control.cache_ifindex = cache_ifindex;
        Ok(Arc::new(Self(Mutex::new(State {
            memory,
            places: [None; MAX_ADDRESSES],
        }))))
    }

    fn with<T>(&self, access: impl FnOnce(&mut Control) -> T) -> T {
        access(&mut self.0.lock().memory[0])
    }

    /// Marks the calling thread as the owner, and gives the address of the word that says so.
    pub fn set_owner(&self, thread_id: u32) -> usize {
        self.with(|control| {
            control.owner = thread_id;
            (&raw const control.owner).addr()
        })
    }

    /// From now on the programs treat this instance as dead.
    pub fn disown(&self) {
        self.with(|control| control.owner = 0);
    }

    pub fn is_disowned(&self) -> bool {
        self.with(|control| control.owner == 0)
    }

    pub fn heartbeat(&self) {
        self.with(|control| control.awake_until_ns = now_ns() + PATIENCE.as_nanos() as u64);
    }

    pub fn set_audience(&self, audience: Audience) {
        self.heartbeat();
        self.with(|control| control.audience = audience as u32);
    }

    pub fn serves_anyone(&self) -> bool {
        self.with(|control| control.owner != 0 && control.audience != Audience::Nobody as u32)
    }

    pub fn set_tracing(&self, on: bool) {
        self.with(|control| control.tracing = on.into());
    }

    pub fn events_lost(&self) -> u32 {
        self.with(|control| control.events_lost)
    }

    pub fn front_ifindex(&self) -> u32 {
        self.with(|control| control.front_ifindex)
    }

    pub fn set_front_ifindex(&self, ifindex: u32) {
        self.with(|control| control.front_ifindex = ifindex);
    }

    /// The address that is steered in a place, and its scope.
    pub fn steered(&self, place: usize) -> Option<(IpAddr, u8)> {
        let steered = self.with(|control| control.addresses.get(place).copied())?;
        (steered.ip != Address::NONE).then(|| (steered.ip.into(), steered.scope as u8))
    }

    /// Also for a place whose address is no longer steered.
    pub fn last_address(&self, place: usize) -> Option<IpAddr> {
        *self.0.lock().places.get(place)?
    }

    pub fn local_addresses(&self) -> Vec<IpAddr> {
        let addresses = self.with(|control| control.addresses);
        let local = addresses
            .iter()
            .filter(|steered| steered.ip != Address::NONE && steered.is_local());
        local.map(|steered| steered.ip.into()).collect()
    }

    /// An address that stays keeps its place, and is steered throughout.
    pub fn steer(&self, steering: &Steering) -> Result<()> {
        let count = steering.addresses.len();
        ensure!(
            count <= MAX_ADDRESSES,
            "cannot steer {count} addresses: the limit is {MAX_ADDRESSES}"
        );
        let is_wanted = |ip: IpAddr| steering.addresses.iter().any(|wanted| wanted.ip == ip);
        let State { memory, places } = &mut *self.0.lock();
        let control = &mut memory[0];
        for (steered, place) in control.addresses.iter_mut().zip(*places) {
            if !place.is_some_and(is_wanted) {
                steered.ip = Address::NONE;
            }
        }
        for wanted in &steering.addresses {
            let Some(place) = (places.iter().position(|&place| place == Some(wanted.ip)))
                .or_else(|| places.iter().position(Option::is_none))
                .or_else(|| {
                    places
                        .iter()
                        .position(|place| !place.is_some_and(is_wanted))
                })
            else {
                continue;
            };
            places[place] = Some(wanted.ip);
            let fallback = wanted
                .fallback
                .filter(|&ip| ip != wanted.ip && ip.is_ipv6() == wanted.ip.is_ipv6());
            let steered = &mut control.addresses[place];
            steered.fallback = fallback.map_or(Address::NONE, Address::from);
            steered.kind = wanted.kind as u32;
            steered.scope = wanted.scope.into();
            fence(Ordering::Release);
            steered.ip = wanted.ip.into();
        }
        control.host_resolvers = [false, true].map(|ipv6| {
            let usable =
                |ip: &&IpAddr| ip.is_ipv6() == ipv6 && !ip.is_loopback() && !is_wanted(**ip);
            steering
                .host_resolvers
                .iter()
                .find(usable)
                .map_or(Address::NONE, |&ip| ip.into())
        });
        Ok(())
    }
}
