//! The daemon's side of the eBPF programs: it loads them, attaches them and fills their maps.
//!
//! [`Dataplane`] is the entry point. docs/architecture.md describes the design.
//!
//! - `programs` loads the embedded object. `pins` keeps its maps and links in a bpffs, where the
//!   next instance finds them.
//! - `control`, `slots` and `kernel_cache` write the maps, through `shared_memory`. `statistics`,
//!   `events` and `observations` read what the programs report. `liveness` lets the programs see that
//!   the daemon died. `fallback` and `names` decide with them what bypasses a daemon that is alive.
//! - `endpoints` lists cluster DNS's pods, and `balancer` finds out whether sockets are sent
//!   straight to them.
//! - `namespace` holds the sockets that receive misses, and `arrival` tells who sent each.
//! - `front` keeps the device by which host processes reach the local addresses, and `host_queries`
//!   steers their queries to the ClusterIP. `other_ports` says what leads to the host itself.
//! - `watcher` is the thread that follows the node's interfaces. On each change it runs
//!   `reconcile`, which asks `topology` what each interface is and `roles` which pods to serve, and
//!   has `hooks` attach the programs. `netkit` and `bandwidth` say when a CNI needs a pod left alone.
//! - [`netlink`] and [`firewall`] are clients of the kernel's interfaces. [`preflight`],
//!   `privileges`, `bpffs`, [`leftovers`] and `uninstall` check, prepare and clean up the node.

pub(crate) mod allocator;
mod arrival;
mod balancer;
mod bandwidth;
mod bpf_syscall;
pub(crate) mod bpffs;
mod cgroup;
mod control;
mod debug_log;
mod endpoints;
mod events;
mod fallback;
pub mod firewall;
pub(crate) mod free_lists;
mod front;
pub(crate) mod front_addresses;
mod hooks;
mod host_queries;
mod impairment;
mod kernel_cache;
pub mod leftovers;
mod liveness;
mod memlock;
mod names;
mod namespace;
mod netkit;
pub mod netlink;
mod observations;
mod other_ports;
mod pinned_link;
mod pins;
mod pod_devices;
pub mod preflight;
pub(crate) mod privileges;
mod programs;
mod projection;
mod reconcile;
mod role;
mod roles;
mod settings;
mod shared_memory;
mod slots;
mod statistics;
mod topology;
mod tracked;
mod uninstall;
mod unshare;
mod watcher;

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
pub(crate) use dnsebpf_common::shared::Balanced;
use dnsebpf_common::shared::SharedSteering;
pub use dnsebpf_common::{AddressKind, Audience, Outcome, PodRole};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::arrival::Arrival;
pub(crate) use self::balancer::{BalancerProbe, describe_balanced};
use self::control::ControlBlock;
pub(crate) use self::endpoints::{DnsEndpoint, EndpointTable};
pub use self::events::{HitEvent, HitEvents};
pub(crate) use self::fallback::{ClusterDns, Fallback, HandedBack};
#[doc(hidden)]
pub use self::free_lists::Allocator;
use self::hooks::Hooks;
pub(crate) use self::host_queries::{HostOptions, HostQueries, HostStatus};
pub(crate) use self::impairment::Impairment;
pub use self::kernel_cache::{Inherited, KernelCache};
pub(crate) use self::names::{NameKey, NameTable, Names};
use self::namespace::PrivateNamespace;
pub(crate) use self::observations::{Asker, Observation, Observations};
use self::other_ports::OtherPorts;
use self::pins::Pins;
use self::programs::LoadedObject;
use self::reconcile::Reconciler;
pub(crate) use self::role::Role;
pub(crate) use self::roles::{Roster, RosterPod, RosterRules};
pub(crate) use self::settings::Mode;
pub use self::settings::{Options, PodRules, SteeredAddress, Steering};
use self::shared_memory::SharedMemory;
use self::slots::InterfaceTable;
pub use self::statistics::HitCounts;
use self::statistics::Statistics;
pub use self::tracked::InterfaceStatus;
pub use self::uninstall::{is_running, uninstall};
use self::watcher::Watcher;

