//! Bringing hooks, slots and routes in line with the node's interfaces.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use dnsebpf_common::InterfaceKind;

use super::control::ControlBlock;
use super::front::Front;
use super::hooks::Hooks;
use super::host_queries::HostQueries;
use super::netkit::{Netkits, Standing};
use super::netlink::{Change, LOOPBACK_INDEX, Link, Netlink};
use super::pod_devices::PodDevices;
use super::role::Role;
use super::roles::{Assignment, Roles, RosterRules, Veth};
use super::settings::{Options, PodRules};
use super::slots::InterfaceTable;
use super::topology::{self, Selection, Topology, Treatment};
use super::tracked::{InterfaceStatus, Tracked};
use super::{bandwidth, namespace};

const RETRY_DELAY: Duration = Duration::from_secs(2);

pub struct Reconciler {
    netlink: Netlink,
    hooks: Hooks,
    control: Arc<ControlBlock>,
    table: Arc<InterfaceTable>,
    host: Arc<HostQueries>,
    pod_devices: PodDevices,
    selection: Selection,
    hook_delay: Duration,
    roles: Roles,
    topology: Topology,
    netkits: Netkits,
    standings: HashMap<u32, Standing>,
    tracked: BTreeMap<u32, Tracked>,
    topology_is_stale: bool,
    front: Front,
    cache_link: Link,
    cache_link_is_stale: bool,
}

impl Reconciler {
    pub fn new(
        options: Options,
        hooks: Hooks,
        control: Arc<ControlBlock>,
        table: Arc<InterfaceTable>,
        host: Arc<HostQueries>,
        pod_devices: PodDevices,
        cache_link: Link,
    ) -> Result<Self> {
        Ok(Self {
            netlink: Netlink::open()?,
            hooks,
            control,
            table,
            host,
            pod_devices,
            selection: Selection::new(&options)?,
            hook_delay: options.hook_delay,
            roles: Roles::default(),
            topology: Topology::default(),
            netkits: Netkits::default(),
            standings: HashMap::new(),
            tracked: BTreeMap::new(),
            topology_is_stale: true,
            front: Front::default(),
            cache_link,
            cache_link_is_stale: false,
        })
    }

    /// Records a change, and returns whether it calls for a pass.
    pub fn note(&mut self, change: Change) -> bool {
        let front = self.control.front_ifindex();
        self.cache_link_is_stale |= match &change {
            Change::Link(link) => link.index == self.cache_link.index && !link.is_up,
            Change::LinkGone(index) | Change::FilterGone(index) => *index == self.cache_link.index,
            other => matches!(other, Change::Missed),
        };
        match change {
            Change::Link(link) => {
                self.front.is_stale |= topology::is_own(&link) && !link.is_up;
                self.record_link(link);
            }
            Change::LinkGone(index) => {
                self.front.is_stale |= index == front;
                self.topology.links.remove(&index);
                if let Some(tracked) = self.tracked.get_mut(&index) {
                    tracked.is_gone = true;
                }
            }
            Change::DefaultRoute => self.topology_is_stale = true,
            Change::RouteOrAddressGone(index) if index == front || index == LOOPBACK_INDEX => {
                self.front.is_stale = true
            }
            Change::FilterGone(index) if index == front => self.front.is_stale = true,
            Change::FilterGone(index) if self.hooks.uses_clsact() => {
                if let Some(tracked) = self.tracked.get_mut(&index) {
                    tracked.hook_again();
                }
            }
            Change::RouteOrAddressGone(_) | Change::FilterGone(_) => {
                return self.cache_link_is_stale;
            }
            Change::Missed => {
                (self.topology_is_stale, self.front.is_stale) = (true, true);
                if self.hooks.uses_clsact() {
                    self.tracked.values_mut().for_each(Tracked::hook_again);
                }
            }
        }
        true
    }

    pub fn refresh_front(&mut self) {
        self.front.is_stale = true;
    }

