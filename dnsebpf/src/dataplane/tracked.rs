//! What is known of one of the node's interfaces.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use dnsebpf_common::PodRole;

use super::netlink::{Link, Netlink};
use super::topology::Treatment;

/// A pod gets its addresses after its veth, and no event tells us.
const ADDRESS_PATIENCE: Duration = Duration::from_secs(5);
const ADDRESS_POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InterfaceStatus {
    pub name: String,
    pub index: u32,
    /// Whether a pod is at the other end.
    pub is_pod: bool,
    pub addresses: Vec<IpAddr>,
    /// Why it is not hooked. `None` if it is.
    pub not_hooked: Option<String>,
    pub role: PodRole,
    pub xdp: bool,
    /// Packets to a steered address that this instance's programs took.
    pub packets: u64,
    /// DNS flows to any other address, and the latest such address.
    pub unsteered: u64,
    pub unsteered_to: Option<IpAddr>,
}

pub struct Tracked {
    pub status: InterfaceStatus,
    /// What has been done for it. `None` at first, and when it must be done again.
    pub applied: Option<Treatment>,
    pub not_before: Instant,
    poll_addresses_until: Instant,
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
            applied: None,
            not_before,
            poll_addresses_until: not_before,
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
            self.poll_addresses_until = now + ADDRESS_PATIENCE;
        }
        let is_due = std::mem::take(&mut self.poll_addresses_once);
        let polling = status.is_pod && now <= self.poll_addresses_until;
        if (polling || is_due && status.is_pod)
            && let Ok(addresses) = netlink.peer_addresses(link)
        {
            status.addresses = addresses;
        }
        polling.then_some(ADDRESS_POLL)
    }

    pub fn poll_addresses_again(&mut self) {
        self.poll_addresses_once = true;
    }
}