/// How often [`Dataplane::heartbeat`] must be called.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);

/// One instance's programs, maps and private namespace.
pub struct Dataplane {
    mode: Mode,
    steering: Arc<SharedMemory<SharedSteering>>,
    control: Arc<ControlBlock>,
    interfaces: Arc<InterfaceTable>,
    cache: Arc<KernelCache>,
    fallback: Arc<Fallback>,
    endpoints: EndpointTable,
    host: Arc<HostQueries>,
    names: NameTable,
    other_ports: OtherPorts,
    statistics: Statistics,
    events: Mutex<Option<HitEvents>>,
    observed: Mutex<Option<RingBuf<MapData>>>,
    namespace: PrivateNamespace,
    pins: Option<Arc<Pins>>,
    watcher: Watcher,
}

impl Dataplane {
    /// Loads the programs and opens the listeners. Nothing is steered until [`Self::take_over`].
    pub fn start(options: Options) -> Result<Self> {
        Self::start_with(options, &HostOptions::default(), Mode::Serve)
    }

    pub(crate) fn start_with(options: Options, host: &HostOptions, mode: Mode) -> Result<Self> {
        privileges::check_capabilities()?;
        let instance = format!("{:06x}", rand::random::<u32>() >> 8);
        let pins = Pins::open(&options.pin_dir, &instance)?.map(Arc::new);
        let mut object = LoadedObject::new(&options, mode, pins.as_deref())?;
        let namespace = PrivateNamespace::new(&instance, options.port)?;

        let cache = Arc::new(KernelCache::new(&mut object)?);
        let predecessor = pins.as_ref().and_then(|pins| pins.predecessor());
        let control = ControlBlock::new(
            &mut object,
            &cache,
            &options,
            namespace.link().index,
            predecessor.as_deref(),
        )?;
        let steering = Arc::new(SharedMemory::<SharedSteering>::map(
            object.take_array("STEERING")?,
        )?);
        // The kernel's order of eviction is approximate, so half is left spare.
        (steering[0].flows_per_period).store(object.flows / 2, Relaxed);
        (steering[0].observes).store((mode == Mode::Observe).into(), Relaxed);
        let endpoints = EndpointTable::new(&mut object, steering.clone(), predecessor.as_deref())?;
        let host = Arc::new(HostQueries::new(&mut object, host)?);
        let names = NameTable::new(&mut object)?;
        liveness::register(Arc::clone(&control))?;
        let interfaces = Arc::new(InterfaceTable::new(&mut object)?);
        let pod_devices = pod_devices::PodDevices::new(&mut object)?;
        let statistics = Statistics::new(&mut object)?;
        let events = HitEvents::new(&mut object, Arc::clone(&control))?;
        let observed = match mode {
            Mode::Serve => None,
            Mode::Observe => Some(object.take_map(programs::OBSERVED)?.try_into()?),
        };
        let debug_log = options.debug.then(|| object.debug_log()).transpose()?;

        let mut hooks = Hooks::new(object, pins.clone());
        hooks
            .attach_cache(namespace.link())
            .context("cannot hook the cache's own device")?;
        let reconciler = Reconciler::new(
            options,
            hooks,
            Arc::clone(&control),
            Arc::clone(&interfaces),
            Arc::clone(&host),
            pod_devices,
            namespace.link().clone(),
        )?;
        let watcher = Watcher::spawn(reconciler, pins.clone(), Arc::clone(&control), debug_log)?;
        let events = Mutex::new(Some(events));
        Ok(Self {
            mode,
            steering: steering.clone(),
            other_ports: OtherPorts(steering.clone()),
            observed: Mutex::new(observed),
            control,
            interfaces,
            cache,
            fallback: Arc::new(Fallback::new(steering)),
            endpoints,
            host,
            names,
            statistics,
            events,
            namespace,
            pins,
            watcher,
        })
    }