    pub fn set_rules(&mut self, rules: PodRules, roster_rules: Option<RosterRules>) {
        self.roles.set_rules(rules, roster_rules, Instant::now());
        self.tracked
            .values_mut()
            .for_each(Tracked::poll_addresses_again);
    }

    pub fn statuses(&self) -> Vec<InterfaceStatus> {
        let foreign = self
            .tracked
            .values()
            .filter(|tracked| tracked.applied != Some(Treatment::Own));
        foreign.map(|tracked| tracked.status.clone()).collect()
    }

    /// Makes every hook ours, whatever was there, and removes what dead instances left.
    pub fn take_over(&mut self, live_instances: Option<&[String]>) -> Result<()> {
        self.read_topology()?;
        let now = Instant::now();
        self.tracked = (self.topology.links.keys())
            .map(|&index| (index, Tracked::new(now)))
            .collect();
        self.roles.forget_veths();
        (self.front.is_stale, self.cache_link_is_stale) = (true, true);
        self.pass();

        for name in self.selection.xdp_interfaces() {
            if self.topology.links.values().all(|link| link.name != name) {
                tracing::warn!(
                    "--xdp {name}: there is no such interface; it will be hooked if it appears"
                );
            }
        }
        if let Some(live_instances) = live_instances {
            self.remove_dead_instances_links(live_instances);
        }
        Ok(())
    }

    /// An instance's veth goes with its process, so this needs no pins.
    pub fn sees_another_instance(&self) -> bool {
        self.topology
            .links
            .values()
            .any(|link| self.other_instance(link).is_some())
    }

