//! What is known of one of the node's interfaces.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use dnsebpf_common::PodRole;

use super::netlink::{Link, Netlink};
use super::role::Role;
use super::topology::Treatment;

/// How long a new pod's addresses are polled. It gets them after its veth, and no event tells us.
const ADDRESS_POLL_TIMEOUT: Duration = Duration::from_secs(5);
const ADDRESS_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Until it has one, they are polled faster, since a sandbox may take them away again as it starts.
const FIRST_ADDRESS_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_ADDRESS_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InterfaceStatus {
    pub name: String,
    pub index: u32,
    /// Whether a pod is at the other end.
    pub is_pod: bool,
    pub addresses: Vec<IpAddr>,
    /// The reason why it is not hooked, or `None` if it is hooked.
    pub not_hooked: Option<String>,
    pub role: PodRole,
    pub xdp: bool,
    /// How many packets to a steered address this instance's programs have handled.
    pub packets: u64,
    /// How many DNS flows went to any other address, and the latest such address.
    pub unsteered: u64,
    pub unsteered_to: Option<IpAddr>,
}

pub struct Tracked {
    pub status: InterfaceStatus,
    /// What `status.role` stands for.
    pub role: Role,
    /// The treatment that is in effect. It is `None` at first, and when it must be applied again.
    pub applied: Option<Treatment>,
    /// Whether the treatment was last applied to it as an exit.
    pub is_exit: bool,
    /// The interface is not hooked before this time.
    pub not_before: Instant,
    /// It was deleted. Another interface may have its index already.
    pub is_gone: bool,
    /// When its treatment was last seen not to be in effect. Its addresses are polled from then.
    new_at: Instant,
    poll_addresses_once: bool,
}

impl Tracked {
    pub fn new(not_before: Instant) -> Self {
        let status = InterfaceStatus {
            not_hooked: Some("it has just appeared".into()),
            ..Default::default()
        };
        Self {
            status,
            role: Role::default(),
            applied: None,
            is_exit: false,
            not_before,
            is_gone: false,
            new_at: not_before,
            poll_addresses_once: false,
        }
    }

    /// Brings the name and the pod's addresses up to date. Returns how soon to do so again.
    pub fn observe(
        &mut self,
        netlink: &mut Netlink,
        link: &Link,
        treatment: Treatment,
        now: Instant,
    ) -> Option<Duration> {
        let status = &mut self.status;
        status.index = link.index;
        status.name.clone_from(&link.name);
        status.is_pod = link.peer_namespace.is_some()
            && matches!(treatment, Treatment::Pod | Treatment::Unhooked(_));
        if self.applied != Some(treatment) {
            self.new_at = now;
        }
        let age = now.saturating_duration_since(self.new_at);
        let poll_once = std::mem::take(&mut self.poll_addresses_once) && status.is_pod;
        let polling = status.is_pod && age <= ADDRESS_POLL_TIMEOUT;
        if polling || poll_once {
            update_addresses(&mut status.addresses, netlink, link);
        }
        if polling && age < FIRST_ADDRESS_TIMEOUT && status.addresses.is_empty() {
            return Some(FIRST_ADDRESS_INTERVAL);
        }
        polling.then_some(ADDRESS_POLL_INTERVAL)
    }

    pub fn poll_addresses_again(&mut self) {
        self.poll_addresses_once = true;
    }

    /// Call this when the interface's hooks may be gone or out of place.
    pub fn hook_again(&mut self) {
        if self.status.not_hooked.is_none() || self.is_exit {
            self.applied = None;
        }
    }
}

/// gVisor moves a pod's addresses off its veth, into a network stack of its own. Those that were seen
/// before then stay. If none were, the host's routes tell them, which a pod cannot change.
fn update_addresses(known: &mut Vec<IpAddr>, netlink: &mut Netlink, link: &Link) {
    let mut found = netlink.peer_addresses(link).unwrap_or_default();
    if found.is_empty() && known.is_empty() {
        found = netlink.host_routes(link.index).unwrap_or_default();
    }
    if !found.is_empty() {
        *known = found;
    }
}