    /// Returns a UDP socket and a TCP listener for each family, bound and non-blocking. Pass a
    /// packet's local address to [`Self::arrival`], and send its reply from that same address.
    pub fn dns_sockets(&self) -> io::Result<(Vec<UdpSocket>, Vec<TcpListener>)> {
        self.namespace.dns_sockets()
    }

    /// Returns a non-blocking listener that the host reaches at `port` of every local address.
    pub fn listen_tcp(&self, port: u16) -> io::Result<TcpListener> {
        let listener = self.namespace.listen_tcp(port)?;
        self.other_ports.reserve(port);
        Ok(listener)
    }

    /// The address at which the host receives what is sent to `ip`, at ports other than ours.
    pub(crate) fn address_on_host(&self, ip: IpAddr) -> Option<IpAddr> {
        self.other_ports.address_on_host(ip)
    }

    /// Follows whether another instance runs on this node.
    pub(crate) fn shares_node(&self) -> watch::Receiver<bool> {
        self.watcher.shares_node()
    }

    pub(crate) fn fallback(&self) -> &Arc<Fallback> {
        &self.fallback
    }

    pub(crate) fn endpoints(&self) -> &EndpointTable {
        &self.endpoints
    }

    pub(crate) fn host(&self) -> &HostQueries {
        &self.host
    }

    pub(crate) fn host_status(&self) -> HostStatus {
        let is_balanced = self.endpoints.balanced().includes(Balanced::HOST_UDP);
        self.host.status(is_balanced)
    }

    pub(crate) fn names(&self) -> &NameTable {
        &self.names
    }

    /// Sets the steered addresses. They apply to hooked pods at once, and the host's routes follow
    /// within moments.
    pub fn steer(&self, steering: &Steering) -> Result<()> {
        front_addresses::check_no_address_is_taken(steering)?;
        self.control.steer(steering)?;
        self.other_ports.steer(steering);
        self.watcher.refresh_front();
        Ok(())
    }

    /// Returns the unexpired kernel entries of the instance that holds the hooks, whether or not it
    /// still runs.
    pub fn inherited(&self) -> Vec<Inherited> {
        let Some(predecessor) = self.pins.as_ref().and_then(|pins| pins.predecessor()) else {
            return Vec::new();
        };
        kernel_cache::inherit(&predecessor)
            .inspect_err(|error| tracing::warn!("starting with an empty cache: {error:#}"))
            .unwrap_or_default()
    }

    /// Hooks every pod, or replaces a predecessor's hooks in place, and from then on follows the
    /// node's interfaces. A new hook takes the kernel tens of milliseconds, so this can block for
    /// seconds: keep it off the thread that answers queries.
    pub fn take_over(&self) -> Result<()> {
        self.watcher.take_over()
    }

    /// Sets whose misses come to this instance. The others' go to the fallback.
    pub fn serve(&self, audience: Audience) {
        let most = match self.mode {
            Mode::Serve => Audience::Everyone,
            // The local addresses have no ordinary path, and the fallback does not work for every pod.
            Mode::Observe => Audience::LocalAddresses,
        };
        self.control.set_audience(audience.min(most));
    }

    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    /// Call this from the thread that answers queries, so that misses bypass it when it hangs.
    pub fn heartbeat(&self) {
        self.control.heartbeat();
    }

    /// Whether the hooks run this instance's programs. They do not before [`Self::take_over`], or
    /// while a newer instance holds them.
    pub fn is_owner(&self) -> bool {
        self.watcher.has_taken_over() && self.pins.as_ref().is_none_or(|pins| pins.is_owner())
    }