    /// The instance whose veth this is, unless it is ours.
    fn other_instance<'a>(&self, link: &'a Link) -> Option<&'a str> {
        let instance = link.name.strip_prefix(namespace::LINK_PREFIX)?;
        (topology::is_own(link) && link.index != self.cache_link.index).then_some(instance)
    }

    fn remove_dead_instances_links(&mut self, live_instances: &[String]) {
        for link in self.topology.links.values() {
            if let Some(instance) = self.other_instance(link)
                && !live_instances.iter().any(|live| live == instance)
            {
                let _ = self.netlink.remove_link(link.index);
            }
        }
    }

    /// Brings every interface up to date. Returns how soon another pass is due, if one is.
    pub fn pass(&mut self) -> Option<Duration> {
        if std::mem::take(&mut self.cache_link_is_stale) {
            self.repair_cache_link();
        }
        if self.topology_is_stale
            && let Err(error) = self.read_topology()
        {
            tracing::warn!("cannot list the node's interfaces: {error:#}");
            return Some(RETRY_DELAY);
        }
        let gone: Vec<u32> = (self.tracked.iter())
            .filter(|(index, tracked)| tracked.is_gone || !self.topology.links.contains_key(index))
            .map(|(&index, _)| index)
            .collect();
        for index in gone {
            self.tracked.remove(&index);
            self.roles.forget_veth(index);
            self.table.forget(index);
            self.hooks.detach(index);
            self.host.forget_exit(index);
        }
        let obstacles_due = self.find_obstacles();
        let mut plan: Vec<_> = (self.topology.links.values())
            .map(|link| (link.clone(), self.selection.treatment(&self.topology, link)))
            .collect();
        // One pod's role can depend on the addresses of the others.
        let mut due: Vec<_> = (plan.iter())
            .map(|(link, treatment)| self.observe(link, *treatment))
            .collect();
        let assignment = self.assign_roles();
        due.extend([assignment.due, obstacles_due]);
        (self.pod_devices).replace(self.tracked.values().map(|tracked| &tracked.status));

        // Uplinks are marked before the front device's program can see their packets.
        let is_uplink = |(_, treatment): &mut (_, _)| matches!(treatment, Treatment::Uplink(_));
        for (link, treatment) in plan.extract_if(.., is_uplink) {
            due.push(self.visit(&link, treatment, Role::Served));
        }
        let front_is_repaired =
            self.front
                .repair(&mut self.netlink, &mut self.hooks, &self.control);
        due.push((!front_is_repaired).then_some(RETRY_DELAY));
        for (link, treatment) in plan {
            let is_abandoned = self.standings.get(&link.index) == Some(&Standing::Abandoned);
            let role = match assignment.roles.get(&link.index) {
                _ if is_abandoned => Role::LeftToCni,
                Some(&role) if treatment == Treatment::Pod => role,
                _ => Role::Served,
            };
            due.push(self.visit(&link, treatment, role));
        }
        due.into_iter().flatten().min()
    }

    /// Finds the pods whose CNI needs them left alone. Returns how soon to look again.
    fn find_obstacles(&mut self) -> Option<Duration> {
        let Topology {
            links, obstacles, ..
        } = &mut self.topology;
        let own_links = |index| self.hooks.own_netkit_links(index);
        let standings = (self.netkits).review(&mut self.netlink, links, &self.table, own_links);
        obstacles.clear();
        for (&index, &standing) in &standings {
            if let Standing::Unfit(reason) = standing {
                obstacles.insert(index, reason);
            } else if (standing == Standing::Overtaken
                || self.standings.get(&index) != Some(&standing))
                && let Some(tracked) = self.tracked.get_mut(&index)
            {
                tracked.hook_again();
            }
        }
        self.standings = standings;
        if self.hooks.uses_clsact() {
            let limited = bandwidth::limited_by_calico(links);
            obstacles.extend(limited.map(|index| (index, "Calico limits its bandwidth")));
        }
        let standings = self.standings.values();
        standings
            .filter_map(|standing| standing.poll_interval())
            .min()
    }

    /// Returns how soon the interface is to be observed again, if it is.
    fn observe(&mut self, link: &Link, treatment: Treatment) -> Option<Duration> {
        let now = Instant::now();
        let tracked =
            (self.tracked.entry(link.index)).or_insert_with(|| Tracked::new(now + self.hook_delay));
        tracked.observe(&mut self.netlink, link, treatment, now)
    }

    fn assign_roles(&mut self) -> Assignment {
        let statuses = self.tracked.values().map(|tracked| &tracked.status);
        let veths = statuses.filter(|status| status.is_pod).map(|status| Veth {
            index: status.index,
            peer_namespace: (self.topology.links.get(&status.index)).and_then(|l| l.peer_namespace),
            addresses: &status.addresses,
        });
        let names = Vec::from_iter(self.topology.links.values().map(|link| link.name.as_str()));
        (self.roles).assign(&Vec::from_iter(veths), &names, Instant::now())
    }

    /// Every miss arrives by the cache device. If it cannot be repaired, misses must bypass this
    /// instance.
    fn repair_cache_link(&mut self) {
        let link = self
            .netlink
            .bring_up(&self.cache_link.name)
            .map_err(Into::into);
        if let Err(error) = link.and_then(|link| self.hooks.attach_cache(&link)) {
            tracing::error!("cannot mend the cache's own device: {error:#}");
            self.control.mark_dead();
        }
    }

    /// Every interface enters the topology here, whether it was announced or listed.
    fn record_link(&mut self, link: Link) {
        if bandwidth::foretells_limits(&link) {
            self.expect_bandwidth_limits();
        }
        self.netkits.forget_settings(link.index);
        self.topology.links.insert(link.index, link);
    }

    /// Without tcx, delays the hooking of new pods, so that the CNI can add its qdisc first.
    fn expect_bandwidth_limits(&mut self) {
        let delay = bandwidth::HOOK_DELAY;
        if self.hooks.uses_clsact() && self.hook_delay < delay {
            tracing::info!("the CNI may limit bandwidth, so new pods are hooked after {delay:?}");
            self.hook_delay = delay;
        }
    }

    fn read_topology(&mut self) -> Result<()> {
        let listed = self.netlink.links()?;
        self.topology.links.clear();
        for link in listed {
            self.record_link(link);
        }
        self.topology.read_default_routes(&mut self.netlink)?;
        self.topology_is_stale = false;
        Ok(())
    }

    /// Brings one interface up to date. Returns how soon it needs another visit, if it does.
    fn visit(&mut self, link: &Link, treatment: Treatment, role: Role) -> Option<Duration> {
        let now = Instant::now();
        let mut tracked = self.tracked.remove(&link.index)?;
        let is_exit = self.host.is_enabled() && self.selection.is_exit(link, treatment);
        if std::mem::replace(&mut tracked.is_exit, is_exit) != is_exit {
            tracked.applied = None;
        }
        let is_new = tracked.applied != Some(treatment);
        let gets_hooks = is_exit || matches!(treatment, Treatment::Pod | Treatment::Shared);
        if gets_hooks && now < tracked.not_before {
            // Only the hooks wait.
            if let Treatment::Uplink(_) = treatment {
                let _ = self.table.mark_uplink(link.index);
            }
        } else if is_new || role != tracked.role {
            self.apply(link, treatment, role, &mut tracked);
        }
        let waiting = (tracked.applied != Some(treatment))
            .then(|| tracked.not_before.saturating_duration_since(now));
        self.tracked.insert(link.index, tracked);
        waiting
    }

    fn apply(&mut self, link: &Link, treatment: Treatment, role: Role, tracked: &mut Tracked) {
        let (status, is_exit) = (&mut tracked.status, tracked.is_exit);
        (tracked.role, status.role) = (role, role.public());
        status.xdp = false;
        let result = match treatment {
            Treatment::Own => Ok(None),
            Treatment::Pod | Treatment::Shared => self
                .hook(link, treatment, role, is_exit, status)
                .map(|()| None),
            Treatment::Unhooked(reason) => {
                self.table.forget(link.index);
                Ok(Some(reason))
            }
            Treatment::Uplink(reason) => self.table.mark_uplink(link.index).map(|()| Some(reason)),
        };
        tracked.applied = result.is_ok().then_some(treatment);
        if !matches!(treatment, Treatment::Unhooked(_) | Treatment::Uplink(_)) {
            self.host.forget_exit(link.index);
        } else if self.hook_only_for_host(link, is_exit).is_err() {
            (tracked.applied, tracked.not_before) = (None, Instant::now() + RETRY_DELAY);
        }
        match result {
            Ok(reason) => status.not_hooked = reason.map(Into::into),
            Err(error) => {
                let reason = Some(format!("{error:#}"));
                if status.not_hooked != reason {
                    tracing::warn!("cannot hook {}: {error:#}", link.name);
                }
                status.not_hooked = reason;
                tracked.not_before = Instant::now() + RETRY_DELAY;
            }
        }
    }

    /// Gives an interface that serves no pod the hooks of an exit, or else none.
    fn hook_only_for_host(&mut self, link: &Link, is_exit: bool) -> Result<()> {
        if is_exit {
            return self.host.add_exit(link, || self.hooks.attach_exit(link));
        }
        self.hooks.detach(link.index);
        self.host.forget_exit(link.index);
        Ok(())
    }

    fn hook(
        &mut self,
        link: &Link,
        treatment: Treatment,
        role: Role,
        is_exit: bool,
        status: &mut InterfaceStatus,
    ) -> Result<()> {
        if treatment == Treatment::Shared {
            self.table.admit(link.index, role, InterfaceKind::Shared)?;
            self.hooks.attach_pod(link, is_exit)?;
        } else if let Some(&standing) = self.standings.get(&link.index) {
            self.table.admit(link.index, role, InterfaceKind::Netkit)?;
            // XDP is only for named interfaces, which are not hooked in this way.
            return self.hooks.attach_netkit(link, standing, is_exit);
        } else {
            self.table.admit(link.index, role, InterfaceKind::Veth)?;
            self.hooks.attach_pod(link, is_exit)?;
        }
        if let Some(mode) = self.selection.xdp_mode(link) {
            match self.hooks.attach_xdp(link, mode) {
                Ok(()) => status.xdp = true,
                Err(error) => tracing::warn!("{} is served at tc only: {error:#}", link.name),
            }
        } else {
            self.hooks.detach_xdp(link.index);
        }
        tracing::debug!("hooked {}", link.name);
        Ok(())
    }
}