    /// Whether another instance holds the hooks and still runs.
    pub fn has_live_predecessor(&self) -> bool {
        self.pins
            .as_ref()
            .is_some_and(|pins| !pins.is_owner() && pins.owner_is_alive())
    }

    /// Whether this instance's veth is broken beyond repair. All misses then bypass it.
    pub fn is_cut_off(&self) -> bool {
        self.control.is_marked_dead()
    }

    pub fn set_pod_rules(&self, rules: PodRules) {
        self.watcher.set_pod_rules(rules, None);
    }

    pub(crate) fn set_roster_rules(&self, rules: RosterRules) {
        self.watcher.set_pod_rules(PodRules::default(), Some(rules));
    }

    pub fn interfaces(&self) -> Vec<InterfaceStatus> {
        let mut interfaces = self.watcher.interfaces();
        for status in &mut interfaces {
            if let Some(interface) = self.interfaces.find(status.index) {
                status.packets = interface.packets;
                status.unsteered = interface.unsteered;
                status.unsteered_to =
                    (interface.unsteered > 0).then(|| interface.unsteered_to.into());
            }
        }
        interfaces
    }

    /// Waits until an interface has come, gone or changed. Only one task may wait.
    pub(crate) async fn interfaces_changed(&self) {
        self.watcher.interfaces_changed().await;
    }

    /// Returns each interface's index with its kernel hits since the last call.
    pub(crate) fn take_hits_by_interface(&self) -> impl Iterator<Item = (u32, u64)> {
        self.interfaces.take_hits().into_iter()
    }

    pub(crate) fn is_hooked(&self, ifindex: u32) -> bool {
        self.interfaces.find(ifindex).is_some()
    }

    pub fn cache(&self) -> Arc<KernelCache> {
        Arc::clone(&self.cache)
    }

    pub fn outcomes(&self) -> Vec<(Outcome, u64)> {
        self.statistics.outcomes()
    }

    pub fn hit_counts(&self) -> Vec<HitCounts> {
        self.statistics.hit_counts(&self.control)
    }

    /// Frees the counts of these labels, each at an address.
    pub(crate) fn remove_hit_counts(&self, unwanted: &HashSet<(u32, IpAddr)>) {
        self.statistics.remove_hit_counts(&self.control, unwanted);
    }

    /// Returns the stream of logged and traced hits. It has one reader, so later calls return
    /// `None`.
    pub fn take_events(&self) -> Option<HitEvents> {
        self.events.lock().take()
    }

    /// Whether each reported hit comes with its reply, which takes more of the ring buffer.
    pub(crate) fn report_replies(&self, on: bool) {
        self.steering[0].reports_replies.store(on.into(), Relaxed);
    }

    /// How many hits were not reported because their reader was behind.
    pub fn events_lost(&self) -> u32 {
        self.control.events_lost()
    }

    pub fn trace_hits(&self, on: bool) {
        self.control.set_tracing(on);
    }

    /// Returns the stream of observed packets, once, and only under `--mode observe`.
    pub(crate) fn take_observations(&self) -> Option<Result<Observations>> {
        self.observed.lock().take().map(Observations::new)
    }

    /// See [`Observations::read`].
    pub(crate) async fn read_observations(
        &self,
        observations: &mut Observations,
        most: usize,
        each: impl FnMut(Observation),
    ) -> io::Result<bool> {
        (observations.read(&self.control, &self.interfaces, most, each)).await
    }

    /// How many packets were not observed because their reader was behind.
    pub(crate) fn unobserved(&self) -> u64 {
        self.steering[0].unobserved.load(Relaxed)
    }

    /// Stops serving. Call it after draining. The hooks, the fallback and the kernel's cache stay
    /// in place.
    pub fn close(&self) {
        self.serve(Audience::Nobody);
        self.watcher.stop();
        if let Err(error) = self.namespace.remove_link() {
            tracing::warn!("cannot remove {}: {error}", self.namespace.link().name);
        }
    }
}
